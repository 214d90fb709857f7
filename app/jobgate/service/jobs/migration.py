"""Moving stored jobs to another type or version, and patching their payloads: a bulk call with checks of its own."""

from collections.abc import Sequence
from functools import partial

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs import admission, patches
from jobgate.rules.jobs.filters import bulk_filter
from jobgate.rules.jobs.job import WAITING, Job, digest
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs.bulk import FAILED, Act, Operation, run
from jobgate.service.jobs.migration_target import Prepared, Target, prepare
from jobgate.service.jobs.migration_trial import try_out
from jobgate.store.calls import operations
from jobgate.store.calls.operations import Skipped
from jobgate.store.jobs import patched
from jobgate.store.jobs.idempotency import Fingerprint
from jobgate.store.transaction import Tx
from jobgate.wire.operations import BulkMigrate

_STATES = WAITING | FAILED
_KEY_NEEDED = (
    "This patch keeps the type and the version, so a resend would patch jobs twice. "
    "Send an Idempotency-Key header or idempotency_key, and the same one with each resend."
)


async def migrate(gateway: Gateway, caller: Caller, request: BulkMigrate) -> views.View:
    catalog = await gateway.db.refresh()
    target = _target(catalog, caller, request)
    matching = bulk_filter(caller, catalog, request, _STATES, _STATES)
    key = None if request.dry_run else await _use_key(gateway, target, request)
    migration = _Migration(gateway, target, key, caller.name)
    # Not the patch itself, which may hold a payload's values.
    details = {"to": {"type": target.type, "version": target.version}, "patched": bool(target.patch)}
    reply = await run(gateway, caller, request, Operation("jobs.migrated", _STATES, _STATES, migration.plan, details))
    if request.dry_run:
        return reply | {"trial": await try_out(gateway, matching, target)}
    return migration.as_first_sent(reply)


def _target(catalog: Catalog, caller: Caller, request: BulkMigrate) -> Target:
    source = request.filter
    if source.type is None or source.version is None:
        raise invalid_field("/filter", "A migration's filter must name the type and the version to migrate from.")
    patch = patches.checked(request.patch)
    name = admission.resolve_alias(catalog, caller.tenant, request.to.type or source.type)
    version = request.to.version or source.version
    target = Target(caller.tenant, name, version, patch, in_place=(name, version) == (source.type, source.version))
    if target.in_place and not patch:
        raise invalid_field("/to", "This would change nothing. Give another type or version in `to`, or a patch.")
    target.schema(catalog)
    return target


async def _use_key(gateway: Gateway, target: Target, request: BulkMigrate) -> patched.MigrationKey | None:
    """Returns the key to note patched jobs under. Jobs that leave their version need none, as they stop matching."""
    if request.idempotency_key is None:
        if target.in_place:
            raise invalid_field("/idempotency_key", _KEY_NEEDED)
        return None
    change = digest(request.filter.type, request.filter.version, target.type, target.version, target.patch)
    use = partial(
        patched.use_key, tenant=target.tenant, name=request.idempotency_key, asked=Fingerprint(change, change)
    )
    key = await gateway.db.write(use, target.tenant)
    return key if target.in_place else None


class _Migration:
    """One call's work, a chunk at a time."""

    def __init__(self, gateway: Gateway, target: Target, key: patched.MigrationKey | None, by: str) -> None:
        self._by = by
        self._gateway, self._target, self._key = gateway, target, key
        self._patched_before: set[str] = set()  # by another call with the same key
        self._came_later: set[str] = set()  # than the key's first call

    async def plan(self, ids: list[str]) -> Act:
        return partial(self._act, await prepare(self._gateway, self._target, ids))

    def _act(self, prepared: Prepared, tx: Tx, jobs: Sequence[Job]) -> Skipped:
        target = self._target
        if target.schema(tx.catalog) != prepared.schema:
            raise Problem("wrong_state", "The target's schema changed during the migration. Send the call again.")
        left_alone = self._left_alone(tx, jobs)
        moved_on = Problem("wrong_state", "The job changed during the migration.")
        skipped = {
            job.id: prepared.unfit.get(job.id, moved_on)
            for job in jobs
            if job.id in left_alone or job.id in prepared.unfit or job.revision != prepared.jobs[job.id].revision
        }
        fit = [job for job in jobs if job.id not in skipped]
        payloads = prepared.payloads if target.patch else {}
        skipped |= operations.migrate(tx, fit, target.type, target.version, payloads, self._by)
        if self._key:
            patched.add(tx, self._key, [job.id for job in fit if job.id not in skipped])
        return skipped

    def _left_alone(self, tx: Tx, jobs: Sequence[Job]) -> set[str]:
        """If another call patches a job after this look, the save conflicts, and the next try finds its record."""
        if self._key is None:
            return set()
        self._patched_before |= patched.among(tx, self._key, [job.id for job in jobs])
        self._came_later |= {job.id for job in jobs if job.created_at > self._key.first_used_at}
        return self._patched_before | self._came_later

    def as_first_sent(self, reply: views.View) -> views.View:
        """A resend counts the jobs that were patched before it, though the audit trail counts each only once."""
        left_alone = self._patched_before | self._came_later
        skipped = [job for job in reply["skipped"] if job["id"] not in left_alone]
        repeats = sum(job["id"] in self._patched_before for job in reply["skipped"])
        return reply | {"affected": reply["affected"] + repeats, "skipped": skipped}
