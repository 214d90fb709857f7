// The one way to run an action: a second click never does something else, and the message is the gateway's answer.

import { h } from "./dom.js";
import { refresh, repaint } from "./route.js";

const DOUBLE_CLICK_MS = 600;
const DOUBLE_CLICK_PIXELS = 6;
let acting = false;
let actedAt = -Infinity;
let previous = null;

/** While this is true, the view's buttons and links do nothing. */
export const isActing = () => acting;

/** A message that has `more`, a button, stays until it is dismissed. */
export function toast(content, tone = "good", more = null) {
  const dismiss = h("button.small", { type: "button", onclick: () => message.remove() }, "Dismiss");
  const message = h("div.toast", { class: tone }, content, more && h("div.actions", more, dismiss));
  document.getElementById("toasts").append(message);
  if (!more) setTimeout(() => message.remove(), tone === "good" ? 5000 : 12_000);
}

/** An outcome is `{text, tone, more}`, made from the gateway's reply. Plain text is a success. */
export const report = (outcome) => outcome && toast(outcome.text ?? outcome, outcome.tone, outcome.more);

/**
 * A click handler. `work` calls the gateway and returns the outcome. The view then changes, and a button may come to
 * mean something else, so the view takes no click until it has been seen in its new state.
 */
export function action(work) {
  return async () => {
    acting = true;
    repaint();
    report(await work().catch((error) => ({ text: error.message, tone: "bad" })));
    await refresh();
    setTimeout(() => {
      [acting, actedAt] = [false, performance.now()];
      repaint();
    }, DOUBLE_CLICK_MS);
  };
}

/** The second half of a double click, which has landed on something that the first half put under the pointer. */
function strayed(event, control) {
  return (
    previous?.control?.matches("button, a") &&
    previous.control !== control &&
    event.detail > 0 &&
    event.timeStamp - previous.at < DOUBLE_CLICK_MS &&
    Math.hypot(event.clientX - previous.x, event.clientY - previous.y) < DOUBLE_CLICK_PIXELS
  );
}

function screen(event) {
  const control = event.target.closest("button, a, label, input, summary");
  // A busy page may get to a click late, so it counts by when it was made.
  const early = (acting || event.timeStamp < actedAt) && event.target.closest(".view :is(button, a)");
  if (early || strayed(event, control)) {
    event.preventDefault();
    event.stopPropagation();
  } else if (event.detail > 0) previous = { control, at: event.timeStamp, x: event.clientX, y: event.clientY };
}

addEventListener("click", screen, true);
