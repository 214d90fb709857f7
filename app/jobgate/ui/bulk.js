// Retrying, cancelling and purging many jobs: count them, ask, then go through them with progress.

import { get, may, send } from "./api.js";
import { field, openDialog, toast } from "./dialogs.js";
import { h, update } from "./dom.js";
import { number, some, sum } from "./format.js";
import { Verbatim } from "./json.js";
import { badge, button, capital } from "./parts.js";

const FINISHED = ["failed", "succeeded", "cancelled"];
const WAITING = ["ready", "delayed", "blocked"];
const SPREADS = { 0: "All at once", 60: "Over a minute", 600: "Over 10 minutes", 3600: "Over an hour" };
const spreads = () => Object.entries(SPREADS).map(([value, label]) => h("option", { value }, label));
const VERBS = {
  retry: {
    scope: "operate",
    states: ["failed", "cancelled", "delayed"],
    done: "Retried",
    effect: "They become ready again, with the same ids and payloads.",
    fields: () => field("Pace", { name: "spread_seconds" }, "select", spreads()),
  },
  cancel: {
    scope: "operate",
    states: [...WAITING, "reserved"],
    done: "Cancelled",
    effect: "Waiting jobs are cancelled at once. Running ones are asked to stop.",
  },
  purge: {
    scope: "admin",
    states: [...WAITING, ...FINISHED],
    done: "Purged",
    effect: "They are deleted for good. The reason is kept in the audit trail.",
    fields: () => field("Reason", { name: "reason", required: true }),
  },
};

/** A button for each verb that the key may use on jobs in these states. `filter` is as in an address. */
export function bulkButtons(filter, states, { suffix = "", small, only, after } = {}) {
  return (only ?? Object.keys(VERBS)).map((verb) => {
    const state = states.filter((one) => VERBS[verb].states.includes(one));
    const style = `${small ? "small" : ""} ${verb === "purge" ? "danger" : ""}`;
    const open = () => openBulk(verb, { ...filter, state }, after);
    return state.length > 0 && may(VERBS[verb].scope) && button(capital(verb) + suffix, open, style);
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

async function openBulk(verb, filter, after) {
  const { done, effect, fields } = VERBS[verb];
  const call = (body) => send("POST", `jobs/${verb}`, { all: true, ...body });
  const status = h("div.stack", { "aria-live": "polite" }, h("p", "Counting…"));
  const terms = Object.entries(filter).map(([name, value]) =>
    badge(name === "ids" ? `${value.length} chosen` : `${name}: ${value}`),
  );
  const content = [h("p.badges", terms), status, fields?.()];
  const dialog = openDialog({
    title: `${capital(verb)} jobs`,
    content,
    confirm: capital(verb),
    danger: verb === "purge",
    submit,
  });
  const skipped = new Map();
  let passes = [];
  let matched = 0;
  let affected = 0;

  // After an error, confirming again goes on from each pass's cursor.
  async function submit(values) {
    dialog.dismiss.textContent = "Stop";
    try {
      while (passes.length && dialog.element.open) {
        const handled = affected + sum([...skipped.values()], Number);
        update(
          status,
          h("p", `${number(handled)} of ${number(matched)} done`),
          h("progress", { max: matched, value: handled }),
        );
        const reply = await call({ ...values, ...passes[0], limit: 500 });
        affected += reply.affected;
        for (const { code } of reply.skipped) skipped.set(code, (skipped.get(code) ?? 0) + 1);
        passes[0].cursor = reply.next_cursor;
        if (!reply.next_cursor) passes.shift();
      }
    } finally {
      dialog.dismiss.textContent = "Close";
    }
    const left = [...skipped].map(([code, count]) => ` Skipped ${number(count)}: ${code}.`).join("");
    toast(`${done} ${some(affected, "job")}${passes.length ? ", then stopped" : ""}.${left}`, left ? "bad" : "good");
    after?.();
  }

  dialog.accept.disabled = true;
  try {
    passes = typedFilters(await pinned(filter)).map((one) => ({ filter: one }));
    const reason = verb === "purge" ? "Counting" : undefined; // a dry run needs one too, and records nothing
    matched = sum(
      await Promise.all(passes.map((pass) => call({ ...pass, reason, dry_run: true }))),
      (reply) => reply.matched,
    );
    update(
      status,
      h(
        "p",
        h("strong", `${some(matched, "job")} ${matched === 1 ? "matches" : "match"}.`),
        matched > 0 && ` ${effect}`,
      ),
    );
    dialog.accept.textContent = `${capital(verb)} ${some(matched, "job")}`;
    dialog.accept.disabled = matched === 0;
  } catch (error) {
    update(status);
    dialog.complain(error);
  }
}
