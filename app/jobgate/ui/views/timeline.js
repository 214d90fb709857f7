// A job's history as one timeline: its attempts, each with its log, and what happened between them.

import { may, path, queryString, sendForText, session } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, number, secondsSince, when } from "../format.js";
import { members } from "../json.js";
import { badge, card, queueLink, quiet, typeLink } from "../parts.js";

/** How an attempt can end, as a badge's text and tone. */
const ENDS = {
  succeeded: ["succeeded", "good"],
  attempt_failed: ["failed", "bad"],
  released: ["given back", "info"],
  cancelled: ["cancelled"],
};
const LEVEL_TONES = { warning: "warn", error: "bad" };

const by = ({ key_name }) => key_name && [" by ", h("code", key_name)];
const route = ({ from_queue: from, to_queue: to }) => [from && [" from ", queueLink(from)], to && [" to ", queueLink(to)]];
const changed = ({ payload_changed }) => payload_changed && ", with a changed payload";
const MOST_OF_A_VALUE = 300;
const value = ({ text }) =>
  text && text !== "null" && [": ", h("code", text.slice(0, MOST_OF_A_VALUE)), text.length > MOST_OF_A_VALUE && "…"];
const anew = ({ from_start }) => from_start && ", from the start";
const cause = ({ error }) => error && [" with ", h("code", error.code), error.message && [": ", h("q", error.message)]];

/** The words for each kind of entry that is not a log line, nor the start or the end of an attempt. */
const WORDS = {
  enqueued: () => "Enqueued",
  failed: (entry) => ["Failed for good", cause(entry)],
  cancelled: (entry) => ["Cancelled", by(entry), cause(entry)],
  succeeded: () => "Succeeded",
  retried: (entry) => ["Retried", route(entry), by(entry), changed(entry), anew(entry)],
  moved: (entry) => ["Moved", route(entry), by(entry)],
  migrated: (entry) => ["Migrated to ", typeLink(entry.type, entry.version), by(entry), changed(entry)],
  checkpoint: (entry) => ["Saved the checkpoint ", h("code", entry.name), value(entry)],
  signal: (entry) => ["Got the signal ", h("code", entry.name), by(entry), value(entry)],
};
const words = (entry) => WORDS[entry.kind]?.(entry) ?? entry.kind;

let known = null;

/** An entry's `text` is its value as it was sent, since parsing would round a large number. */
async function readPage(id, cursor) {
  const text = await sendForText("GET", path`jobs/${id}/history` + queryString({ cursor }));
  const page = JSON.parse(text);
  if (!page.entries.some((entry) => "value" in entry)) return page;
  const texts = members(members(text).get("entries"));
  return { ...page, entries: page.entries.map(({ value, ...entry }, i) => ({ ...entry, text: members(texts.get(i)).get("value") })) };
}

/** Leaves out the checkpoints that the gateway has replaced since they were read, and all that a fresh start forgot. */
function stillKept(entries) {
  const start = entries.findLastIndex((entry) => entry.from_start);
  const latest = new Map(entries.map(({ kind, name }, i) => [`${kind} ${name}`, i]));
  return entries.filter(
    ({ kind, name }, i) => !["checkpoint", "signal"].includes(kind) || (i > start && latest.get(`${kind} ${name}`) === i),
  );
}

/** Reads on from the last load. It starts again if entries have been dropped, so that it holds only what is kept. */
export async function loadHistory({ id, sensitive }) {
  const reading = JSON.stringify([id, sensitive, session.key]);
  const fresh = { reading, entries: [], cursor: null, dropped: 0 };
  let { entries, cursor, dropped } = known?.reading === reading ? known : fresh;
  for (let first = true; ; first = false) {
    const page = await readPage(id, cursor);
    if (first && cursor && page.dropped !== dropped) {
      ({ entries, cursor } = fresh);
      continue;
    }
    [entries, cursor, dropped] = [stillKept([...entries, ...page.entries]), page.next_cursor, page.dropped];
    if (page.finished || !page.entries.length) return (known = { reading, entries, cursor, dropped });
  }
}

/** Attempts, as `{first, start, lines, end, error}`, and between them single entries, as `{first}`. */
function byAttempt(entries) {
  const blocks = [];
  for (const entry of entries) {
    const { kind } = entry;
    const last = blocks.at(-1);
    const running = last?.lines && !last.end;
    const sameAttempt = last?.lines && kind !== "started" && last.first.attempt === entry.attempt;
    if (["started", "log", "checkpoint", "attempt_failed", "released"].includes(kind)) {
      if (!sameAttempt) blocks.push({ first: entry, lines: [] });
    } else if (!(running && (kind in ENDS || kind === "signal"))) {
      blocks.push({ first: entry });
      continue;
    }
    const attempt = blocks.at(-1);
    if (kind === "started") attempt.start = entry;
    else if (kind in ENDS) Object.assign(attempt, { end: entry, error: entry.error ?? attempt.error });
    else attempt.lines.push(entry);
  }
  return blocks;
}

const TIME_OF_DAY = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });

function line(entry) {
  const isLog = entry.kind === "log";
  return h(
    "li",
    { class: isLog ? LEVEL_TONES[entry.level] : "busy" },
    h("time", { datetime: entry.at, title: entry.at }, TIME_OF_DAY.format(new Date(entry.at))),
    h("span.level", isLog ? entry.level : ""),
    h("span.text", isLog ? (entry.message ?? quiet("hidden")) : words(entry)),
  );
}

function attemptBlock({ first, start, lines, end, error }, isLatest, state) {
  const running = !end && isLatest && state === "reserved";
  const seconds = start && (end ? (Date.parse(end.at) - Date.parse(start.at)) / 1000 : secondsSince(start.at));
  const about = [
    start?.worker_id && ["on ", h("code", start.worker_id)],
    start && (end || running) && `for ${duration(Math.max(0, seconds))}`,
    end?.key_name && ["by ", h("code", end.key_name)],
    end?.waiting_for && ["to wait for ", h("code", end.waiting_for)],
    end?.run_at && end.run_at > end.at && `until ${moment(end.run_at)}`,
  ];
  const head = [
    h("strong", first.attempt ? `Attempt ${first.attempt}` : "Attempt"),
    end ? badge(...ENDS[end.kind]) : running && badge("running"),
    error && h("code", error.code),
    about.map((part) => part && quiet(part)),
    when(first.at),
  ];
  const body = [
    lines.length > 0 && h("div.log", { key: "log", tabindex: 0, role: "group", "aria-label": "Log" }, h("ol", lines.map(line))),
    error?.message && h("p.message", error.message),
    error?.trace && h("details", { open: isLatest }, h("summary.quiet", "Trace"), h("pre", { tabindex: 0 }, error.trace)),
  ].filter(Boolean);
  return body.length ? h("details", { open: isLatest }, h("summary.head", head), body) : h("p.head", head);
}

function whatIsHidden({ sensitive }) {
  if (sensitive) return "This job is sensitive, so it keeps no log, and error text is hidden";
  return !may("operate") && (may("produce") ? "Error text is hidden" : "Log and error text are hidden");
}

export function timeline(job, { entries, dropped }, action) {
  const blocks = byAttempt(entries);
  const latest = blocks.findLast((block) => block.lines);
  const item = (block, i) =>
    h(
      "li",
      { key: `${i} ${block.first.at}` },
      block.lines
        ? attemptBlock(block, block === latest, job.state)
        : h("p.head", h("span", words(block.first)), when(block.first.at)),
    );
  const kept = "A job keeps its first 100 and last 900 log lines, and its first 10 and last 190 other entries.";
  const count = dropped === 1 ? "1 entry was" : `${number(dropped)} entries were`;
  return card(
    "History",
    [quiet(whatIsHidden(job) || "Latest attempt first"), action],
    dropped > 0 && h("p.dropped", { key: "dropped" }, h("strong", `${count} dropped. `), kept),
    h("ol.timeline", { key: "timeline", tabindex: 0 }, blocks.map(item).reverse()),
  );
}
