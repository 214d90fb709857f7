"""Exact counts of jobs by queue, type, version and state, which cost the same however many jobs are stored.

Each queue also has a total, so that a quota or an idle reserve reads no row for each type. It lies in the same table,
so that one statement writes both: its rows have the empty `queue`, and the queue's name as their `type`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Label,
    bindparam,
    cast,
    delete,
    func,
    literal_column,
    null,
    or_,
    select,
    union_all,
)

from jobgate.rules.counts import Counts, TenantCounts, no_jobs
from jobgate.rules.jobs.job import STATES, UNFINISHED, JobKind
from jobgate.store.dialects.base import Dialect, Merge
from jobgate.store.records import step_counts
from jobgate.store.schema.columns import Query, among
from jobgate.store.schema.tables import tallies as table
from jobgate.store.transaction import Tx

SLOTS = 16
_KEY = ("tenant", "queue", "type", "version")


def _total(state: str) -> Label[int]:
    return cast(func.sum(table.c[state]), BigInteger).label(state)


_NO_QUEUE = literal_column("''", table.c.queue.type)  # as a parameter it would be queue_1, which `for_each` uses
OF_KINDS, _OF_TOTALS = table.c.queue != _NO_QUEUE, table.c.queue == _NO_QUEUE
_ROWS = select(*table.c[_KEY], *map(_total, STATES)).where(OF_KINDS).group_by(*table.c[_KEY])
_UNFINISHED = _ROWS.having(or_(*(func.sum(table.c[state]) > 0 for state in sorted(UNFINISHED))))
_OF_TENANT = _ROWS.where(table.c.tenant == bindparam("tenant"))
_OF_QUEUES = _OF_TENANT.where(among(table.c.queue, "queues"))
_KIND = table.c["queue", "type", "version"]
_OWN = table.c.tenant == bindparam("tenant")
_TOTALS = select(table.c.type, *map(_total, STATES)).where(_OWN, _OF_TOTALS).group_by(table.c.type)
_WATCHED_WITH_READY = (
    select(table.c.tenant, table.c.type)
    .where(among(table.c.tenant, "tenants"), _OF_TOTALS, among(table.c.type, "queues"))
    .group_by(table.c.tenant, table.c.type)
    .having(func.sum(table.c.ready) > 0)
)
_WATCHED = (
    select(*table.c[_KEY], func.sum(table.c.ready), func.sum(table.c.reserved))
    .where(among(table.c.tenant, "tenants"), among(table.c.queue, "queues"))
    .group_by(*table.c[_KEY])
    .having(func.sum(table.c.ready) + func.sum(table.c.reserved) > 0)
)


@dataclass(slots=True)
class ReadyCounts:
    """What one queue holds for workers."""

    ready: Counter[JobKind] = field(default_factory=Counter)
    reserved: int = 0


def flush(tx: Tx, slot: int) -> None:
    changes: dict[tuple[Any, ...], dict[str, int]] = defaultdict(lambda: dict.fromkeys(STATES, 0))
    for sign, counts in ((1, tx.effects.entered), (-1, tx.effects.left)):
        for (tenant, queue, name, version, state), count in counts.items():
            changes[tenant, queue, name, version][state] += sign * count
    for tenant, *_ in changes:
        tx.check_named(tenant)
    for (tenant, queue, _, _), change in list(changes.items()):
        total = changes[tenant, "", queue, 0]
        for column, count in change.items():
            total[column] += count
    _add(tx, changes, slot)
    step_counts.flush(tx, slot)


def _add(tx: Tx, changes: Mapping[tuple[Any, ...], Mapping[Any, int]], slot: int) -> None:
    rows = [
        dict(zip(_KEY, key, strict=True), slot=slot, **change)
        for key, change in sorted(changes.items())
        if any(change.values())
    ]
    if rows:
        tx.send_with_commit([tx.dialect.upsert(table, rows, Merge(add=STATES))])


def correct_totals(tx: Tx, tenant: str) -> int:
    """Makes each queue's total the sum of its kinds, and returns how many were wrong."""
    held, stored = of_tenant(tx, tenant), _by_queue(tx.rows(_TOTALS, tenant=tenant))
    differences = {}
    for queue in {*held.queues, *stored}:
        right = held.of_queue(queue)
        differences[tenant, "", queue, 0] = {state: right[state] - stored[queue][state] for state in STATES}
    _add(tx, differences, slot=0)
    return sum(any(difference.values()) for difference in differences.values())


def _held_for_workers(_: Dialect, queue: Any) -> Query:
    """A row for the queue's reserved jobs, and one for each kind that is ready.

    The kinds are looked up under the name that the total gives, which is none unless some job is ready.
    """
    total = _OWN, _OF_TOTALS, table.c.type == queue
    name, none = func.max(table.c.type), literal_column("0", BigInteger)
    if_any_ready = select(name).where(*total).having(func.sum(table.c.ready) > 0).correlate(None).scalar_subquery()
    kinds = (
        select(*_KIND, _total("ready"), none.label("reserved"))
        .where(_OWN, table.c.queue == if_any_ready)
        .group_by(*_KIND)
        .having(func.sum(table.c.ready) > 0)
    )
    reserved = (
        select(name, null(), null(), none, _total("reserved")).where(*total).having(func.sum(table.c.reserved) > 0)
    )
    return select(union_all(kinds, reserved).subquery())


def ready_in(tx: Tx, tenant: str, queues: Collection[str]) -> defaultdict[str, ReadyCounts]:
    """Counts the queues' ready and reserved jobs, including what this transaction has done so far."""
    found: defaultdict[str, ReadyCounts] = defaultdict(ReadyCounts)
    rows = tx.dialect.for_each(tx.connection, _held_for_workers, {"queue": sorted(set(queues))}, {"tenant": tenant})
    for queue, name, version, ready, reserved in rows:
        found[queue].reserved += int(reserved)
        if ready:
            found[queue].ready[name, version] += int(ready)
    for sign, changes in ((1, tx.effects.entered), (-1, tx.effects.left)):
        for (owner, queue, name, version, state), count in changes.items():
            if owner == tenant and state == "ready":
                found[queue].ready[name, version] += sign * count
            elif owner == tenant and state == "reserved":
                found[queue].reserved += sign * count
    return found


def ready_in_watched(tx: Tx, watched: Collection[tuple[str, str]]) -> dict[tuple[str, str], ReadyCounts]:
    """Finds, in two statements at most, which of the queues that polls are waiting on have ready jobs."""
    found: defaultdict[tuple[str, str], ReadyCounts] = defaultdict(ReadyCounts)
    tenants, queues = map(set, zip(*watched, strict=True))
    rows = tx.rows(_WATCHED_WITH_READY, tenants=tenants, queues=queues)
    if not (with_ready := [queue for queue in map(tuple, rows) if queue in watched]):
        return {}
    tenants, queues = map(set, zip(*with_ready, strict=True))
    for tenant, queue, name, version, ready, reserved in tx.rows(_WATCHED, tenants=tenants, queues=queues):
        found[tenant, queue].ready[name, version] += int(ready)
        found[tenant, queue].reserved += int(reserved)
    return {queue: held for queue, held in found.items() if queue in watched and held.ready.total()}


def of_tenant(tx: Tx, tenant: str, queues: Collection[str] | None = None) -> TenantCounts:
    return by_tenant(rows_of_tenant(tx, tenant, queues))[tenant]


def of_queues(tx: Tx, tenant: str, queues: Collection[str]) -> defaultdict[str, Counts]:
    """Each queue's total."""
    return _by_queue(tx.rows_by(_TOTALS, table.c.type, queues, tenant=tenant))


def _by_queue(totals: Iterable[Any]) -> defaultdict[str, Counts]:
    return defaultdict(no_jobs, {queue: dict(zip(STATES, counts, strict=True)) for queue, *counts in totals})


def totals(tx: Tx, tenant: str, *conditions: ColumnElement[bool]) -> Counts:
    """Counts a tenant's jobs by state. The database adds them up, so one row comes back however many queues it has."""
    rows = (OF_KINDS, *conditions) if conditions else (_OF_TOTALS,)
    row = tx.run(select(*map(_total, STATES)).where(table.c.tenant == tenant, *rows)).one()
    return {state: count or 0 for state, count in zip(STATES, row, strict=True)}


def rows_of_tenant(tx: Tx, tenant: str, queues: Collection[str] | None = None) -> Sequence[Any]:
    return tx.rows(_OF_TENANT, tenant=tenant) if queues is None else tx.rows(_OF_QUEUES, tenant=tenant, queues=queues)


def rows_of_all_tenants(tx: Tx, only_unfinished: bool = False) -> Sequence[Any]:
    """`only_unfinished` leaves out the kinds that have no unfinished job."""
    return tx.rows(_UNFINISHED if only_unfinished else _ROWS)


def by_tenant(rows: Iterable[Any]) -> defaultdict[str, TenantCounts]:
    """Sorts rows of counts by tenant. It needs no transaction, so very many can be sorted off the event loop."""
    found: defaultdict[str, TenantCounts] = defaultdict(TenantCounts)
    for tenant, queue, name, version, *counts in rows:
        found[tenant].add(queue, (name, version), counts)
    return found


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    """Only with the catalog held exclusively, and once the queue's jobs are gone."""
    tx.run(delete(table).where(table.c.tenant == tenant, table.c.queue == queue))
    tx.run(delete(table).where(table.c.tenant == tenant, _OF_TOTALS, table.c.type == queue))


def forget_type(tx: Tx, tenant: str, name: str) -> None:
    """Stops listing a type as seen wherever it has no job left. Only with the catalog held exclusively."""
    for queue, kinds in of_tenant(tx, tenant).queues.items():
        for (type_name, version), counts in kinds.items():
            if type_name == name and not any(counts.values()):
                key = zip(_KEY, (tenant, queue, name, version), strict=True)
                tx.run(delete(table).where(*(table.c[column] == value for column, value in key)))
