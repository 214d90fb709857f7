// Fields, and reading what was typed into them.

import { h } from "./dom.js";
import { Verbatim } from "./json.js";

export function field(label, attributes, tag = "input", ...children) {
  return h(
    "label.field",
    h("span", label),
    h(tag, { autocomplete: "off", spellcheck: "false", ...attributes }, children),
  );
}

export const numberField = (label, name, value, more) =>
  field(label, { name, value, type: "number", step: "any", ...more });

// The wheel would step the value of a focused number or time, while its user means only to scroll.
const releaseFocus = ({ target }) => target.matches?.("[type=number], [type=datetime-local]") && target.blur();
addEventListener("wheel", releaseFocus, { passive: true, capture: true });

export const jsonField = (label, name, text, more) => field(label, { name, rows: 4, ...more }, "textarea", text);

/** `options` maps each value to its label. */
export function choice(label, name, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return field(label, { name, "aria-label": label }, "select", Object.entries(options).map(option));
}

export const tick = (label, name, checked) => h("label.tick", h("input", { type: "checkbox", name, checked }), label);
export const group = (title, ...fields) => h("fieldset.fields", title && h("legend", title), fields);

// An empty field gives null, which restores a default, or undefined, which is left out of the request.
export const asNumber = (text) => (text === "" ? null : Number(text));
export const asText = (text) => text.trim() || null;
export const asJson = (text, what) => (text.trim() ? new Verbatim(text, what) : undefined);

/** Only what differs from `before`, so that saving a form does not undo what someone else changed meanwhile. */
export function changed(before, after) {
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name] ?? null);
  return Object.fromEntries(Object.entries(after).filter(differs));
}

/** Calls `save` with the changes, if there are any, and returns the outcome: `done`, or what it makes of the reply. */
export async function saveChanges(changes, save, done) {
  if (!Object.keys(changes).length) return { text: "Nothing was changed.", tone: "warn" };
  const reply = await save(changes);
  return typeof done === "function" ? done(reply) : done;
}
