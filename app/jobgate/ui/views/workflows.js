// All workflows, and one with its steps.

import { get, may, path, send, sendForText } from "../api.js";
import { confirming, openDialog } from "../dialogs.js";
import { h, submitted } from "../dom.js";
import { some, when } from "../format.js";
import { field, tick } from "../forms.js";
import { members } from "../json.js";
import { STATES, badge, button, capital, card, copyButton, countLink, empty, heading } from "../parts.js";
import { jsonCard, link, pager, quiet, separated, slots, table, tabs } from "../parts.js";
import { amended, to } from "../route.js";
import { listButton, skippedByCause } from "../skipped.js";
import { graph, inOrder, progress, stepBadges } from "./workflow-graph.js";

const TABS = { "": "All", running: "Running", failed: "Failed", succeeded: "Succeeded", cancelled: "Cancelled" };
const CONDITIONS = { succeeded: "if all succeed", failed: "if one fails", finished: "however they end" };
const NOTES = {
  dependency_failed: "An earlier step failed.",
  not_needed: "Its condition did not hold.",
  never_closed: "Its producer never closed it.",
};

function standing({ steps }) {
  const named = (state) => Object.keys(steps).filter((name) => steps[name].state === state || (state === "failed" && steps[name].counts.failed));
  const line = (state) => named(state).length > 0 && h("span.sample", `${state}: ${named(state).join(", ")}`);
  return [some(Object.keys(steps).length, "step"), line("failed"), line("running")];
}

export async function workflows({ query }) {
  const page = await get("workflows", { state: query.state, name: query.name, cursor: query.cursor, limit: 50 });
  const title = (one) => [link(to(path`workflows/${one.id}`), one.name ?? "Unnamed"), h("span.sample.id", one.id)];
  const list = () =>
    table(page.workflows, (one) => one.id, [
      ["Workflow", title, "main"],
      ["State", (one) => badge(one.state)],
      ["Steps", standing, "wide"],
      ["Jobs", (one) => progress(Object.values(one.steps))],
      ["Made", (one) => when(one.created_at)],
      ["Finished", (one) => when(one.finished_at)],
    ]);
  const none = () =>
    empty(query.state || query.name ? "No workflows match" : "No workflows", "A workflow runs jobs in a given order.");
  const onsubmit = submitted(({ name }) => (location.hash = amended({ name: name.trim() })));
  const draw = () => [
    heading("Workflows", "Newest first."),
    h(
      "form.filters",
      { key: `name ${query.name}`, role: "search", onsubmit },
      field("Name", { name: "name", id: "search-name", value: query.name }),
      h("button", "Search"),
    ),
    card(null, null, h("header", tabs("state", TABS)), page.workflows.length ? list() : none(), pager(page.next_cursor)),
  ];
  return { title: "Workflows", draw };
}

/** The steps that have started because of a failure, and that hold back its retry. */
export const handlers = (steps) =>
  Object.entries(steps).filter(([, step]) => step.started_by.length > 0 && !step.allows_retry);

function retryChoices(steps) {
  const deed = ([name, step]) =>
    `The step ${name} has ${step.state === "running" ? "started" : "run"}, because ${step.started_by.join(", ")} failed. `;
  const handled = handlers(steps);
  return [
    h("p", "Its failed jobs run again, and then the steps that were skipped for them. No other step is repeated."),
    handled.length > 0 && [
      h("p.notice.warn", handled.map(deed), "A retry does not undo that, so such a failure is left as it is."),
      tick("Retry it regardless", "resume_handled"),
    ],
    tick("Also retry cancelled jobs", "include_cancelled"),
    tick("Also retry expired jobs", "ignore_expiry"),
    tick("Forget checkpoints and signals", "from_start"),
  ];
}

function actions({ id, state, finished_at, steps }) {
  const route = path`workflows/${id}`;
  async function retry(values) {
    const body = Object.fromEntries(Object.keys(values).map((ticked) => [ticked, true]));
    if (body.resume_handled) {
      const unnamed = handlers((await get(route)).steps).find(([name]) => !steps[name].started_by.length);
      if (unnamed) throw new Error(`The step ${unnamed[0]} has started meanwhile. Close this, and look again.`);
    }
    const { retried, skipped } = await send("POST", `${route}/retry`, body);
    const lists = skippedByCause("retry", skipped);
    const text = [retried ? `Retried ${some(retried, "job")}.` : "No job was retried.", ...lists.map((list) => list.text)];
    return { text: text.join(" "), tone: retried && !skipped.length ? "good" : "warn", more: listButton(lists) };
  }
  async function cancel() {
    const reply = await send("POST", `${route}/cancel`);
    if (reply.state !== "cancelled") return { text: `The workflow had already ${reply.state}.`, tone: "warn" };
    if (!Object.values(reply.steps).some((step) => step.counts.reserved)) return "The workflow is cancelled.";
    return { text: "The workflow is cancelled. Its running jobs are asked to stop, and may still succeed.", tone: "warn" };
  }
  async function remove() {
    await send("DELETE", route);
    location.hash = to("workflows");
    return "Deleted the workflow and its jobs.";
  }
  const askRetry = () =>
    openDialog({ title: "Retry the workflow", content: retryChoices(steps), confirm: "Retry its jobs", submit: retry });
  const askCancel = confirming("Cancel the workflow", "No further step starts. This is final.", "Cancel it", cancel);
  const askDelete = confirming("Delete the workflow", "Its jobs and their results go too.", "Delete it", remove);
  const troubled = Object.values(steps).some((step) => step.state === "failed" || step.counts.failed);
  return slots(
    may("admin") && finished_at && button("Delete", askDelete, "danger"),
    may("operate", "produce") && state === "running" && button("Cancel", askCancel),
    may("operate") && troubled && state !== "cancelled" && button("Retry", askRetry, "primary"),
  );
}

function stepTable({ id, steps }) {
  const rows = inOrder(steps);
  const note = (step) => h("span.sample", step.open ? "Open for more jobs." : (NOTES[step.error_code] ?? step.error_code));
  const after = (step) => step.after.length > 0 && [separated(step.after), h("span.sample", CONDITIONS[step.when])];
  const counts = (state) =>
    rows.some((step) => step.counts[state]) && [
      capital(state),
      (step) => countLink(step.counts[state], { workflow: id, step: step.name, state }),
      "number",
    ];
  return table(rows, (step) => step.name, [
    ["Step", (step) => link(to("jobs", { workflow: id, step: step.name }), step.name), "main"],
    ["State", (step) => [stepBadges(step), note(step)]],
    ["Runs after", after, "wide"],
    ...STATES.map(counts),
  ]);
}

export async function workflow({ name }) {
  const text = await sendForText("GET", path`workflows/${name}`);
  const [shown, metadata] = [JSON.parse(text), members(text).get("metadata")];
  const title = shown.name ?? "Workflow";
  const times = () => [" made ", when(shown.created_at), shown.finished_at && [", finished ", when(shown.finished_at)]];
  const draw = () => [
    heading([title, badge(shown.state)], [h("code", shown.id), " ", copyButton(shown.id), times()], actions(shown)),
    card("Graph", link(to("jobs", { workflow: shown.id }), "All its jobs"), graph(shown)),
    card("Steps", null, stepTable(shown)),
    metadata !== "{}" && jsonCard("Metadata", metadata),
  ];
  return { title, draw };
}
