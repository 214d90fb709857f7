// The jobs that an action left alone: why, and which they are.

import { openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { number, some } from "./format.js";
import { button, copyButton, link } from "./parts.js";
import { to } from "./route.js";

const IDS_IN_AN_ADDRESS = 100; // more would not fit a proxy's limit on a request's line
const WHY_SKIPPED = {
  "retry wrong_state": "past their expiry (tick “Also retry expired jobs”), or in a workflow that cannot run them",
  failure_handled: "a later step of their workflow has dealt with the failure",
  "retry cancelled": "someone cancelled them (tick “Also retry cancelled jobs”)",
  "move wrong_state": "they have expired (tick “Also move expired jobs”), are there already, or need a queue named",
  "move invalid_request": "they have a group, and that queue has no limits for groups",
  "move forbidden": "this key may not use the queue that they would go to, or all the queues of their workflow",
  "purge wrong_state": "they belong to a running workflow, which has to be cancelled first",
  unique_conflict: "another job holds their unique key",
  version_closed: "their version is retired",
  unknown_type: "the queue takes only registered types",
  "retry invalid_request": "they have a group, and that queue has no limits for groups",
  invalid_payload: "their payload does not take the patch or fit the schema",
};

/** A sentence and the ids for each cause in the `skipped` of replies. A job that is there twice counts once. */
export function skippedByCause(verb, skipped) {
  const why = (code) => WHY_SKIPPED[`${verb} ${code}`] ?? WHY_SKIPPED[code] ?? code.replaceAll("_", " ");
  const once = new Map(skipped.map((job) => [job.id, job])).values();
  return Object.entries(Object.groupBy(once, (job) => job.code)).map(([code, jobs]) => ({
    text: `Skipped ${some(jobs.length, "job")}: ${why(code)}.`,
    ids: jobs.map((job) => job.id),
  }));
}

function listing({ text, ids }) {
  const links = [];
  for (let first = 0; first < ids.length; first += IDS_IN_AN_ADDRESS) {
    const part = ids.slice(first, first + IDS_IN_AN_ADDRESS);
    const label = part.length === ids.length ? `See ${some(ids.length, "job")}` : `${number(first + 1)} to ${number(first + part.length)}`;
    links.push(link(to("jobs", { ids: part.join() }), label));
  }
  return h("div", h("p", text), h("p.actions", links, copyButton(ids.join("\n"))));
}

/** For a message's `more`. Each of `lists` is `{text, ids}`. */
export const listButton = (lists) =>
  lists.length > 0 && button("List the jobs", () => openDialog({ title: "What was left", content: lists.map(listing) }), "small");
