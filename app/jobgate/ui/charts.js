// Throughput, failures and wait time, from the per-minute statistics of some queues.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { clock, compact, duration, number, sum } from "./format.js";
import { card, quiet, tabs } from "./parts.js";
import { repaint } from "./route.js";

// Minutes in all, and in one bar.
const RANGES = { "15m": [15, 1], "1h": [60, 1], "6h": [360, 5], "24h": [1440, 20] };
const COUNTS = ["enqueued", "succeeded", "retried", "failed"];
const MOST_QUEUES = 20; // each is a request
const KEEP_MS = 10_000;
const MINUTE_MS = 60_000;
const HEIGHT = 100;
let cached = {};
let pointedAt = null;

async function statistics(names, minutes) {
  const key = `${minutes} ${names.toSorted()}`;
  if (cached.key !== key || Date.now() - cached.at > KEEP_MS) {
    const gone = (error) => (error.code === "not_found" ? { minutes: [] } : Promise.reject(error));
    const replies = await Promise.all(names.map((name) => get(path`queues/${name}/stats`, { minutes }).catch(gone)));
    cached = { key, at: Date.now(), rows: replies.flatMap((reply) => reply.minutes) };
  }
  return cached.rows;
}

function summary(rows) {
  const timing = (name) => {
    const count = sum(rows, (row) => row[name].count);
    return count ? sum(rows, (row) => row[name].count * row[name].mean) / count : 0;
  };
  const counts = Object.fromEntries(COUNTS.map((name) => [name, sum(rows, (row) => row[name])]));
  const longest = rows.reduce((most, row) => Math.max(most, row.wait_seconds.max ?? 0), 0);
  return { ...counts, wait: timing("wait_seconds"), longest, run: timing("run_seconds") };
}

/** Returns a function that draws the card. */
export async function loadActivity(queues, asOf, asked) {
  const [minutes, step] = RANGES[Object.hasOwn(RANGES, asked) ? asked : "1h"];
  const size = (queue) => sum(Object.values(queue.counts), Number);
  const names = queues
    .toSorted((a, b) => size(b) - size(a))
    .slice(0, MOST_QUEUES)
    .map((queue) => queue.name);
  const width = step * MINUTE_MS;
  const first = (Math.floor(Date.parse(asOf) / width) + 1) * width - minutes * MINUTE_MS;
  const groups = Array.from({ length: minutes / step }, () => []);
  for (const row of await statistics(names, minutes))
    groups[Math.floor((Date.parse(row.at) - first) / width)]?.push(row);
  const data = { bars: groups.map(summary), whole: summary(groups.flat()), start: (i) => first + i * width, step };
  const ranges = Object.fromEntries(Object.keys(RANGES).map((name) => [name, name]));
  const partial = queues.length > names.length && quiet(`The ${MOST_QUEUES} fullest of ${queues.length} queues`);
  return () =>
    card(
      "Activity",
      [partial, tabs("range", ranges, "1h")],
      h(
        "div.charts",
        chart(data, "Throughput", { stack: ["succeeded"], line: "enqueued" }),
        chart(data, "Failures", { stack: ["failed", "retried"] }),
        chart(data, "Wait time", { stack: ["wait"], also: ["longest", "run"], timed: true }),
      ),
    );
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => factor * unit >= value) * unit;
}

function point(index) {
  if (index === pointedAt) return;
  pointedAt = index;
  repaint();
}

function chart({ bars, whole, start, step }, title, { stack, line, also = [], timed }) {
  const most = Math.max(
    ...bars.map((bar) =>
      Math.max(
        sum(stack, (name) => bar[name]),
        bar[line] ?? 0,
      ),
    ),
  );
  const top = most ? roundedUp(most) : 1;
  const y = (value) => HEIGHT - (value / top) * HEIGHT;
  const columns = bars.map((bar, i) => {
    let level = HEIGHT;
    return stack
      .filter((name) => bar[name])
      .map((name) => {
        const height = Math.max(1.5, HEIGHT - y(bar[name])); // one failure among thousands still shows
        level -= height;
        return h("rect", { class: name, x: i + 0.12, width: 0.76, y: level, height });
      });
  });
  const steps = line && most > 0 && bars.map((bar, i) => `${i ? "V" : "M0 "}${y(bar[line])}H${i + 1}`).join("");
  const pointed = bars[pointedAt] ? pointedAt : null;
  const shown = bars[pointed] ?? whole;
  const labels = { wait: "mean", run: "mean run" };
  const legend = [...stack, ...(line ? [line] : []), ...also].map((name) =>
    h(
      "span",
      !also.includes(name) && h("i", { class: name }),
      h("b", (timed ? duration : number)(shown[name])),
      ` ${labels[name] ?? name}`,
    ),
  );
  const within = (index) => Math.max(0, Math.min(bars.length - 1, index));
  const plot = {
    viewBox: `0 0 ${bars.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    tabindex: 0,
    "aria-label": `${title}. The left and right arrows read each bar.`,
    onpointermove(event) {
      const box = event.currentTarget.getBoundingClientRect();
      point(within(Math.floor(((event.clientX - box.left) / box.width) * bars.length)));
    },
    onkeydown(event) {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (move) point(within((pointed ?? bars.length) + move));
    },
    onpointerleave: () => point(null),
    onblur: () => point(null),
  };
  const span = step === 1 ? "minute" : `${step} minutes`;
  return h(
    "figure",
    h("figcaption", h("strong", title), quiet(pointed === null ? `by the ${span}` : `at ${clock(start(pointed))}`)),
    h("p.legend", legend),
    h("span.scale", most ? (timed ? duration : compact)(top) : "None in this time"),
    h(
      "svg",
      plot,
      h("rect.pointed", { x: pointed ?? 0, width: pointed === null ? 0 : 1, height: HEIGHT }),
      h("g", columns),
      steps && h("path", { d: steps }),
    ),
    h("div.axis", h("span", clock(start(0))), h("span", clock(start(Math.floor(bars.length / 2)))), h("span", "now")),
  );
}
