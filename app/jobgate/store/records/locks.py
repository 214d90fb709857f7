"""Locks on duties and on queues, taken in that order and before any job's row.

Each name maps to one of a fixed set of rows, so that none has to be made or deleted. Two names that share a row only
wait for each other now and then.
"""

from collections.abc import Collection
from enum import IntEnum

from sqlalchemy import bindparam, select

from jobgate.rules.jobs.job import QueueId
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import DUTY_LOCKS, QUEUE_LOCKS, lock_row, locks
from jobgate.store.transaction import Tx

_ROWS = select(locks.c.id).with_hint(locks, "FORCE INDEX (PRIMARY)", "mysql")
_LOCK = _ROWS.where(among(locks.c.id, "ids")).order_by(locks.c.id).with_for_update()
_TRY = _ROWS.where(locks.c.id == bindparam("id")).with_for_update(skip_locked=True)


class DutyLock(IntEnum):
    RECLAIM = 0
    PROMOTE = 1
    EXPIRE = 2
    PRUNE = 3
    REGROUP = 4
    MEMO = 5


def try_duty(tx: Tx, tenant: str, duty: DutyLock) -> bool:
    """False if another gateway is doing the same work for the tenant at this moment."""
    return tx.dialect.single_writer or bool(tx.rows(_TRY, id=lock_row(DUTY_LOCKS, tenant, duty.name)))


def lock_duty(tx: Tx, tenant: str, duty: DutyLock) -> None:
    _lock(tx, {lock_row(DUTY_LOCKS, tenant, duty.name)})


def lock_queues(tx: Tx, queues: Collection[QueueId]) -> None:
    """A queue's lock covers its limits and all of its groups.

    With them it locks `tx.queues_to_lock`, since two transactions that each lock in two goes could deadlock.
    """
    if queues:
        _lock(tx, {lock_row(QUEUE_LOCKS, *queue) for queue in (*queues, *tx.queues_to_lock)})


def _lock(tx: Tx, rows: set[int]) -> None:
    if not tx.dialect.single_writer and (wanted := rows - tx.locked):
        tx.rows(_LOCK, ids=sorted(wanted))
        tx.locked |= wanted
