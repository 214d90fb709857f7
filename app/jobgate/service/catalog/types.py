"""The registry of job types."""

import asyncio
from functools import partial

from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, JobType, Schema, Version, patched
from jobgate.rules.counts import count_in
from jobgate.rules.cursors import page
from jobgate.rules.errors import Problem, invalid_field, no_such
from jobgate.rules.jobs.filters import JobFilter
from jobgate.rules.jobs.job import OUTSTANDING, JobKind
from jobgate.rules.preconditions import ALWAYS, Precondition, Tagged, type_tag, version_tag
from jobgate.rules.topology.inventory import Inventory, Uses
from jobgate.service import audit, scheduling, views
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.long_tasks import backfill_for_a_while
from jobgate.store.db.database import Work
from jobgate.store.jobs import rows, search
from jobgate.store.maintenance import backfills
from jobgate.store.records import catalog, counts, schedules
from jobgate.store.transaction import Tx
from jobgate.store.workflows import skipped
from jobgate.wire.fields import Paging
from jobgate.wire.operations import Conditions
from jobgate.wire.types import TypeChange, VersionChange

_JOBS_TRIED, _READ_AT_ONCE = 10_000, 50


def _in_use(tx: Tx, tenant: str) -> Uses:
    tenant_counts = counts.of_tenant(tx, tenant)
    scheduled = [scheduling.target(tx.catalog, schedule) for schedule in schedules.of_tenant(tx, tenant)]
    return Uses(tenant_counts, scheduled, skipped.revivable(tx, tenant))


async def _inventory(gateway: Gateway, caller: Caller) -> Inventory:
    uses = await gateway.db.refresh_with(partial(_in_use, tenant=caller.tenant))
    workers = await gateway.presence.workers(caller.tenant)
    return await asyncio.to_thread(Inventory, caller, gateway.db.catalog, uses, workers)


async def list_types(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    inventory = await _inventory(gateway, caller)

    def describe() -> views.View:
        names, cursor = page(inventory.names(), str, paging)
        return {"types": [inventory.describe(name) for name in names], "next_cursor": cursor}

    return await asyncio.to_thread(describe)


async def get(gateway: Gateway, caller: Caller, name: str) -> Tagged:
    inventory = await _inventory(gateway, caller)
    if name not in inventory.names():
        raise no_such("job type", name)
    return inventory.tagged(name)


async def change(
    gateway: Gateway, caller: Caller, name: str, request: TypeChange, only_if: Precondition, whole: bool
) -> Tagged:
    """`whole` replaces every field but the versions."""
    write = prepare_change(caller, name, request, whole, only_if)
    if await gateway.db.write(write, caller.tenant, exclusive=True):
        await backfill_for_a_while(gateway.db, backfills.conceal, caller.tenant, name)
    return (await _inventory(gateway, caller)).tagged(name)


def prepare_change(
    caller: Caller, name: str, request: TypeChange, whole: bool, only_if: Precondition = ALWAYS
) -> Work[bool]:
    """The write says whether stored jobs have to be concealed."""
    caller.check_unnarrowed()

    def write(tx: Tx) -> bool:
        existing = tx.catalog.job_type(caller.tenant, name)
        only_if.check(f"The type {name}", type_tag(existing))
        old = existing or JobType()
        new = patched(JobType(versions=old.versions) if whole else old, request)
        _check_no_loop(tx.catalog, caller.tenant, name, new.alias_of)
        if new != existing:
            catalog.put(tx, caller.tenant, name, new)
            audit.record(tx, caller, "type.changed", None, type=name, changes=request.model_dump(exclude_unset=True))
        conceals = new.sensitive and not old.sensitive and any(counts.of_tenant(tx, caller.tenant).total(name).values())
        if conceals:
            backfills.start_concealing(tx, caller.tenant, name)
        return conceals

    return write


def _check_no_loop(known: Catalog, tenant: str, name: str, target: str | None) -> None:
    while target is not None:
        if target == name:
            raise invalid_field("/alias_of", f"That would make {name} an alias of itself.")
        entry = known.job_type(tenant, target)
        target = entry.alias_of if entry else None


async def get_version(gateway: Gateway, caller: Caller, name: str, number: int) -> Tagged:
    inventory = await _inventory(gateway, caller)
    if name not in inventory.names() or number not in inventory.versions(name):
        raise no_such(f"version {number} of the job type", name)
    return inventory.tagged_version(name, number)


async def change_version(
    gateway: Gateway, caller: Caller, name: str, number: int, request: VersionChange, only_if: Precondition, whole: bool
) -> Tagged:
    write = await prepare_version(gateway, caller, name, number, request, whole, only_if)
    await gateway.db.write(write, caller.tenant, exclusive=True)
    return (await _inventory(gateway, caller)).tagged_version(name, number)


async def prepare_version(
    gateway: Gateway,
    caller: Caller,
    name: str,
    number: int,
    request: VersionChange,
    whole: bool,
    only_if: Precondition = ALWAYS,
) -> Work[None]:
    caller.check_unnarrowed()
    tenant, given = caller.tenant, request.model_fields_set
    schema = await gateway.schemas.vet(request.json_schema) if request.json_schema not in (None, "null") else None
    before = (await gateway.db.refresh()).version(tenant, name, number) or Version()
    if schema and schema != before.schema:
        await _check_stored_jobs(gateway, tenant, (name, number), schema)

    def write(tx: Tx) -> None:
        entry = tx.catalog.job_type(tenant, name) or JobType()
        only_if.check(f"Version {number} of {name}", version_tag(entry.versions.get(number)))
        uses = _in_use(tx, tenant)
        # Stored jobs and schedules were written under no registry, and their versions must stay open.
        in_use = {kind for _, kind, held in uses.counts.entries() if any(held.values())}
        in_use |= {target.kind for target in uses.scheduled}
        versions = entry.versions or {version: Version() for type_name, version in in_use if type_name == name}
        old = Version() if whole else versions.get(number, Version())
        new = Version(
            (request.status or "active") if "status" in given else old.status,
            schema if "json_schema" in given else old.schema,
        )
        if new.status == "retired":
            _check_unused(uses, name, number)
        if new != entry.versions.get(number):
            catalog.put(tx, tenant, name, replace(entry, versions=versions | {number: new}))
            audit.record(tx, caller, "type.changed", None, type=name, version=number, status=new.status)

    return write


async def _check_stored_jobs(gateway: Gateway, tenant: str, kind: JobKind, schema: Schema) -> None:
    name, version = kind
    matching = JobFilter(tenant, Conditions(type=name, version=version), OUTSTANDING)
    ids = [row.id for row in await gateway.db.scan(lambda tx: search.oldest(tx, matching, None, _JOBS_TRIED), tenant)]
    for start in range(0, len(ids), _READ_AT_ONCE):
        some = ids[start : start + _READ_AT_ONCE]
        jobs = await gateway.db.read(partial(rows.read, tenant=tenant, ids=some, documents=("payload",)))
        if unfit := await gateway.schemas.unfit(schema, [job.payload or "null" for job in jobs]):
            detail = (
                f"The stored job {jobs[min(unfit)].id} would not pass this schema. Register it as a new version, "
                "or migrate or purge the jobs that do not fit."
            )
            raise invalid_field("/schema", detail, "schema_incompatible")


def _check_unused(uses: Uses, name: str, version: int | None) -> None:
    def meant(kind: JobKind) -> bool:
        return kind[0] == name and version in (None, kind[1])

    if jobs := count_in(uses.counts.total(name, version), OUTSTANDING):
        use = f"has {jobs} unfinished or failed jobs. Drain, migrate or purge them."
    elif schedule := next((target.name for target in uses.scheduled if meant(target.kind)), None):
        use = f"is made by the schedule {schedule}. Change or delete that first."
    elif workflow := next((workflow for kind, workflow in uses.revivable.items() if meant(kind)), None):
        use = f"has skipped jobs that a retry of the workflow {workflow} would bring back. Retry or delete that first."
    else:
        return
    raise Problem("version_in_use", f"{name} {use}" if version is None else f"Version {version} of {name} {use}")


async def delete(gateway: Gateway, caller: Caller, name: str, only_if: Precondition) -> None:
    caller.check_unnarrowed()

    def write(tx: Tx) -> None:
        only_if.check(f"The type {name}", type_tag(tx.catalog.job_type(caller.tenant, name)))
        uses = _in_use(tx, caller.tenant)
        counted = any(type_name == name for _, (type_name, _), _ in uses.counts.entries())
        if tx.catalog.job_type(caller.tenant, name) is None and not counted:
            raise no_such("job type", name)
        _check_unused(uses, name, None)
        catalog.remove(tx, caller.tenant, JobType, name)
        counts.forget_type(tx, caller.tenant, name)
        audit.record(tx, caller, "type.deleted", None, type=name)

    await gateway.db.write(write, caller.tenant, exclusive=True)
