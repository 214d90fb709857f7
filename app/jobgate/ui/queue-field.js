// A field for a queue's name. Any name makes a queue, so a mistyped one has to be pointed out.

import { get, orNull, path } from "./api.js";
import { h, update } from "./dom.js";
import { field } from "./forms.js";

const MOST_SUGGESTIONS = 500;

export function queueField(label, attributes) {
  const known = h("datalist", { id: `known-${attributes.name}` });
  const hint = h("p.hint", { role: "status", hidden: true }, "No queue has this name yet.");
  const input = field(label, { ...attributes, list: known.id });
  function suggest({ queues }) {
    const names = queues.map((queue) => queue.name);
    update(known, names.slice(0, MOST_SUGGESTIONS).map((value) => h("option", { value })));
    input.oninput = () => (hint.hidden = ["", ...names].includes(input.control.value.trim()));
    input.oninput();
  }
  get("topology").then(suggest, () => {}); // they are only suggestions
  return h("div", input, hint, known);
}

/** A dialog's caution, if jobs are about to be sent to a queue that does not exist. */
export async function newQueueCaution(typed = "") {
  const name = typed.trim();
  const isNew = name && !(await orNull(get(path`queues/${name}`)));
  return isNew && `There is no queue named ${name}. It would be made, and the jobs would wait there until a worker polls it.`;
}
