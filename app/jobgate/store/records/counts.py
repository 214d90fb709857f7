"""Exact counts of jobs by queue, type, version and state, which cost the same however many jobs are stored."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Label, bindparam, cast, delete, func, or_, select

from jobgate.rules.counts import Counts, TenantCounts
from jobgate.rules.jobs.job import STATES, UNFINISHED, JobKind
from jobgate.store.dialects.base import Merge
from jobgate.store.records import step_counts
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import tallies as table
from jobgate.store.transaction import Tx

SLOTS = 16
_KEY = ("tenant", "queue", "type", "version")


def _total(state: str) -> Label[int]:
    return cast(func.sum(table.c[state]), BigInteger).label(state)


_ROWS = select(*table.c[_KEY], *map(_total, STATES)).group_by(*table.c[_KEY])
_UNFINISHED = _ROWS.having(or_(*(func.sum(table.c[state]) > 0 for state in sorted(UNFINISHED))))
_OF_TENANT = _ROWS.where(table.c.tenant == bindparam("tenant"))
_OF_QUEUES = _OF_TENANT.where(among(table.c.queue, "queues"))
_KIND = table.c["queue", "type", "version"]
_READY = (
    select(*_KIND, _total("ready"), _total("reserved"))
    .where(table.c.tenant == bindparam("tenant"))
    .group_by(*_KIND)
    .having(func.sum(table.c.ready) + func.sum(table.c.reserved) > 0)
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
    rows = [
        dict(zip(_KEY, key, strict=True), slot=slot, **change)
        for key, change in sorted(changes.items())
        if any(change.values())
    ]
    if rows:
        tx.send_with_commit([tx.dialect.upsert(table, rows, Merge(add=STATES))])
    step_counts.flush(tx, slot)


def ready_in(tx: Tx, tenant: str, queues: Collection[str]) -> defaultdict[str, ReadyCounts]:
    """Counts the queues' ready and reserved jobs, including what this transaction has done so far."""
    found: defaultdict[str, ReadyCounts] = defaultdict(ReadyCounts)
    for queue, name, version, ready, reserved in tx.rows_by(_READY, table.c.queue, queues, tenant=tenant):
        found[queue].ready[name, version] += ready
        found[queue].reserved += reserved
    for sign, changes in ((1, tx.effects.entered), (-1, tx.effects.left)):
        for (owner, queue, name, version, state), count in changes.items():
            if owner == tenant and state == "ready":
                found[queue].ready[name, version] += sign * count
            elif owner == tenant and state == "reserved":
                found[queue].reserved += sign * count
    return found


def ready_in_watched(tx: Tx, watched: Collection[tuple[str, str]]) -> dict[tuple[str, str], ReadyCounts]:
    """Finds, in one statement, which of the queues that polls are waiting on have ready jobs."""
    found: defaultdict[tuple[str, str], ReadyCounts] = defaultdict(ReadyCounts)
    tenants, queues = map(set, zip(*watched, strict=True))
    for tenant, queue, name, version, ready, reserved in tx.rows(_WATCHED, tenants=tenants, queues=queues):
        found[tenant, queue].ready[name, version] += int(ready)
        found[tenant, queue].reserved += int(reserved)
    return {queue: held for queue, held in found.items() if queue in watched and held.ready.total()}


def of_tenant(tx: Tx, tenant: str, queues: Collection[str] | None = None) -> TenantCounts:
    return by_tenant(rows_of_tenant(tx, tenant, queues))[tenant]


def totals(tx: Tx, tenant: str, *conditions: ColumnElement[bool]) -> Counts:
    """Counts a tenant's jobs by state. The database adds them up, so one row comes back however many queues it has."""
    row = tx.run(select(*map(_total, STATES)).where(table.c.tenant == tenant, *conditions)).one()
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


def forget_type(tx: Tx, tenant: str, name: str) -> None:
    """Stops listing a type as seen wherever it has no job left. Only with the catalog held exclusively."""
    for queue, kinds in of_tenant(tx, tenant).queues.items():
        for (type_name, version), counts in kinds.items():
            if type_name == name and not any(counts.values()):
                key = zip(_KEY, (tenant, queue, name, version), strict=True)
                tx.run(delete(table).where(*(table.c[column] == value for column, value in key)))
