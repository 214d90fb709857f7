// Registering and changing a type and its versions.

import { action } from "../actions.js";
import { mayAdminAllQueues, path } from "../api.js";
import { openDialog } from "../dialogs.js";
import { create, edit } from "../editing.js";
import { asJson, asNumber, asText, changed, choice, field, group, jsonField } from "../forms.js";
import { numberField, saveChanges, tick } from "../forms.js";
import { members } from "../json.js";
import { button } from "../parts.js";
import { queueField } from "../queue-field.js";
import { to } from "../route.js";

const TEXTS = { title: "Title", queue: "Queue", link: "Link", alias_of: "Alias of" };
const STATUSES = {
  active: "active: takes new jobs",
  draining: "draining: refuses new jobs, and stored ones still run",
  retired: "retired: has no jobs, and takes none",
};

async function openType(listed) {
  const editing = listed.registered ? await edit(path`types/${listed.type}`) : null;
  const old = editing ? JSON.parse(editing.opened) : listed;
  async function submit(values) {
    const name = old.type ?? values.type.trim();
    const route = path`types/${name}`;
    const changes = changed(old, {
      ...Object.fromEntries(Object.keys(TEXTS).map((setting) => [setting, asText(values[setting])])),
      timeout_seconds: asNumber(values.timeout_seconds),
      sensitive: "sensitive" in values,
    });
    if (old.registered) return saveChanges(changes, editing.save, `Saved ${name}.`);
    await create(route, changes, `${name} is already registered.`);
    location.hash = to(route);
    return `Registered ${name}.`;
  }
  const content = [
    !old.type && field("Name", { name: "type", required: true, placeholder: "email.send" }),
    group(
      null,
      Object.entries(TEXTS).map(([name, label]) => (name === "queue" ? queueField : field)(label, { name, value: old[name] })),
      numberField("Time limit in seconds", "timeout_seconds", old.timeout_seconds),
    ),
    tick("Sensitive: only workers see its payloads, and stored error text is erased", "sensitive", old.sensitive),
  ];
  openDialog({ title: old.registered ? `Edit ${old.type}` : "Register a type", content, confirm: "Save", submit });
}

/** Without `listed`, the version is a new one. */
async function openVersion(one, listed) {
  const route = (number) => path`types/${one.type}/versions/${number}`;
  const editing = listed && listed.status !== "unregistered" ? await edit(route(listed.version)) : null;
  const old = editing ? JSON.parse(editing.opened) : listed;
  const schema = editing && old.schema !== null ? members(editing.opened).get("schema") : "";
  async function submit(values) {
    const number = old?.version ?? Number(values.version);
    const changes = changed({ status: old?.status, schema }, { status: values.status, schema: values.schema });
    if ("schema" in changes) changes.schema = asJson(changes.schema, "The schema") ?? null;
    const save = editing?.save ?? ((whole) => create(route(number), whole, `Version ${number} is already registered.`));
    return saveChanges(changes, save, `Saved version ${number} of ${one.type}.`);
  }
  const next = (one.versions.at(-1)?.version ?? 0) + 1;
  const content = [
    !old && numberField("Version", "version", next, { required: true, min: 1, step: 1 }),
    choice("Status", "status", STATUSES, old?.status),
    jsonField("JSON Schema", "schema", schema, { rows: 10, placeholder: "Empty, to take any payload" }),
  ];
  const title = old ? `Version ${old.version} of ${one.type}` : `New version of ${one.type}`;
  openDialog({ title, content, confirm: "Save", submit });
}

export const typeButton = (one = {}) =>
  mayAdminAllQueues() && button(one.registered ? "Edit" : one.type ? "Register" : "New type", action(() => openType(one)));

export const versionButton = (one, version) =>
  mayAdminAllQueues() &&
  button(version ? "Change" : "New version", action(() => openVersion(one, version)), version && "small");
