// One job: its payload, metadata and attempts.

import { action } from "../actions.js";
import { get, may, path, send, sendForText } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { confirming, openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { attempts, duration, exactly, moment, secondsSince, when } from "../format.js";
import { members } from "../json.js";
import {
  badge,
  button,
  card,
  copyButton,
  empty,
  facts,
  heading,
  jsonCard,
  link,
  outsideLink,
  queueLink,
  quiet,
  typeLink,
} from "../parts.js";
import { to } from "../route.js";

const dated = (time) => time && [moment(time), " ", quiet(when(time))];

const workflowLink = ({ id, step }) => link(to(path`workflows/${id}`), `step ${step}`);

export function runningTime({ started_at, timeout_seconds: limit }) {
  const seconds = Math.max(0, Math.round(secondsSince(started_at)));
  return started_at && [`for ${duration(seconds)}`, h("span.sample", limit ? `limit ${exactly(limit)}` : "no limit")];
}

function whyBlocked({ blocked_by, workflow, queue, group }) {
  if (!blocked_by) return null;
  const why =
    blocked_by === "workflow"
      ? ["It waits for its workflow to start the ", workflowLink(workflow), "."]
      : [
          ["It waits for its turn in the group ", link(to("jobs", { queue, group }), group), ". "],
          ["The group has reached a limit of ", queueLink(queue), ", or a worker has delayed it."],
        ];
  return h("p.notice.info", { key: "blocked" }, why);
}

function deadLetter({ dead_letter_source: source, queue }) {
  if (!source) return null;
  const moved = [", and was moved to the dead-letter queue ", queueLink(queue), ", where its attempts started again."];
  return h("p.notice.warn", { key: "dead letter" }, "It failed for good in ", queueLink(source), moved);
}

function cancelled({ state }) {
  if (state === "cancelled") return "The job is cancelled.";
  const text = state === "reserved" ? "Its worker is asked to stop. It may still succeed." : `It has already ${state}.`;
  return { text, tone: "warn" };
}

function actions(shown) {
  const { id, state } = shown;
  const retry = async (body) => `The job is ${(await send("POST", path`jobs/${id}/retry`, body)).state}.`;
  const cancel = async (body) => cancelled(await send("POST", path`jobs/${id}/cancel`, body));
  const expired = () =>
    openDialog({
      title: "Retry an expired job",
      content: h("p", `Its producer did not want it run after ${moment(shown.expires_at)}.`),
      confirm: "Retry anyway",
      submit: () => retry({ ignore_expiry: true }),
    });
  const onRetry = secondsSince(shown.expires_at) > 0 ? expired : action(retry);
  const warning = "The job is cancelled at once and gives up its place, although its handler may still be running.";
  const force = confirming("Force the cancel", warning, "Cancel it now", () => cancel({ force: true }));
  const leave = () => (location.hash = to("jobs", { queue: shown.queue, state }));
  return [
    may("operate") &&
      ["failed", "cancelled", "delayed"].includes(state) &&
      button(state === "delayed" ? "Run now" : "Retry", onRetry, "primary"),
    may("operate", "produce") && !shown.finished_at && !shown.cancel_requested && button("Cancel", action(cancel)),
    may("operate") && state === "reserved" && button("Force cancel", force, "danger"),
    bulkButtons({ ids: [id] }, [state], { only: ["move"], suffix: shown.dead_letter_source ? " back" : "" }),
    bulkButtons({ ids: [id] }, [state], { only: ["purge"], after: leave }),
  ];
}

function details(shown, type) {
  return card(
    "Details",
    null,
    facts({
      Type: typeLink(shown.type, shown.version),
      Queue: queueLink(shown.queue),
      Attempt: attempts(shown),
      Priority: shown.priority,
      Created: dated(shown.created_at),
      "Ready from": shown.run_at !== shown.created_at && dated(shown.run_at),
      Started: dated(shown.started_at),
      "Time limit": shown.state !== "reserved" && shown.timeout_seconds && exactly(shown.timeout_seconds),
      Running: shown.state === "reserved" && runningTime(shown),
      Workflow: shown.workflow && workflowLink(shown.workflow),
      Finished: dated(shown.finished_at),
      Expires: dated(shown.expires_at),
      Worker: shown.worker_id,
      "Lease ends": dated(shown.lease_expires_at),
      Group: shown.group && link(to("jobs", { queue: shown.queue, group: shown.group }), shown.group),
      "Unique key": shown.unique_key,
      Trace: shown.traceparent && h("code", shown.traceparent.split("-")[1]),
      Link: outsideLink(type?.link),
    }),
  );
}

function failedAttempts({ errors, sensitive }) {
  const hidden = (sensitive || !may("operate")) && quiet("Error text is hidden");
  const entry = (error, i) =>
    h(
      "li",
      { key: `${error.at} ${error.attempt}` },
      h("p", h("strong", `Attempt ${error.attempt} `), h("code", error.code), " ", quiet(when(error.at))),
      error.message && h("p.message", error.message),
      error.trace && h("details", { open: i === 0 }, h("summary", "Trace"), h("pre", { tabindex: 0 }, error.trace)),
    );
  return errors.length > 0 && card("Failed attempts", hidden, h("ol.attempts", errors.toReversed().map(entry)));
}

export async function job({ name }) {
  const text = await sendForText("GET", path`jobs/${name}`);
  const [shown, documents] = [JSON.parse(text), members(text)];
  const type = await get(path`types/${shown.type}`).catch(() => null); // only for its title and link
  const why = shown.sensitive
    ? "This job is sensitive, so only its worker sees the payload."
    : "It takes a key with the scope operate.";
  const optional = (title, member) =>
    !["null", "{}", undefined].includes(documents.get(member)) && jsonCard(title, documents.get(member));
  const title = type?.title ?? shown.type;
  const draw = () => [
    heading(
      [title, badge(shown.state), shown.cancel_requested && !shown.finished_at && badge("asked to stop", "warn")],
      [h("code", shown.id), " ", copyButton(shown.id)],
      actions(shown),
    ),
    deadLetter(shown),
    whyBlocked(shown),
    h(
      "div.columns",
      h(
        "div.stack",
        failedAttempts(shown),
        documents.has("payload")
          ? jsonCard("Payload", documents.get("payload"))
          : card("Payload", null, empty("The payload is hidden", why)),
        optional("Progress", "progress"),
        optional("Result", "result"),
      ),
      h("div.stack", details(shown, type), optional("Metadata", "metadata")),
    ),
  ];
  return { title, draw };
}
