"""Jobs that the clock changes: lapsed leases, ended delays and expiries.

A lease is lengthened after an outage, which is a time when no gateway could write, so that no worker could extend it.
While any job is reserved, gateways keep noting the time in one memo. A gap between two notes is an outage,
whether it was the database that was away or all the gateways.
"""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import bindparam, select

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.outages import Outage, make_up_for, with_gap
from jobgate.rules.times import NEVER, SECOND
from jobgate.store.jobs import changes
from jobgate.store.jobs.rows import load
from jobgate.store.records import memos
from jobgate.store.records.locks import DutyLock, try_duty
from jobgate.store.schema.columns import by_ids, state_is
from jobgate.store.schema.tables import by_index, schedules
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

BATCH = 500
# Leases come first, so that a flood of delayed jobs does not hold up a reclaim.
DUTY_LOCKS: dict[State, DutyLock] = {
    "reserved": DutyLock.RECLAIM,
    "delayed": DutyLock.PROMOTE,
    "ready": DutyLock.EXPIRE,
    "blocked": DutyLock.EXPIRE,
}
_BY_TIME = by_index(select(table.c.due_at).order_by(table.c.due_at), "due")
_SOONEST = {state: _BY_TIME.where(state_is(table.c.state, state), table.c.due_at.is_not(None)) for state in DUTY_LOCKS}
_DUE = {
    state: query.with_only_columns(table.c.tenant, table.c.id).where(table.c.due_at <= bindparam("now")).limit(BATCH)
    for state, query in _SOONEST.items()
}
_NEXT_TICK = (
    select(schedules.c.next_run_at).where(schedules.c.next_run_at.is_not(None)).order_by(schedules.c.next_run_at)
)
_UPCOMING = select(*(query.limit(1).scalar_subquery() for query in (*_SOONEST.values(), _NEXT_TICK)))
_UNLOCKED = by_index(select(table.c.id).where(*by_ids(table)), "PRIMARY").with_for_update(skip_locked=True)
_FRESH = SECOND // 4


def upcoming(tx: Tx) -> tuple[dict[State, int], int]:
    """When a job in each state next falls due, and when a schedule does."""
    tx.dialect.begin_indexed_read(tx.connection)
    *due, tick = (NEVER if moment is None else moment for moment in tx.run(_UPCOMING).one())
    return dict(zip(DUTY_LOCKS, due, strict=True)), tick


def due(tx: Tx, state: State, besides: Collection[str] = ()) -> dict[str, list[str]]:
    """The ids, by tenant, of the first batch of jobs in `state` that have fallen due. `besides` are left out."""
    tx.dialect.begin_indexed_read(tx.connection)
    query = _DUE[state].where(table.c.tenant.not_in(besides)) if besides else _DUE[state]
    found = defaultdict(list)
    for tenant, job_id in tx.rows(query, now=tx.now()):
        found[tenant].append(job_id)
    return found


def unlocked(tx: Tx, tenant: str, ids: Collection[str]) -> list[str]:
    """Those of the jobs whose rows no other transaction holds."""
    return [row.id for row in tx.rows(_UNLOCKED, of_tenant=tenant, ids=ids)]


def advance(tx: Tx, tenant: str, state: State, ids: Collection[str]) -> None:
    """Moves on those of the jobs that are still due."""
    if try_duty(tx, tenant, DUTY_LOCKS[state]):
        found, now = load(tx, tenant, ids).values(), tx.now()
        missed = recent_outages(tx, now) if state == "reserved" else []
        for job in found:
            make_up_for(job, missed)
            transitions.fall_due(job, tx.catalog.queue(tenant, job.queue), now)
        changes.save(tx, found)


def recent_outages(tx: Tx, now: int, lock: bool = False) -> list[Outage]:
    """The last few outages, including one that ends only now."""
    last = memos.get(tx, "outages", "", "", lock)
    return with_gap([Outage(*each) for each in last.value], last.until, now) if last else []


def note_the_time(tx: Tx) -> None:
    """Records that the database takes writes at this moment, unless another gateway has just done so."""
    last, now = memos.get(tx, "outages", "", ""), tx.now()
    if not (last and abs(now - last.until) < _FRESH):
        memos.put(tx, "outages", "", "", now, recent_outages(tx, now, lock=True))
