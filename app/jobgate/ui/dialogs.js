// Modal dialogs.

import { report, toast } from "./actions.js";
import { h, submitted, update } from "./dom.js";
import { tick } from "./forms.js";
import { refresh } from "./route.js";

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** The input for a field of a request, such as `["retry", "factor"]` or `["job", "type"]`. */
function fieldAt(form, parts = []) {
  const names = [parts.join("."), parts[0], parts[1]];
  return names.map((name) => name && form.elements.namedItem(name)).find(Boolean);
}

/** The buttons stay in view and scroll bars may be hidden, so a long dialog has to say that it goes on. */
function showOverflow(element, form) {
  const more = h("span.more", { "aria-hidden": "true" }, "More below ↓");
  const look = () => (more.hidden = element.scrollHeight - element.scrollTop - element.clientHeight < 8);
  form.lastChild.append(more);
  element.onscroll = look;
  const sizes = new ResizeObserver(look);
  for (const part of [element, form]) sizes.observe(part);
}

/**
 * `submit(values, dialog)` calls the gateway and returns the outcome, and the dialog closes. If it throws, the cause is
 * shown and what was typed stays. `check` is `{label, run}`, a dry run whose verdict shows until the form changes; with
 * `check.required`, nothing can be confirmed without one. A call cannot be taken back, so the dialog cannot be
 * dismissed during one, unless its work is `stoppable`. `caution(values)` may return a warning, and then nothing is
 * submitted until that has been acknowledged.
 */
export function openDialog({ title, content, confirm, danger, check, caution, stoppable, submit }) {
  const problem = h("p.notice.bad", { role: "alert", hidden: true });
  const verdict = h("div.notice.info", { role: "status", hidden: true });
  const warning = h("div.notice.warn", { role: "alert", hidden: true });
  const accept = h("button", { class: danger ? "danger solid" : "primary" }, confirm);
  const trial = h("button", check?.label);
  const dismiss = h("button", { type: "button", onclick: () => element.close() });
  const fields = h("fieldset.stack", content);
  const state = { busy: false, ready: true, sent: false };
  const acknowledged = () => Boolean(warning.querySelector(":checked"));

  function set(changes) {
    const { busy, ready, sent } = Object.assign(state, changes);
    fields.disabled = trial.disabled = busy;
    accept.disabled = busy || !ready || Boolean(check?.required && verdict.hidden) || !(warning.hidden || acknowledged());
    dismiss.disabled = busy && !stoppable;
    dismiss.textContent = busy && stoppable ? "Stop" : sent || !confirm ? "Close" : "Never mind";
    element.setAttribute("closedby", dismiss.disabled ? "none" : "closerequest");
  }

  function complain(error) {
    const input = fieldAt(form, error.field);
    const label = input?.closest(".field")?.firstChild.textContent;
    input?.setAttribute("aria-invalid", "true");
    Object.assign(problem, { hidden: false, textContent: label ? `${label}: ${error.message}` : error.message });
    problem.scrollIntoView({ block: "nearest" });
    if (!element.open) toast(error.message, "bad");
  }

  function warn(text) {
    warning.replaceChildren(...(text ? [h("p", text), tick("Go ahead anyway")] : []));
    warning.hidden = !text;
    warning.scrollIntoView({ block: "nearest" });
  }

  /** Whether there is a warning that has not been acknowledged. It is then shown. */
  async function heldBack(values) {
    const text = !acknowledged() && (await caution?.(values));
    if (text) warn(text);
    return Boolean(text);
  }

  async function run(values, pressed) {
    if (state.busy || (pressed !== trial && accept.disabled) || !confirm) return;
    const focused = document.activeElement;
    problem.hidden = verdict.hidden = true;
    set({ busy: true });
    try {
      if (pressed === trial) {
        update(verdict, await check.run(values));
        verdict.hidden = false;
        verdict.scrollIntoView({ block: "nearest" });
      } else if (!(await heldBack(values)) && element.open) {
        set({ sent: true });
        const outcome = await submit(values, dialog);
        element.close();
        report(outcome);
      }
    } catch (error) {
      complain(error);
    }
    set({ busy: false });
    if (element.open) focused.focus({ preventScroll: true });
    refresh();
  }

  function oninput({ target }) {
    if (!warning.contains(target)) {
      verdict.hidden = true;
      warn(null);
      form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    }
    set();
  }

  // The focus starts on the title, so that a second press of Enter confirms nothing.
  const form = h(
    "form",
    { onsubmit: submitted(run), oninput },
    h("h2", { tabindex: -1, autofocus: true }, title),
    fields,
    verdict,
    warning,
    problem,
    h("div.actions", confirm && accept, check && trial, dismiss),
  );
  const oncancel = (event) => dismiss.disabled && event.preventDefault();
  const element = h("dialog", { "aria-label": title, oncancel, onclose: () => element.remove() }, form);
  const dialog = { element, accept, set, complain };
  set();
  document.body.append(element);
  element.showModal();
  showOverflow(element, form);
  return dialog;
}

/** Asks before something that cannot be undone. */
export const confirming = (title, warning, confirm, submit) => () =>
  openDialog({ title, content: h("p", warning), confirm, danger: true, submit });
