// The loop: load the view that the address names, draw it, and do so again every few seconds.
//
// A view is `async ({name, query, topology}) => ({title, draw})`. `draw` makes elements from what was loaded.

import { isActing } from "./actions.js";
import { Problem, get, may, session } from "./api.js";
import { closeDialogs } from "./dialogs.js";
import { h, update } from "./dom.js";
import { clock, setClock } from "./format.js";
import { listenForShortcuts } from "./keyboard.js";
import { isDue, liveness, loadStarted, toggleUpdates } from "./live.js";
import { button, card, empty, heading, link, quiet } from "./parts.js";
import { app, currentRoute, to } from "./route.js";
import { shell, signIn } from "./shell.js";
import { loadTenants } from "./tenants.js";
import { events } from "./views/events.js";
import { failed } from "./views/failed.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { keys } from "./views/keys.js";
import { overview } from "./views/overview.js";
import { queue, queues } from "./views/queues.js";
import { schedules } from "./views/schedules.js";
import { type, types } from "./views/types.js";
import { workers } from "./views/workers.js";
import { workflow, workflows } from "./views/workflows.js";

const LISTS = new Map(
  Object.entries({ "": overview, queues, failed, jobs, workflows, workers, types, schedules, events, keys }),
);
const DETAILS = new Map(Object.entries({ queues: queue, jobs: job, workflows: workflow, types: type }));
const root = document.getElementById("app");
const state = {
  view: null,
  address: null,
  route: null,
  topology: null,
  stale: null,
  loadedAt: 0,
  live: null,
};
let turn = 0;

function toggleLive() {
  toggleUpdates();
  paint();
}

function paint() {
  if (!state.view) return;
  if (!session.identity) return update(root, h("main.gate", state.view.draw()));
  const banner =
    state.stale &&
    h(
      "p.notice.bad",
      { key: "stale", role: "alert" },
      `${state.stale.message} This is how things stood at ${clock(state.loadedAt)}.`,
    );
  const attributes = { key: state.route.place || "overview", role: "group", "aria-disabled": isActing() && "true" };
  const content = h("div.view", attributes, state.view.draw());
  state.live = liveness(state.stale);
  const focused = document.activeElement?.id;
  update(root, shell({ ...state, section: state.route.section, toggleLive, banner }, content));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  document.title = `${state.topology?.ok === false ? "⚠ " : ""}${state.view.title} · ${session.identity.tenant} · Jobgate`;
}

function failure(error) {
  const title = { not_found: "Not found", forbidden: "Not allowed" }[error.code] ?? "This view could not be loaded";
  const reference = error.requestId && [h("br"), quiet(`Request ${error.requestId}`)];
  const actions = h(
    "footer.actions",
    button("Try again", load),
    session.identity && link(to(""), "Go to the overview"),
  );
  return {
    title,
    failed: true,
    draw: () => [heading(title), card(null, null, empty(error.message, reference), actions)],
  };
}

async function identify() {
  session.identity = await get("whoami");
  if (!may("observe", "operate")) {
    const detail = `That key has ${session.identity.scopes.join(" and ")}. The dashboard needs observe, operate or admin.`;
    throw new Problem({ code: "unauthenticated", detail });
  }
  // So that an address that is passed on, from any key, leads to the same tenant.
  const search = new URLSearchParams({ tenant: session.identity.tenant });
  history.replaceState(history.state, "", `?${search}${location.hash}`);
}

async function fetchView(route) {
  if (!session.identity) await identify();
  await loadTenants();
  const topology = (state.topology = await get("topology"));
  setClock(topology.as_of);
  const view = (route.name ? DETAILS : LISTS).get(route.section);
  if (!view) throw new Problem({ code: "not_found", detail: "The dashboard has no such page." });
  return view({ ...route, topology });
}

async function load() {
  const [mine, ended, address, route] = [++turn, loadStarted(), location.hash, currentRoute()];
  const [view, error] = await fetchView(route).then(
    (loaded) => [loaded],
    (thrown) => [null, thrown],
  );
  if (mine !== turn) return;
  root.removeAttribute("aria-busy");
  if (error?.code === "unauthenticated" || (error?.code === "forbidden" && session.key && !session.identity)) {
    const problem = session.key && error.message;
    session.key = state.view = null;
    closeDialogs();
    update(document.getElementById("toasts"));
    document.title = "Sign in · Jobgate";
    update(root, signIn(problem));
    return root.querySelector("input").select();
  }
  ended(); // not at the sign-in, which waits for a key
  if (error && !(error instanceof Problem)) reportError(error);
  const moved = address !== state.address;
  const elsewhere = state.route && route.place !== state.route.place;
  const turned = state.route && ["cursor", "page"].some((name) => route.query[name] !== state.route.query[name]);
  // What is on the screen is worth more than an error page, as long as it says how old it is.
  state.stale = error && !moved && state.view && !state.view.failed && error.code !== "not_found" ? error : null;
  if (!state.stale) Object.assign(state, { view: view ?? failure(error), address, route, loadedAt: Date.now() });
  paint();
  if (elsewhere) root.querySelector("main").focus({ preventScroll: true });
  if (elsewhere || turned) scrollTo(0, history.state?.scroll ?? 0);
}

function tick() {
  if (isDue()) load();
  else if (liveness(state.stale).label !== state.live?.label) paint();
}

addEventListener("hashchange", () => {
  closeDialogs();
  root.setAttribute("aria-busy", "true");
  load();
});
// A page that the browser kept for Back has old data, an old choice in the tenant picker, and perhaps an old key.
addEventListener("pagehide", ({ persisted }) => {
  if (!persisted) return;
  turn++;
  state.view = null;
  closeDialogs();
  update(root);
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
addEventListener("click", ({ target }) => target.closest("a") && history.replaceState({ scroll: scrollY }, ""));
Object.assign(app, { load, paint });
history.scrollRestoration = "manual";
listenForShortcuts(toggleLive);
setInterval(tick, 250);
load();
