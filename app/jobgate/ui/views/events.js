// The inbox and the audit trail.

import { get, path } from "../api.js";
import { h, submitted } from "../dom.js";
import { duration, moment, some, when } from "../format.js";
import { choice, field } from "../forms.js";
import {
  badge,
  card,
  empty,
  heading,
  link,
  outsideLink,
  pager,
  queueLink,
  quiet,
  separated,
  table,
  tabs,
} from "../parts.js";
import { amended, to } from "../route.js";

const MOST_MISSED = 100_000; // where the gateway stops counting
const counted = (count, thing, atLeast) => (atLeast ? "at least " : "") + some(count, thing);
const seeJob = ({ job_id }) => job_id && [" ", link(to(path`jobs/${job_id}`), "See a job")];

const ALERTS = {
  "job.failed": (event) => {
    const { queue, type, error_code, repeats, partial } = event;
    const where = event.dead_letter_queue ? { queue: event.dead_letter_queue } : { queue, state: "failed" };
    const href = repeats > 1 ? to("jobs", { ...where, type, error_code }) : to(path`jobs/${event.job_id}`);
    const what = link(href, repeats > 1 ? `${partial ? "At least " : ""}${repeats} × ` : "", event.title);
    return [
      what,
      ` failed after ${some(event.attempts, "attempt")} with `,
      h("code", error_code),
      event.dead_letter_queue && [" and went to the dead-letter queue ", queueLink(event.dead_letter_queue)],
      " ",
      outsideLink(event.link, "Link"),
    ];
  },
  "workflow.failed": (event) => [
    link(to(path`workflows/${event.workflow_id}`), event.name ?? "A workflow"),
    ` failed at ${event.steps.join(", ")}`,
  ],
  "worker.missing": (event) =>
    `${event.workers} of ${some(event.expected, "worker")}, with ${some(event.ready, "job")} ready`,
  "queue.failing": (event) => ["Attempts keep failing, most often with ", h("code", event.error_code), seeJob(event)],
  "queue.behind": (event) => [`A job had been due for ${duration(event.wait_seconds)}`, seeJob(event)],
  "queue.dead_letters": (event) => [`${some(event.count, "dead letter")} and no worker`, seeJob(event)],
  "enqueue.no_worker": (event) => `${event.type} was refused for want of a worker`,
  "schedule.failed": ({ schedule, count, partial, error_code }) => [
    `${schedule} had its job refused at ${counted(count, "tick", partial)}, with `,
    h("code", error_code),
  ],
  "schedule.missed": ({ schedule, count, scheduled_for }) =>
    `${schedule} missed ${counted(count, "tick", count >= MOST_MISSED)} from ${moment(scheduled_for)} on, ` +
    `and made no job for ${count === 1 ? "it" : "them"}`,
};

const CHANGES = Object.entries({
  jobs: "retried moved purged cancelled migrated",
  workflow: "cancelled retried deleted",
  queue: "changed paused resumed deleted",
  limit: "changed deleted",
  group: "changed paused resumed reset",
  type: "changed deleted",
  producer: "changed deleted",
  schedule: "changed deleted run",
  redrive: "started cancelled",
  key: "created revoked",
  tenant: "changed",
}).flatMap(([subject, verbs]) => verbs.split(" ").map((verb) => `${subject}.${verb}`));
const SHOWN = { alerts: Object.keys(ALERTS), changes: CHANGES };

function words(value) {
  if (Array.isArray(value) && value.length) return value.map(words).join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

function change({ id, kind, at, queue, queues, key_name, key_id, count, reason, filter, changes, ...more }) {
  const { repeats, partial, ...rest } = more;
  const globs = kind === "key.created" && { queues };
  const terms = Object.entries({ ...rest, ...globs, ...filter, ...changes }).map(([name, value]) =>
    name === "ids"
      ? value.length === 1
        ? link(to(path`jobs/${value[0]}`), value[0])
        : "chosen by id"
      : `${name}: ${words(value)}`,
  );
  return [
    kind.startsWith("jobs.") && h("strong", `${partial ? "At least " : ""}${some(count, "job")} `),
    kind === "jobs.cancelled" && !rest.force && "cancelled or, if running, asked to stop ",
    kind === "redrive.started" && `${some(count, "job")} to move `,
    kind === "redrive.cancelled" && `${some(count, "job")} had been moved `,
    reason && [h("q", reason), " "],
    terms.length > 0 && quiet(separated(terms, " · ")),
  ];
}

/** The `queues` of a new key are globs, and not queues that the call touched. */
const queuesOf = ({ kind, queue, queues }) => (kind !== "key.created" && queues) || (queue ? [queue] : []);

/** Like failures have one cause, and so have the calls of one bulk action, whose filter is held to one moment. */
function causeOf({ kind, queue, type, error_code, attempts, dead_letter_queue, schedule, key_id, filter, reason }) {
  if (kind === "job.failed") return JSON.stringify([queue, type, error_code, attempts, dead_letter_queue]);
  if (kind === "schedule.failed") return JSON.stringify([kind, queue, schedule, error_code]);
  return (filter?.finished_before || filter?.created_before) && JSON.stringify([kind, key_id, filter, reason]);
}

/** A run of events with one cause is one row. One that reaches an end of the page may go on beyond it. */
function folded({ events: all, next_cursor }, cursor) {
  const rows = [];
  for (const event of all) {
    const last = rows.at(-1);
    if (last && causeOf(event) && causeOf(event) === causeOf(last)) {
      last.repeats++;
      last.count += event.count;
      last.queues = [...new Set([...queuesOf(last), ...queuesOf(event)])];
    } else rows.push({ ...event, repeats: 1 });
  }
  for (const row of [cursor && rows[0], next_cursor && rows.at(-1)]) if (row && causeOf(row)) row.partial = true;
  return rows;
}

function filters({ kind, queue }) {
  const kinds = Object.fromEntries([...Object.values(SHOWN).flat(), kind || []].flat().map((one) => [one, one]));
  const search = (values) => (location.hash = amended({ show: null, kind: values.kind, queue: values.queue.trim() }));
  return h(
    "form.filters",
    { key: `filters ${kind} ${queue}`, role: "search", onsubmit: submitted(search) },
    choice("Kind", "kind", { "": "Any", ...kinds }, kind),
    field("Queue", { name: "queue", id: "search-queue", value: queue }),
    h("button", "Search"),
  );
}

export async function events({ query }) {
  const kind = query.kind || SHOWN[query.show]?.join();
  const page = await get("events", { order: "newest", limit: 200, cursor: query.cursor, kind, queue: query.queue });
  const shown = folded(page, query.cursor);
  const rows = () =>
    table(shown, (event) => event.id, [
      ["When", (event) => when(event.at)],
      ["Kind", (event) => badge(event.kind, event.kind in ALERTS ? "bad" : "plain")],
      ["Queue", (event) => separated(queuesOf(event).map((name) => queueLink(name)))],
      ["What", (event) => (ALERTS[event.kind] ?? change)(event), "wide"],
      ["By", (event) => [event.key_name, event.key_id && h("span.sample.id", event.key_id)]],
    ]);
  const none = () =>
    empty(
      page.next_cursor ? "None on this page" : kind || query.queue ? "No events match" : "No events",
      "Failed jobs, missing workers and operators' changes show here.",
    );
  const draw = () => [
    heading("Events", "What went wrong and who changed what, for the last 30 days."),
    filters(query),
    card(
      null,
      null,
      !query.kind && h("header", tabs("show", { "": "All", alerts: "Alerts", changes: "Changes" })),
      shown.length ? rows() : none(),
      pager(page.next_cursor),
    ),
  ];
  return { title: "Events", draw };
}
