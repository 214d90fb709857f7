"""Schedules, as operators see them. maintenance/ticks.py runs them."""

from functools import partial

import msgspec

from jobgate.rules import cron
from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.cron import Outline, Schedule
from jobgate.rules.cursors import PAGE_BYTES, fitting, key_before, write_cursor
from jobgate.rules.documents import with_metadata
from jobgate.rules.errors import no_such
from jobgate.rules.jobs import admission
from jobgate.rules.preconditions import ALWAYS, Precondition, Tagged, schedule_tag
from jobgate.rules.schedule_edits import Edit, edit_of
from jobgate.rules.times import rfc3339, rfc3339_or_none
from jobgate.rules.topology.overview import Target
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.store.db.database import Work
from jobgate.store.jobs.enqueue import CheckedCall, EnqueueCall, Receipt, enqueue
from jobgate.store.records import schedules
from jobgate.store.records.catalog import ensure_queue
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.jobs import NewJob
from jobgate.wire.schedules import NewSchedule, ScheduleChange, TickError

_OUTLINES_AT_ONCE = 1000


def _template(schedule: Schedule) -> NewJob:
    return NewJob.model_validate_json(schedule.job)


def _destination(catalog: Catalog, schedule: Schedule) -> admission.Destination:
    return admission.destination(catalog, schedule.tenant, _template(schedule))


def job_for(schedule: Schedule, moment: int) -> NewJob:
    job = _template(schedule)
    job.metadata = with_metadata(job.metadata, {"schedule": schedule.name, "scheduled_for": rfc3339(moment)})
    return job


def target(catalog: Catalog, schedule: Outline) -> Target:
    """Where a schedule's jobs go, as things stand."""
    name, queue = admission.address(catalog, schedule.tenant, schedule.job_type, schedule.job_queue)
    error = TickError.model_validate_json(schedule.last_error).message if schedule.last_error else None
    return Target(schedule.name, queue, (name, schedule.job_version), schedule.paused, error)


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


def _tagged(gateway: Gateway, caller: Caller, schedule: Schedule) -> Tagged:
    return Tagged(_view(gateway, caller, schedule), schedule_tag(schedule))


async def get(gateway: Gateway, caller: Caller, name: str) -> Tagged:
    return _tagged(gateway, caller, (await gateway.db.refresh_with(lambda tx: _find(tx, caller, name)))[0])


async def list_schedules(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    def read(tx: Tx) -> tuple[list[Schedule], str | None]:
        names = _names_seen(tx, caller, key_before(paging), paging.limit + 1)
        wanted = schedules.sized(tx, caller.tenant, names[: paging.limit])
        wanted = wanted[: fitting((one.size for one in wanted), PAGE_BYTES)]
        last = wanted[-1].name if wanted else next(iter(names), None)
        return schedules.load(tx, wanted), write_cursor([last]) if names and last != names[-1] else None

    loaded, cursor = await gateway.db.refresh_with(read)
    # One may have been moved to another queue between the two reads.
    shown = [schedule for schedule in loaded if caller.sees(_destination(gateway.db.catalog, schedule).queue)]
    return {"schedules": [_view(gateway, caller, schedule) for schedule in shown], "next_cursor": cursor}


def _names_seen(tx: Tx, caller: Caller, after: str, most: int) -> list[str]:
    names: list[str] = []
    at_once = most if caller.queues is None else _OUTLINES_AT_ONCE
    while len(names) < most and (some := schedules.of_tenant(tx, caller.tenant, after, at_once)):
        names += [one.name for one in some if caller.sees(target(tx.catalog, one).queue)]
        after = some[-1].name
    return names[:most]


def _trial(caller: Caller, job: NewJob) -> EnqueueCall:
    # A repeat is not checked unless it replaces, so the trial of any other goes without its key.
    keyless = {"unique_key": None, "unique_for_seconds": None} if job.unique_key and job.on_duplicate == "keep" else {}
    trial = job.model_copy(update={**keyless, "require_worker": False})
    return EnqueueCall(caller, [trial], pointer="/job", dry_run=True, bounds_waiting=False)


def _changes(old: Schedule | None, new: Schedule) -> views.View:
    """For the audit trail. Of the job it has only the names of the fields, since no event may hold a payload."""
    settings = ("cron", "timezone", "missed", "paused")
    changes = {name: getattr(new, name) for name in settings if not old or getattr(old, name) != getattr(new, name)}
    before, after = _template(old) if old else NewJob.model_construct(type=""), _template(new)
    fields = [name for name in NewJob.model_fields if getattr(before, name) != getattr(after, name)]
    return changes | {"job": fields} if fields else changes


async def save(
    gateway: Gateway,
    caller: Caller,
    name: str,
    request: NewSchedule | ScheduleChange,
    only_if: Precondition = ALWAYS,
    dry_run: bool = False,
) -> Tagged:
    """Makes or replaces a schedule, or with a `ScheduleChange` changes part of one."""
    write, trial, foreseen = await prepare_save(gateway, caller, name, request, only_if)
    if trial:
        await producing.enqueue(gateway, trial)
    if dry_run:
        return Tagged(_view(gateway, caller, foreseen), None)
    # Exclusive, so that neither a tick nor the retiring of its version can slip in between the check and the write.
    return _tagged(gateway, caller, await gateway.db.write(write, caller.tenant, exclusive=True))


async def prepare_save(
    gateway: Gateway, caller: Caller, name: str, request: NewSchedule | ScheduleChange, only_if: Precondition = ALWAYS
) -> tuple[Work[Schedule], EnqueueCall | None, Schedule]:
    """Returns the write, a dry run of the job that has to pass first, and the schedule as it would be now."""
    edit = edit_of(caller.tenant, name, request)
    before, foreseen = await gateway.db.refresh_with(lambda tx: _edited(tx, caller, edit, only_if))

    def write(tx: Tx) -> Schedule:
        old, new = _edited(tx, caller, edit, only_if)
        destination = _destination(tx.catalog, new)
        if edit.needs_its_job_taken(old, new):
            if destination.refusal:
                raise destination.refusal.under("/job")
            ensure_queue(tx, caller.tenant, destination.queue)  # or `max_queues` might leave no room by the first tick
        if new != old:
            schedules.put(tx, new)
            audit.record(tx, caller, "schedule.changed", destination.queue, schedule=name, changes=_changes(old, new))
            tx.effects.next_due = new.next_run_at or tx.effects.next_due
        return new

    trial = _trial(caller, request.job or _template(foreseen)) if edit.needs_its_job_taken(before, foreseen) else None
    return write, trial, foreseen


def _edited(tx: Tx, caller: Caller, edit: Edit, only_if: Precondition) -> tuple[Schedule | None, Schedule]:
    """The schedule as it is stored, and as the edit would leave it."""
    if old := schedules.get(tx, edit.tenant, edit.name):
        caller.check_job_queue(_destination(tx.catalog, old).queue)
    new = edit.applied_to(old, tx.now())
    caller.check_destination(_template(new).queue, _destination(tx.catalog, new).queue)
    only_if.check(f"The schedule {edit.name}", schedule_tag(old))
    return old, new


async def delete(gateway: Gateway, caller: Caller, name: str, only_if: Precondition) -> None:
    await gateway.db.write(lambda tx: remove(tx, caller, name, only_if), caller.tenant)


def remove(tx: Tx, caller: Caller, name: str, only_if: Precondition = ALWAYS) -> None:
    schedule, queue = _find(tx, caller, name)
    only_if.check(f"The schedule {name}", schedule_tag(schedule))
    schedules.remove(tx, caller.tenant, name)
    audit.record(tx, caller, "schedule.deleted", queue, schedule=name)


async def run_now(gateway: Gateway, caller: Caller, name: str, once: str | None) -> Receipt:
    """Makes one job beside the ticks, paused or not. `once` is an idempotency key."""
    schedule, _ = await gateway.db.refresh_with(lambda tx: _find(tx, caller, name))
    key = once and f"run\n{name}\n{once}"  # no caller's key can hold a line break
    call = EnqueueCall(caller, [job_for(schedule, gateway.db.now())], key)

    def write(checked: CheckedCall, tx: Tx) -> Receipt | Exception:
        [outcome] = enqueue(tx, [checked])
        if isinstance(outcome, Exception):
            return outcome
        [receipt] = outcome
        if not receipt.duplicate or receipt.replaced is True:
            schedules.clear_error(tx, schedule)
            audit.record(tx, caller, "schedule.run", receipt.queue, schedule=name, job_id=receipt.id)
        return receipt

    return await producing.check_and_store(
        gateway, call, lambda checked: gateway.db.write(partial(write, checked), caller.tenant)
    )
