// Enqueueing a test job.

import { get, may, path, send } from "./api.js";
import { field, openDialog, toast } from "./dialogs.js";
import { h, update } from "./dom.js";
import { Verbatim } from "./json.js";
import { button } from "./parts.js";
import { to } from "./route.js";

export const enqueueButton = (given = {}) => may("produce") && button("Enqueue a job", () => openEnqueue(given));

function openEnqueue(given) {
  const known = h("datalist", { id: "known-types" });
  const verdict = h("p.notice.good", { role: "status", hidden: true }, "The gateway would take this job.");
  const check = h("button", "Check only");
  // Sending again after a lost reply then makes no second job.
  const idempotency_key = `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

  async function submit({ payload, metadata, ...rest }, _, pressed) {
    const json = (text, what) => (text.trim() ? new Verbatim(text, what) : undefined);
    verdict.hidden = true;
    const job = {
      ...rest,
      idempotency_key,
      payload: json(payload, "The payload"),
      metadata: json(metadata, "The metadata"),
    };
    const reply = await send("POST", pressed === check ? "jobs?dry_run=true" : "jobs", job);
    if (reply.valid) {
      verdict.hidden = false;
      return false;
    }
    toast(`Enqueued in ${reply.queue}.`);
    location.hash = to(path`jobs/${reply.id}`);
  }

  const content = [
    h(
      "div.fields",
      field("Type", { name: "type", required: true, list: known.id, value: given.type }),
      field("Version", { name: "version", type: "number", min: 1, value: given.version ?? 1 }),
      field("Queue", { name: "queue", placeholder: "The type's own", value: given.queue }),
      field("Delay in seconds", { name: "delay_seconds", type: "number", min: 0, step: "any", placeholder: "0" }),
    ),
    field("Payload", { name: "payload", rows: 6, placeholder: '{"to": "a@example.com"}' }, "textarea"),
    field("Metadata", { name: "metadata", rows: 2, placeholder: '{"tags": ["test"]}' }, "textarea"),
    known,
    verdict,
  ];
  openDialog({ title: "Enqueue a job", content, confirm: "Enqueue", also: check, submit });
  get("types", { limit: 1000 }).then(
    ({ types }) =>
      update(
        known,
        types.map(({ type }) => h("option", { value: type })),
      ),
    () => {}, // they are only suggestions
  );
}
