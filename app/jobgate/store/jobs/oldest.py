"""The oldest ready and finished jobs of many queues at once. The counts say where to look, and an index answers."""

from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import Executable, bindparam, case, func, literal_column, or_, select

from jobgate.rules.jobs.job import FINISHED, QueueId
from jobgate.store.records.counts import OF_KINDS
from jobgate.store.schema.columns import Query, all_equal, among, parameter, state_is
from jobgate.store.schema.tables import by_index, jobs, tallies
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

_READ_WHOLE = 1000  # ready jobs; reading that many costs about as much as a few statements do
_FINISHED = sorted(FINISHED)


def _holding(*states: State) -> Query:
    """The queues that have jobs in any of those states, and how many in each."""
    sums = [func.sum(tallies.c[state]).label(state) for state in states]
    queue = tallies.c.tenant, tallies.c.queue
    return select(*queue, *sums).where(OF_KINDS).group_by(*queue).having(or_(*(total > 0 for total in sums)))


def _ready(tenant: Any, queue: Any, *columns: Any) -> Query:
    of_queue = all_equal((jobs.c.tenant, tenant), (jobs.c.queue, queue))
    ready = state_is(jobs.c.state, "ready"), jobs.c.attempt >= literal_column("0")
    return by_index(select(*columns).where(*of_queue, *ready), "ready")


def _first(query: Query, *order: Any) -> Any:
    return query.order_by(*order).limit(1).correlate_except(jobs).scalar_subquery()


@cache
def _oldest_ready(of_some_queues: bool) -> Executable:
    """NULL for a queue with several priorities and too many jobs to read."""
    chosen = _holding("ready").where(among(tallies.c.tenant, "tenants"))
    held = (chosen.where(among(tallies.c.queue, "queues")) if of_some_queues else chosen).subquery()
    queue, priority = (held.c.tenant, held.c.queue), jobs.c.neg_priority
    one_priority = _first(_ready(*queue, priority), priority) == _first(_ready(*queue, priority), priority.desc())
    head = _first(_ready(*queue, jobs.c.run_at), priority, jobs.c.run_at)
    least = _ready(*queue, func.min(jobs.c.run_at)).correlate_except(jobs).scalar_subquery()
    return select(*queue, case((one_priority, head), (held.c.ready <= _READ_WHOLE, least)))


_NEXT_PRIORITY = (
    _ready(parameter(jobs.c.tenant), parameter(jobs.c.queue), jobs.c.neg_priority, jobs.c.run_at)
    .where(jobs.c.neg_priority > bindparam("after"))
    .order_by(jobs.c.neg_priority, jobs.c.run_at)
    .limit(1)
)


def ready(tx: Tx, tenants: Collection[str], queues: Collection[str] | None = None) -> dict[QueueId, int]:
    """When each queue's longest-waiting job became ready."""
    tx.dialect.begin_indexed_read(tx.connection)
    rows = tx.rows(_oldest_ready(queues is not None), tenants=tenants, queues=queues)
    found = {(tenant, queue): _by_priority(tx, tenant, queue) if at is None else at for tenant, queue, at in rows}
    return {queue: at for queue, at in found.items() if at is not None}


def _by_priority(tx: Tx, tenant: str, queue: str) -> int | None:
    """One look-up for each priority in use."""
    times, after = [], -1001
    while row := tx.run(_NEXT_PRIORITY, {"tenant": tenant, "queue": queue, "after": after}).first():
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
        return case((held.c[state] > 0, _first(by_index(finished, "finished"), jobs.c.finished_at)))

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
