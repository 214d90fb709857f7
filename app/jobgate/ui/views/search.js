// The filter in an address, and the form that sets it.

import { toast } from "../actions.js";
import { path } from "../api.js";
import { h, submitted } from "../dom.js";
import { field } from "../forms.js";
import { amended, to } from "../route.js";

const MOST_SUGGESTIONS = 500;
const IN_FORM = { queue: "Queue", type: "Type", error_code: "Error code", tag: "Tag", waiting_for: "Waiting for" };

/** A parameter that is not known stays in, so that the gateway refuses it rather than showing too much. */
export function filterOf({ cursor, page, find, ...query }) {
  return Object.fromEntries(Object.entries(query).filter(([, value]) => value !== ""));
}

export function filterChips(filter) {
  const chip = ([name, value]) =>
    h("a.badge.info", { href: amended({ [name]: null }), title: "Remove this condition" }, `${name}: ${value} ✕`);
  return Object.keys(filter).length > 0 && h("p.badges", { key: "chips" }, Object.entries(filter).map(chip));
}

/** `replaced` is the condition that the metadata field was showing. */
function search({ id, metadata, ...rest }, replaced) {
  const pair = metadata.match(/^\s*([^=]+?)\s*=\s*(.+?)\s*$/s);
  if (metadata && !pair) return toast("Write metadata as name=value, such as batch_id=b7.", "bad");
  const trimmed = Object.fromEntries(Object.entries(rest).map(([name, value]) => [name, value.trim()]));
  location.hash = id.trim()
    ? to(path`jobs/${id.trim()}`)
    : amended({ ...trimmed, ...(replaced && { [replaced]: null }), ...(pair && { [`metadata.${pair[1]}`]: pair[2] }) });
}

export function searchForm(filter, topology) {
  const input = (name, label, more) => field(label, { name, id: `search-${name}`, ...more });
  const pair = Object.keys(filter).find((name) => name.startsWith("metadata."));
  const metadata = pair && `${pair.slice("metadata.".length)}=${filter[pair]}`;
  const others = Object.entries(filter).filter(([name]) => !(name in IN_FORM || name === "state" || name === pair));
  return [
    h(
      "form.search",
      { key: `search ${JSON.stringify(filter)}`, role: "search", onsubmit: submitted((values) => search(values, pair)) },
      Object.entries(IN_FORM).map(([name, label]) =>
        input(name, label, { value: filter[name], list: name === "queue" && "queues" }),
      ),
      input("metadata", "Metadata", { placeholder: "name=value", value: metadata }),
      input("id", "Job id"),
      h("button.primary", { id: "search-submit" }, "Search"),
      h(
        "datalist",
        { id: "queues" },
        topology.queues.slice(0, MOST_SUGGESTIONS).map(({ name }) => h("option", { value: name })),
      ),
    ),
    filterChips(Object.fromEntries(others)),
  ];
}
