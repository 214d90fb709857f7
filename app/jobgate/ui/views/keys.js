// The tenant's keys: making them, with credentials for SQS clients, and revoking them.

import { getAll, path, postOnce, send } from "../api.js";
import { confirming, openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { secondsSince, when } from "../format.js";
import { field, tick } from "../forms.js";
import { paged } from "../paging.js";
import { badge, button, card, copyButton, empty, heading, quiet, separated, table } from "../parts.js";

const SCOPES = {
  produce: "enqueue jobs",
  consume: "reserve and settle jobs",
  observe: "read, without payloads",
  operate: "read, retry, cancel and pause",
  admin: "everything in this tenant",
};
const SECRETS = {
  key: "Key",
  access_key_id: "SQS access key id",
  secret_access_key: "SQS secret access key",
  sqs_endpoint: "SQS endpoint",
  region: "SQS region (any will do)",
};
const SQS = { sqs_endpoint: new URL("..", location).href, region: "us-east-1" };

function showSecrets(made) {
  const secret = ([name, label]) =>
    made[name] && h("div.secret", field(label, { value: made[name], readonly: true }), copyButton(made[name]));
  const warning = h("p.notice.warn", "Copy this now. It is not shown again.");
  openDialog({ title: `The key ${made.name}`, content: [warning, Object.entries(SECRETS).map(secret)] });
}

function openKey() {
  async function submit(values) {
    const scopes = Object.keys(SCOPES).filter((scope) => scope in values);
    if (!scopes.length) throw new Error("Choose at least one scope.");
    const queues = values.queues.trim() ? values.queues.split(/[\s,]+/).filter(Boolean) : undefined;
    const expires_at = values.expires_at ? new Date(values.expires_at).toISOString() : undefined;
    const key = { name: values.name.trim(), scopes, queues, expires_at, sqs: "sqs" in values };
    showSecrets({ ...(key.sqs && SQS), ...(await postOnce("keys", key)) });
  }
  const scope = ([name, meaning]) => tick([h("strong", name), quiet(` ${meaning}`)], name);
  const content = [
    field("Name", { name: "name", required: true }),
    h("fieldset.ticks", h("legend", "Scopes"), Object.entries(SCOPES).map(scope)),
    field("Only these queues", { name: "queues", placeholder: "All, or globs such as orders.*, mail" }),
    field("Expires, in your local time (empty for never)", { name: "expires_at", type: "datetime-local" }),
    tick("Also make credentials for SQS clients", "sqs"),
  ];
  openDialog({ title: "New key", content, confirm: "Make the key", submit });
}

function revokeButton({ id, name }) {
  const revoke = () => send("DELETE", path`keys/${id}`).then(() => `Revoked ${name}.`);
  const warning = "Every program that uses it is refused within 2 seconds. This cannot be undone.";
  return button("Revoke", confirming(`Revoke ${name}`, warning, "Revoke the key", revoke), "small danger");
}

function expiry({ expires_at }) {
  if (!expires_at) return quiet("never");
  return [secondsSince(expires_at) >= 0 && [badge("expired", "bad"), " "], when(expires_at)];
}

export async function keys() {
  const all = await getAll("keys");
  const page = paged(all, (key) => key.name, "keys");
  const list = (rows) =>
    table(rows, (key) => key.id, [
      ["Key", (key) => [key.name, " ", key.sqs && badge("SQS", "info"), h("span.sample.id", key.id)], "main"],
      ["Scopes", (key) => separated(key.scopes)],
      ["Queues", (key) => (key.queues ? separated(key.queues) : quiet("all")), "wide"],
      ["Made", (key) => when(key.created_at)],
      ["Last used", (key) => when(key.last_used_at) ?? quiet("no use recorded")],
      ["Expires", expiry],
      ["", revokeButton, "buttons"],
    ]);
  const draw = () => [
    heading("Keys", "A key belongs to this tenant, and its name and id show in the audit trail.", button("New key", openKey)),
    card(null, null, all.length ? page.draw(list) : empty("No keys", "Give each program a key of its own.")),
  ];
  return { title: "Keys", draw };
}
