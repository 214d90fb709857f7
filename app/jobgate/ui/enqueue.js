// Enqueueing a test job.

import { get, may, path, send } from "./api.js";
import { openDialog } from "./dialogs.js";
import { h, update } from "./dom.js";
import { asJson, field, group, jsonField, numberField } from "./forms.js";
import { button, link } from "./parts.js";
import { queueField } from "./queue-field.js";
import { to } from "./route.js";

export const enqueueButton = (given = {}) => may("produce") && button("Enqueue a job", () => openEnqueue(given));

/** The outcome of any call that may have made a job. */
export function enqueued({ id, queue, duplicate, replaced }) {
  const repeat = replaced ? `Replaced a waiting job in ${queue}. ` : `No new job was made: ${queue} already has it. `;
  const text = [duplicate || replaced ? repeat : `Enqueued in ${queue}. `, link(to(path`jobs/${id}`), "See the job")];
  return { text, tone: duplicate || replaced ? "warn" : "good" };
}

function openEnqueue(given) {
  const known = h("datalist", { id: "known-types" });
  // Sending again after a lost reply then makes no second job.
  const idempotency_key = `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  const job = ({ payload, metadata, ...rest }) => ({
    ...Object.fromEntries(Object.entries(rest).filter(([, typed]) => typed !== "")),
    idempotency_key,
    payload: asJson(payload, "The payload"),
    metadata: asJson(metadata, "The metadata"),
  });

  async function submit(values, dialog) {
    const reply = await send("POST", "jobs", job(values));
    if (dialog.element.open) location.hash = to(path`jobs/${reply.id}`);
    return enqueued(reply);
  }

  async function run(values) {
    await send("POST", "jobs?dry_run=true", job(values));
    return "The gateway would take this job.";
  }

  const content = [
    group(
      null,
      field("Type", { name: "type", required: true, list: known.id, value: given.type }),
      numberField("Version", "version", given.version ?? 1, { min: 1, step: 1 }),
      queueField("Queue", { name: "queue", placeholder: "The type's own", value: given.queue }),
      numberField("Delay in seconds", "delay_seconds", null, { min: 0, placeholder: "0" }),
      field("Group", { name: "group", placeholder: "None" }),
      numberField("Priority", "priority", null, { step: 1, placeholder: "0" }),
    ),
    jsonField("Payload", "payload", "", { rows: 6, placeholder: '{"to": "a@example.com"}' }),
    jsonField("Metadata", "metadata", "", { rows: 2, placeholder: '{"tags": ["test"]}' }),
    known,
  ];
  openDialog({ title: "Enqueue a job", content, confirm: "Enqueue", check: { label: "Check only", run }, submit });
  const suggestion = ({ type }) => h("option", { value: type });
  get("types", { limit: 1000 }).then(
    ({ types }) => update(known, types.map(suggestion)),
    () => {}, // they are only suggestions
  );
}
