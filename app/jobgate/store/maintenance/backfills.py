"""Bringing stored jobs in line with a changed setting. Any gateway can go on from the last memo."""

from collections import defaultdict

from sqlalchemy import select

from jobgate.rules.jobs import transitions
from jobgate.store.jobs import changes, groups
from jobgate.store.jobs.rows import load
from jobgate.store.records import memos
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.schema.tables import by_index
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx

BATCH = 500
_LOOKED_AT = 10_000


def start_regroup(tx: Tx, tenant: str, queue: str) -> None:
    memos.put(tx, "regroup", tenant, queue, value=["", 0])


def regroup(tx: Tx, tenant: str, queue: str) -> bool:
    """Applies changed settings for groups to one batch, and returns whether there is more."""
    lock_duty(tx, tenant, DutyLock.REGROUP)
    if (memo := memos.get(tx, "regroup", tenant, queue)) is None:
        return False
    group, position = memo.value
    members = groups.members_after(tx, (tenant, queue), group, position, BATCH)
    found = load(tx, tenant, [row.id for row in members], lock=True).values()
    settings = tx.catalog.queue(tenant, queue)
    keeps_places = settings.group_concurrency is not None or not settings.gated
    if keeps_places and (stepped_out := [job for job in found if (job.group_position or 0) < 0]):
        for job in stepped_out:
            job.group_position = abs(job.group_position or 0)
        changes.save(tx, stepped_out)
        return True  # the batch is read again, in its new order
    by_group = defaultdict(list)
    for job in found:
        if job.queue == queue:
            by_group[job.group_key or ""].append(job)
    if settings.gated and by_group:
        changes.rearrange(tx, (tenant, queue), by_group)
    else:
        changes.save(tx, found)
    if len(members) < BATCH:
        memos.clear(tx, "regroup", tenant, queue)
        return False
    memos.put(tx, "regroup", tenant, queue, value=[members[-1].group_key, members[-1].group_position])
    return True


def start_concealing(tx: Tx, tenant: str, type_name: str) -> None:
    memos.put(tx, "conceal", tenant, type_name, value="")


def conceal(tx: Tx, tenant: str, type_name: str) -> bool:
    """Makes one batch of a type's stored jobs sensitive, and returns whether there is more."""
    lock_duty(tx, tenant, DutyLock.REGROUP)
    if (memo := memos.get(tx, "conceal", tenant, type_name)) is None:
        return False
    stretch = select(table.c.id, table.c.tenant, table.c.type).where(table.c.id > memo.value).order_by(table.c.id)
    rows = tx.rows(by_index(stretch.limit(_LOOKED_AT), "PRIMARY"))
    ids = [row.id for row in rows if row.tenant == tenant and row.type == type_name][:BATCH]
    found = load(tx, tenant, ids).values()
    for job in found:
        transitions.make_sensitive(job)
    changes.save(tx, found)
    if len(rows) < _LOOKED_AT and len(ids) < BATCH:
        memos.clear(tx, "conceal", tenant, type_name)
        return False
    memos.put(tx, "conceal", tenant, type_name, value=ids[-1] if len(ids) == BATCH else rows[-1].id)
    return True
