// Retrying, moving, cancelling, purging and migrating many jobs: count them, ask, then go through them with progress.

import { report } from "./actions.js";
import { get, may, send, sendForText } from "./api.js";
import { openDialog } from "./dialogs.js";
import { h, update } from "./dom.js";
import { number, some, sum } from "./format.js";
import { asJson, asText, choice, field, group, jsonField, numberField, tick } from "./forms.js";
import { Verbatim } from "./json.js";
import { migrationKeys, trialOutcome } from "./migration.js";
import { badge, button, capital } from "./parts.js";
import { newQueueCaution, queueField } from "./queue-field.js";
import { listButton, skippedByCause } from "./skipped.js";

const FINISHED = ["failed", "succeeded", "cancelled"];
const WAITING = ["ready", "delayed", "blocked"];
const SPREADS = { 0: "All at once", 60: "Over a minute", 600: "Over 10 minutes", 3600: "Over an hour" };
const PATCH = '[{"op": "move", "from": "/to", "path": "/recipient"}]';
const VERBS = {
  retry: {
    scope: "operate",
    states: ["failed", "cancelled", "delayed"],
    done: "Retried",
    effect: ({ state }) =>
      state.includes("delayed")
        ? "Delayed jobs run early: they become ready without waiting for their time."
        : "They become ready again, with the same ids and payloads.",
    fields: () => [
      group(
        null,
        choice("Pace", "spread_seconds", SPREADS),
        queueField("To queue", { name: "to_queue", placeholder: "Where each is now" }),
      ),
      tick("Also retry expired jobs", "ignore_expiry"),
      tick("Forget checkpoints and signals", "from_start"),
    ],
    body: (values) => ({
      spread_seconds: Number(values.spread_seconds),
      to_queue: asText(values.to_queue) ?? undefined,
      ignore_expiry: "ignore_expiry" in values,
      from_start: "from_start" in values,
    }),
  },
  move: {
    scope: "operate",
    states: WAITING,
    done: "Moved",
    effect: () => "They keep their ids, delays and order. With no queue named, dead letters go back to where they failed.",
    fields: () => [
      queueField("To queue", { name: "to_queue", placeholder: "Where each dead letter failed" }),
      tick("Also move expired jobs", "ignore_expiry"),
    ],
    body: (values) => ({ to_queue: asText(values.to_queue) ?? undefined, ignore_expiry: "ignore_expiry" in values }),
  },
  cancel: {
    scope: "operate",
    states: [...WAITING, "reserved"],
    done: "Cancelled",
    effect: () => "Waiting jobs are cancelled at once. Running ones are only asked to stop, and may still succeed.",
    fields: ({ state }) => state.includes("reserved") && tick("Force: do not wait for the workers", "force"),
    body: (values) => ({ force: "force" in values }),
  },
  purge: {
    scope: "admin",
    states: [...WAITING, ...FINISHED],
    done: "Purged",
    effect: () => "They are deleted for good. The reason is kept in the audit trail.",
    fields: () => field("Reason", { name: "reason", required: true }),
    body: ({ reason }) => ({ reason }),
  },
  migrate: {
    scope: "admin",
    states: [...WAITING, "failed"],
    done: "Migrated",
    fields: ({ type, version }) => [
      group(
        null,
        field("To type", { name: "type", required: true, value: type }),
        numberField("To version", "version", version + 1, { required: true, min: 1, step: 1 }),
      ),
      jsonField("JSON Patch for each payload", "patch", "", { placeholder: PATCH }),
    ],
    body: ({ type, version, patch }) => ({
      to: { type: type.trim(), version: Number(version) },
      patch: asJson(patch, "The patch"),
    }),
  },
};

/** A button for each verb that the key may use on jobs in these states. `filter` is as in an address, or has a list of `ids`. */
export function bulkButtons(filter, states, { suffix = "", label, small, only = ["retry", "move", "cancel", "purge"], after } = {}) {
  const ids = typeof filter.ids === "string" && { ids: filter.ids.split(",").map((id) => id.trim()) };
  return only.map((verb) => {
    const state = states.filter((one) => VERBS[verb].states.includes(one));
    const style = `${small ? "small" : ""} ${verb === "purge" ? "danger" : ""}`;
    const open = () => openBulk(verb, { ...filter, ...ids, state }, ids ? [] : (filter.ids ?? []), after);
    return state.length > 0 && may(VERBS[verb].scope) && button(label ?? capital(verb) + suffix, open, style);
  });
}

/** In a search, `metadata.n=5` finds both the number and the string. A bulk filter is typed, so that takes two. */
function typedFilters(filter) {
  let filters = [{}];
  for (const [name, value] of Object.entries(filter)) {
    const key = name.match(/^metadata\.(.*)$/s)?.[1];
    const literal = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$/.test(value) && !(Math.abs(value) >= 2 ** 64);
    const readings = literal ? [value, new Verbatim(value)] : [value];
    filters = filters.flatMap((one) =>
      key === undefined
        ? { ...one, [name]: value }
        : readings.map((reading) => ({ ...one, metadata: { ...one.metadata, [key]: reading } })),
    );
  }
  return filters;
}

/** Holds the filter to this moment, so that nothing is touched beyond the jobs that were counted. */
async function pinned(filter) {
  if (filter.ids) return filter;
  const now = new Date(Date.parse((await get("topology", { fresh: true })).as_of) + 1).toISOString();
  const bound = filter.state.every((state) => FINISHED.includes(state)) ? "finished_before" : "created_before";
  return filter[bound] && !(Date.parse(filter[bound]) > Date.parse(now)) ? filter : { ...filter, [bound]: now };
}

/** What the gateway's replies add up to. After a reply that was lost, that is only a lower bound. */
function outcome(verb, { affected, asked, skipped, lost, confirmed, chosen }, finished) {
  const done = affected - asked;
  const missed = finished && !lost ? confirmed - affected - skipped.size : 0;
  const lists = skippedByCause(verb, [...skipped.values()]);
  const text = [
    (done > 0 || lost) && `${VERBS[verb].done} ${lost ? "at least " : ""}${some(done, "job")}.`,
    asked > 0 && `Asked ${some(asked, "running job")} to stop, which may still succeed.`,
    !affected && !lost && `No job was ${VERBS[verb].done.toLowerCase()}.`,
    missed > 0 && `Left ${some(missed, "job")} alone that no longer matched, as when a worker takes one.`,
    lost && "A reply was lost, so there may be more. Events has the exact count.",
    !finished && "It was stopped before the end.",
    ...lists.map((list) => list.text),
  ];
  if (missed > 0 && chosen.length) lists.push({ text: "All the jobs that you chose, as they are now.", ids: chosen });
  const whole = done > 0 && !asked && !lost && !skipped.size && missed <= 0 && finished;
  return { text: text.filter(Boolean).join(" "), tone: whole ? "good" : "warn", more: listButton(lists) };
}

/** `chosen` has the ids that were picked by hand, each of which has to be accounted for. */
async function openBulk(verb, filter, chosen, after) {
  const { effect, fields, body } = VERBS[verb];
  const call = (request) => send("POST", `jobs/${verb}`, { all: true, ...request });
  const status = h("div.stack", { "aria-live": "polite", hidden: verb === "migrate" }, h("p", "Counting…"));
  const terms = Object.entries(filter).map(([name, value]) =>
    badge(name === "ids" ? `${value.length} chosen` : `${name}: ${value}`),
  );
  const tally = { affected: 0, asked: 0, skipped: new Map(), lost: false, confirmed: 0, chosen };
  const keyOf = migrationKeys();
  let passes = [];
  let matched = 0;
  let interrupted = false;

  async function count(request) {
    passes = typedFilters(await pinned(filter)).map((one) => ({ filter: one }));
    const ask = (pass) => sendForText("POST", `jobs/${verb}`, { all: true, ...request, ...pass, dry_run: true });
    const replies = await Promise.all(passes.map(ask));
    const trial = verb === "migrate" ? trialOutcome(replies) : null;
    matched = sum(replies, (reply) => JSON.parse(reply).matched);
    tally.skipped.clear(); // a new count starts from the first job, so they are tried again
    tally.confirmed = tally.affected + Math.max(matched, chosen.length);
    dialog.accept.textContent = `${capital(verb)} ${some(matched, "job")}`;
    dialog.set({ ready: matched > 0 && !trial?.hopeless });
    return [h("strong", `${some(matched, "job")} ${matched === 1 ? "matches" : "match"}. `), trial?.content];
  }

  async function next(request) {
    const handled = tally.affected + tally.skipped.size;
    status.hidden = false;
    update(status, h("p", `${number(handled)} of ${number(matched)}`), h("progress", { max: matched, value: handled }));
    const reply = await call({ ...request, ...passes[0], limit: 500 });
    tally.affected += reply.affected;
    tally.asked += reply.asked_to_stop ?? 0;
    for (const job of reply.skipped) tally.skipped.set(job.id, job);
    passes[0].cursor = reply.next_cursor;
    if (!reply.next_cursor) passes.shift();
  }

  // After an error, confirming again goes on from each pass's cursor.
  async function submit(values) {
    const request = body(values);
    if (verb === "migrate") request.idempotency_key = keyOf(request);
    interrupted = false;
    try {
      while (passes.length && dialog.element.open) await next(request);
    } catch (error) {
      tally.lost ||= error.inDoubt;
      interrupted = tally.lost || tally.affected > 0;
      if (interrupted && !dialog.element.open) error.message += ` ${outcome(verb, tally, false).text}`;
      interrupted &&= dialog.element.open;
      throw error;
    }
    after?.();
    return outcome(verb, tally, !passes.length);
  }

  const dryRun = (values) => count(body(values));
  const dialog = openDialog({
    title: `${capital(verb)} jobs`,
    content: [h("p.badges", terms), status, fields(filter)],
    confirm: capital(verb),
    danger: verb === "purge",
    check: verb === "migrate" && { label: "Dry run", run: dryRun, required: true },
    caution: (values) => newQueueCaution(values.to_queue),
    stoppable: true,
    submit,
  });
  dialog.element.addEventListener("close", () => interrupted && report(outcome(verb, tally, false)));
  if (verb === "migrate") return;
  dialog.set({ ready: false });
  try {
    // A purge's dry run needs a reason too, and records nothing.
    const counted = await count(verb === "purge" ? { reason: "Counting" } : {});
    const others = chosen.length - matched;
    const unfit = others > 0 && h("p.notice.warn", `${some(others, "chosen job")} will be left alone, for not being ${filter.state.join(" or ")} now.`);
    update(status, h("p", counted, matched > 0 && effect(filter)), unfit);
  } catch (error) {
    update(status);
    dialog.complain(error);
  }
}
