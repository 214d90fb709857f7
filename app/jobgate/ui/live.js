// When the view is loaded again, and the one place that says whether it is live.

import { isSelecting } from "./selection.js";

const EVERY_MS = 2000;
const LATE_MS = 5000;
let off = false;
let loading = false;
let interval = EVERY_MS;
let dueAt = 0;
let pointedAt = 0;

/** Rows must not move while someone is choosing among them. */
function holdReason() {
  if (off) return "Updates are off";
  if (document.hidden) return "Held while hidden";
  if (isSelecting()) return "Held while selecting";
  return Date.now() - pointedAt < EVERY_MS ? "Held while pointing" : null;
}

/** "Live" goes by when a load last ended, so whatever stops the loads also takes the word away. */
export function liveness(stale) {
  const held = holdReason();
  if (held) return { tone: off ? "idle" : "warn", label: held };
  if (stale) return { tone: "bad", label: "Reconnecting" };
  if (Date.now() - dueAt > LATE_MS) return { tone: "warn", label: "Waiting for the gateway" };
  return { tone: "good", label: interval > LATE_MS ? `Live, every ${Math.round(interval / 1000)} s` : "Live" };
}

export const isDue = () => !loading && !holdReason() && Date.now() >= dueAt;

export function toggleUpdates() {
  off = !off;
}

/** Returns the function to call when that load has ended. */
export function loadStarted() {
  const started = Date.now();
  loading = true;
  return () => {
    interval = Math.min(30_000, Math.max(EVERY_MS, 3 * (Date.now() - started))); // spares a slow gateway
    [loading, dueAt] = [false, Date.now() + interval];
  };
}

addEventListener("pointermove", ({ target }) => (pointedAt = target.closest?.("tbody") ? Date.now() : 0));
