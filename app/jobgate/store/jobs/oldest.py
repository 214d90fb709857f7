"""The oldest waiting and finished jobs of many queues at once. The counts say where to look, and an index answers."""

from collections.abc import Collection
from functools import cache
from typing import Any, Literal

from sqlalchemy import Executable, Subquery, bindparam, case, func, literal_column, or_, select

from jobgate.rules.jobs.job import FINISHED, QueueId
from jobgate.rules.times import NEVER
from jobgate.store.records.counts import OF_KINDS
from jobgate.store.schema.columns import Query, all_equal, among, parameter, state_is
from jobgate.store.schema.tables import by_index, groups, jobs, tallies
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

_READ_WHOLE = 1000  # ready jobs; reading that many costs about as much as a few statements do
_FINISHED = sorted(FINISHED)
_Waiting = Literal["ready", "blocked"]


def _holding(*states: State) -> Query:
    """The queues that have jobs in any of those states, and how many in each."""
    sums = [func.sum(tallies.c[state]).label(state) for state in states]
    queue = tallies.c.tenant, tallies.c.queue
    return select(*queue, *sums).where(OF_KINDS).group_by(*queue).having(or_(*(total > 0 for total in sums)))


def holding_in_some(state: State) -> Subquery:
    """Those of the `:queues` of the `:tenants` that have jobs in that state."""
    return _holding(state).where(among(tallies.c.tenant, "tenants"), among(tallies.c.queue, "queues")).subquery()


def waiting(state: _Waiting, tenant: Any, queue: Any, *columns: Any) -> Query:
    """A queue's jobs that are ready, or blocked by their groups. An index has them by priority and then by time."""
    if state == "ready":
        own = *all_equal((jobs.c.tenant, tenant), (jobs.c.queue, queue)), jobs.c.attempt >= literal_column("0")
    else:
        own = jobs.c.tenant == tenant, jobs.c.queue == queue, jobs.c.step_delay.is_(None)
    return by_index(select(*columns).where(*own, state_is(jobs.c.state, state)), "ready")


def first(query: Query, *order: Any) -> Any:
    return query.order_by(*order).limit(1).correlate_except(jobs).scalar_subquery()


@cache
def _oldest_waiting(state: _Waiting, of_some_queues: bool) -> Executable:
    """For each queue, whether it has such a job, and the time. That is NULL with several priorities and many jobs."""
    of_tenants = _holding(state).where(among(tallies.c.tenant, "tenants")).subquery()
    holding = holding_in_some(state) if of_some_queues else of_tenants
    queue, priority = (holding.c.tenant, holding.c.queue), jobs.c.neg_priority
    highest, lowest = (first(waiting(state, *queue, priority), order) for order in (priority, priority.desc()))
    head = first(waiting(state, *queue, jobs.c.run_at), priority, jobs.c.run_at)
    least = waiting(state, *queue, func.min(jobs.c.run_at)).correlate_except(jobs).scalar_subquery()
    has_any = literal_column("1") if state == "ready" else highest.is_not(None)  # a workflow may block them all
    return select(*queue, has_any, case((highest == lowest, head), (holding.c[state] <= _READ_WHOLE, least)))


@cache
def _next_priority(state: _Waiting) -> Executable:
    order = jobs.c["neg_priority", "run_at"]
    query = waiting(state, parameter(jobs.c.tenant), parameter(jobs.c.queue), *order)
    return query.where(jobs.c.neg_priority > bindparam("after")).order_by(*order).limit(1)


def ready(tx: Tx, tenants: Collection[str], queues: Collection[str] | None = None) -> dict[QueueId, int]:
    """When each queue's longest-waiting job became ready."""
    tx.dialect.begin_indexed_read(tx.connection)
    return _oldest(tx, "ready", tenants, queues)


def held(tx: Tx, tenants: Collection[str], queues: Collection[str]) -> dict[QueueId, int]:
    """The earliest `run_at` of each queue's jobs that their groups hold back. It follows a call of `ready`."""
    return _oldest(tx, "blocked", tenants, queues)


@cache
def _fronts_of_lines() -> Executable:
    in_line = select(jobs.c.run_at).where(
        *(jobs.c.tenant == groups.c.tenant, jobs.c.queue == groups.c.queue, jobs.c.group_key == groups.c.name),
        *(jobs.c.group_position.is_not(None), jobs.c.group_position >= groups.c.blocked_from),
        state_is(jobs.c.state, "blocked"),
    )
    due = func.coalesce(first(by_index(in_line, "group"), jobs.c.group_position), NEVER).label("due")
    of_queue = groups.c.tenant == bindparam("tenant"), groups.c.queue == bindparam("queue")
    holding = groups.c.status == literal_column("'active'"), groups.c.blocked > 0
    return select(due, groups.c.name).where(*of_queue, *holding).order_by(due).limit(1)


def held_unpaused(tx: Tx, queue: QueueId) -> tuple[int, str] | None:
    """The earliest `run_at` at the front of a group that is not paused, and that group. It reads one job of each."""
    tenant, name = queue
    return next(((due, group) for due, group in tx.rows(_fronts_of_lines(), tenant=tenant, queue=name)), None)


def _oldest(tx: Tx, state: _Waiting, tenants: Collection[str], queues: Collection[str] | None) -> dict[QueueId, int]:
    rows = tx.rows(_oldest_waiting(state, queues is not None), tenants=tenants, queues=queues)
    found = {(tenant, queue): at or _by_priority(tx, state, tenant, queue) for tenant, queue, has, at in rows if has}
    return {queue: at for queue, at in found.items() if at is not None}


def _by_priority(tx: Tx, state: _Waiting, tenant: str, queue: str) -> int | None:
    """One look-up for each priority in use."""
    times, after = [], -1001
    while row := tx.run(_next_priority(state), {"tenant": tenant, "queue": queue, "after": after}).first():
        after = row.neg_priority
        times.append(row.run_at)
    return min(times, default=None)


@cache
def _oldest_finished() -> Executable:
    held = _holding(*_FINISHED).subquery()

    def first_in(state: State) -> Any:
        of_queue = (jobs.c.tenant, held.c.tenant), (jobs.c.queue, held.c.queue)
        key = all_equal(*of_queue, (jobs.c.state, literal_column(f"'{state}'")))
        finished = select(jobs.c.finished_at).where(*key, jobs.c.finished_at.is_not(None))
        finished = finished.where(jobs.c.workflow_id.is_(None))
        return case((held.c[state] > 0, first(by_index(finished, "finished"), jobs.c.finished_at)))

    return select(held.c.tenant, held.c.queue, *map(first_in, _FINISHED))


def finished(tx: Tx) -> list[tuple[str, str, State, int]]:
    """For each tenant, queue and finished state that has jobs, when the first finished that is in no workflow."""
    tx.dialect.begin_indexed_read(tx.connection)
    return [
        (tenant, queue, state, at)
        for tenant, queue, *times in tx.rows(_oldest_finished())
        for state, at in zip(_FINISHED, times, strict=True)
        if at is not None
    ]
