// The picture of producers → queues → workers, with the gaps marked.

import { path } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { card, outsideLink, quiet } from "../parts.js";
import { to } from "../route.js";

const MOST_NODES = 4;
const OBSTACLES = { routing_mismatch: "misrouted", enqueues_refused: "refused" };
const BLOCKAGES = {
  unreadable_jobs: "unreadable",
  missing_worker: "too few",
  duplicate_worker_id: "same id",
  queue_paused: "paused",
  jobs_failing: "failing",
  queue_behind: "behind",
};

function nodes(all) {
  const rest = all.splice(MOST_NODES);
  return h("div.nodes", all, rest.length > 0 && quiet(`and ${number(rest.length)} more`));
}

function lane(queue, diagnostics) {
  const own = diagnostics.filter((diagnostic) => diagnostic.queue === queue.name);
  const find = (...codes) => own.find(({ code }) => codes.includes(code));
  const tone = (diagnostic) => diagnostic && (diagnostic.severity === "error" ? "bad" : "warn");
  const unfed = find("queue_without_producer", "queue_is_job_type");
  const inward = unfed ?? find(...Object.keys(OBSTACLES));
  const outward = find(...Object.keys(BLOCKAGES));
  const sources = [
    ...queue.producers.map(({ name, active, link }) =>
      h("span.node", name, !active && quiet(" inactive"), " ", outsideLink(link, "link")),
    ),
    ...queue.schedules.map((name) => h("a.node", { href: to("schedules") }, name, quiet(" schedule"))),
  ];
  const gap = (slot) =>
    h("span.node.gap", { class: tone(outward) ?? "warn", title: slot.systemd_unit }, `${slot.worker_id} is missing`);
  const workers = [
    ...queue.slots.filter((slot) => !slot.active).map(gap),
    ...queue.workers.map(({ id }) => h("a.node", { href: to("workers", { queue: queue.name }) }, h("i.dot.good"), id)),
  ];
  const arrow = (diagnostic, label) =>
    h("div.arrow", { class: tone(diagnostic), title: diagnostic?.message }, h("span", label));
  const load = quiet(`${number(queue.counts.ready)} ready`);
  return h(
    "div.lane",
    { key: queue.name },
    nodes(
      sources.length
        ? sources
        : [h("span.node.gap", { class: tone(unfed) }, unfed ? "Nothing sends here" : "None declared")],
    ),
    arrow(inward, OBSTACLES[inward?.code]),
    h("a.node.queue", { href: to(path`queues/${queue.name}`) }, h("strong", queue.name), load),
    arrow(outward, BLOCKAGES[outward?.code]),
    nodes(workers.length ? workers : [h("span.node.gap", "None needed now")]),
  );
}

export function flowCard(queues, diagnostics) {
  const titles = h(
    "div.lane.titles",
    ["Producers", "", "Queue", "", "Workers"].map((title) => h("span", title)),
  );
  return card(
    "Flow",
    null,
    h(
      "div.flow",
      titles,
      queues.map((queue) => lane(queue, diagnostics)),
    ),
  );
}
