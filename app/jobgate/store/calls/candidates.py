"""Choosing and locking the ready jobs that a reserve may take: how many, of which kinds, and from where to look."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from operator import attrgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Executable, bindparam, case, literal_column, or_, select

from jobgate.rules.jobs.accepts import Accepts, takes
from jobgate.rules.jobs.job import Handout, JobKind, QueueId
from jobgate.rules.jobs.turns import Turn
from jobgate.store.calls.hints import HEAD, Hint, SortKey
from jobgate.store.dialects import Dialect
from jobgate.store.jobs.statements import HAND_OUT
from jobgate.store.records import group_rows
from jobgate.store.records.counts import ReadyCounts
from jobgate.store.records.limits import Ledger
from jobgate.store.schema.columns import Query, all_equal, by_ids, parameter, state_is
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Conflict, Tx

_kind_of = attrgetter("type", "version")
_place_of = attrgetter(*SortKey._fields)
_PLACE = select(jobs.c.neg_priority, jobs.c.run_at, jobs.c.id)
_KIND = parameter(jobs.c.type), parameter(jobs.c.version)
_ZERO: Any = literal_column("0")
_OF_QUEUE = [(jobs.c[name], parameter(jobs.c[name])) for name in ("tenant", "queue")]
# A large payload is read later, once it is known to fit the reply.
_SMALL_PAYLOAD = case((jobs.c.payload_size <= literal_column("8192"), jobs.c.payload))
_AS_HANDED_OUT = {name: HAND_OUT.assignments[name] for name in ("attempt", "first_leased_at")}
_AS_HANDED_OUT["payload"] = _SMALL_PAYLOAD
_READ = Handout.__struct_fields__[: Handout.__struct_fields__.index("lease_token")]
_FOR_A_WORKER = select(*(_AS_HANDED_OUT.get(name, jobs.c[name]).label(name) for name in _READ))
_BY_IDS = by_index(_FOR_A_WORKER.where(*by_ids(jobs), jobs.c.queue == bindparam("queue")), "PRIMARY")
_LOCK_READY = _BY_IDS.where(state_is(jobs.c.state, "ready")).with_for_update(skip_locked=True)
# Put so that no index on the state matches it, along which PostgreSQL would read every blocked job.
_LOCK_PLANNED = _BY_IDS.where(jobs.c.state + "" == "blocked").with_for_update()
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
    count: Callable[[], Mapping[str, ReadyCounts]]  # reads the counts of the polled queues and their sharers, once
    ledger: Ledger


class Candidates(Struct):
    jobs: list[Handout]  # locked
    start: SortKey
    allowed: int  # how many the demand and the queue's limits have room for
    ready: int | None  # about how many there are, if the workers take every kind of them
    turn: Turn | None = None  # at the limits that the queue shares


def lock(tx: Tx, demand: Demand, hint: Hint) -> Candidates:
    """Tries without the counts first, where the hint says that there are jobs and that any of them will do."""
    start, settings = HEAD if tx.lock_on_read else hint.start, tx.catalog.queue(*demand.queue)
    enough = demand.jobs if tx.dialect.scans_dead_entries else 1  # there, a scan that finds too few is costly
    if start != HEAD and (hint.ready or 0) >= enough and not (settings.limited or settings.paused):
        found = _lock_first(tx, demand.queue, None, start, demand.jobs)
        if len(found) >= demand.polls and _takes_all(demand.accepts, found):
            return Candidates(found, start, demand.jobs, hint.ready if len(found) == demand.jobs else len(found))
        hint.ready = None
    _, name = demand.queue
    return _lock_counted(tx, demand, start, demand.count()[name])


def _takes_all(accepts: Accepts, found: Sequence[Handout]) -> bool:
    return accepts is None or all(takes(accepts, kind) for kind in set(map(_kind_of, found)))


def _lock_counted(tx: Tx, demand: Demand, start: SortKey, ready_counts: ReadyCounts) -> Candidates:
    queue, accepts = demand.queue, demand.accepts
    held = [kind for kind, count in ready_counts.ready.items() if count > 0]
    kinds = [kind for kind in held if takes(accepts, kind)]
    available = sum(ready_counts.ready[kind] for kind in kinds)
    allowed = available and min(demand.jobs, group_rows.queue_allowance(tx, queue, ready_counts.reserved).jobs)
    turn = None
    if allowed and tx.catalog.queue(*queue).limits:
        _, name = queue
        turn = Turn(demand.ledger.of_queue(queue, demand.count()), name, accepts, tx.now())
        allowed = min(allowed, turn.worth_reading())
    if not (wanted := min(allowed, available)):
        return Candidates([], start, 0, None)
    # Merging the heads of several kinds reads each of them, and is needless where the worker takes all there is.
    only = None if kinds == held else kinds
    found = _lock_first(tx, queue, only, start, wanted)
    if len(found) < min(wanted, demand.polls) and start != HEAD:
        start = HEAD
        found = _lock_first(tx, queue, only, start, wanted)
    if not _takes_all(accepts, found):  # another kind has arrived since the count
        only = kinds
        found = _lock_first(tx, queue, only, start, wanted)
    return Candidates(found, start, allowed, None if only else available, turn)


def lock_blocked(tx: Tx, demand: Demand, ids: Sequence[str]) -> list[Handout]:
    """Blocked jobs whose turn has come, in the order given. The queue's lock keeps them as they were planned."""
    tenant, name = demand.queue
    rows = tx.rows(_LOCK_PLANNED, of_tenant=tenant, ids=ids, queue=name) if ids else ()
    found = {job.id: job for job in starmap(Handout, rows)}
    if len(found) < len(ids):
        raise Conflict
    return [found[job_id] for job_id in ids]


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


def _lock_first(tx: Tx, queue: QueueId, kinds: Sequence[JobKind] | None, start: SortKey, limit: int) -> list[Handout]:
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
        start = SortKey(*first[0])
    rows = tx.rows(_locking_query(tx.dialect, bool(kinds)), limit=limit, **where, **start._asdict())
    return sorted(starmap(Handout, rows), key=_place_of)


def _lock_merged(tx: Tx, kinds: Sequence[JobKind], where: dict[str, Any], start: SortKey, limit: int) -> list[Handout]:
    """Peeks at each kind's head without locks, so that no job is held back from other reserves and then not taken.

    Each peek goes on from the last. Were it to grow with each race that it lost, it would lose all the rest.
    """
    keys: dict[str, list[Any]] = {"type": [name for name, _ in kinds], "version": [version for _, version in kinds]}
    taken: dict[str, Handout] = {}
    tried: set[SortKey] = set()  # those that a peek from `start` may see again
    while wanted := limit - len(taken):
        shared = where | start._asdict() | {"limit": wanted + len(tried)}
        heads = sorted(starmap(SortKey, tx.dialect.for_each(tx.connection, _peek, keys, shared)))
        if not (untried := [place for place in heads if place not in tried][:wanted]):
            break
        ids = [place.id for place in untried]
        locked = tx.rows(_LOCK_READY, of_tenant=where["tenant"], ids=ids, queue=where["queue"])
        taken |= {job.id: job for job in starmap(Handout, locked) if _kind_of(job) in kinds}
        if len(untried) < wanted:
            break
        start = untried[-1]
        tried = {start, *(place for place in heads if place.neg_priority < start.neg_priority)}
    return list(taken.values())
