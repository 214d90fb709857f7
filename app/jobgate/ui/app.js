// The loop: load the view that the address names, draw it, and do so again every few seconds.
//
// A view is `async ({name, query, topology}) => ({title, draw})`. `draw` makes elements from what was loaded.

import { Problem, get, getAll, may, session } from "./api.js";
import { h, update } from "./dom.js";
import { clock, setClock } from "./format.js";
import { listenForShortcuts } from "./keyboard.js";
import { button, card, empty, heading, link, quiet } from "./parts.js";
import { currentRoute, to } from "./route.js";
import { shell, signIn } from "./shell.js";
import { events } from "./views/events.js";
import { failed } from "./views/failed.js";
import { job } from "./views/job.js";
import { jobs, selection } from "./views/jobs.js";
import { overview } from "./views/overview.js";
import { queue, queues } from "./views/queues.js";
import { schedules } from "./views/schedules.js";
import { type, types } from "./views/types.js";
import { workers } from "./views/workers.js";

const LISTS = new Map(Object.entries({ "": overview, queues, failed, jobs, workers, types, schedules, events }));
const DETAILS = new Map(Object.entries({ queues: queue, jobs: job, types: type }));
const EVERY_MS = 2000;
const root = document.getElementById("app");
const state = {
  view: null,
  address: null,
  route: null,
  topology: null,
  tenants: [],
  stale: null,
  loadedAt: 0,
  paused: false,
};
let turn = 0;
let timer = null;
let pointedAt = 0;

/** Rows must not move while someone is choosing among them or copying from them. */
const held = () => selection.size > 0 || Date.now() - pointedAt < EVERY_MS || !getSelection().isCollapsed;

function toggleLive() {
  state.paused = !state.paused;
  paint();
}

function liveness() {
  if (state.paused) return { tone: "idle", label: "Updates are off" };
  if (state.stale) return { tone: "bad", label: "Reconnecting" };
  return selection.size ? { tone: "warn", label: "Held while selecting" } : { tone: "good", label: "Live" };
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
  const content = h("div.view", { key: state.route.place || "overview" }, state.view.draw());
  const focused = document.activeElement?.id;
  update(root, shell({ ...state, section: state.route.section, live: liveness(), toggleLive, banner }, content));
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
  state.tenants = session.identity.root ? (await getAll("tenants")).map((tenant) => tenant.name) : [];
}

async function fetchView(route) {
  if (!session.identity) await identify();
  const topology = (state.topology = await get("topology"));
  setClock(topology.as_of);
  const view = (route.name ? DETAILS : LISTS).get(route.section);
  if (!view) throw new Problem({ code: "not_found", detail: "The dashboard has no such page." });
  return view({ ...route, topology });
}

async function load() {
  clearTimeout(timer);
  const [mine, started, address, route] = [++turn, Date.now(), location.hash, currentRoute()];
  const [view, error] = await fetchView(route).then(
    (loaded) => [loaded],
    (thrown) => [null, thrown],
  );
  if (mine !== turn) return;
  root.removeAttribute("aria-busy");
  if (error?.code === "unauthenticated" || (error?.code === "forbidden" && session.key && !session.identity)) {
    const problem = session.key && error.message;
    session.key = state.view = null;
    update(root, signIn(problem));
    return root.querySelector("input").select();
  }
  if (error && !(error instanceof Problem)) reportError(error);
  const moved = address !== state.address;
  const elsewhere = state.route && route.place !== state.route.place;
  const turned = state.route && route.query.cursor !== state.route.query.cursor;
  // What is on the screen is worth more than an error page, as long as it says how old it is.
  state.stale = error && !moved && state.view && !state.view.failed && error.code !== "not_found" ? error : null;
  if (!state.stale) Object.assign(state, { view: view ?? failure(error), address, route, loadedAt: Date.now() });
  paint();
  if (elsewhere) root.querySelector("main").focus({ preventScroll: true });
  if (elsewhere || turned) scrollTo(0, history.state?.scroll ?? 0);
  timer = setTimeout(tick, Math.min(30_000, Math.max(EVERY_MS, 3 * (Date.now() - started)))); // spares a slow gateway
}

function tick() {
  if (state.paused || document.hidden || held()) timer = setTimeout(tick, 500);
  else load();
}

addEventListener("hashchange", () => {
  selection.clear();
  root.setAttribute("aria-busy", "true");
  load();
});
addEventListener("click", ({ target }) => target.closest("a") && history.replaceState({ scroll: scrollY }, ""));
addEventListener("pointermove", ({ target }) => (pointedAt = target.closest?.("tbody") ? Date.now() : 0));
addEventListener("jobgate:refresh", load);
addEventListener("jobgate:repaint", paint);
history.scrollRestoration = "manual";
listenForShortcuts(toggleLive);
load();
