"""Going on with tasks that take many transactions: backfills, redrives, and the audit events of bulk calls.

Each keeps its progress in a memo, so any gateway can finish one that a stopped gateway began.
"""

import time
from collections.abc import Callable
from functools import partial

from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import SECOND
from jobgate.service import audit
from jobgate.store.db.database import Database
from jobgate.store.maintenance import backfills, redrives
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

Backfill = Callable[[Tx, str, str], bool]
_BACKFILLS: dict[memos.MemoKind, Backfill] = {"regroup": backfills.regroup, "conceal": backfills.conceal}
_EVERY_SECONDS = 5


async def backfill_for_a_while(
    database: Database, backfill: Backfill, tenant: str, name: str, seconds: float = 5
) -> bool:
    """Brings stored jobs in line with a changed setting for up to `seconds`, and returns whether any are left."""
    deadline = time.monotonic() + seconds
    while await database.write(lambda tx: backfill(tx, tenant, name), tenant):
        if time.monotonic() > deadline:
            return True
    return False


async def finish_backfills(database: Database) -> float:
    for call in await database.read(audit.abandoned_audits):
        await database.write(partial(audit.close_audit, call=call), ())
    begun = await database.read(
        lambda tx: [(backfill, key) for kind, backfill in _BACKFILLS.items() for key in memos.every(tx, kind)]
    )
    left = [await backfill_for_a_while(database, backfill, *key, seconds=1) for backfill, key in begun]
    return 0 if any(left) else _EVERY_SECONDS


async def move_batch(database: Database, source: QueueId, redrive: redrives.Redrive) -> None:
    tenant, _ = source
    ids = await database.scan(partial(redrives.next_batch, source=source, redrive=redrive), tenant)
    await database.write(partial(redrives.move, source=source, redrive=redrive, ids=ids), tenant)


async def advance_redrives(database: Database) -> float:
    pause: float = _EVERY_SECONDS
    for source, due_at, redrive in await database.read(redrives.every_running):
        wait = (due_at - database.now()) / SECOND
        if wait <= 0:
            await move_batch(database, source, redrive)
        pause = min(pause, wait)
    return pause
