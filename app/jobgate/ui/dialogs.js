// Modal dialogs, and the short messages that say how an action ended.

import { h, submitted } from "./dom.js";
import { refresh } from "./route.js";

export function toast(content, tone = "good") {
  const message = h("div.toast", { class: tone }, content);
  document.getElementById("toasts").append(message);
  setTimeout(() => message.remove(), tone === "bad" ? 12_000 : 5000);
}

/** A click handler that does `work`, says how it went, and refreshes the view. */
export function action(work, done) {
  let running = false;
  return async () => {
    if (running) return;
    running = true;
    try {
      const result = await work();
      toast(typeof done === "function" ? done(result) : done);
    } catch (error) {
      toast(error.message, "bad");
    }
    running = false;
    refresh();
  };
}

export function field(label, attributes, tag = "input", ...children) {
  return h(
    "label.field",
    h("span", label),
    h(tag, { autocomplete: "off", spellcheck: "false", ...attributes }, children),
  );
}

/**
 * `submit(values, dialog, button)` does the work. The dialog closes afterwards unless it returns false, and if it
 * throws, the cause is shown and what was typed stays.
 */
export function openDialog({ title, content, confirm, danger, also, submit }) {
  const problem = h("p.notice.bad", { role: "alert", hidden: true });
  const accept = h("button", { class: danger ? "danger solid" : "primary" }, confirm);
  const dismiss = h("button", { type: "button", onclick: () => element.close() }, confirm ? "Never mind" : "Close");
  const complain = (error) => Object.assign(problem, { hidden: false, textContent: error.message });
  const onsubmit = submitted(async (values, pressed) => {
    if (accept.disabled) return;
    accept.disabled = problem.hidden = true;
    try {
      if ((await submit(values, dialog, pressed)) !== false) element.close();
    } catch (error) {
      complain(error);
      if (!element.open) toast(error.message, "bad");
    }
    accept.disabled = false;
    refresh();
  });
  const form = h(
    "form",
    { onsubmit },
    h("h2", title),
    content,
    problem,
    h("div.actions", confirm && accept, also, dismiss),
  );
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form);
  const dialog = { element, accept, dismiss, complain };
  document.body.append(element);
  element.showModal();
  return dialog;
}
