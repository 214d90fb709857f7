// The filter in an address, and the form that sets it.

import { path } from "../api.js";
import { field, toast } from "../dialogs.js";
import { h, submitted } from "../dom.js";
import { amended, to } from "../route.js";

const IN_FORM = { queue: "Queue", type: "Type", error_code: "Error code", tag: "Tag" };

/** A parameter that is not known stays in, so that the gateway refuses it rather than showing too much. */
export function filterOf({ cursor: _, ...query }) {
  return Object.fromEntries(Object.entries(query).filter(([, value]) => value !== ""));
}

export function filterChips(filter) {
  const chip = ([name, value]) =>
    h("a.badge.info", { href: amended({ [name]: null }), title: "Remove this condition" }, `${name}: ${value} ✕`);
  return Object.keys(filter).length > 0 && h("p.badges", { key: "chips" }, Object.entries(filter).map(chip));
}

function search({ id, metadata, ...rest }) {
  const pair = metadata.match(/^\s*([^=]+?)\s*=\s*(.+?)\s*$/s);
  if (metadata && !pair) return toast("Write metadata as name=value, such as batch_id=b7.", "bad");
  const trimmed = Object.fromEntries(Object.entries(rest).map(([name, value]) => [name, value.trim()]));
  location.hash = id.trim()
    ? to(path`jobs/${id.trim()}`)
    : amended({ ...trimmed, ...(pair && { [`metadata.${pair[1]}`]: pair[2] }) });
}

export function searchForm(filter, topology) {
  const input = (name, label, more) => field(label, { name, id: `search-${name}`, ...more });
  const others = Object.entries(filter).filter(([name]) => !(name in IN_FORM || name === "state"));
  return [
    h(
      "form.search",
      { key: `search ${JSON.stringify(filter)}`, role: "search", onsubmit: submitted(search) },
      Object.entries(IN_FORM).map(([name, label]) =>
        input(name, label, { value: filter[name], list: name === "queue" && "queues" }),
      ),
      input("metadata", "Metadata", { placeholder: "name=value" }),
      input("id", "Job id"),
      h("button.primary", { id: "search-submit" }, "Search"),
      h(
        "datalist",
        { id: "queues" },
        topology.queues.map(({ name }) => h("option", { value: name })),
      ),
    ),
    filterChips(Object.fromEntries(others)),
  ];
}
