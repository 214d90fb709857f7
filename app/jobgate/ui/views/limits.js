// The limits that queues share.

import { action } from "../actions.js";
import { exchange, get, mayAdminAllQueues, path, send } from "../api.js";
import { confirming, openDialog } from "../dialogs.js";
import { create } from "../editing.js";
import { exactly, number } from "../format.js";
import { asNumber, field, group, numberField } from "../forms.js";
import { button, card, queueLink, quiet, table } from "../parts.js";

const limitFields = ({ concurrency, rate_limit: rate }) =>
  group(
    null,
    numberField("Concurrency", "concurrency", concurrency),
    numberField("Rate: units", "units", rate?.units),
    numberField("Rate: per seconds", "per_seconds", rate?.per_seconds),
  );

function typedLimit(values) {
  const [units, per_seconds] = [asNumber(values.units), asNumber(values.per_seconds)];
  if ((units === null) !== (per_seconds === null)) throw new Error("A rate needs both its units and its seconds.");
  return { concurrency: asNumber(values.concurrency), rate_limit: units === null ? null : { units, per_seconds } };
}

async function openLimit(name) {
  const { text, tag } = await exchange("GET", path`limits/${name}`);
  async function submit(values) {
    await send("PUT", path`limits/${name}`, typedLimit(values), { "If-Match": tag });
    return `Saved the limit ${name}.`;
  }
  openDialog({ title: `The limit ${name}`, content: limitFields(JSON.parse(text)), confirm: "Save", submit });
}

function openNewLimit() {
  async function submit(values) {
    const name = values.name.trim();
    await create(path`limits/${name}`, typedLimit(values), "A limit already has that name.");
    return `Made the limit ${name}. Name it in the settings of each queue that is to share it.`;
  }
  const content = [field("Name", { name: "name", required: true }), limitFields({})];
  openDialog({ title: "New shared limit", content, confirm: "Save", submit });
}

export const newLimitButton = () => mayAdminAllQueues() && button("New shared limit", openNewLimit);

function buttons({ name, queues }) {
  const remove = () => send("DELETE", path`limits/${name}`).then(() => `Deleted ${name}.`);
  return [
    button("Edit limit", action(() => openLimit(name)), "small"),
    !queues.length && button("Delete", confirming(`Delete ${name}`, "No queue names it.", "Delete the limit", remove), "small"),
  ];
}

const share = (used, most) => (used === undefined ? number(most) : `${number(used)} of ${number(most)}`);
const places = ({ concurrency, in_use }) => (concurrency ? share(in_use?.reserved, concurrency) : quiet("no limit"));
const units = ({ rate_limit: rate, in_use }) =>
  rate ? `${share(in_use?.units, rate.units)} in ${exactly(rate.per_seconds)}` : quiet("no limit");

/** Returns a function that draws the card: of the limits with those names, or else of all. */
export async function loadLimits(names) {
  const limits = names
    ? await Promise.all(names.map((name) => get(path`limits/${name}`)))
    : (await get("limits", { limit: 1000 })).limits;
  const columns = [
    ["Limit", (one) => one.name, "main"],
    ["Reserved", places, "number"],
    ["Units", units, "number"],
    ["Queues", (one) => one.queues.map((name) => [queueLink(name), " "])],
    ["", (one) => mayAdminAllQueues() && buttons(one), "buttons"],
  ];
  return () => limits.length > 0 && card("Shared limits", null, table(limits, (one) => one.name, columns));
}
