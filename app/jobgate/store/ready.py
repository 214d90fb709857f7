"""Finding and locking the ready jobs at the front of a queue."""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Executable, bindparam, case, literal_column, or_, select

from jobgate.rules.job import Kind, QueueId
from jobgate.store.columns import Query, all_equal, among, parameter, state_is
from jobgate.store.dialects import Dialect
from jobgate.store.positions import Position
from jobgate.store.rows import by_index
from jobgate.store.schema import jobs
from jobgate.store.transaction import Tx

Row = Sequence[Any]  # the fields of `Ready` for one job


class Ready(Struct):
    """As much of some ready jobs as a hand-out needs, a column at a time."""

    neg_priority: Sequence[int]
    run_at: Sequence[int]
    id: Sequence[str]
    revision: Sequence[int]
    type: Sequence[str]
    version: Sequence[int]
    created_at: Sequence[int]
    attempt: Sequence[int]
    max_attempts: Sequence[int | None]
    group_key: Sequence[str | None]
    traceparent: Sequence[str | None]
    lasting_lock: Sequence[str | None]  # the unique lock, unless the job holds that only while waiting
    payload_size: Sequence[int]
    payload: Sequence[str | None]  # a large one is read once it is known to fit the reply
    metadata: Sequence[str | None]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Ready":
        return cls(*zip(*rows, strict=True))


kind_of = itemgetter(*map(Ready.__struct_fields__.index, ("type", "version")))
_place_of = itemgetter(slice(3))
_ZERO: Any = literal_column("0")
_OF_QUEUE = [(jobs.c[name], parameter(jobs.c[name])) for name in ("tenant", "queue")]
_DERIVED = {
    "payload": case((jobs.c.payload_size <= literal_column("8192"), jobs.c.payload)),
    "lasting_lock": case((jobs.c.unique_while != literal_column("'waiting'"), jobs.c.unique_lock)),
}
_FOR_A_WORKER = select(*(_DERIVED[n].label(n) if n in _DERIVED else jobs.c[n] for n in Ready.__struct_fields__))
_LOCK_BY_IDS = by_index(
    _FOR_A_WORKER.where(among(jobs.c.id, "ids"), state_is(jobs.c.state, "ready"), jobs.c.queue == bindparam("queue")),
    "PRIMARY",
).with_for_update(skip_locked=True)


def _front(columns: Query, type: Any = None, version: Any = None) -> Query:
    query = columns.where(
        state_is(jobs.c.state, "ready"), or_(jobs.c.expires_at.is_(None), jobs.c.expires_at > bindparam("now"))
    )
    if type is None:
        query = by_index(query.where(*all_equal(*_OF_QUEUE), jobs.c.attempt >= _ZERO), "ready")
    else:
        of_kind = all_equal(*_OF_QUEUE, (jobs.c.type, type), (jobs.c.version, version))
        query = by_index(query.where(*of_kind, jobs.c.revision >= _ZERO), "ready_by_type")
    return query.order_by(jobs.c.neg_priority, jobs.c.run_at, jobs.c.id).limit(bindparam("limit"))


@lru_cache(maxsize=16)
def _lock_front(dialect: Dialect, of_one_kind: bool) -> Executable:
    kind = (parameter(jobs.c.type), parameter(jobs.c.version)) if of_one_kind else ()
    return dialect.from_position(_front(_FOR_A_WORKER, *kind).with_for_update(skip_locked=True))


def _peek(dialect: Dialect, type: Any, version: Any) -> Query:
    return dialect.from_position(_front(select(jobs.c.neg_priority, jobs.c.run_at, jobs.c.id), type, version))


def lock_front(tx: Tx, queue: QueueId, kinds: Sequence[Kind] | None, start: Position, limit: int) -> list[Row]:
    """Up to `limit` jobs of those kinds, in order of hand-out, passing over any that another claim holds."""
    where = {"tenant": queue[0], "queue": queue[1], "now": tx.now()}
    where["neg_priority"], where["run_at"], where["id"] = start
    if kinds is None:
        rows = tx.fetch(_lock_front(tx.dialect, False), limit=limit, **where)
    elif len(kinds) == 1:
        [(name, version)] = kinds
        rows = tx.fetch(_lock_front(tx.dialect, True), limit=limit, type=name, version=version, **where)
    else:
        rows = _lock_merged(tx, kinds, where, limit)
    return sorted(rows, key=_place_of)


def _lock_merged(tx: Tx, kinds: Sequence[Kind], where: dict[str, Any], limit: int) -> list[Row]:
    """Peeks at each kind's front without locks, so that no job is held back from other claims and then not taken."""
    keys: dict[str, list[Any]] = {"type": [kind[0] for kind in kinds], "version": [kind[1] for kind in kinds]}
    taken: list[Row] = []
    tried: set[str] = set()
    while len(taken) < limit:
        wanted = limit - len(taken)
        fronts = sorted(
            map(tuple, tx.dialect.for_each(tx.connection, _peek, keys, where | {"limit": wanted + len(tried)}))
        )
        ids = [job_id for *_, job_id in fronts if job_id not in tried][:wanted]
        if not ids:
            break
        tried.update(ids)
        locked = tx.fetch(_LOCK_BY_IDS, ids=ids, queue=where["queue"])
        taken += [job for job in locked if kind_of(job) in kinds]
        if len(ids) < wanted:
            break
    return taken


_OLDEST = by_index(
    select(jobs.c.neg_priority, jobs.c.run_at)
    .where(
        *all_equal(*_OF_QUEUE),
        state_is(jobs.c.state, "ready"),
        jobs.c.attempt >= _ZERO,
        jobs.c.neg_priority > bindparam("after"),
    )
    .order_by(jobs.c.neg_priority, jobs.c.run_at)
    .limit(1),
    "ready",
)


def oldest_ready(tx: Tx, tenant: str, queue: str) -> int | None:
    """When the longest-waiting job became ready: one look-up for each priority in use."""
    times, after = [], -1001
    while row := tx.run(_OLDEST, {"tenant": tenant, "queue": queue, "after": after}).first():
        after = row.neg_priority
        times.append(row.run_at)
    return min(times, default=None)
