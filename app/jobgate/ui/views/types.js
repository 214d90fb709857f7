// Job types, their versions, and whether the workers are ready for each.

import { getAll, path, sendForText } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { h } from "../dom.js";
import { enqueueButton } from "../enqueue.js";
import { exactly, number, some } from "../format.js";
import { members } from "../json.js";
import { paged } from "../paging.js";
import {
  STATES,
  badge,
  capital,
  card,
  countLink,
  empty,
  facts,
  heading,
  jsonBlock,
  outsideLink,
  queueLink,
  quiet,
  separated,
  table,
  typeLink,
} from "../parts.js";
import { typeButton, versionButton } from "./type-forms.js";

function readiness({ status, safe_to_write, readers, lagging_workers: lagging, undeclared_workers: undeclared }) {
  if (status === "retired" || status === "draining") return quiet("takes no new jobs");
  if (safe_to_write) return badge("safe to write", "good");
  if (lagging.length) return badge(`${some(lagging.length, "worker")} lagging`, readers.length ? "warn" : "bad");
  return undeclared.length
    ? badge(`${some(undeclared.length, "worker")} undeclared`, "warn")
    : badge(readers.length ? "not safe to write" : "no readers", "warn");
}

const verdict = (why) => (why ? ["no", h("span.sample.full", why)] : "yes");
const retirement = (version) => verdict(version.why_not_retire);
const marks = (one) => [
  one.sensitive && badge("sensitive", "busy"),
  one.alias_of && quiet("alias of ", typeLink(one.alias_of)),
];
const jobCount = (one, version, state) =>
  countLink(version.counts[state], { type: one.type, version: version.version, state });

export async function types() {
  const all = await getAll("types");
  const rows = all.flatMap((one) => (one.versions.length ? one.versions : [null]).map((version) => ({ one, version })));
  const ofVersion =
    (cell) =>
    ({ one, version }) =>
      version && cell(version, one);
  const counts = (state) => [capital(state), ofVersion((version, one) => jobCount(one, version, state)), "number"];
  const page = paged(rows, ({ one }) => one.type, "types");
  const list = (shown) =>
    table(shown, ({ one, version }) => `${one.type} ${version?.version}`, [
      [
        "Type",
        ({ one, version }) => [typeLink(one.type, version?.version), " ", marks(one), h("span.sample", one.title)],
        "main",
      ],
      ["Status", ofVersion((version) => badge(version.status))],
      ["Queue", ({ one }) => one.queue && queueLink(one.queue)],
      ["Readiness", ofVersion(readiness)],
      ["Readers", ofVersion((version) => number(version.readers.length)), "number"],
      ...["ready", "delayed", "failed"].map(counts),
      ["Safe to retire", ofVersion(retirement)],
    ]);
  const draw = () => [
    heading(
      "Types",
      "A version is safe to write once every worker that could be given it says that it reads it.",
      typeButton(),
    ),
    card(
      null,
      null,
      all.length
        ? page.draw(list)
        : empty("No types yet", "A type shows here once it is registered, or a job of it is enqueued."),
    ),
  ];
  return { title: "Types", draw };
}

function versionCard(one, version, schema) {
  const ids = (workers) => workers.length > 0 && separated(workers);
  const held = STATES.filter((state) => version.counts[state]).map((state) => [
    jobCount(one, version, state),
    ` ${state}`,
  ]);
  const known = facts({
    Jobs: held.length ? separated(held) : "none",
    Readers: ids(version.readers) || "none",
    "Read other versions only": ids(version.lagging_workers),
    "Don't say what they read": ids(version.undeclared_workers),
    "Safe to write": verdict(version.why_not_write),
    "Safe to retire": retirement(version),
    Schema: schema === "null" && "none",
  });
  const shape = schema !== "null" && h("details", h("summary", "Schema"), jsonBlock(schema));
  const stored = STATES.some((state) => version.counts[state] && !["reserved", "succeeded", "cancelled"].includes(state));
  const migrate = { only: ["migrate"], suffix: " jobs", small: true };
  const actions = [
    badge(version.status),
    readiness(version),
    stored && bulkButtons({ type: one.type, version: version.version }, STATES, migrate),
    versionButton(one, version),
  ];
  return card(`Version ${version.version}`, actions, known, shape);
}

export async function type({ name }) {
  const text = await sendForText("GET", path`types/${name}`);
  const one = JSON.parse(text);
  const schemas = [...members(members(text).get("versions")).values()].map((version) => members(version).get("schema"));
  const about = [
    one.title && h("code", one.type),
    one.queue && ["goes to ", queueLink(one.queue)],
    one.timeout_seconds && `time limit ${exactly(one.timeout_seconds)}`,
    !one.registered && "seen, but not registered",
    outsideLink(one.link),
  ];
  const newest = one.versions.findLast((version) => version.status === "active")?.version;
  const draw = () => [
    heading(
      [one.title ?? one.type, marks(one)],
      separated(about.filter(Boolean), " · "),
      enqueueButton({ type: one.type, version: newest }),
      versionButton(one),
      typeButton(one),
    ),
    one.versions.map((version, i) => versionCard(one, version, schemas[i])).reverse(),
    !one.versions.length &&
      card(null, null, empty("No versions", "Until one is registered, any version and payload is taken.")),
  ];
  return { title: one.type, draw };
}
