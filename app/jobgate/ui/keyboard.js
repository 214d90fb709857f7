// Shortcuts. Everything they do can also be reached with Tab and Enter.

import { to } from "./route.js";
import { SECTIONS, showShortcuts } from "./shell.js";

const currentRow = () => document.activeElement.closest("tbody tr");

function step(by) {
  const rows = [...document.querySelectorAll("main tbody tr")].filter((row) => row.querySelector("a"));
  rows[Math.max(0, rows.indexOf(currentRow()) + by)]?.querySelector("a").focus();
}

function search() {
  const box = document.querySelector("[role=search] input");
  if (box) box.focus();
  else location.hash = to("jobs");
}

export function listenForShortcuts(toggleLive) {
  const actions = {
    "/": search,
    "?": showShortcuts,
    j: () => step(1),
    k: () => step(-1),
    x: () => currentRow()?.querySelector("[type=checkbox]")?.click(),
    p: toggleLive,
  };
  let previous = null;
  addEventListener("keydown", (event) => {
    const typing = event.target.matches?.("input:not([type=checkbox]), textarea, select");
    if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    const section = previous === "g" && SECTIONS.find(([, , key]) => key === event.key);
    previous = event.key;
    if (section) location.hash = to(section[0]);
    else if (Object.hasOwn(actions, event.key)) actions[event.key]();
    else return;
    event.preventDefault();
  });
}
