// Pausing a queue, changing its settings, and deleting it.

import { action } from "../actions.js";
import { may, path, send } from "../api.js";
import { confirming, openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { edit } from "../editing.js";
import { asNumber, asText, changed, field, group, numberField, saveChanges, tick } from "../forms.js";
import { button, quiet } from "../parts.js";
import { queueField } from "../queue-field.js";
import { to } from "../route.js";

// The numbers among the settings, by section. A dot leads into an object.
const NUMBERS = {
  Attempts: {
    max_attempts: "Attempts (-1 for no limit)",
    lease_seconds: "Lease in seconds",
    timeout_seconds: "Time limit in seconds",
    expected_workers: "Expected workers",
  },
  Backoff: {
    "retry.initial_seconds": "First delay in seconds",
    "retry.factor": "Factor",
    "retry.max_seconds": "Longest delay in seconds",
    "retry.jitter": "Jitter, from 0 to 1",
    "retry.priority": "Priority after a failure",
  },
  Limits: {
    concurrency: "Concurrency",
    max_waiting: "Quota of waiting jobs",
    max_wait_seconds: "Warn of a wait over, in seconds",
    "rate_limit.jobs": "Rate limit: jobs",
    "rate_limit.per_seconds": "Rate limit: per seconds",
  },
  "Limits of each group": {
    group_running: "Running for each group",
    group_concurrency: "Group concurrency",
    group_ready: "Ready for each group",
    "group_rate_limit.jobs": "Group rate: jobs",
    "group_rate_limit.per_seconds": "Group rate: per seconds",
  },
  Retention: {
    keep_succeeded_seconds: "Keep succeeded, in seconds",
    keep_failed_seconds: "Keep failed, in seconds",
  },
};

/** A pause makes a queue that is only declared, but must not bring back one that was deleted since it was drawn. */
export function pauseButton({ name, paused, exists = true }, style) {
  async function change() {
    const route = path`queues/${name}/${paused ? "resume" : "pause"}`;
    const reply = await send("POST", route, undefined, exists ? { "If-Match": "*" } : {}).catch((error) => {
      throw error.code === "changed_meanwhile" ? new Error(`Someone else deleted ${name}, so nothing was done.`) : error;
    });
    return reply.paused ? `Paused ${name}. It takes jobs and hands out none.` : `Resumed ${name}.`;
  }
  return may("operate") && button(paused ? "Resume" : "Pause", action(change), style);
}

export function rate({ jobs, per_seconds }) {
  if ((jobs === null) !== (per_seconds === null)) throw new Error("A rate needs both its jobs and its seconds.");
  return jobs === null ? null : { jobs, per_seconds };
}

/** A rate is saved whole, so the half that was not typed is taken from the `latest` one. */
function mergedRate(shown, latest, typed) {
  const merged = typed && { ...latest, ...changed(shown ?? {}, typed) };
  if (!merged || ("jobs" in merged && "per_seconds" in merged)) return merged;
  throw new Error("Someone else removed the rate of which you changed half. To set a new one, open the form again.");
}

export const takesGroups = (queue) =>
  ["group_running", "group_concurrency", "group_ready", "group_rate_limit"].some((name) => queue[name]);

function groupCaution(latest, changes) {
  const last = takesGroups(latest) && !takesGroups({ ...latest, ...changes });
  return last && `That clears the last limit of each group, so ${latest.name} will refuse every new job that has a group.`;
}

/** `queue` is what the form showed, and `latest` is what the save would change. */
function changesOf(queue, latest, values) {
  const typed = { dead_letter_queue: asText(values.dead_letter_queue), strict_types: "strict_types" in values };
  typed.limits = values.limits.split(/[\s,]+/).filter(Boolean);
  for (const name of Object.values(NUMBERS).flatMap(Object.keys)) {
    const [outer, inner] = name.split(".");
    typed[outer] = inner ? { ...typed[outer], [inner]: asNumber(values[name]) } : asNumber(values[name]);
  }
  const { retry, rate_limit, group_rate_limit, ...rest } = typed;
  const backoff = changed(queue.retry, retry);
  const rates = Object.entries(changed(queue, { rate_limit: rate(rate_limit), group_rate_limit: rate(group_rate_limit) }));
  const merged = ([name, limit]) => [name, mergedRate(queue[name], latest[name], limit)];
  return {
    ...changed(queue, rest),
    ...Object.fromEntries(rates.map(merged)),
    ...(Object.keys(backoff).length > 0 && { retry: backoff }),
  };
}

export const settingsButton = ({ name }, label = "Change") =>
  may("admin") && button(label, action(() => openSettings(name)), "small");

async function openSettings(name) {
  const editing = await edit(path`queues/${name}`);
  const queue = JSON.parse(editing.opened);
  const changes = (values) => changesOf(queue, JSON.parse(editing.latest), values);
  const submit = (values) => saveChanges(changes(values), editing.save, `Saved the settings of ${queue.name}.`);
  const caution = (values) => groupCaution(JSON.parse(editing.latest), changes(values));
  const stored = (name) => name.split(".").reduce((value, part) => value?.[part], queue);
  const input = ([name, label]) => numberField(label, name, stored(name));
  const content = () => [
    h("p", quiet("An empty field restores its default.")),
    Object.entries(NUMBERS).map(([title, fields]) => group(title, Object.entries(fields).map(input))),
    field("Shared limits, with commas", { name: "limits", value: queue.limits.join(", ") }),
    queueField("Dead-letter queue", { name: "dead_letter_queue", value: queue.dead_letter_queue }),
    tick("Refuse types that are not registered", "strict_types", queue.strict_types),
  ];
  openDialog({ title: `Settings of ${queue.name}`, content: content(), confirm: "Save", caution, submit });
}

export function deleteButton({ name }) {
  async function remove() {
    await send("DELETE", path`queues/${name}`);
    location.hash = to("queues");
    return `Deleted ${name}.`;
  }
  const warning =
    "Its settings go, with its succeeded and cancelled jobs, and it stops being any queue's dead-letter queue. " +
    "It must have no unfinished or failed job.";
  return may("admin") && button("Delete", confirming(`Delete ${name}`, warning, "Delete the queue", remove), "danger");
}
