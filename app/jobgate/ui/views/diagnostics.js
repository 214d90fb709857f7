// Each diagnostic with its remedy, and the shortest way to it.

import { path, session } from "../api.js";
import { bulkButtons } from "../bulk.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { badge } from "../parts.js";
import { currentRoute, to } from "../route.js";
import { pauseButton, settingsButton } from "./queue-actions.js";

const SYMPTOMS = ["jobs_failing", "queue_behind", "dead_letters", "enqueues_refused"];
const ALWAYS_SHOWN = 8;
const MOST_SHOWN = 100;
const go = (label, href) => h("a.button.small", { href }, label);
const seeJob = ({ job_id }, label = "See the job") => job_id && go(label, to(path`jobs/${job_id}`));
const seeQueue = ({ queue }) => queue && currentRoute().name !== queue && go("See the queue", to(path`queues/${queue}`));
const seeWhy = ({ queue }) => go("See why", to("failed", { queue }));

const TENANTS_QUOTAS = ["tenant_max_waiting", "max_queues"];
const OF_TYPES = ["invalid_payload", "version_closed", "unknown_version", "unknown_type"];

/** Only a queue's own quota is mended on its page, and a refused queue may have none. */
function waysPastRefusals({ queue, causes }) {
  return [
    causes.includes("max_waiting") && [settingsButton({ name: queue }, "Raise the quota"), seeQueue({ queue })],
    causes.some((cause) => TENANTS_QUOTAS.includes(cause)) && go("See quotas", to("queues")),
    causes.some((cause) => OF_TYPES.includes(cause)) && go("See types", to("types")),
  ];
}

const WAYS = {
  jobs_failing: (found) => [seeWhy(found), seeJob(found, "See a job")],
  queue_behind: (found) => [seeJob(found), seeQueue(found) || settingsButton({ name: found.queue }, "Settings")],
  dead_letters: ({ queue }) => [
    go("See why", to("jobs", { queue, state: "ready" })),
    bulkButtons({ queue }, ["ready", "blocked"], { small: true, only: ["move"], label: "Send back" }),
  ],
  enqueues_refused: waysPastRefusals,
  failed_jobs: seeWhy,
  queue_paused: ({ queue }) => pauseButton({ name: queue, paused: true }, "small"),
  unreadable_jobs: ({ queue }) => go("See the jobs", to("jobs", { queue, state: "ready" })),
  long_running: (found) => [seeJob(found), go("All running", to("jobs", { queue: found.queue, state: "reserved" }))],
  schedule_failing: () => go("See schedules", to("schedules")),
  routing_mismatch: () => go("See types", to("types")),
};

/** A command that is copied into a terminal must act on the tenant that is on the screen. */
function inTenant(command) {
  const { tenant } = session.identity;
  return command.startsWith("jobgate ") && tenant !== "default" ? `JOBGATE_TENANT=${tenant} ${command}` : command;
}

function row(diagnostic) {
  const { code, severity, queue, message, remedy } = diagnostic;
  const ways = WAYS[code]?.(diagnostic) ?? [seeJob(diagnostic), seeQueue(diagnostic)];
  const words = remedy.split("`").map((part, i) => (i % 2 ? h("code", inTenant(part)) : part));
  const text = h("div", h("strong", message), h("p", words));
  return h(
    "li",
    { key: `${code} ${queue}`, title: code },
    badge(severity, severity === "error" ? "bad" : "warn"),
    text,
    h("span.actions", ways),
  );
}

/** What is happening to jobs now goes before other warnings, so that it is not folded away behind them. */
const urgency = ({ severity, code }) => (severity === "error" ? 2 : Number(SYMPTOMS.includes(code)));

export function diagnosticsCard(diagnostics) {
  const rows = diagnostics.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, MOST_SHOWN).map(row);
  const rest = rows.splice(ALWAYS_SHOWN);
  const cut = diagnostics.length > MOST_SHOWN ? `, of which ${rest.length} are listed. Each queue shows its own.` : "";
  const summary = h("summary", `${number(diagnostics.length - rows.length)} more${cut}`);
  const more = rest.length > 0 && h("details", summary, h("ul", rest));
  return (
    rows.length > 0 &&
    h("section.card.diagnostics", { key: "diagnostics", "aria-label": "Diagnostics" }, h("ul", rows), more)
  );
}
