"""Gathering the signs of all queues at once, in a few statements that read a few jobs of each at most."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from sqlalchemy import Executable, String, case, cast, func, select

from jobgate.rules.catalog import Queue
from jobgate.rules.jobs.groups import held_by
from jobgate.rules.jobs.job import UNFINISHED, QueueId
from jobgate.rules.topology.setbacks import Failure, commonest, minutes_lately, retried_jobs
from jobgate.rules.topology.signs import DeadLetters, Failing, GroupFront, Running, Signs, is_overdue
from jobgate.store.jobs import groups, oldest
from jobgate.store.records import group_rows, limits, setbacks, stats
from jobgate.store.schema.columns import among, state_is
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx

_Found = defaultdict[QueueId, Signs]
_FEW = 100  # ready jobs, among which the dead letters are counted exactly
_ORDER = jobs.c["neg_priority", "run_at", "id"]
_IN_TENANTS = among(jobs.c.tenant, "tenants")
_BY_ID = by_index(select(*jobs.c["id", "queue", "state", "lease_ended_by"]), "PRIMARY").where(
    _IN_TENANTS, among(jobs.c.id, "ids")
)
# All times have as many digits, so the least of these texts is that of the job which began first.
_LONGEST_RUNNING = by_index(
    select(jobs.c.tenant, jobs.c.queue, func.min(cast(jobs.c.leased_at, String) + " " + jobs.c.id))
    .where(state_is(jobs.c.state, "reserved"), jobs.c.due_at.is_not(None), _IN_TENANTS)
    .group_by(jobs.c.tenant, jobs.c.queue),
    "due",
)


def read(
    tx: Tx, tenants: Collection[str], ready_since: Mapping[QueueId, int], noted: setbacks.Noted | None = None
) -> dict[QueueId, Signs]:
    """Follows `oldest.ready`, whose answer it takes. A queue of which there is nothing to say is left out."""
    now, noted = tx.now(), noted or setbacks.current(tx, tenants)
    found: _Found = defaultdict(Signs)
    for queue, at in ready_since.items():
        found[queue].ready_since = max(at, noted.waits_from.get(queue, 0))
    for tenant, name, succeeded, failed, first in stats.totals(tx, tenants, minutes_lately(now)):
        signs = found[tenant, name]
        signs.succeeded, signs.finished, signs.active_since = succeeded, succeeded + failed, first
    for queue, refusals in noted.refusals.items():
        found[queue].refused = dict(refusals.lately(now))
    _add_failures(tx, tenants, noted, found)
    settings = [(name, queue) for tenant in tenants for name, queue in tx.catalog.all(tenant, Queue).items()]
    grouped = {name for name, queue in settings if any(queue.group_settings)}
    held, longest_held = _held(tx, tenants, grouped, found) if grouped else ({}, {})
    for queue, at in held.items():
        found[queue].held_since = max(at, noted.waits_from.get(queue, 0)) if at <= now else None
    if dead_ends := {queue.dead_letter_queue for _, queue in settings} & {name for _, name in ready_since}:
        _add_dead_letters(tx, tenants, dead_ends, found)
    _add_causes_of_waits(tx, found, longest_held)
    return dict(found)


def of_pauses(tx: Tx, tenant: str, queues: Collection[str]) -> dict[QueueId, Signs]:
    """Only the sign that a queue's `backlog` needs."""
    grouped = [name for name in queues if any(tx.catalog.queue(tenant, name).group_settings)]
    return {queue: Signs(paused_jobs=count) for queue, count in group_rows.paused_jobs(tx, [tenant], grouped).items()}


def _held(
    tx: Tx, tenants: Collection[str], queues: Collection[str], found: _Found
) -> tuple[dict[QueueId, int], dict[QueueId, str]]:
    """Since when each queue has had a job held by a group. A pause is no symptom, so where one holds jobs, only the
    other groups are asked. For such queues it also names the group that has waited longest.
    """
    since, longest_held = oldest.held(tx, tenants, queues), {}
    for queue, count in group_rows.paused_jobs(tx, tenants, {name for _, name in since}).items():
        found[queue].paused_jobs = count
        since.pop(queue, None)
        if first := oldest.held_unpaused(tx, queue):
            since[queue], longest_held[queue] = first
    return since, longest_held


def _add_failures(tx: Tx, tenants: Collection[str], noted: setbacks.Noted, found: _Found) -> None:
    now, streaks = tx.now(), {}
    for queue, (failures, succeeded_at) in noted.failures.items():
        if codes := failures.lately(now):
            found[queue].failures = _failing(codes, failures.latest)
        if streak := failures.streak(succeeded_at, now):
            streaks[queue] = streak
    ids = [job_id for streak in streaks.values() for job_id in retried_jobs(streak)]
    rows = tx.rows(_BY_ID, tenants=tenants, ids=ids) if ids else ()
    # A job that its worker has since given back with a delay is asleep, and no longer failing.
    tried = {
        (name, job_id)
        for job_id, name, state, ended_by in rows
        if state in UNFINISHED and (state, ended_by) != ("delayed", "release")
    }
    for (tenant, name), streak in streaks.items():
        if samples := [failure for failure in streak if (name, failure.job_id) in tried]:
            found[tenant, name].streak = _failing(Counter(failure.code for failure in streak), samples)


def _failing(codes: Counter[str], samples: list[Failure]) -> Failing:
    code = commonest(codes)
    return Failing(codes.total(), code, max(samples, key=lambda each: (each.code == code, each.at)).job_id)


@cache
def _dead_letters() -> Executable:
    """A long queue is judged by its two ends."""
    held = oldest.holding_in_some("ready")
    source, is_short = jobs.c.dead_letter_source, held.c.ready <= _FEW

    def ready(column: Any) -> Any:
        return oldest.waiting("ready", held.c.tenant, held.c.queue, column)

    def at_end(column: Any, *by: Any) -> Any:
        of_dead_letters = oldest.first(ready(column).where(source.is_not(None)), *by)
        return case((is_short, of_dead_letters), else_=oldest.first(ready(column), *by))

    count = case((is_short, ready(func.count(source)).correlate_except(jobs).scalar_subquery()))
    ends = at_end(source, *_ORDER), at_end(source, *(column.desc() for column in _ORDER))
    return select(held.c.tenant, held.c.queue, count, at_end(jobs.c.id, *_ORDER), *ends)


def _add_dead_letters(tx: Tx, tenants: Collection[str], queues: Collection[str | None], found: _Found) -> None:
    for tenant, name, count, job_id, *ends in tx.rows(_dead_letters(), tenants=tenants, queues=queues):
        if any(ends):
            found[tenant, name].dead_letters = DeadLetters(count, list(filter(None, ends)), ends[0] and job_id)


@cache
def _group_fronts() -> Executable:
    """For each queue's next held job, when it was due, its group, and the id and state of that group's first job."""
    held, member = oldest.holding_in_some("blocked"), jobs.alias("member")

    def of_next(column: Any) -> Any:
        return oldest.first(oldest.waiting("blocked", held.c.tenant, held.c.queue, column), *_ORDER)

    in_group = member.c.tenant == held.c.tenant, member.c.queue == held.c.queue, member.c.group_position.is_not(None)
    front = (
        select(member.c.id + " " + member.c.state)
        .with_hint(member, "FORCE INDEX (jobgate_jobs_group)", "mysql")
        .where(*in_group, member.c.group_key == of_next(jobs.c.group_key))
        .order_by(member.c.group_position)
        .limit(1)
        .correlate(held)
    )
    return select(
        held.c.tenant, held.c.queue, of_next(jobs.c.run_at), of_next(jobs.c.group_key), front.scalar_subquery()
    )


def _add_causes_of_waits(tx: Tx, found: _Found, longest_held: Mapping[QueueId, str]) -> None:
    now, settings = tx.now(), tx.catalog.queue
    behind = {queue for queue, signs in found.items() if is_overdue(settings(*queue), signs.due_since, now)}
    if not behind:
        return
    tenants = {tenant for tenant, _ in behind}
    for tenant in filter(tx.catalog.sharers, tenants):
        for name, limit in limits.holding_back(tx, tenant, [name for of, name in behind if of == tenant]).items():
            found[tenant, name].shared_limit = limit
    for tenant, name, first in tx.rows(_LONGEST_RUNNING, tenants=tenants):
        if (tenant, name) in behind:
            since, job_id = first.split()
            found[tenant, name].longest_running = Running(int(since), job_id)
    if held := {queue for queue in behind if not is_overdue(settings(*queue), found[queue].ready_since, now)}:
        for tenant, name, due, group, front in tx.rows(_group_fronts(), tenants=tenants, queues={n for _, n in held}):
            if front and (queue := (tenant, name)) in held:
                if queue in longest_held:
                    if job := groups.first_member(tx, queue, longest_held[queue]):
                        found[queue].group_front = _front(tx, queue, longest_held[queue], job.id, job.state)
                elif is_overdue(settings(*queue), due, now):
                    found[queue].group_front = _front(tx, queue, group, *front.split())


def _front(tx: Tx, queue: QueueId, name: str, job_id: str, state: str) -> GroupFront:
    [group] = group_rows.read(tx, queue, [name]).values()
    hold, _ = held_by(tx.catalog.queue(*queue), group, tx.now())
    return GroupFront(job_id, state, hold)
