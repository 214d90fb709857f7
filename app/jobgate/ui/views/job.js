// One job: its payload, metadata and history.

import { action } from "../actions.js";
import { Problem, get, may, path, send, sendForText } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { confirming, openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { attempts, duration, exactly, moment, secondsSince, when } from "../format.js";
import { asJson, jsonField } from "../forms.js";
import { indented, members } from "../json.js";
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
  slots,
  typeLink,
} from "../parts.js";
import { to } from "../route.js";
import { signalButton, waitNotice } from "./signals.js";
import { loadHistory, timeline } from "./timeline.js";
import { handlers } from "./workflows.js";

const RETRIABLE = ["failed", "cancelled", "delayed"];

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

/** Why the gateway would refuse to run this job again, as far as its type and its workflow tell. */
function whyNoRetry(shown, type, workflow) {
  const step = shown.workflow?.step;
  if (type?.versions.some(({ version, status }) => version === shown.version && status === "retired")) {
    return "its version is retired";
  }
  if (!workflow) return null;
  if (workflow.state === "cancelled") return "its workflow was cancelled";
  if (workflow.steps[step].state === "skipped") return "its step was skipped, and it runs only if that step comes back";
  const handler = shown.finished_at && handlers(workflow.steps).find(([, one]) => one.started_by.includes(step));
  return handler && `its failure has started the step ${handler[0]}. Only a retry of its workflow can go past that`;
}

const retryJob = async (id, body) => `The job is ${(await send("POST", path`jobs/${id}/retry`, body)).state}.`;

function editAndRetry(shown, stored) {
  const before = indented(stored).map(([, piece]) => piece).join("");
  const expired = secondsSince(shown.expires_at) > 0;
  const submit = ({ payload: typed }) => {
    if (typed !== before && ["", "null"].includes(typed.trim())) throw new Error("Give a payload, such as {}.");
    const payload = typed === before ? undefined : asJson(typed, "The payload");
    return retryJob(shown.id, { payload, ignore_expiry: expired });
  };
  openDialog({
    title: "Edit and retry",
    content: [
      h("p", "The job runs again with this payload, and its old one is not kept."),
      jsonField("Payload", "payload", before, { rows: 14 }),
    ],
    confirm: "Retry",
    caution: () => expired && `Its producer did not want it run after ${moment(shown.expires_at)}.`,
    submit,
  });
}

function actions(shown, workflow, mayRetry) {
  const { id, state } = shown;
  const retry = (body) => retryJob(id, body);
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
  const effect = state === "reserved" ? "Its worker is asked to stop, and it may still succeed." : "It will not run.";
  const askCancel = confirming("Cancel the job", effect, "Cancel it", () => cancel());
  const leave = () => (location.hash = to("jobs", { queue: shown.queue, state }));
  return slots(
    may("operate") && state === "reserved" && button("Force cancel", force, "danger"),
    may("operate", "produce") && !shown.finished_at && !shown.cancel_requested && button("Cancel", askCancel),
    bulkButtons({ ids: [id] }, [state], { only: ["move"], suffix: shown.dead_letter_source ? " back" : "" }),
    workflow?.state !== "running" && bulkButtons({ ids: [id] }, [state], { only: ["purge"], after: leave }),
    mayRetry && button(state === "delayed" ? "Run now" : "Retry", onRetry, shown.waiting_for ? "" : "primary"),
  );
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
      Cost: shown.cost > 1 && shown.cost,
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
      "Key held until":
        shown.unique_for_seconds &&
        dated(new Date(Date.parse(shown.created_at) + 1000 * shown.unique_for_seconds).toISOString()),
      Trace: shown.traceparent && h("code", shown.traceparent.split("-")[1]),
      Link: outsideLink(type?.link),
    }),
  );
}

export async function job({ name }) {
  // The gateway would answer with its count of jobs.
  if (name === "count") throw new Problem({ code: "not_found", detail: "There is no job 'count' in this tenant." });
  const text = await sendForText("GET", path`jobs/${name}`);
  const [shown, documents] = [JSON.parse(text), members(text)];
  const type = await get(path`types/${shown.type}`).catch(() => null); // the job can be shown without
  const workflow = shown.workflow && (await get(path`workflows/${shown.workflow.id}`).catch(() => null));
  const history = await loadHistory(shown);
  const noRetry = RETRIABLE.includes(shown.state) && whyNoRetry(shown, type, workflow);
  const forgets = "The job forgets its checkpoints and its signals, so its handler does everything again.";
  const startOver = confirming("Retry from the start", forgets, "Start over", () => retryJob(shown.id, { from_start: true }));
  const mayRetry = may("operate") && RETRIABLE.includes(shown.state) && !noRetry;
  const edit = () => editAndRetry(shown, documents.get("payload"));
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
      actions(shown, workflow, mayRetry),
    ),
    deadLetter(shown),
    waitNotice(shown),
    whyBlocked(shown),
    noRetry && h("p.notice.info", { key: "no retry" }, `This job cannot be retried, because ${noRetry}.`),
    h(
      "div.columns",
      h(
        "div.stack",
        timeline(shown, history, [
          mayRetry && documents.has("payload") && button("Edit and retry", edit, "small"),
          mayRetry && shown.saved_bytes > 0 && button("Start over", startOver, "small"),
          signalButton(shown),
        ]),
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
