// The tenant that the page is about, and the root key's way to another.

import { get, getAll, path, session } from "./api.js";
import { openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { field } from "./forms.js";
import { quiet } from "./parts.js";
import { to } from "./route.js";

const KEEP_MS = 10_000;
let known = { names: [], until: 0, address: null };

/** Reads the tenants again for each new view, and now and then within one. */
export async function loadTenants() {
  if (!session.identity.root || (known.address === location.hash && Date.now() < known.until)) return;
  const address = location.hash;
  known = { names: (await getAll("tenants")).map((tenant) => tenant.name), until: Date.now() + KEEP_MS, address };
}

const enter = (tenant) => location.assign(`?${new URLSearchParams({ tenant })}${to("")}`);

function openNewTenant() {
  const about = h("p", quiet("It is listed once it has its first key, quota, queue or job."));
  const submit = async ({ tenant }) => enter((await get(path`tenants/${tenant.trim()}`)).name); // which checks the name
  const content = [field("Name", { name: "tenant", required: true }), about];
  openDialog({ title: "New tenant", content, confirm: "Open it", submit });
}

export function tenantPicker() {
  const { tenant, root } = session.identity;
  if (!root) return h("div.tenant", quiet("Tenant"), h("strong", tenant));
  const options = [...new Set([tenant, ...known.names])]
    .sort()
    .map((name) => h("option", { key: name, selected: name === tenant }, name));
  function onchange({ target }) {
    const chosen = target.value;
    target.value = tenant; // this page shows its own tenant to the end
    if (chosen) enter(chosen);
    else openNewTenant();
  }
  const another = h("option", { value: "" }, "New tenant…");
  return h("label.tenant", quiet("Tenant"), h("select", { onchange, autocomplete: "off" }, options, another));
}
