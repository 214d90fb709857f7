"""The list of tenants, each one's quotas, and what it has used of them."""

from msgspec.structs import replace

from jobgate.rules import quotas
from jobgate.rules.access import Caller
from jobgate.rules.catalog import patched
from jobgate.rules.cursors import page
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.store.records import catalog, counts, events
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.tenants import TenantChange


async def list_tenants(gateway: Gateway, paging: Paging) -> views.View:
    with_events = await gateway.db.refresh_with(events.latest)  # a tenant with only a schedule is not in the catalog
    names, cursor = page({*gateway.db.catalog.tenants(), *with_events}, str, paging)
    return {"tenants": [views.named(name, gateway.db.catalog.quotas(name)) for name in names], "next_cursor": cursor}


async def get(gateway: Gateway, tenant: str) -> views.View:
    """A tenant is made on first use, so one that has stored nothing has no quotas and no usage."""
    totals = await gateway.db.refresh_with(lambda tx: counts.totals(tx, tenant))
    used = quotas.usage(known := gateway.db.catalog, tenant, totals)
    usage = {"waiting": used["max_waiting"], "queues": used["max_queues"]}
    return views.named(tenant, known.quotas(tenant)) | {"usage": usage}


async def change(gateway: Gateway, root: Caller, tenant: str, request: TenantChange) -> views.View:
    await gateway.db.write(lambda tx: save(tx, root, tenant, request), tenant, exclusive=True)
    return await get(gateway, tenant)


def save(tx: Tx, root: Caller, tenant: str, request: TenantChange) -> None:
    old = tx.catalog.quotas(tenant)
    if (new := patched(old, request)) != old:
        catalog.put(tx, tenant, "", new)
        changes = request.model_dump(exclude_unset=True)
        audit.record(tx, replace(root, tenant=tenant), "tenant.changed", None, changes=changes)
