// What a migration needs beyond other bulk calls: its idempotency keys, and the outcome of its dry run.

import { h } from "./dom.js";
import { number, some, sum } from "./format.js";
import { members, stringify } from "./json.js";
import { jsonBlock } from "./parts.js";

/** Gives the same change the same key each time, so that confirming again patches no job twice. */
export function migrationKeys() {
  const keys = new Map();
  return (request) => {
    const change = stringify(request);
    if (!keys.has(change)) keys.set(change, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    return keys.get(change);
  };
}

/** Takes the replies of a dry run as text, so that the example keeps its digits. */
export function trialOutcome(replies) {
  const trials = replies.map((text) => JSON.parse(text).trial);
  const [tried, fit] = ["tried", "fit"].map((name) => sum(trials, (trial) => trial[name]));
  const shown = replies[trials.findIndex((trial) => trial.example)];
  const example = shown && members(members(members(shown).get("trial")).get("example"));
  const skipped = ({ count, detail }) => `${some(count, "job")} would be skipped. ${detail}`;
  const warnings = new Set(trials.flatMap((trial) => [...trial.unfit.map(skipped), ...trial.warnings]));
  const payload = (label, name) => [h("strong", label), jsonBlock(example.get(name))];
  const content = h(
    "div.stack",
    h("p", `${number(fit)} of the ${number(tried)} tried would fit.`),
    [...warnings].map((warning) => h("p.notice.warn", warning)),
    example && [payload("Before", "before"), payload("After", "after")],
  );
  return { content, hopeless: fit === 0 && tried === sum(replies, (text) => JSON.parse(text).matched) };
}
