// Jobs made by the clock.

import { action } from "../actions.js";
import { getAll, may, path, postOnce, send } from "../api.js";
import { confirming } from "../dialogs.js";
import { h } from "../dom.js";
import { enqueued } from "../enqueue.js";
import { inZone, when } from "../format.js";
import { paged } from "../paging.js";
import { badge, button, card, empty, heading, link, quiet, table, typeLink } from "../parts.js";
import { to } from "../route.js";
import { MISSED, editSchedule, openSchedule } from "./schedule-form.js";

function nextRuns({ paused, timezone, next_runs: runs }) {
  if (paused || !runs.length) return quiet("–");
  const line = (run) => h("span.sample", inZone(run, timezone));
  return h("details", h("summary", when(runs[0]), line(runs[0])), runs.slice(1).map(line));
}

/** A run by hand is no tick, and neither is one that was missed. */
function lastTick({ last_run_at, last_error }) {
  if (!last_error) return when(last_run_at) ?? quiet("none yet");
  return ["refused ", when(last_error.at), h("span.sample", last_run_at ? ["taken ", when(last_run_at)] : "none taken")];
}

const timing = ({ cron, timezone, missed }) => [
  h("code", cron),
  h("span.sample", timezone),
  h("span.sample", `Missed ticks: ${MISSED[missed]}`),
];

function buttons({ name, paused }) {
  const route = path`schedules/${name}`;
  const run = async () => enqueued(await postOnce(`${route}/run`));
  async function toggle() {
    const reply = await send("POST", `${route}/${paused ? "resume" : "pause"}`);
    return `${reply.paused ? "Paused" : "Resumed"} ${name}.`;
  }
  const remove = () => send("DELETE", route).then(() => `Deleted ${name}.`);
  const ask = confirming(`Delete ${name}`, "The jobs that it made stay.", "Delete the schedule", remove);
  return [
    may("admin") && button("Run now", action(run), "small"),
    may("operate") && button(paused ? "Resume" : "Pause", action(toggle), "small"),
    may("admin") && [button("Edit", action(editSchedule(name)), "small"), button("Delete", ask, "small danger")],
  ];
}

const title = (one) => [
  link(to("jobs", { "metadata.schedule": one.name }), one.name),
  " ",
  one.paused && badge("paused", "warn"),
  one.last_error && [!one.paused && badge("failing", "bad"), h("span.sample.full", one.last_error.message)],
];

export async function schedules() {
  const all = await getAll("schedules");
  const page = paged(all, (one) => one.name, "schedules");
  const list = (rows) =>
    table(rows, (one) => one.name, [
      ["Schedule", title, "main"],
      ["Cron", timing, "wide"],
      ["Job", (one) => typeLink(one.job.type, one.job.version)],
      ["Next run", nextRuns, "runs"],
      ["Last tick", lastTick],
      ["", buttons, "buttons many"],
    ]);
  const draw = () => [
    heading(
      "Schedules",
      "A tick makes at most one job, however many gateways run.",
      may("admin") && button("New schedule", () => openSchedule()),
    ),
    card(null, null, all.length ? page.draw(list) : empty("No schedules", "A schedule makes a job by the clock.")),
  ];
  return { title: "Schedules", draw };
}
