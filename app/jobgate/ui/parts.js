// The pieces that views are made of.

import { toast } from "./actions.js";
import { path } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { indented } from "./json.js";
import { amended, currentRoute, repaint, to } from "./route.js";

export const STATES = ["ready", "reserved", "delayed", "blocked", "failed", "succeeded", "cancelled"];
const TONES = {
  ready: "info",
  reserved: "busy",
  failed: "bad",
  succeeded: "good",
  active: "good",
  busy: "busy",
  running: "busy",
  draining: "warn",
};
const MOST_TO_FORMAT = 100_000;

export const capital = (word) => word[0].toUpperCase() + word.slice(1);
export const badge = (text, tone = TONES[text]) => h("span.badge", { class: tone }, text);
export const quiet = (...text) => h("span.quiet", text);
export const button = (label, onclick, style) => h("button", { type: "button", onclick, class: style }, label);
export const link = (href, ...text) => h("a", { href }, text);
export const queueLink = (name) => link(to(path`queues/${name}`), name);
export const typeLink = (name, version) => [link(to(path`types/${name}`), name), version && quiet(` v${version}`)];
export const separated = (items, between = ", ") => items.map((item, i) => [i > 0 && between, item]);

/** A count that leads to those jobs. */
export function countLink(count, filter) {
  const href = filter.state === "failed" ? to("failed", { ...filter, state: null }) : to("jobs", filter);
  return count ? h("a.count", { href, class: filter.state }, number(count)) : quiet("0");
}

/** A `link` is a user's text. It is followed only if it is a web address. */
export function outsideLink(address, label = address) {
  if (!address) return null;
  const followed = /^https?:\/\//i.test(address);
  return followed
    ? h("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, label, " ↗")
    : quiet(address);
}

export function heading(title, about, ...actions) {
  return h(
    "header.heading",
    { key: "heading" },
    h("div", h("h1", title), about && h("p", about)),
    h("div.actions", actions),
  );
}

/** Buttons that come and go with a live update. Each keeps a place of its own, so none appears under a finger. */
export const slots = (...buttons) => h("div.slots", buttons.map((one) => h("div", one)));

export function card(title, actions, ...content) {
  const top = title && h("header", h("h2", title), h("div.actions", actions));
  return h("section.card", { key: `card ${title}`, "aria-label": title }, top, content);
}

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** A column is `[title, cell, class]`. At phone width a row becomes a card, and `title` labels its cells. */
export function table(rows, key, columns) {
  const shown = columns.filter(Boolean);
  const label = (title) => (typeof title === "string" ? title : "");
  const head = shown.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const cells = (row) =>
    shown.map(([title, cell, style]) => h("td", { class: style, "data-label": label(title) }, cell(row)));
  const body = rows.map((row) => h("tr", { key: key(row) }, cells(row)));
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Links that set one parameter of the address. `options` maps each value to its label. */
export function tabs(name, options, usual = "") {
  const chosen = currentRoute().query[name] ?? usual;
  const tab = ([value, label]) =>
    h("a", { href: amended({ [name]: value }), "aria-current": value === chosen && "true" }, label);
  return h("nav.tabs", { key: `tabs ${name}`, "aria-label": capital(name) }, Object.entries(options).map(tab));
}

export function pager(next) {
  const back = currentRoute().query.cursor && h("a.button", { href: amended({}) }, "← Newest");
  return (
    (back || next) && h("footer.actions", back, next && h("a.button", { href: amended({ cursor: next }) }, "Older →"))
  );
}

export function copyButton(text) {
  const copy = ({ target }) =>
    navigator.clipboard.writeText(text).then(
      () => (target.closest("dialog") ? (target.textContent = "Copied") : toast("Copied")), // a dialog covers toasts
      (error) => toast(error.message, "bad"),
    );
  return navigator.clipboard && button("Copy", copy, "small");
}

let asStored = false;

export function jsonBlock(text) {
  const plain = asStored || text.length > MOST_TO_FORMAT;
  const pieces = plain ? text : indented(text).map(([kind, piece]) => (kind ? h(`span.${kind}`, piece) : piece));
  return h("pre.json", { tabindex: 0 }, pieces);
}

export function jsonCard(title, text) {
  const toggle = () => {
    asStored = !asStored;
    repaint();
  };
  const form = text.length <= MOST_TO_FORMAT && button(asStored ? "Indent" : "As stored", toggle, "small");
  return card(title, [form, copyButton(text)], jsonBlock(text));
}
