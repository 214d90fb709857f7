"""Jobs that the clock changes: lapsed leases, ended delays and expiries.

A lease is lengthened after an outage, which is a time when no gateway could write, so that no worker could extend it.
While any job is reserved, gateways keep noting the time in one memo. A gap between two notes is an outage,
whether it was the database that was away or all the gateways. On Citus one node can be away by itself, so there each
tenant has a memo of its own.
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
from jobgate.store.records.locks import DutyLock, lock_duty, try_duty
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
_WITH_LEASES = _SOONEST["reserved"].with_only_columns(table.c.tenant).order_by(None).distinct()
_FRESH = SECOND // 4
_NEVER_NOTED = memos.Memo(0, [])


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
        missed = _outages_of(tx, tenant, now) if state == "reserved" else []
        for job in found:
            make_up_for(job, missed)
            transitions.fall_due(job, tx.catalog.queue(tenant, job.queue), now)
        changes.save(tx, found)


def _outages_of(tx: Tx, tenant: str, now: int) -> list[Outage]:
    if tx.dialect.has_citus:
        return _recent_outages(memos.get(tx, "outages", tenant, "") or _NEVER_NOTED, now)
    return _recent_outages(memos.get(tx, "outages", "", ""), now)


def _recent_outages(last: memos.Memo | None, now: int) -> list[Outage]:
    """The last few outages, including one that ends only now."""
    return with_gap([Outage(*each) for each in last.value], last.until, now) if last else []


def note_the_time(tx: Tx) -> None:
    """Records that the database takes writes at this moment, unless another gateway has just done so."""
    last, now = memos.get(tx, "outages", "", ""), tx.now()
    if not (last and abs(now - last.until) < _FRESH):
        memos.put(tx, "outages", "", "", now, _recent_outages(memos.get(tx, "outages", "", "", lock=True), now))


def tenants_with_leases(tx: Tx) -> list[str]:
    tx.dialect.begin_indexed_read(tx.connection)
    return [row.tenant for row in tx.rows(_WITH_LEASES)]


def note_the_time_of_each(tx: Tx, tenants: Collection[str]) -> None:
    """The same on Citus, which cannot lock the rows of several tenants in one statement."""
    lock_duty(tx, "", DutyLock.MEMO)
    noted, now = dict.fromkeys(tenants, _NEVER_NOTED) | memos.of_each(tx, "outages", tenants, ""), tx.now()
    stale = {tenant: last for tenant, last in noted.items() if abs(now - last.until) >= _FRESH}
    memos.put_each(
        tx, "outages", "", {tenant: memos.Memo(now, _recent_outages(last, now)) for tenant, last in stale.items()}
    )
