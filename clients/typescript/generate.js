// Writes src/wire.ts from the OpenAPI document. With --check, it fails instead if that file is out of date.
import { readFileSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const REQUESTS = ["NewJob", "NewWorkflow", "Reserve", "Ack", "Fail", "Release", "Extend"];
const REPLIES = [
  "EnqueuedBatch",
  "Job",
  "History",
  "Group",
  "GroupLimits",
  "Workflow",
  "WorkflowResults",
  "Reserved",
  "Extended",
  "Signalled",
  "ProblemDocument",
];
const HEADER = "// Generated from openapi/openapi.json by `npm run generate`. Do not edit.\n";

const target = new URL("src/wire.ts", import.meta.url);
const document = JSON.parse(readFileSync(new URL("../../openapi/openapi.json", import.meta.url), "utf8"));

const schemas = {};
function include(name) {
  if (name in schemas) return;
  const { examples, ...schema } = document.components.schemas[name];
  schemas[name] = schema;
  for (const [, referenced] of JSON.stringify(schema).matchAll(/"#\/components\/schemas\/([^"]+)"/g)) {
    include(referenced);
  }
}
for (const name of [...REQUESTS, ...REPLIES]) include(name);

const subset = { openapi: document.openapi, info: document.info, components: { schemas } };
const types = await openapiTS(subset, { defaultNonNullable: false, silent: true });
const text = HEADER + astToString(types, { formatOptions: { removeComments: true } });

if (!process.argv.includes("--check")) {
  writeFileSync(target, text);
} else if (readFileSync(target, "utf8") !== text) {
  console.error("clients/typescript/src/wire.ts differs from the OpenAPI document. Run scripts/generate.");
  process.exitCode = 1;
}
