// What a durable job waits for, and sending it a signal.

import { may, path, send } from "../api.js";
import { openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { asJson, field, jsonField } from "../forms.js";
import { button, link } from "../parts.js";
import { to } from "../route.js";

export function waitNotice({ waiting_for, run_at }) {
  if (!waiting_for) return null;
  const signal = link(to("jobs", { waiting_for }), waiting_for);
  return h("p.notice.info", { key: "waiting" }, "It waits for the signal ", signal, ` until ${moment(run_at)}.`);
}

export function signalButton({ id, waiting_for, finished_at }) {
  async function submit({ name, value }) {
    const reply = await send("POST", path`jobs/${id}/signals/${name}`, { value: asJson(value, "The value") });
    if (reply.duplicate) return { text: "The job already had this signal, and its first value stands.", tone: "warn" };
    return `The signal is stored, and the job is ${reply.state}.`;
  }
  const open = () =>
    openDialog({
      title: "Send a signal",
      content: [
        h("p", "The job keeps the signal, and wakes if it waits for this name. A signal cannot be changed later."),
        field("Name", { name: "name", value: waiting_for ?? "", required: true }),
        jsonField("Value", "value", "", { placeholder: "Any JSON, or nothing" }),
      ],
      confirm: "Send",
      submit,
    });
  return may("operate", "produce") && !finished_at && button("Send signal", open, waiting_for ? "small primary" : "small");
}
