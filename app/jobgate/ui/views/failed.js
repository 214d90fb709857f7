// Jobs that are being retried and jobs that have failed for good, grouped by cause.

import { get, path } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { h } from "../dom.js";
import { number, some, sum, when } from "../format.js";
import { paged } from "../paging.js";
import { card, empty, heading, link, queueLink, table, typeLink } from "../parts.js";
import { to } from "../route.js";
import { filterChips, filterOf } from "./search.js";

// Plain errors that each name their own customer make as many causes as there are jobs.
const MOST_CAUSES = 1000;
const isRetrying = (cause) => cause.state === "delayed";
const causeOf = ({ state, queue, type, version, error_code, error_line }) => ({
  queue,
  type,
  version,
  error_code,
  ...(error_line && { error_line }),
  ...(isRetrying({ state }) && { retrying: true }),
});
// A job that is retried and fails anew has the same id and another message.
const sampleOf = (cause) => `${cause.sample_id} ${cause.last_at}`;
let messages = new Map();

/** The last error's message of each cause's sample. It is only a hint, so a sample that has gone is no error. */
async function loadMessages(causes) {
  const known = messages;
  const ids = causes.filter((cause) => !known.has(sampleOf(cause))).map((cause) => cause.sample_id);
  const found = ids.length ? (await get("jobs", { ids: ids.join(), limit: ids.length })).jobs : [];
  const message = (cause) =>
    found.find((job) => job.id === cause.sample_id)?.errors.findLast((error) => error.code === cause.error_code)?.message;
  messages = new Map(causes.map((cause) => [sampleOf(cause), known.get(sampleOf(cause)) ?? message(cause)]));
}

const runNow = (filter, label) => bulkButtons(filter, ["delayed"], { small: true, only: ["retry"], label });

/** `causes` are all in one state. */
function causeTable(causes, filter) {
  const retrying = isRetrying(causes[0]);
  const own = (cause) => ({ ...filter, ...causeOf(cause) });
  const jobsOf = (cause) => to("jobs", { ...own(cause), state: cause.state });
  const sample = (cause) =>
    h("a.sample", { href: to(path`jobs/${cause.sample_id}`) }, messages.get(sampleOf(cause)) || "See the latest job");
  const buttons = (cause) => (retrying ? runNow(own(cause), "Run now") : bulkButtons(own(cause), ["failed"], { small: true }));
  return table(causes, (cause) => JSON.stringify(causeOf(cause)), [
    ["Cause", (cause) => [link(jobsOf(cause), cause.error_line ?? cause.error_code), sample(cause)], "main"],
    ["Jobs", (cause) => h("a.count", { href: jobsOf(cause), class: cause.state }, number(cause.count)), "number"],
    ["Type", (cause) => typeLink(cause.type, cause.version)],
    ["Queue", (cause) => queueLink(cause.queue)],
    !retrying && ["First", (cause) => when(cause.first_at)],
    ["Last", (cause) => when(cause.last_at)],
    retrying && ["Next attempt", (cause) => when(cause.next_at)],
    ["", buttons, "buttons"],
  ]);
}

function about(retrying, lost, cut) {
  const count = (causes, what) =>
    causes.length > 0 && `${some(sum(causes, (cause) => cause.count), "job")} ${what}, from ${some(causes.length, "cause")}.`;
  const note = cut && `Those are only the ${number(MOST_CAUSES)} largest causes.`;
  return [count(lost, "failed for good"), count(retrying, "will be tried again"), note].filter(Boolean).join(" ");
}

function none({ queue, ...rest }) {
  return empty(
    queue || Object.keys(rest).length ? "No failed jobs match" : "No failed jobs",
    "A job is here while it waits for another attempt, and when it has failed for good. ",
    "One that goes to a dead-letter queue waits there, and shows in ",
    link(to("events", { kind: "job.failed", queue }), "Events"),
    ".",
  );
}

export async function failed({ query }) {
  const { state: _, ...filter } = filterOf(query);
  const { failures, next_cursor } = await get("failures", { ...filter, state: "failed,delayed", limit: MOST_CAUSES });
  const split = (causes) => [causes.filter(isRetrying), causes.filter((cause) => !isRetrying(cause))];
  const [retrying, lost] = split(failures);
  const nameOf = (cause) => `${cause.error_line ?? cause.error_code} ${cause.type} ${cause.queue}`;
  const page = paged([...retrying, ...lost], nameOf, "causes");
  await loadMessages(page.rows.filter((cause) => !cause.error_line));
  // Finding narrows the rows and not the filter, so "all" would reach beyond what is shown.
  const all = !query.find;
  const section = (title, causes, actions) =>
    causes.length > 0 &&
    h("section", { key: title, "aria-label": title }, h("header", h("h2", title), actions), causeTable(causes, filter));
  function list(rows) {
    const [first, second] = split(rows);
    const runAll = all && runNow({ ...filter, retrying: true }, "Run all now");
    return [section("Being retried", first, runAll), section("Failed for good", second)];
  }
  const draw = () => [
    heading(
      "Failed jobs",
      about(retrying, lost, next_cursor),
      lost.length > 0 && all && bulkButtons(filter, ["failed"], { suffix: " all" }),
    ),
    filterChips(filter),
    card(null, null, failures.length ? page.draw(list) : none(filter)),
  ];
  return { title: "Failed jobs", draw };
}
