// Making and changing a schedule.

import { path, send } from "../api.js";
import { openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { create, edit } from "../editing.js";
import { inZone } from "../format.js";
import { asJson, asText, changed, choice, field, group, jsonField, numberField, saveChanges, tick } from "../forms.js";
import { Verbatim, members } from "../json.js";
import { queueField } from "../queue-field.js";

export const MISSED = { latest: "run the latest", skip: "skip them", all: "run them all" };
const NEW = { timezone: "UTC", missed: "latest", job: { version: 1 } };

// How each field of the job is read from the form.
const JOB_FIELDS = {
  type: asText,
  version: Number,
  queue: (text) => asText(text) ?? undefined,
  payload: (text) => asJson(text, "The payload"),
  metadata: (text) => asJson(text, "The metadata"),
};

/** The text of each field of a schedule's job. */
const jobOf = (text) => (text ? members(members(text).get("job")) : new Map());

export const editSchedule = (name) => async () => openSchedule(await edit(path`schedules/${name}`));

/** Without `editing`, the schedule is a new one. */
export function openSchedule(editing) {
  const old = editing ? JSON.parse(editing.opened) : NEW;
  const stored = jobOf(editing?.opened);
  const hidden = editing && !stored.has("payload");
  const shown = (name, blank) => (stored.get(name) === blank ? "" : (stored.get(name) ?? ""));
  const opened = {
    type: old.job.type ?? "",
    version: String(old.job.version),
    queue: old.job.queue ?? "",
    payload: shown("payload", "null"),
    metadata: shown("metadata", "{}"),
  };
  const route = (values) => path`schedules/${old.name ?? values.name.trim()}`;

  /** A job is saved whole, so what was typed is laid over the fields that it now has. */
  function changedJob(values) {
    const typed = Object.keys(JOB_FIELDS).filter((name) => values[name] !== opened[name]);
    if (!typed.length) return {};
    const latest = jobOf(editing?.latest);
    if (editing && !latest.has("payload") && !typed.includes("payload")) {
      throw new Error("Enter the payload again. It is hidden, and a job is saved whole.");
    }
    const kept = [...latest].map(([name, text]) => [name, new Verbatim(text)]);
    return { job: Object.fromEntries([...kept, ...typed.map((name) => [name, JOB_FIELDS[name](values[name])])]) };
  }

  function body(values) {
    const { cron, timezone, missed } = values;
    const settings = { cron: cron.trim(), timezone: timezone.trim(), missed, paused: "paused" in values };
    return { ...changed(old, settings), ...changedJob(values) };
  }

  async function run(values) {
    const { next_runs, timezone } = await send(editing ? "PATCH" : "PUT", `${route(values)}?dry_run=true`, body(values));
    const line = (time) => h("li", inZone(time, timezone));
    return [h("strong", `The next runs in ${timezone}`), h("ul", next_runs.map(line))];
  }

  function submit(values) {
    const save = editing?.save ?? ((whole) => create(route(values), whole, "A schedule already has that name."));
    const done = ({ name, paused, next_runs, timezone }) =>
      `Saved ${name}. ${paused ? "It is paused." : `It runs next on ${inZone(next_runs[0], timezone)}.`}`;
    return saveChanges(body(values), save, done);
  }

  const zones = ["UTC", ...Intl.supportedValuesOf("timeZone")].map((value) => h("option", { value }));
  const content = [
    old === NEW && field("Name", { name: "name", required: true }),
    group(
      null,
      field("Cron", { name: "cron", required: true, value: old.cron, placeholder: "0 7 * * MON-FRI" }),
      field("Time zone", { name: "timezone", required: true, value: old.timezone, list: "zones" }),
      choice("Missed ticks", "missed", MISSED, old.missed),
      tick("Paused", "paused", old.paused),
    ),
    group(
      "The job",
      field("Type", { name: "type", required: true, value: old.job.type }),
      numberField("Version", "version", old.job.version, { required: true, min: 1, step: 1 }),
      queueField("Queue", { name: "queue", value: old.job.queue, placeholder: "The type's own" }),
    ),
    hidden && h("p.notice.warn", "The type is sensitive, so the stored payload is hidden. Enter it again to change the job."),
    jsonField("Payload", "payload", opened.payload, { rows: 3 }),
    jsonField("Metadata", "metadata", opened.metadata, { rows: 1 }),
    h("datalist", { id: "zones" }, zones),
  ];
  const title = old === NEW ? "New schedule" : `Edit ${old.name}`;
  openDialog({ title, content, confirm: "Save", check: { label: "Preview", run }, submit });
}
