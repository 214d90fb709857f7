// All queues, and one.

import { get, path } from "../api.js";
import { loadActivity } from "../charts.js";
import { h } from "../dom.js";
import { enqueueButton } from "../enqueue.js";
import { duration, exactly, number, some } from "../format.js";
import { paged } from "../paging.js";
import { STATES, badge, capital, card, countLink, empty, facts, heading, queueLink, quiet, table } from "../parts.js";
import { to } from "../route.js";
import { diagnosticsCard } from "./diagnostics.js";
import { flowCard } from "./flow.js";
import { loadGroups } from "./groups.js";
import { loadLimits, newLimitButton } from "./limits.js";
import { deleteButton, pauseButton, settingsButton } from "./queue-actions.js";
import { loadQuotas } from "./quotas.js";

/** Errors first, then warnings, then by name; never by a count, or rows would jump at each refresh. */
export function byUrgency({ queues, diagnostics }) {
  const rank = new Map(diagnostics.toReversed().map(({ queue, severity }) => [queue, severity === "error" ? 2 : 1]));
  return queues.toSorted((a, b) => (rank.get(b.name) ?? 0) - (rank.get(a.name) ?? 0));
}

function wait({ longest_wait_seconds: seconds, max_wait_seconds: most, paused }) {
  const late = most > 0 && seconds > most && !paused;
  return seconds === null ? quiet("–") : h("span", { class: late && "late" }, duration(seconds));
}

/** Rounding never makes it look as if none had failed, or all. */
const percent = (share) => `${share > 0 && share < 1 ? Math.min(99, Math.max(1, Math.round(share * 100))) : share * 100}%`;

function failureRate({ name, failure_rate: share }) {
  if (!share) return quiet(share === null ? "–" : "0%");
  const title = "Of the attempts in the last 5 minutes";
  return h("a.count", { href: to("failed", { queue: name }), class: share > 0.5 && "failed", title }, percent(share));
}

function standing(one) {
  const waits = one.longest_wait_seconds === null ? "No job is waiting for a worker." : ["The longest wait is ", wait(one), "."];
  return [waits, one.failure_rate !== null && [" In the last 5 minutes, ", failureRate(one), " of attempts failed."]];
}

function staffing({ workers, slots }) {
  const text = slots.length ? `${workers.length} of ${slots.length}` : number(workers.length);
  return slots.some((slot) => !slot.active) ? badge(text, "bad") : text;
}

export function queueTable(queues) {
  const used = (state) => !["blocked", "cancelled"].includes(state) || queues.some((one) => one.counts[state]);
  const column = (state) => [
    capital(state),
    (one) => countLink(one.counts[state], { queue: one.name, state }),
    "number",
  ];
  return table(queues, (one) => one.name, [
    ["Queue", (one) => [queueLink(one.name), " ", one.paused && badge("paused", "warn")], "main"],
    ...STATES.filter(used).map(column),
    ["Failure rate", failureRate, "number"],
    ["Wait", wait, "number"],
    ["Workers", staffing, "number"],
    ["", (one) => pauseButton(one, "small"), "buttons"],
  ]);
}

export async function queues({ topology }) {
  const all = byUrgency(topology);
  const page = paged(all, (one) => one.name, "queues");
  const [quotas, limits] = await Promise.all([loadQuotas(), loadLimits()]);
  const draw = () => [
    heading("Queues", "Those with a problem come first.", enqueueButton(), newLimitButton()),
    card(null, null, all.length ? page.draw(queueTable) : empty("No queues yet", "A queue is made by its first job.")),
    limits(),
    quotas(),
    page.rows.length > 0 && flowCard(page.rows, topology.diagnostics),
  ];
  return { title: "Queues", draw };
}

function settings(shown) {
  const { initial_seconds, factor, max_seconds, jitter, priority } = shown.retry;
  const rate = (limit) => (limit ? `${some(limit.jobs, "job")} in ${exactly(limit.per_seconds)}` : "none");
  return card(
    "Settings",
    settingsButton(shown),
    facts({
      "Expected workers": number(shown.expected_workers),
      Lease: exactly(shown.lease_seconds),
      "Time limit": shown.timeout_seconds ? exactly(shown.timeout_seconds) : "none",
      Attempts: shown.max_attempts < 0 ? "no limit" : number(shown.max_attempts),
      Backoff: `${exactly(initial_seconds)}, × ${factor} each time, up to ${exactly(max_seconds)}`,
      Jitter: `${+(jitter * 100).toFixed(4)}%`,
      "Priority after a failure": priority ?? "unchanged",
      "Dead-letter queue": shown.dead_letter_queue ? queueLink(shown.dead_letter_queue) : "none",
      "Quota of waiting jobs": shown.max_waiting?.toLocaleString("en") ?? "none",
      "Warns of a wait over": shown.max_wait_seconds ? exactly(shown.max_wait_seconds) : "never",
      Concurrency: shown.concurrency ?? "no limit",
      "Rate limit": rate(shown.rate_limit),
      "Shares the limits": shown.limits.join(", ") || "none",
      "Running for each group": shown.group_running ?? "no limit",
      "Group concurrency": shown.group_concurrency ?? "no limit",
      "Group rate limit": rate(shown.group_rate_limit),
      "Ready for each group": shown.group_ready ?? "no limit",
      "Keeps succeeded": exactly(shown.keep_succeeded_seconds),
      "Keeps failed": shown.keep_failed_seconds === null ? "until purged" : exactly(shown.keep_failed_seconds),
      "Unregistered types": shown.strict_types ? "refused" : "taken",
    }),
  );
}

export async function queue({ name, query, topology }) {
  const pictured = topology.queues.filter((one) => one.name === name);
  // A name that is only polled or declared is in the topology, and has no settings yet.
  const unmade = (error) => (error.code === "not_found" && pictured.length ? null : Promise.reject(error));
  const made = await get(path`queues/${name}`).catch(unmade);
  const shown = made ?? pictured[0];
  const [activity, groups] = await Promise.all([loadActivity([shown], topology.as_of, query.range), loadGroups(made)]);
  const limits = await loadLimits(made?.limits ?? []);
  const tile = (state) =>
    h(
      "a.tile",
      { href: to("jobs", { queue: name, state }), class: state === "failed" && shown.counts.failed > 0 && "bad" },
      h("span", capital(state)),
      h("strong", number(shown.counts[state])),
    );
  const draw = () => [
    heading(
      [name, shown.paused && badge("paused", "warn")],
      made ? pictured.map(standing) : "No job has been sent to this name.",
      enqueueButton({ queue: name }),
      pauseButton(shown),
      made && deleteButton(made),
    ),
    diagnosticsCard(topology.diagnostics.filter((diagnostic) => diagnostic.queue === name)),
    h("div.tiles", { key: "counts" }, STATES.map(tile)),
    groups(),
    activity(),
    pictured.length > 0 && flowCard(pictured, topology.diagnostics),
    limits(),
    made && settings(made),
  ];
  return { title: name, draw };
}
