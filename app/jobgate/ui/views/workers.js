// The workers that are here, and those that should be.

import { getAll } from "../api.js";
import { h } from "../dom.js";
import { some, when } from "../format.js";
import { paged } from "../paging.js";
import { badge, card, countLink, empty, heading, queueLink, quiet, separated, table, typeLink } from "../parts.js";
import { diagnosticsCard } from "./diagnostics.js";
import { filterChips } from "./search.js";

const ABOUT_WORKERS = [
  "missing_worker",
  "duplicate_worker_id",
  "queue_is_job_type",
  "queue_without_producer",
  "unreadable_jobs",
  "queue_behind",
];

function accepts(worker) {
  const one = ({ type, versions }) => typeLink(type, versions?.join(", v"));
  return worker.accepts ? separated(worker.accepts.map(one)) : quiet("everything");
}

export async function workers({ query, topology }) {
  const wanted = (queue) => !query.queue || queue === query.queue;
  const found = (await getAll("workers")).filter((worker) => worker.queues.some(wanted));
  const diagnostics = topology.diagnostics.filter(({ code, queue }) => ABOUT_WORKERS.includes(code) && wanted(queue));
  const page = paged(found, (worker) => worker.id, "workers");
  const list = (rows) =>
    table(rows, (worker) => `${worker.id}\n${worker.instance}`, [
      ["Worker", (worker) => [worker.id, h("span.sample.id", worker.instance)], "main"],
      ["Status", (worker) => badge(worker.status)],
      ["Queues", (worker) => separated(worker.queues.map(queueLink))],
      ["Accepts", accepts, "wide"],
      ["Holds", (worker) => countLink(worker.reserved, { state: "reserved", worker_id: worker.id }), "number"],
      ["First seen", (worker) => when(worker.first_seen_at)],
      ["Last seen", (worker) => when(worker.last_seen_at)],
    ]);
  const none = () =>
    empty(
      "No workers",
      "A worker shows here from its first poll. Start one with ",
      h("code", "jobgate work module:worker"),
      ".",
    );
  const draw = () => [
    heading(
      "Workers",
      found.length > 0 && `${some(found.length, "worker")}. A busy one is silent, but holds a live lease.`,
    ),
    filterChips(query.queue ? { queue: query.queue } : {}),
    diagnosticsCard(diagnostics),
    card(null, null, found.length ? page.draw(list) : none()),
  ];
  return { title: "Workers", draw };
}
