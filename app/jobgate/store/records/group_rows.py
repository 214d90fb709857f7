"""The rows of `groups`. A transaction reads each once, changes it under its queue's lock, and writes it at the end.

No group has the empty name, so that row holds the window of the queue's own `rate_limit`.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import bindparam, delete, func, literal_column, or_, select

from jobgate.rules.catalog import Queue
from jobgate.rules.jobs import rates
from jobgate.rules.jobs.groups import Group, OwnSettings
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.jobs.rates import UNLIMITED, Allowance, Window
from jobgate.rules.times import MINUTE
from jobgate.store.dialects.base import Merge
from jobgate.store.records import limits
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import groups as table
from jobgate.store.transaction import Tx

_WHOLE_QUEUE = ""
_OF_QUEUE = table.c.tenant == bindparam("of_tenant"), table.c.queue == bindparam("of_queue")
_READ = select(table.c.name, *table.c[Group.__struct_fields__]).where(*_OF_QUEUE)
_HAS_JOBS = table.c.status.is_not(None)
_BY_NAME = (
    _READ.where(table.c.name > bindparam("after"), or_(_HAS_JOBS, table.c.own.is_not(None)))
    .order_by(table.c.name)
    .limit(bindparam("limit"))
)
_WAITING = table.c.delayed + table.c.sleeping + table.c.ready + table.c.blocked
_LARGEST = (
    _READ.where(table.c.status.in_([literal_column("'active'"), literal_column("'paused'")]), _HAS_JOBS)
    .order_by(_WAITING.desc(), table.c.reserved.desc(), table.c.name)
    .limit(bindparam("limit"))
)
_PAUSED = (
    select(table.c.tenant, table.c.queue, func.sum(table.c.blocked))
    .where(among(table.c.tenant, "tenants"), among(table.c.queue, "queues"))
    .where(table.c.status == literal_column("'paused'"))
    .group_by(table.c.tenant, table.c.queue)
)
_NAMES = (
    select(table.c.name)
    .where(*_OF_QUEUE, table.c.name > bindparam("after"), _HAS_JOBS)
    .order_by(table.c.name)
    .limit(bindparam("limit"))
)
_WINDOWS = select(*table.c["tenant", "queue", "handouts"]).where(
    among(table.c.tenant, "tenants"), among(table.c.queue, "queues"), table.c.name == _WHOLE_QUEUE
)
_OVERWRITE = Merge(put=(*Group.__struct_fields__, "status", "expires_at"))
_decode = msgspec.json.Decoder(Window).decode
_decode_own = lru_cache(maxsize=256)(msgspec.json.Decoder(OwnSettings).decode)  # most groups are on one of a few plans


def _group(row: Sequence[Any]) -> Group:
    group = Group(*row[1:-2])
    if row[-2] != "[]":
        group.handouts = _decode(row[-2])
    if row[-1]:
        group.own = _decode_own(row[-1])
    return group


def read(tx: Tx, queue: QueueId, names: Collection[str]) -> dict[str, Group]:
    """A group that has no row is empty. Its positions start at the time, behind any that it once gave out."""
    (tenant, queue_name), known = queue, tx.groups.setdefault(queue, {})
    if missing := [name for name in names if name not in known]:
        for row in tx.rows_by(_READ, table.c.name, missing, of_tenant=tenant, of_queue=queue_name):
            group = _group(row)
            known[row[0]] = group, replace(group)
        now = tx.now()
        known |= {name: (Group(last_position=now), Group(last_position=now)) for name in missing if name not in known}
    return {name: known[name][0] for name in names}


def flush(tx: Tx) -> None:
    now = tx.now()
    for (tenant, queue), known in sorted(tx.groups.items()):
        settings, rows = tx.catalog.queue(tenant, queue), []
        for name, (group, as_read) in known.items():
            if group != as_read:
                row = asdict(group)
                row["tenant"], row["queue"], row["name"] = tenant, queue, name
                row["handouts"], row["expires_at"] = msgspec.json.encode(group.handouts).decode(), None
                row["own"], row["status"] = group.own and msgspec.json.encode(group.own).decode(), None
                if group.blocked or group.admitted or group.sleeping:
                    row["status"] = "paused" if group.paused else "active"
                elif group.own is None:
                    rate = settings.rate_limit if name == _WHOLE_QUEUE else settings.group_rate_limit
                    row["expires_at"] = max(now, group.delayed_until, rates.counts_until(group.handouts, rate))
                rows.append(row)
        tx.upsert(table, rows, _OVERWRITE)


def names_after(tx: Tx, queue: QueueId, after: str, limit: int) -> list[str]:
    """Of the groups that have jobs."""
    tenant, name = queue
    return [row.name for row in tx.rows(_NAMES, of_tenant=tenant, of_queue=name, after=after, limit=limit)]


def by_name(tx: Tx, queue: QueueId, after: str, limit: int) -> dict[str, Group]:
    """The groups that have jobs or settings."""
    tenant, name = queue
    return {row[0]: _group(row) for row in tx.rows(_BY_NAME, of_tenant=tenant, of_queue=name, after=after, limit=limit)}


def largest(tx: Tx, queue: QueueId, limit: int) -> dict[str, Group]:
    """By their waiting jobs. It reads no group that has only settings."""
    tenant, name = queue
    return {row[0]: _group(row) for row in tx.rows(_LARGEST, of_tenant=tenant, of_queue=name, limit=limit)}


def paused_jobs(tx: Tx, tenants: Collection[str], queues: Collection[str]) -> dict[QueueId, int]:
    """How many jobs each queue's paused groups hold back."""
    rows = tx.rows(_PAUSED, tenants=tenants, queues=queues) if queues else ()
    return {(tenant, name): int(jobs) for tenant, name, jobs in rows if jobs}


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    tx.run(delete(table).where(*_OF_QUEUE), {"of_tenant": tenant, "of_queue": queue})


def queue_allowance(tx: Tx, queue: QueueId, reserved: int) -> Allowance:
    """What a pause, `concurrency` and `rate_limit` let out. It is exact for a transaction that has the queue's lock."""
    settings = tx.catalog.queue(*queue)
    if settings.paused:
        return Allowance(0)
    room = UNLIMITED if settings.concurrency is None else max(0, settings.concurrency - reserved)
    if settings.rate_limit is None or not room:
        return Allowance(room)
    [whole] = read(tx, queue, [_WHOLE_QUEUE]).values()
    allowed, grows_at = rates.allowance(whole.handouts, settings.rate_limit, tx.now())
    return Allowance(min(room, allowed), grows_at)


def next_minute(tx: Tx, tenants: Collection[str], queues: Collection[str] | None = None) -> dict[QueueId, int]:
    """For each queue that has a `rate_limit` or shared `limits`, how many jobs those let out in the next minute."""
    limited = {
        (tenant, name): rate
        for tenant in tenants
        for name in (tx.catalog.all(tenant, Queue) if queues is None else queues)
        if (rate := tx.catalog.queue(tenant, name).rate_limit)
    }
    rows = tx.rows(_WINDOWS, tenants=tenants, queues={name for _, name in limited}) if limited else ()
    windows = {(tenant, name): _decode(handouts) for tenant, name, handouts in rows}
    found = {
        queue: rates.allowed_within(windows.get(queue, []), rate, tx.now(), MINUTE) for queue, rate in limited.items()
    }
    for tenant in filter(tx.catalog.sharers, tenants):
        for name, jobs in limits.next_minute(tx, tenant, queues).items():
            found[tenant, name] = min(jobs, found.get((tenant, name), UNLIMITED))
    return found


def spend_queue_rate(tx: Tx, queue: QueueId, jobs: int, now: int) -> None:
    if rate := tx.catalog.queue(*queue).rate_limit:
        [whole] = read(tx, queue, [_WHOLE_QUEUE]).values()
        whole.handouts = rates.with_handouts(whole.handouts, rate, jobs, now)
