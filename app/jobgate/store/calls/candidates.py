"""Choosing and locking the ready jobs that a reserve may take: how many, of which kinds, and from where to look."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Executable, bindparam, case, literal_column, or_, select

from jobgate.rules.jobs.accepts import Accepts, takes
from jobgate.rules.jobs.job import Job, JobKind, QueueId
from jobgate.store.calls import limits
from jobgate.store.calls.hints import HEAD, Hints, SortKey
from jobgate.store.dialects import Dialect
from jobgate.store.jobs.rows import job_columns, remember
from jobgate.store.records.counts import ReadyCounts
from jobgate.store.schema.columns import Query, all_equal, by_ids, parameter, state_is
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx

_kind_of = attrgetter("type", "version")
_place_of = attrgetter(*SortKey._fields)
_PLACE = select(jobs.c.neg_priority, jobs.c.run_at, jobs.c.id)
_KIND = parameter(jobs.c.type), parameter(jobs.c.version)
_ZERO: Any = literal_column("0")
_OF_QUEUE = [(jobs.c[name], parameter(jobs.c[name])) for name in ("tenant", "queue")]
# A large payload is read later, once it is known to fit the reply.
_SMALL_PAYLOAD = case((jobs.c.payload_size <= literal_column("8192"), jobs.c.payload))
_FOR_A_WORKER = select(*job_columns(["metadata"], payload=_SMALL_PAYLOAD))
_LOCK_BY_IDS = by_index(
    _FOR_A_WORKER.where(*by_ids(jobs), state_is(jobs.c.state, "ready"), jobs.c.queue == bindparam("queue")),
    "PRIMARY",
).with_for_update(skip_locked=True)
# Read backwards, away from the dead entries at the head of the hint's own priority.
_HIGHER_PRIORITY = by_index(
    select(jobs.c.neg_priority)
    .where(*all_equal(*_OF_QUEUE), state_is(jobs.c.state, "ready"), jobs.c.neg_priority < bindparam("than"))
    .order_by(jobs.c.neg_priority.desc())
    .limit(1),
    "ready",
)


class Demand(Struct):
    """What the requests that accept the same things want from one queue, added up."""

    queue: QueueId
    accepts: Accepts
    jobs: int
    polls: int  # with fewer jobs than this, somebody would get none


class Candidates(Struct):
    jobs: list[Job]  # locked
    start: SortKey
    ready: int  # about how many there are in all


def lock(tx: Tx, demand: Demand, hints: Hints, count: Callable[[], ReadyCounts]) -> Candidates:
    start = HEAD if tx.lock_on_read else hints.start(demand.queue, demand.accepts)
    settings, left = tx.catalog.queue(*demand.queue), hints.left(demand.queue, demand.accepts)
    unrestricted = demand.accepts is None and not (settings.limited or settings.paused)
    if unrestricted and start != HEAD and left >= demand.jobs:  # a long backlog need not be counted each time
        found = _lock_first(tx, demand.queue, None, start, demand.jobs)
        if len(found) == demand.jobs:
            return Candidates(found, start, left)
    return _lock_counted(tx, demand, start, count())


def _lock_counted(tx: Tx, demand: Demand, start: SortKey, ready_counts: ReadyCounts) -> Candidates:
    queue, accepts = demand.queue, demand.accepts
    held = [kind for kind, count in ready_counts.ready.items() if count > 0]
    kinds = [kind for kind in held if takes(accepts, kind)]
    available = sum(ready_counts.ready[kind] for kind in kinds)
    wanted = available and min(demand.jobs, available, limits.allowance(tx, queue, ready_counts.reserved).jobs)
    if not wanted:
        return Candidates([], start, 0)
    # Merging the heads of several kinds reads each of them, and is needless where the worker takes all there is.
    only = None if accepts is None or 1 < len(kinds) == len(held) else kinds
    found = _lock_first(tx, queue, only, start, wanted)
    if len(found) < min(wanted, demand.polls) and start != HEAD:
        start = HEAD
        found = _lock_first(tx, queue, only, start, wanted)
    if only is None and accepts is not None:  # another kind may have arrived since the count
        found = [job for job in found if takes(accepts, _kind_of(job))]
    return Candidates(found, start, available)


def _in_order(columns: Query, type: Any = None, version: Any = None) -> Query:
    query = columns.where(
        state_is(jobs.c.state, "ready"), or_(jobs.c.expires_at.is_(None), jobs.c.expires_at > bindparam("now"))
    )
    if type is None:
        query = by_index(query.where(*all_equal(*_OF_QUEUE), jobs.c.attempt >= _ZERO), "ready")
    else:
        of_kind = all_equal(*_OF_QUEUE, (jobs.c.type, type), (jobs.c.version, version))
        query = by_index(query.where(*of_kind, jobs.c.revision >= _ZERO), "ready_by_type")
    return query.order_by(jobs.c.neg_priority, jobs.c.run_at, jobs.c.id).limit(bindparam("limit"))


_FIRST = {False: _in_order(_PLACE), True: _in_order(_PLACE, *_KIND)}  # of any kind, or of one


@lru_cache(maxsize=16)
def _locking_query(dialect: Dialect, of_one_kind: bool) -> Executable:
    kind = _KIND if of_one_kind else ()
    return dialect.from_sort_key(_in_order(_FOR_A_WORKER, *kind).with_for_update(skip_locked=True))


def _peek(dialect: Dialect, type: Any, version: Any) -> Query:
    return dialect.from_sort_key(_in_order(_PLACE, type, version))


def _lock_first(tx: Tx, queue: QueueId, kinds: Sequence[JobKind] | None, start: SortKey, limit: int) -> list[Job]:
    """Up to `limit` jobs of those kinds, in order of hand-out, passing over any that another reserve holds."""
    tenant, name = queue
    where: dict[str, Any] = {"tenant": tenant, "queue": name}
    if tx.dialect.scans_dead_entries and start != HEAD and tx.rows(_HIGHER_PRIORITY, than=start.neg_priority, **where):
        start = HEAD
    where["now"] = tx.now()
    if kinds and len(kinds) > 1:
        return sorted(_lock_merged(tx, kinds, where, start, limit), key=_place_of)
    if kinds:
        where["type"], where["version"] = kinds[0]
    if tx.dialect.scans_dead_entries and start == HEAD:  # without locks, the dead at the head are passed far quicker
        if not (first := tx.rows(_FIRST[bool(kinds)], limit=1, **where)):
            return []
        start = SortKey(*_place_of(first[0]))
    rows = tx.rows(_locking_query(tx.dialect, bool(kinds)), limit=limit, **where, **start._asdict())
    return sorted(remember(tx, rows), key=_place_of)


def _lock_merged(tx: Tx, kinds: Sequence[JobKind], where: dict[str, Any], start: SortKey, limit: int) -> list[Job]:
    """Peeks at each kind's head without locks, so that no job is held back from other reserves and then not taken.

    Each peek goes on from the last. Were it to grow with each race that it lost, it would lose all the rest.
    """
    keys: dict[str, list[Any]] = {"type": [name for name, _ in kinds], "version": [version for _, version in kinds]}
    taken: dict[str, Job] = {}
    tried: set[SortKey] = set()  # those that a peek from `start` may see again
    while wanted := limit - len(taken):
        peeked = tx.dialect.for_each(
            tx.connection, _peek, keys, where | start._asdict() | {"limit": wanted + len(tried)}
        )
        heads = sorted(SortKey(*_place_of(row)) for row in peeked)
        if not (untried := [place for place in heads if place not in tried][:wanted]):
            break
        locked = tx.rows(
            _LOCK_BY_IDS, of_tenant=where["tenant"], ids=[place.id for place in untried], queue=where["queue"]
        )
        taken |= {job.id: job for job in remember(tx, locked) if _kind_of(job) in kinds}
        if len(untried) < wanted:
            break
        start = untried[-1]
        tried = {start, *(place for place in heads if place.neg_priority < start.neg_priority)}
    return list(taken.values())
