"""What a migration makes of jobs, worked out before any is changed."""

import asyncio
from typing import NamedTuple

from jobgate.rules.catalog import Catalog, Schema
from jobgate.rules.errors import Problem
from jobgate.rules.jobs import admission, patches
from jobgate.rules.jobs.job import Job
from jobgate.service.gateway import Gateway
from jobgate.store.calls.operations import Skipped
from jobgate.store.jobs import rows as job_rows

FAILS_SCHEMA = "The payload does not fit the target's schema."


class Target(NamedTuple):
    tenant: str
    type: str
    version: int
    patch: str | None
    in_place: bool  # the jobs are only patched, which a draining version allows

    def schema(self, catalog: Catalog) -> Schema | None:
        entry = catalog.job_type(self.tenant, self.type)
        if not self.in_place and (refusal := admission.version_refusal(self.type, entry, self.version)):
            raise refusal.under("/to")
        registered = catalog.version(self.tenant, self.type, self.version)
        return registered.schema if registered else None


class Prepared(NamedTuple):
    """Each mapping is by job id."""

    schema: Schema | None
    jobs: dict[str, Job]  # as they were read
    payloads: dict[str, str]  # after the patch, for the jobs that it applies to
    unfit: Skipped


async def prepare(gateway: Gateway, target: Target, ids: list[str]) -> Prepared:
    """Reads the jobs, patches their payloads in memory, and checks those against the target's schema."""
    schema, patch = target.schema(gateway.db.catalog), target.patch
    jobs = await gateway.db.read(lambda tx: job_rows.read(tx, target.tenant, ids, ("payload",)))
    payloads: dict[str, str] = {}
    unfit: Skipped = {}
    for job in jobs:
        try:
            text = job.payload or "null"
            payloads[job.id] = patches.apply_patch(patch, text, gateway.settings.max_payload_bytes) if patch else text
        except Problem as problem:
            unfit[job.id] = problem.with_traceback(None)
        await asyncio.sleep(0)
    patched = list(payloads)
    for index in await gateway.schemas.unfit(schema, list(payloads.values())) if schema else ():
        unfit[patched[index]] = Problem("invalid_payload", FAILS_SCHEMA)
    return Prepared(schema, {job.id: job for job in jobs}, payloads, unfit)
