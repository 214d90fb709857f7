// A queue's largest groups, with what holds each back. One can be paused, or given limits of its own.

import { action } from "../actions.js";
import { get, may, path, send } from "../api.js";
import { openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { exactly, moment, number, some } from "../format.js";
import { asNumber, changed, field, group, numberField, saveChanges } from "../forms.js";
import { badge, button, capital, card, quiet, table } from "../parts.js";
import { rate, takesGroups } from "./queue-actions.js";

const SHOWN = 20;
const HOLDS = {
  paused: () => badge("paused", "warn"),
  delay: ({ held_until }) => `A worker's delay, until ${moment(held_until)}`,
  group_rate_limit: () => "Its rate",
  group_concurrency: () => "Its earlier jobs",
  group_running: () => "Its running jobs",
  group_ready: () => "Its turn",
};
const address = (queue, name) => path`queues/${queue}/groups/${name}`;
const limitsOf = ({ group_running, group_concurrency, group_rate_limit }) => ({ group_running, group_concurrency, group_rate_limit });

function inWords({ group_running: running, group_concurrency: ordered, group_rate_limit: limit }) {
  const parts = [
    running && `${number(running)} running`,
    ordered && `${number(ordered)} in order`,
    limit && `${some(limit.jobs, "job")} in ${exactly(limit.per_seconds)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function pauseButton({ queue, name, paused }) {
  async function change() {
    const reply = await send("POST", `${address(queue, name)}/${paused ? "resume" : "pause"}`);
    return reply.paused ? `Paused the group ${name}. It takes jobs and hands out none.` : `Resumed the group ${name}.`;
  }
  return may("operate") && button(paused ? "Resume" : "Pause", action(change), "small");
}

async function openLimits(queue, name) {
  const shown = await get(address(queue, name));
  // The call replaces all limits, so those that were not typed are taken from the latest.
  const save = async (changes) => send("PUT", address(queue, name), { ...limitsOf(await get(address(queue, name))), ...changes });
  function submit(values) {
    const typed = {
      group_running: asNumber(values.group_running),
      group_concurrency: asNumber(values.group_concurrency),
      group_rate_limit: rate({
        jobs: asNumber(values["group_rate_limit.jobs"]),
        per_seconds: asNumber(values["group_rate_limit.per_seconds"]),
      }),
    };
    return saveChanges(changed(shown, typed), save, `Saved the limits of the group ${name}.`);
  }
  const content = [
    h("p", quiet("Where a field is empty, the queue's setting holds.")),
    group(
      null,
      numberField("Running at once", "group_running", shown.group_running),
      numberField("Admitted in order", "group_concurrency", shown.group_concurrency),
      numberField("Rate: jobs", "group_rate_limit.jobs", shown.group_rate_limit?.jobs),
      numberField("Rate: per seconds", "group_rate_limit.per_seconds", shown.group_rate_limit?.per_seconds),
    ),
  ];
  openDialog({ title: `Limits of the group ${name}`, content, confirm: "Save", submit });
}

/** For the card, which then also shows a group that is small or has no jobs. */
let sought = null;

function findButton(queue) {
  async function submit({ name }) {
    sought = await get(address(queue, name));
    return `The group ${name} is now at the top of the list.`;
  }
  const content = () => field("Name of the group", { name: "name", required: true });
  return button("Find a group", () => openDialog({ title: "Find a group", content: content(), confirm: "Find", submit }), "small");
}

export async function loadGroups(queue) {
  // A group's own settings go on holding its jobs after the queue has lost its last setting for groups.
  if (!queue || !(takesGroups(queue) || queue.counts.blocked)) return () => null;
  const { groups: largest } = await get(path`queues/${queue.name}/groups`, { order: "waiting", limit: SHOWN });
  if (!takesGroups(queue) && !largest.length) return () => null;
  const first = sought?.queue === queue.name ? [await get(address(queue.name, sought.name))] : [];
  // By name, or a row would move from under the pointer at a refresh.
  const rest = largest.filter(({ name }) => name !== first[0]?.name).toSorted((a, b) => a.name.localeCompare(b.name));
  const count = (state) => [capital(state), (one) => number(one.counts[state]), "number"];
  const limitsButton = ({ name }) => may("admin") && button("Limits", action(() => openLimits(queue.name, name)), "small");
  const columns = [
    ["Group", (one) => h("bdi", one.name), "main"],
    ...["delayed", "ready", "blocked", "reserved"].map(count),
    ["Held back by", (one) => HOLDS[one.held_by]?.(one) ?? quiet("–")],
    ["Own limits", (one) => inWords(one) || quiet("–")],
    ["", (one) => [pauseButton(one), limitsButton(one)], "buttons"],
  ];
  const rows = [...first, ...rest];
  const content = () => (rows.length ? table(rows, (one) => one.name, columns) : h("p", quiet("No group has unfinished jobs.")));
  return () => card("Largest groups", findButton(queue.name), content());
}
