// What surrounds every view: the navigation, the key and tenant, and the page that asks for a key.

import { mayAdminAllQueues, session } from "./api.js";
import { openDialog } from "./dialogs.js";
import { h, submitted } from "./dom.js";
import { compact, sum } from "./format.js";
import { field } from "./forms.js";
import { button, facts, link, quiet } from "./parts.js";
import { refresh, repaint, to } from "./route.js";
import { tenantPicker } from "./tenants.js";

// The address, the label, and the key that follows `g`.
export const SECTIONS = [
  ["", "Overview", "o"],
  ["queues", "Queues", "q"],
  ["failed", "Failed", "f"],
  ["jobs", "Jobs", "j"],
  ["workflows", "Workflows", "l"],
  ["workers", "Workers", "w"],
  ["types", "Types", "t"],
  ["schedules", "Schedules", "s"],
  ["events", "Events", "e"],
  ["keys", "Keys", "k"],
];
const offered = ([place]) => place !== "keys" || (mayAdminAllQueues() && !session.identity.open_mode);
const THEMES = ["auto", "dark", "light"];
const page = document.documentElement;
page.dataset.theme = THEMES.find((theme) => theme === localStorage.getItem("jobgate-theme")) ?? "auto";

function nextTheme() {
  page.dataset.theme = THEMES[(THEMES.indexOf(page.dataset.theme) + 1) % THEMES.length];
  localStorage.setItem("jobgate-theme", page.dataset.theme);
  repaint();
}

export function showShortcuts() {
  const places = SECTIONS.filter(offered).map(([, label, key]) => [label, [h("kbd", "g"), " ", h("kbd", key)]]);
  const others = { Search: "/", "Next row": "j", "Previous row": "k", "Select the row": "x", "Live updates": "p" };
  const keys = Object.entries(others).map(([label, key]) => [label, h("kbd", key)]);
  openDialog({ title: "Keyboard shortcuts", content: facts(Object.fromEntries([...places, ...keys])) });
}

function signOut() {
  session.key = null;
  location.replace(location.pathname); // nothing that the key could see stays in memory, nor does its tenant
}

const brand = () => h("a.brand", { href: to("") }, h("img", { src: "icon.svg", alt: "" }), "Jobgate");

export function shell({ section, topology, live, toggleLive, banner }, content) {
  const counts = {
    "": topology?.diagnostics.filter((diagnostic) => diagnostic.severity === "error").length,
    failed: topology && sum(topology.queues, (queue) => queue.counts.failed),
  };
  const entry = ([place, label]) =>
    h(
      "a",
      { href: to(place), "aria-current": place === section && "page" },
      label,
      counts[place] > 0 && h("span.badge.bad", compact(counts[place])),
    );
  const nav = h("nav", { "aria-label": "Sections" }, SECTIONS.filter(offered).map(entry));
  const { key_name, scopes, queues, open_mode } = session.identity;
  const rights = scopes.join(", ") + (queues ? ` on ${queues.join(", ")}` : "");
  return h(
    "div.shell",
    button("Skip to the content", () => document.querySelector("main").focus(), "skip"),
    h("header.side", brand(), tenantPicker(), nav),
    h("main", { tabindex: -1 }, banner, content),
    h(
      "footer.side",
      h(
        "button.small.live",
        { type: "button", class: live.tone, onclick: toggleLive, title: "Turn live updates off or on" },
        live.label,
      ),
      h(
        "div.actions",
        button(`Theme: ${page.dataset.theme}`, nextTheme, "small"),
        button("Shortcuts", showShortcuts, "small"),
      ),
      h("p", link("../docs", "API reference")),
      h("p", open_mode ? quiet("Open mode: no key is needed") : [h("strong", key_name), " ", quiet(rights)]),
      !open_mode && button("Sign out", signOut, "small"),
    ),
  );
}

export function signIn(problem) {
  const onsubmit = submitted(({ key }) => {
    session.key = key.trim();
    refresh();
  });
  return h(
    "main.gate",
    h(
      "form.card",
      { onsubmit },
      brand(),
      h("h1", "Sign in"),
      h("p", quiet("Use the root key, or one with the scope observe, operate or admin. It is kept only in this tab.")),
      field("Key", {
        name: "key",
        type: "password",
        required: true,
        autofocus: true,
        pattern: "[ -~]+",
        autocomplete: "current-password",
      }),
      h("button.primary", "Sign in"),
      problem && h("p.notice.bad", { role: "alert" }, problem),
      problem && session.tenant && link(`./${location.hash}`, `Leave the tenant ${session.tenant}`),
    ),
  );
}
