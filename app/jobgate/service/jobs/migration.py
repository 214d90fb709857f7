"""Moving stored jobs to another type or version, and patching their payloads: a bulk call with checks of its own."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Schema
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs import admission, patches
from jobgate.rules.jobs.job import WAITING, Job
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs.bulk import FAILED, Act, Operation, run
from jobgate.store.calls import operations
from jobgate.store.calls.operations import Skipped
from jobgate.store.jobs import rows as job_rows
from jobgate.store.transaction import Tx
from jobgate.wire.operations import BulkMigrate


async def migrate(gateway: Gateway, caller: Caller, request: BulkMigrate) -> views.View:
    source = request.filter
    if source.type is None or source.version is None:
        raise invalid_field("/filter", "A migration's filter must name the type and the version to migrate from.")
    patch = patches.checked(request.patch)
    catalog = await gateway.db.refresh()
    name = admission.resolve_alias(catalog, caller.tenant, request.to.type or source.type)
    version = request.to.version or source.version
    target = _Target(caller.tenant, name, version, in_place=(name, version) == (source.type, source.version))
    if target.in_place and not patch:
        raise invalid_field("/to", "This would change nothing. Give another type or version in `to`, or a patch.")
    target.schema(catalog)
    plan = partial(_plan_migration, gateway, target, patch)
    # Not the patch itself, which may hold a payload's values.
    details = {"to": {"type": name, "version": version}, "patched": bool(patch)}
    operation = Operation("jobs.migrated", WAITING | FAILED, WAITING | FAILED, plan, details)
    return await run(gateway, caller, request, operation)


class _Target(NamedTuple):
    tenant: str
    type: str
    version: int
    in_place: bool  # the jobs are only patched, which a draining version allows

    def schema(self, catalog: Catalog) -> Schema | None:
        entry = catalog.job_type(self.tenant, self.type)
        if not self.in_place and (refusal := admission.version_refusal(self.type, entry, self.version)):
            raise refusal.under("/to")
        registered = catalog.version(self.tenant, self.type, self.version)
        return registered.schema if registered else None


async def _plan_migration(gateway: Gateway, target: _Target, patch: str | None, ids: list[str]) -> Act:
    tenant, name, version, _ = target
    schema = target.schema(gateway.db.catalog)
    read = {job.id: job for job in await gateway.db.read(lambda tx: job_rows.read(tx, tenant, ids, ("payload",)))}
    payloads: dict[str, str] = {}
    unfit: Skipped = {}
    for job in read.values():
        try:
            text = job.payload or "null"
            payloads[job.id] = patches.apply_patch(patch, text, gateway.settings.max_payload_bytes) if patch else text
        except Problem as problem:
            unfit[job.id] = problem
        await asyncio.sleep(0)
    patched = list(payloads)
    for index in await gateway.schemas.unfit(schema, list(payloads.values())) if schema else ():
        unfit[patched[index]] = Problem("invalid_payload", "The payload does not fit the target's schema.")

    def act(tx: Tx, jobs: Sequence[Job]) -> Skipped:
        if target.schema(tx.catalog) != schema:
            raise Problem("wrong_state", "The target's schema changed during the migration. Send the call again.")
        moved_on = Problem("wrong_state", "The job changed during the migration.")
        skipped = {
            job.id: unfit.get(job.id, moved_on)
            for job in jobs
            if job.id in unfit or job.revision != read[job.id].revision
        }
        fit = [job for job in jobs if job.id not in skipped]
        return skipped | operations.migrate(tx, fit, name, version, payloads if patch else {})

    return act
