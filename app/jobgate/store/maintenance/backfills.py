"""Bringing stored jobs in line with a changed setting. Any gateway can go on from the last memo."""

from sqlalchemy import select

from jobgate.rules.jobs import transitions
from jobgate.store.jobs import changes, groups
from jobgate.store.jobs.rows import load
from jobgate.store.records import group_rows, memos
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.schema.tables import by_index
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx

BATCH, GROUPS = 500, 100
_LOOKED_AT = 10_000


def start_regroup(tx: Tx, tenant: str, queue: str) -> None:
    memos.put(tx, "regroup", tenant, queue, value="")


def regroup(tx: Tx, tenant: str, queue: str) -> bool:
    """Plans one batch of the queue's groups under its changed settings, and returns whether there is more."""
    lock_duty(tx, tenant, DutyLock.REGROUP)
    if (memo := memos.get(tx, "regroup", tenant, queue)) is None:
        return False
    names = group_rows.names_after(tx, (tenant, queue), memo.value, GROUPS)
    groups.touch(tx, (tenant, queue), names)
    if groups.arrange(tx):  # a large group takes several goes
        return True
    if len(names) < GROUPS:
        memos.clear(tx, "regroup", tenant, queue)
        return False
    memos.put(tx, "regroup", tenant, queue, value=names[-1])
    return True


def start_concealing(tx: Tx, tenant: str, type_name: str) -> None:
    memos.put(tx, "conceal", tenant, type_name, value="")


def conceal(tx: Tx, tenant: str, type_name: str) -> bool:
    """Makes one batch of a type's stored jobs sensitive, and returns whether there is more."""
    lock_duty(tx, tenant, DutyLock.REGROUP)
    if (memo := memos.get(tx, "conceal", tenant, type_name)) is None:
        return False
    stretch = select(table.c.id, table.c.tenant, table.c.type).where(table.c.id > memo.value).order_by(table.c.id)
    if tx.dialect.has_citus:  # whose primary key starts with the tenant, and where another's node may be down
        stretch = stretch.where(table.c.tenant == tenant)
    rows = tx.rows(by_index(stretch.limit(_LOOKED_AT), "PRIMARY"))
    ids = [row.id for row in rows if row.tenant == tenant and row.type == type_name][:BATCH]
    found = load(tx, tenant, ids, ("metadata",)).values()
    for job in found:
        transitions.make_sensitive(job)
    changes.save(tx, found)
    if len(rows) < _LOOKED_AT and len(ids) < BATCH:
        memos.clear(tx, "conceal", tenant, type_name)
        return False
    memos.put(tx, "conceal", tenant, type_name, value=ids[-1] if len(ids) == BATCH else rows[-1].id)
    return True
