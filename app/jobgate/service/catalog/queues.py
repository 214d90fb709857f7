"""Queues and their settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Queue, Rate, patched
from jobgate.rules.counts import count_in
from jobgate.rules.cursors import page
from jobgate.rules.errors import Problem, invalid_field, no_such
from jobgate.rules.jobs.job import OUTSTANDING
from jobgate.rules.preconditions import ALWAYS, Precondition, Tagged, queue_tag
from jobgate.rules.times import MINUTE, NEVER, SECOND, rfc3339
from jobgate.service import audit, count_cache, views
from jobgate.service.catalog import limits
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.long_tasks import backfill_for_a_while
from jobgate.store.db.database import Work
from jobgate.store.maintenance import backfills, redrives, retention
from jobgate.store.records import catalog, counts, group_rows, setbacks, stats
from jobgate.store.transaction import Tx
from jobgate.store.workflows import members
from jobgate.wire.fields import Paging
from jobgate.wire.queues import QueueChange, RateLimit


def existing(known: Catalog, caller: Caller, name: str) -> Queue:
    caller.check_queue(name)
    if not known.has_queue(caller.tenant, name):
        raise no_such("queue", name)
    return known.queue(caller.tenant, name)


def _check(only_if: Precondition, tx: Tx, tenant: str, name: str) -> None:
    only_if.check(f"The queue {name}", queue_tag(tx.catalog.all(tenant, Queue).get(name)))


async def get(gateway: Gateway, caller: Caller, name: str) -> Tagged:
    recent = await gateway.db.refresh_with(lambda tx: count_cache.count(tx, caller.tenant, [name]))
    settings = existing(gateway.db.catalog, caller, name)
    return Tagged(views.queue(name, settings, recent), queue_tag(settings))


async def list_queues(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    queues = (await gateway.db.refresh()).all(caller.tenant, Queue)
    names, cursor = page(filter(caller.sees, queues), str, paging)
    recent = await gateway.db.read(lambda tx: count_cache.count(tx, caller.tenant, names))
    return {"queues": [views.queue(name, queues[name], recent) for name in names], "next_cursor": cursor}


def _rate(limit: RateLimit | None) -> Rate | None:
    return Rate(limit.jobs, limit.per_seconds) if limit else None


async def change(gateway: Gateway, caller: Caller, name: str, request: QueueChange, only_if: Precondition) -> Tagged:
    await _commit(gateway, caller, name, prepare_change(caller, name, request, only_if))
    return await get(gateway, caller, name)


def prepare_change(caller: Caller, name: str, request: QueueChange, only_if: Precondition = ALWAYS) -> Work[bool]:
    def revise(tx: Tx) -> Queue:
        _check(only_if, tx, caller.tenant, name)
        old = tx.catalog.queue(caller.tenant, name)
        rates = {"rate_limit": _rate(request.rate_limit), "group_rate_limit": _rate(request.group_rate_limit)}
        retry, shared = request.retry and patched(old.retry, request.retry), tuple(dict.fromkeys(request.limits or ()))
        return patched(old, request, retry=retry, limits=shared, **rates)

    return _prepare_save(caller, name, revise, request.model_dump(exclude_unset=True))


async def save(gateway: Gateway, caller: Caller, name: str, revise: Callable[[Tx], Queue], changes: views.View) -> None:
    """`revise` gives the queue's new settings, with the catalog locked. `changes` are for the audit trail."""
    await _commit(gateway, caller, name, _prepare_save(caller, name, revise, changes))


def _prepare_save(caller: Caller, name: str, revise: Callable[[Tx], Queue], changes: views.View) -> Work[bool]:
    """The write says whether stored jobs have to be regrouped."""
    caller.check_queue(name)

    def write(tx: Tx) -> bool:
        old, new = tx.catalog.queue(caller.tenant, name), revise(tx)
        if new.dead_letter_queue and new.dead_letter_queue != old.dead_letter_queue:
            _prepare_dead_letter_queue(tx, caller, name, new.dead_letter_queue)
        if new.limits != old.limits:
            limits.check_named(tx.catalog, caller, new.limits)
        if new != old or not tx.catalog.has_queue(caller.tenant, name):
            catalog.put(tx, caller.tenant, name, new)
            audit.record(tx, caller, "queue.changed", name, changes=changes)
        if regroups := new.group_settings != old.group_settings:
            backfills.start_regroup(tx, caller.tenant, name)
        return regroups

    return write


async def _commit(gateway: Gateway, caller: Caller, name: str, write: Work[bool]) -> None:
    if await gateway.db.write(write, caller.tenant, exclusive=True):
        await backfill_for_a_while(gateway.db, backfills.regroup, caller.tenant, name)


def _prepare_dead_letter_queue(tx: Tx, caller: Caller, source: str, name: str) -> None:
    caller.check_queue(name)
    chain = [source, name]
    while chain[-1] != source and (following := tx.catalog.queue(caller.tenant, chain[-1]).dead_letter_queue):
        chain.append(following)
    if chain[-1] == source:
        raise invalid_field(
            "/dead_letter_queue", f"Failed jobs would come back to {source} for ever. Choose another queue."
        )
    catalog.ensure_queue(tx, caller.tenant, name)


def dead_letter_sources(known: Catalog, tenant: str, name: str) -> dict[str, Queue]:
    return {source: queue for source, queue in known.all(tenant, Queue).items() if queue.dead_letter_queue == name}


async def set_paused(
    gateway: Gateway, caller: Caller, name: str, paused: bool, only_if: Precondition = ALWAYS
) -> Tagged:
    """Pausing makes the queue if need be, so that it can be held before its first job."""
    caller.check_queue(name)

    def write(tx: Tx) -> None:
        old = tx.catalog.queue(caller.tenant, name) if paused else existing(tx.catalog, caller, name)
        _check(only_if, tx, caller.tenant, name)
        if old.paused != paused:
            catalog.put(tx, caller.tenant, name, replace(old, paused=paused))
            audit.record(tx, caller, "queue.paused" if paused else "queue.resumed", name)

    await gateway.db.write(write, caller.tenant, exclusive=True)
    return await get(gateway, caller, name)


async def delete(gateway: Gateway, caller: Caller, name: str, only_if: Precondition = ALWAYS) -> None:
    """Its succeeded and cancelled jobs go with it, a batch at a time before the catalog is locked."""
    queue = caller.tenant, name

    def clear_some(tx: Tx, finally_too: bool) -> bool:
        check_may_delete(tx.catalog, caller, name)
        _check(only_if, tx, caller.tenant, name)
        held = counts.of_tenant(tx, caller.tenant, [name]).of_queue(name)
        if outstanding := count_in(held, OUTSTANDING):
            raise Problem(
                "queue_not_empty",
                f"{name} has {outstanding} unfinished or failed jobs. Let them finish, or purge them.",
            )
        deleted = [retention.delete_finished_before(tx, queue, state, NEVER) for state in ("succeeded", "cancelled")]
        if any(deleted) or not finally_too:
            return any(deleted)
        if any(held.values()):
            raise _has_members(name, "a workflow")
        catalog.remove(tx, caller.tenant, Queue, name)
        for source, settings in dead_letter_sources(tx.catalog, caller.tenant, name).items():
            catalog.put(tx, caller.tenant, source, settings.without_dead_letter_queue())
            audit.record(tx, caller, "queue.changed", source, changes={"dead_letter_queue": None})
        counts.forget_queue(tx, *queue)
        stats.forget_queue(tx, *queue)
        setbacks.forget_queue(tx, *queue)
        group_rows.forget_queue(tx, *queue)
        redrives.forget_queue(tx, *queue)
        audit.record(tx, caller, "queue.deleted", name)
        return False

    caller.check_queue(name)
    await check_no_members(gateway, caller, name)
    await gateway.stats.flush()
    for last in (False, True):
        while await gateway.db.write(partial(clear_some, finally_too=last), caller.tenant, exclusive=last):
            pass


def check_may_delete(known: Catalog, caller: Caller, name: str) -> None:
    existing(known, caller, name)
    if not all(map(caller.sees, dead_letter_sources(known, caller.tenant, name))):
        raise caller.forbidden(f"{name} takes the dead letters of a queue that this key may not change.")


async def check_no_members(gateway: Gateway, caller: Caller, name: str) -> None:
    workflow_id = await gateway.db.scan(lambda tx: members.workflow_in_queue(tx, caller.tenant, name), caller.tenant)
    if workflow_id:
        raise _has_members(name, f"the workflow {workflow_id}")


def _has_members(queue: str, workflow: str) -> Problem:
    return Problem("queue_not_empty", f"{queue} has jobs of {workflow}. Delete that, or end it and purge the jobs.")


async def statistics(gateway: Gateway, caller: Caller, name: str, minutes: int) -> views.View:
    await gateway.stats.flush()
    rows = await gateway.db.refresh_with(lambda tx: stats.since(tx, caller.tenant, name, tx.now() - minutes * MINUTE))
    existing(gateway.db.catalog, caller, name)
    return {"queue": name, "as_of": rfc3339(gateway.db.now()), "minutes": [_minute(row) for row in rows]}


def _minute(row: Any) -> views.View:
    return {
        "at": rfc3339(row.minute),
        **{name: getattr(row, name) for name in ("enqueued", "succeeded", "retried", "failed")},
        "wait_seconds": _timing(row.wait_count, row.wait_total, row.wait_max),
        "run_seconds": _timing(row.run_count, row.run_total, row.run_max),
    }


def _timing(count: int, total: int, longest: int) -> views.View:
    if not count:
        return {"count": 0, "mean": None, "max": None}
    return {"count": count, "mean": round(total / count / SECOND, 6), "max": longest / SECOND}
