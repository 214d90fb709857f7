// What is wrong and what to do about it, and then how everything else stands.

import { session } from "../api.js";
import { loadActivity } from "../charts.js";
import { h } from "../dom.js";
import { enqueueButton } from "../enqueue.js";
import { duration, number, some, sum, when } from "../format.js";
import { badge, card, empty, heading } from "../parts.js";
import { to } from "../route.js";
import { diagnosticsCard } from "./diagnostics.js";
import { flowCard } from "./flow.js";
import { byUrgency, queueTable } from "./queues.js";

const DATABASES = { sqlite: "SQLite", postgresql: "PostgreSQL", mysql: "MySQL" };
const MOST_QUEUES = 12;

export async function overview({ topology, query }) {
  const { queues, diagnostics } = topology;
  const activity = await loadActivity(queues, topology.as_of, query.range);
  const shown = byUrgency(topology).slice(0, MOST_QUEUES);
  const more = queues.length > shown.length && h("a", { href: to("queues") }, `All ${number(queues.length)} queues`);
  const draw = () => [
    heading(verdict(topology), transport(topology.transport), enqueueButton()),
    diagnosticsCard(diagnostics),
    queues.length
      ? [totals(topology), activity(), card("Queues", more, queueTable(shown)), flowCard(shown, diagnostics)]
      : firstSteps(),
  ];
  return { title: "Overview", draw };
}

function verdict({ diagnostics, queues }) {
  const errors = diagnostics.filter((diagnostic) => diagnostic.severity === "error").length;
  const warnings = diagnostics.length - errors;
  const found = [errors && some(errors, "error"), warnings && some(warnings, "warning")].filter(Boolean).join(" and ");
  return [
    h("i.dot", { class: errors ? "bad" : warnings ? "warn" : "good" }),
    found || (queues.length ? "All is well" : "Ready for the first job"),
  ];
}

function transport({ database, selected, active, degraded_since }) {
  const stored = `Jobs are stored in ${DATABASES[database]}. `;
  if (selected === "sql") return `${stored}Redis is not configured, so wake-ups go through the database.`;
  if (active === "redis") return [stored, badge("Redis is up", "good")];
  return [stored, badge(["Redis went down ", when(degraded_since)], "warn"), " Wake-ups go through the database."];
}

function totals({ queues }) {
  const count = (state) => sum(queues, (queue) => queue.counts[state]);
  const workers = new Set(queues.flatMap((queue) => queue.workers.map(({ id, instance }) => `${id}\n${instance}`)));
  const missing = sum(queues, (queue) => (queue.paused ? 0 : queue.slots.filter((slot) => !slot.active).length));
  const [slowest] = queues.toSorted((a, b) => b.oldest_ready_seconds - a.oldest_ready_seconds);
  const wait = slowest.oldest_ready_seconds;
  const tile = (label, value, href, tone) => h("a.tile", { href, class: tone }, h("span", label), h("strong", value));
  return h(
    "div.tiles",
    { key: "totals" },
    tile("Ready", number(count("ready")), to("jobs", { state: "ready" })),
    tile("Reserved", number(count("reserved")), to("jobs", { state: "reserved" })),
    tile("Delayed", number(count("delayed")), to("jobs", { state: "delayed" })),
    tile("Failed", number(count("failed")), to("failed"), count("failed") > 0 && "bad"),
    tile(
      "Oldest ready",
      wait === null ? "none" : duration(wait),
      to("jobs", { state: "ready", queue: wait && slowest.name }),
    ),
    tile(
      "Workers",
      [number(workers.size), missing > 0 && h("small", ` and ${number(missing)} missing`)],
      to("workers"),
      missing > 0 && "bad",
    ),
  );
}

function firstSteps() {
  const base = new URL("../v1", location.href).href;
  const { open_mode, root, tenant } = session.identity;
  const key = open_mode ? "" : ' -H "Authorization: Bearer $KEY"';
  const curl = `curl${key}${root && tenant !== "default" ? ` -H "Jobgate-Tenant: ${tenant}"` : ""} ${base}`;
  const commands = `${curl}/jobs -d '{"type": "hello"}'\n${curl}/reserve -d '{"queues": ["default"]}'`;
  const advice = [
    "A queue is made by its first job. To see this page at work first, run ",
    h("code", "jobgate demo"),
    ".",
  ];
  return card(null, null, empty("No queues yet", advice), h("pre", commands));
}
