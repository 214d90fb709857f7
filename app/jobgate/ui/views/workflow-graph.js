// A workflow's steps as a picture, each to the right of all that it waits for.

import { h } from "../dom.js";
import { number, sum } from "../format.js";
import { badge, quiet } from "../parts.js";
import { to } from "../route.js";

const [WIDTH, LEAST_HEIGHT, ACROSS, DOWN] = [184, 96, 48, 24];
const [LETTERS_IN_A_LINE, LINE_HEIGHT] = [20, 17]; // of a step's name, which is shown whole

/** The steps with their `name` and `column`, from the first to the last. */
export function inOrder(steps) {
  const columns = new Map();
  function column(name) {
    if (!columns.has(name)) columns.set(name, Math.max(-1, ...steps[name].after.map(column)) + 1);
    return columns.get(name);
  }
  const all = Object.entries(steps).map(([name, step]) => ({ ...step, name, column: column(name) }));
  return all.sort((a, b) => a.column - b.column);
}

export function progress(steps) {
  const total = sum(steps, (step) => sum(Object.values(step.counts), Number));
  const done = sum(steps, (step) => step.counts.succeeded);
  const words = total ? `${number(done)} of ${number(total)} succeeded` : "No jobs";
  return h("div.progress", h("progress", { max: total || 1, value: done, "aria-label": words }), quiet(words));
}

/** A step's state, and what its jobs have done that the state does not say. */
export function stepBadges({ state, counts }) {
  const failed = state !== "failed" && counts.failed > 0 && [" ", badge(`${number(counts.failed)} failed`, "bad")];
  if (state !== "cancelled" || !(counts.succeeded || counts.failed || counts.reserved)) return [badge(state), failed];
  if (counts.reserved) return [badge("stopping", "warn"), failed];
  return [counts.cancelled ? badge("partly ran", "warn") : badge("ran", "info"), failed];
}

/** It crosses other columns in the gap between two rows, so that it never seems to come from a step that it passes. */
function edge(from, step, height) {
  const curve = (x, y, toY) => `C${x + ACROSS / 2} ${y} ${x + ACROSS / 2} ${toY} ${x + ACROSS} ${toY}`;
  const [x, y, endY, gap] = [from.x + WIDTH, from.y + height / 2, step.y + height / 2, from.y + height + DOWN / 2];
  const last = step.x - ACROSS;
  const way = last === x ? curve(x, y, endY) : `${curve(x, y, gap)}H${last}${curve(last, gap, endY)}`;
  return h("path", { d: `M${x} ${y}${way}m-6 -4l6 4l-6 4`, class: step.when === "failed" && "on-failure" });
}

export function graph({ id, steps }) {
  const lines = Math.ceil(Math.max(...Object.keys(steps).map((name) => name.length)) / LETTERS_IN_A_LINE);
  const height = LEAST_HEIGHT + (lines - 1) * LINE_HEIGHT;
  const filled = [];
  const placed = new Map();
  for (const step of inOrder(steps)) {
    const row = filled[step.column] ?? 0;
    filled[step.column] = row + 1;
    placed.set(step.name, { ...step, x: step.column * (WIDTH + ACROSS), y: row * (height + DOWN) });
  }
  const node = (step) =>
    h(
      "foreignObject",
      { key: step.name, x: step.x, y: step.y, width: WIDTH, height },
      h(
        "a.step",
        { href: to("jobs", { workflow: id, step: step.name }), "data-state": step.counts.failed ? "failed" : step.state },
        h("strong", step.name),
        h("span", stepBadges(step), step.when !== "succeeded" && quiet(` when ${step.when}`)),
        progress([step]),
      ),
    );
  const all = [...placed.values()];
  const edges = all.flatMap((step) => step.after.map((name) => edge(placed.get(name), step, height)));
  const size = { width: filled.length * (WIDTH + ACROSS) - ACROSS, height: Math.max(...filled) * (height + DOWN) - 8 };
  return h("div.graph", h("svg", size, h("g", edges), all.map(node)));
}
