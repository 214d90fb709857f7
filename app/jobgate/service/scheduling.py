"""Schedules, as operators see them. maintenance/ticks.py runs them."""

import msgspec

from jobgate.rules import cron
from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.cron import Schedule
from jobgate.rules.cursors import page
from jobgate.rules.documents import with_metadata
from jobgate.rules.errors import invalid_field, no_such
from jobgate.rules.jobs import admission
from jobgate.rules.times import rfc3339, rfc3339_or_none
from jobgate.rules.topology.overview import Target
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.store.db.database import Work
from jobgate.store.jobs.enqueue import EnqueueCall, Receipt
from jobgate.store.records import schedules
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.jobs import NewJob
from jobgate.wire.schedules import NewSchedule, TickError

_ONLY_ONCE = {
    "run_at": "use delay_seconds",
    "expires_at": "leave it out",
    "idempotency_key": "each tick already makes exactly one job, and unique_key keeps runs from overlapping",
}


def _template(schedule: Schedule) -> NewJob:
    return NewJob.model_validate_json(schedule.job)


def _destination(catalog: Catalog, schedule: Schedule) -> admission.Destination:
    return admission.destination(catalog, schedule.tenant, _template(schedule))


def job_for(schedule: Schedule, moment: int) -> NewJob:
    job = _template(schedule)
    job.metadata = with_metadata(job.metadata, {"schedule": schedule.name, "scheduled_for": rfc3339(moment)})
    return job


def target(catalog: Catalog, schedule: Schedule) -> Target:
    """Where a schedule's jobs go, as things stand."""
    destination = admission.destination(catalog, schedule.tenant, job := _template(schedule))
    error = TickError.model_validate_json(schedule.last_error).message if schedule.last_error else None
    return Target(schedule.name, destination.queue, (destination.type, job.version), schedule.paused, error)


def _view(gateway: Gateway, caller: Caller, schedule: Schedule) -> views.View:
    job = _template(schedule)
    shown = job.model_dump(mode="json", exclude={"payload", "metadata"}, exclude_defaults=True)
    shown["version"] = job.version
    shown["metadata"] = msgspec.Raw(job.metadata or "{}")
    if caller.has("operate") and not admission.destination(gateway.db.catalog, caller.tenant, job).sensitive:
        shown["payload"] = msgspec.Raw(job.payload or "null")
    return {
        "name": schedule.name,
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "job": shown,
        "missed": schedule.missed,
        "paused": schedule.paused,
        "next_runs": list(map(rfc3339, cron.next_runs(schedule, gateway.db.now()))),
        "last_run_at": rfc3339_or_none(schedule.last_run_at),
        "last_error": msgspec.Raw(schedule.last_error or "null"),
    }


def _find(tx: Tx, caller: Caller, name: str) -> tuple[Schedule, str]:
    if (schedule := schedules.get(tx, caller.tenant, name)) is None:
        raise no_such("schedule", name)
    caller.check_job_queue(queue := _destination(tx.catalog, schedule).queue)
    return schedule, queue


async def get(gateway: Gateway, caller: Caller, name: str) -> views.View:
    return _view(gateway, caller, (await gateway.db.refresh_with(lambda tx: _find(tx, caller, name)))[0])


async def list_schedules(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    every = await gateway.db.refresh_with(lambda tx: schedules.of_tenant(tx, caller.tenant))
    visible = (s for s in every if caller.sees(_destination(gateway.db.catalog, s).queue))
    shown, cursor = page(visible, lambda schedule: schedule.name, paging)
    return {"schedules": [_view(gateway, caller, schedule) for schedule in shown], "next_cursor": cursor}


def _trial(caller: Caller, job: NewJob) -> EnqueueCall:
    # A repeat is not checked unless it replaces, so the trial of any other goes without its key.
    unique_key = job.unique_key if job.on_duplicate == "replace" else None
    trial = job.model_copy(update={"unique_key": unique_key, "require_worker": False})
    return EnqueueCall(caller, [trial], pointer="/job", dry_run=True, bounds_waiting=False)


def _unsaved(tenant: str, name: str, request: NewSchedule) -> Schedule:
    return Schedule(
        tenant=tenant,
        name=name,
        cron=request.cron,
        timezone=request.timezone,
        missed=request.missed,
        job=request.job.model_dump_json(exclude_defaults=True),
        revision=0,
        next_run_at=None,
        last_run_at=None,
        paused=request.paused,
    )


def _changes(old: Schedule | None, new: Schedule) -> views.View:
    """For the audit trail. Of the job it has only the names of the fields, since no event may hold a payload."""
    settings = ("cron", "timezone", "missed", "paused")
    changes = {name: getattr(new, name) for name in settings if not old or getattr(old, name) != getattr(new, name)}
    before, after = _template(old) if old else NewJob.model_construct(type=""), _template(new)
    fields = [name for name in NewJob.model_fields if getattr(before, name) != getattr(after, name)]
    return changes | {"job": fields} if fields else changes


def _save(tx: Tx, caller: Caller, queue: str, old: Schedule | None, new: Schedule) -> None:
    schedules.put(tx, new)
    audit.record(tx, caller, "schedule.changed", queue, schedule=new.name, changes=_changes(old, new))
    tx.effects.next_due = new.next_run_at or tx.effects.next_due


async def put(gateway: Gateway, caller: Caller, name: str, request: NewSchedule, dry_run: bool = False) -> views.View:
    write, trial = await prepare_put(gateway, caller, name, request)
    if trial:
        await producing.enqueue(gateway, trial)
    if dry_run:
        return _view(gateway, caller, _unsaved(caller.tenant, name, request))
    # Exclusive, so that neither a tick nor the retiring of its version can slip in between the check and the write.
    return _view(gateway, caller, await gateway.db.write(write, caller.tenant, exclusive=True))


async def prepare_put(
    gateway: Gateway, caller: Caller, name: str, request: NewSchedule
) -> tuple[Work[Schedule], EnqueueCall | None]:
    """Checks a schedule, and returns the write that saves it, with a dry run of its job that has to pass first."""
    job, tenant = request.job, caller.tenant
    before = await gateway.db.read(lambda tx: schedules.get(tx, tenant, name))
    if before is None or before.cron != request.cron:
        cron.check_meaning(request.cron)
    cron.first_tick(request.cron, request.timezone, gateway.db.now())
    for field, advice in _ONLY_ONCE.items():
        if getattr(job, field) is not None:
            raise invalid_field(
                f"/job/{field}", f"A schedule's job cannot have {field}, which suits only one tick; {advice}."
            )
    unsaved = _unsaved(tenant, name, request)

    def only_pauses(stored: Schedule | None) -> bool:
        """A schedule can always be paused, above all when its job is no longer taken."""
        return request.paused and stored is not None and stored.job == unsaved.job

    def write(tx: Tx) -> Schedule:
        destination = admission.destination(tx.catalog, tenant, job)
        caller.check_queue(destination.queue)
        old = schedules.get(tx, tenant, name)
        if destination.refusal and not only_pauses(old):
            raise destination.refusal.under("/job")
        if old:
            caller.check_job_queue(_destination(tx.catalog, old).queue)
        # With its timing unchanged, a tick that is due at this moment must not be passed over.
        keeps_time = old and not old.paused and (old.cron, old.timezone) == (request.cron, request.timezone)
        next_run = old.next_run_at if old and keeps_time else cron.first_tick(request.cron, request.timezone, tx.now())
        schedule = msgspec.structs.replace(
            unsaved,
            revision=max(tx.now(), old.revision + 1 if old else 0),  # never one that a deleted namesake had
            next_run_at=None if request.paused else next_run,
            last_run_at=old.last_run_at if old else None,
        )
        if not schedule.paused:
            schedule.planned_at = old.planned_at if old and keeps_time else tx.now()
        if old and old.job == unsaved.job:
            schedule.last_error = old.last_error
        if old is None or msgspec.structs.replace(old, revision=schedule.revision) != schedule:
            _save(tx, caller, destination.queue, old, schedule)
        return schedule

    return write, None if only_pauses(before) else _trial(caller, job)


async def set_paused(gateway: Gateway, caller: Caller, name: str, paused: bool) -> views.View:
    """Pauses or resumes a schedule. Unlike `put`, it needs no copy of the job, whose payload may be hidden."""
    if not paused:
        stored, _ = await gateway.db.refresh_with(lambda tx: _find(tx, caller, name))
        await producing.enqueue(gateway, _trial(caller, _template(stored)))

    def write(tx: Tx) -> Schedule:
        old, queue = _find(tx, caller, name)
        if old.paused == paused:
            return old
        if not paused and (refusal := _destination(tx.catalog, old).refusal):
            raise refusal.under("/job")
        next_run = None if paused else cron.first_tick(old.cron, old.timezone, tx.now())
        new = msgspec.structs.replace(old, paused=paused, next_run_at=next_run, revision=old.revision + 1)
        new.planned_at = None if paused else tx.now()
        _save(tx, caller, queue, old, new)
        return new

    return _view(gateway, caller, await gateway.db.write(write, caller.tenant, exclusive=True))


async def delete(gateway: Gateway, caller: Caller, name: str) -> None:
    await gateway.db.write(lambda tx: remove(tx, caller, name), caller.tenant)


def remove(tx: Tx, caller: Caller, name: str) -> None:
    _, queue = _find(tx, caller, name)
    schedules.remove(tx, caller.tenant, name)
    audit.record(tx, caller, "schedule.deleted", queue, schedule=name)


async def run_now(gateway: Gateway, caller: Caller, name: str, once: str | None) -> Receipt:
    """Makes one job beside the ticks, paused or not. `once` is an idempotency key."""
    schedule, queue = await gateway.db.refresh_with(lambda tx: _find(tx, caller, name))
    key = once and f"run\n{name}\n{once}"  # no caller's key can hold a line break
    [receipt] = await producing.enqueue(gateway, EnqueueCall(caller, [job_for(schedule, gateway.db.now())], key))
    if receipt.duplicate and receipt.replaced is not True:
        return receipt

    def write(tx: Tx) -> None:
        schedules.clear_error(tx, schedule)
        audit.record(tx, caller, "schedule.run", queue, schedule=name, job_id=receipt.id)

    await gateway.db.write(write, ())
    return receipt
