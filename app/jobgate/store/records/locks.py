"""Locks on duties and on queues. docs/architecture.md has the order of all locks.

Each name maps to one of a fixed set of rows, so that none has to be made or deleted. Two names that share a row only
wait for each other now and then.
"""

from collections.abc import Collection
from enum import IntEnum

from sqlalchemy import select

from jobgate.rules.jobs.job import QueueId
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import DUTY_LOCKS, QUEUE_LOCKS, lock_row, locks
from jobgate.store.transaction import Conflict, Tx

_ROWS = select(locks.c.id).with_hint(locks, "FORCE INDEX (PRIMARY)", "mysql")
_IN_ORDER = _ROWS.where(among(locks.c.id, "ids")).order_by(locks.c.id)
_LOCK, _TRY = _IN_ORDER.with_for_update(), _IN_ORDER.with_for_update(skip_locked=True)


class DutyLock(IntEnum):
    RECLAIM = 0
    PROMOTE = 1
    EXPIRE = 2
    PRUNE = 3
    REGROUP = 4
    MEMO = 5


def try_duty(tx: Tx, tenant: str, duty: DutyLock) -> bool:
    """False if another gateway is doing the same work for the tenant at this moment."""
    return tx.dialect.single_writer or bool(tx.rows(_TRY, ids=[lock_row(DUTY_LOCKS, tenant, duty.name)]))


def lock_duty(tx: Tx, tenant: str, duty: DutyLock) -> None:
    if not tx.dialect.single_writer:
        tx.rows(_LOCK, ids=[lock_row(DUTY_LOCKS, tenant, duty.name)])


def lock_queues(tx: Tx, queues: Collection[QueueId]) -> None:
    """A queue's lock covers its limits and all of its groups. This also takes those of `tx.queues_ahead`.

    Work often learns of a queue only when it holds a later lock, such as a workflow's. To wait then could deadlock, so
    if the queue is taken the work is run again, with that queue among those ahead.
    """
    if not queues or tx.dialect.single_writer:
        return
    tx.queues_ahead.update(queues)
    if wanted := sorted({lock_row(QUEUE_LOCKS, *queue) for queue in tx.queues_ahead} - tx.locked):
        may_wait = not tx.has_locked_workflows and all(row < wanted[0] for row in tx.locked)
        if len(tx.rows(_LOCK if may_wait else _TRY, ids=wanted)) < len(wanted):
            raise Conflict
        tx.locked.update(wanted)
