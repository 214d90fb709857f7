// Searching jobs, and acting on a selection or on everything that matches.

import { get, may, path } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { h } from "../dom.js";
import { enqueueButton } from "../enqueue.js";
import { attempts, compact, number, some, sum, when } from "../format.js";
import {
  STATES,
  badge,
  button,
  capital,
  card,
  empty,
  heading,
  link,
  pager,
  queueLink,
  quiet,
  table,
  tabs,
} from "../parts.js";
import { repaint, to } from "../route.js";
import { selection } from "../selection.js";
import { runningTime } from "./job.js";
import { filterOf, searchForm } from "./search.js";

const BLOCKED_BY = { group: "by its group", workflow: "by an earlier step" };
let counted = {};

/** A count may have to read many jobs, so the slower it was, the longer it is kept. */
async function countByState({ state, ...filter }) {
  const search = JSON.stringify(filter);
  const keep = counted.slow && counted.search === search && Date.now() < counted.until;
  if (!keep) {
    const started = Date.now();
    const reply = await get("jobs/count", filter).catch(() => null);
    const took = Date.now() - started;
    counted = { search, counts: reply?.counts, at: started, slow: took > 1000, until: Date.now() + 10 * took };
  }
  return counted;
}

function choose(chosen, on) {
  for (const job of chosen) {
    if (on) selection.set(job.id, job.state);
    else selection.delete(job.id);
  }
  repaint();
}

function checkbox(label, chosen) {
  const checked = chosen.every((job) => selection.has(job.id));
  return h("input", {
    type: "checkbox",
    "aria-label": label,
    checked,
    onchange: ({ target }) => choose(chosen, target.checked),
  });
}

function timing(job) {
  if (job.finished_at) return when(job.finished_at);
  if (job.state === "reserved") return runningTime(job);
  return job.state === "delayed" ? [quiet("runs "), when(job.run_at)] : [quiet("made "), when(job.created_at)];
}

function standing(job) {
  const asked = job.cancel_requested && !job.finished_at && "asked to stop";
  const waits = job.waiting_for && `for ${job.waiting_for}`;
  const dead = job.dead_letter_source && "dead letter";
  return [badge(job.state), h("span.sample", asked || waits || BLOCKED_BY[job.blocked_by] || dead)];
}

function lastError(job) {
  const error = job.state !== "succeeded" && job.errors.at(-1);
  return error && [h("code", error.code), h("span.sample", error.message)];
}

function jobTable(found) {
  const name = (job) => [
    link(to(path`jobs/${job.id}`), job.type),
    quiet(` v${job.version}`),
    h("span.sample.id", job.id),
  ];
  return table(found, (job) => job.id, [
    may("operate") && [
      checkbox("Select all on this page", found),
      (job) => checkbox(`Select ${job.id}`, [job]),
      "choose",
    ],
    ["Job", name, "main"],
    ["State", standing],
    ["Queue", (job) => queueLink(job.queue)],
    ["Attempt", attempts, "number"],
    ["When", timing],
    found.some(lastError) && ["Last error", lastError, "wide"],
    ["Tags", (job) => job.metadata?.tags?.slice(0, 3).map((tag) => [badge(String(tag), "plain"), " "])],
  ]);
}

function about({ state }, { counts, slow, at }) {
  if (!counts) return "Newest first.";
  const total = sum(state?.split(",") ?? STATES, (one) => counts[one.trim()] ?? 0);
  return [`${some(total, "job")}, newest first.`, slow && [" Counted ", when(new Date(at).toISOString()), "."]];
}

function stateTabs({ counts }) {
  const label = (state) => [capital(state), counts && quiet(` ${compact(counts[state])}`)];
  return tabs("state", { "": "All", ...Object.fromEntries(STATES.map((state) => [state, label(state)])) });
}

function toolbar(filter) {
  if (!selection.size)
    return filter.state && bulkButtons(filter, filter.state.split(","), { suffix: " all matching", small: true });
  function clear() {
    selection.clear();
    repaint();
  }
  const buttons = bulkButtons({ ids: [...selection.keys()] }, [...new Set(selection.values())], {
    suffix: " selected",
    small: true,
    after: clear,
  });
  return [h("strong", `${number(selection.size)} selected`), buttons, button("Clear", clear, "small")];
}

export async function jobs({ query, topology }) {
  const filter = filterOf(query);
  const title = "Jobs";
  const refused = (error) =>
    error.code === "invalid_request" ? { jobs: [], problem: error.message } : Promise.reject(error);
  const {
    jobs: found,
    next_cursor,
    problem,
  } = await get("jobs", { ...filter, cursor: query.cursor, limit: 50 }).catch(refused);
  const total = problem ? {} : await countByState(filter);
  for (const job of found) if (selection.has(job.id)) selection.set(job.id, job.state);
  const narrowed = Object.keys(query).length > 0;
  const none = () =>
    narrowed
      ? empty(
          problem ?? "No jobs match",
          !problem && "Names are matched whole, and by case. ",
          link(to("jobs"), "Clear the search"),
        )
      : empty("No jobs yet", "Jobs show here from the moment they are enqueued until their queue stops keeping them.");
  const draw = () => [
    heading(title, about(filter, total), enqueueButton({ queue: filter.queue, type: filter.type })),
    searchForm(filter, topology),
    card(
      null,
      null,
      h("header", stateTabs(total), h("div.actions", (found.length > 0 || selection.size > 0) && toolbar(filter))),
      found.length ? jobTable(found) : none(),
      pager(next_cursor),
    ),
  ];
  return { title, draw };
}
