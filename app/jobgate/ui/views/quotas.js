// The tenant's own quotas, which its admin may see and only the root key may change.

import { action } from "../actions.js";
import { get, mayAdminAllQueues, path, session } from "../api.js";
import { openDialog } from "../dialogs.js";
import { edit } from "../editing.js";
import { number } from "../format.js";
import { asNumber, changed, group, numberField, saveChanges } from "../forms.js";
import { button, card, facts } from "../parts.js";

async function openQuotas(name) {
  const { opened, save } = await edit(path`tenants/${name}`);
  const tenant = JSON.parse(opened);
  const typed = (values) => ({ max_waiting: asNumber(values.max_waiting), max_queues: asNumber(values.max_queues) });
  const input = (label, name) => numberField(label, name, tenant[name], { step: 1, placeholder: "No quota" });
  openDialog({
    title: `Quotas of ${tenant.name}`,
    content: group(null, input("Waiting jobs", "max_waiting"), input("Queues", "max_queues")),
    confirm: "Save",
    submit: (values) => saveChanges(changed(tenant, typed(values)), save, `Saved the quotas of ${tenant.name}.`),
  });
}

/** Returns a function that draws the card. */
export async function loadQuotas() {
  if (!mayAdminAllQueues()) return () => null;
  const tenant = await get(path`tenants/${session.identity.tenant}`);
  const used = (count, most) => (most === null ? `${number(count)}, with no quota` : `${number(count)} of ${number(most)}`);
  const { usage, max_waiting, max_queues } = tenant;
  return () =>
    card(
      "The tenant's quotas",
      session.identity.root && button("Change", action(() => openQuotas(tenant.name)), "small"),
      facts({ "Waiting jobs": used(usage.waiting, max_waiting), Queues: used(usage.queues, max_queues) }),
    );
}
