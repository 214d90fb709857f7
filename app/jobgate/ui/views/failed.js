// Failed jobs, grouped by cause.

import { get, getAll, path } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { h } from "../dom.js";
import { number, some, sum, when } from "../format.js";
import { card, empty, heading, link, queueLink, table, typeLink } from "../parts.js";
import { to } from "../route.js";
import { filterChips, filterOf } from "./search.js";

const MOST_CAUSES = 200;
const MOST_SAMPLES = 30;
const causeOf = ({ queue, type, version, error_code }) => ({ queue, type, version, error_code });
let messages = new Map();

/** The last error's message of each cause's sample. It is only a hint, so a sample that has gone is no error. */
async function loadMessages(causes) {
  const ids = causes.slice(0, MOST_SAMPLES).map((cause) => cause.sample_id);
  const missing = ids.filter((id) => !messages.has(id));
  const found = missing.length ? (await get("jobs", { ids: missing.join() })).jobs : [];
  const known = new Map([...messages, ...found.map((job) => [job.id, job.errors.at(-1)?.message])]);
  messages = new Map(ids.map((id) => [id, known.get(id)]));
}

export async function failed({ query }) {
  const { state: _, ...filter } = filterOf(query);
  const causes = (await getAll("failures", filter)).sort((a, b) => b.count - a.count);
  await loadMessages(causes);
  const narrowed = Object.keys(filter).length > 0;
  const jobsOf = (cause) => to("jobs", { ...filter, ...causeOf(cause), state: "failed" });
  const sample = ({ sample_id: id }) =>
    h("a.sample", { href: to(path`jobs/${id}`) }, messages.get(id) || "See the latest job");
  const rows = () =>
    table(causes.slice(0, MOST_CAUSES), (cause) => JSON.stringify(causeOf(cause)), [
      ["Cause", (cause) => [link(jobsOf(cause), cause.error_code), sample(cause)], "main"],
      ["Jobs", (cause) => h("a.count.failed", { href: jobsOf(cause) }, number(cause.count)), "number"],
      ["Type", (cause) => typeLink(cause.type, cause.version)],
      ["Queue", (cause) => queueLink(cause.queue)],
      ["First", (cause) => when(cause.first_at)],
      ["Last", (cause) => when(cause.last_at)],
      ["", (cause) => bulkButtons({ ...filter, ...causeOf(cause) }, ["failed"], { small: true }), "buttons"],
    ]);
  const cut = causes.length > MOST_CAUSES ? ` The ${MOST_CAUSES} largest are shown.` : "";
  const about = `${some(
    sum(causes, (cause) => cause.count),
    "job",
  )} failed for good, from ${some(causes.length, "cause")}.${cut}`;
  const none = () =>
    empty(
      narrowed ? "No failed jobs match" : "No failed jobs",
      "A job comes here when it has no attempt left, and stays until it is retried or purged.",
    );
  const draw = () => [
    heading(
      "Failed jobs",
      causes.length > 0 && about,
      causes.length > 0 && bulkButtons(filter, ["failed"], { suffix: " all" }),
    ),
    filterChips(filter),
    card(null, null, causes.length ? rows() : none()),
  ];
  return { title: "Failed jobs", draw };
}
