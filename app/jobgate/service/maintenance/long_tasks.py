"""Going on with tasks that take many transactions: backfills, redrives, and the audit events of bulk calls.

Each keeps its progress in a memo, so any gateway can finish one that a stopped gateway began.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import SECOND
from jobgate.service import audit
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Database, Locked
from jobgate.store.maintenance import backfills, redrives
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

Backfill = Callable[[Tx, str, str], bool]
_BACKFILLS: dict[memos.MemoKind, Backfill] = {"regroup": backfills.regroup, "conceal": backfills.conceal}
_EVERY_SECONDS = 5


async def backfill_for_a_while(
    database: Database, backfill: Backfill, tenant: str, name: str, seconds: float = 5, waits_for_locks: bool = True
) -> bool:
    """Brings stored jobs in line with a changed setting for up to `seconds`, and returns whether any are left."""
    deadline = time.monotonic() + seconds
    while await database.write(lambda tx: backfill(tx, tenant, name), tenant, waits_for_locks=waits_for_locks):
        if time.monotonic() > deadline:
            return True
    return False


async def move_batch(
    database: Database, source: QueueId, redrive: redrives.Redrive, waits_for_locks: bool = True
) -> None:
    tenant, _ = source
    batch = await database.scan(partial(redrives.next_batch, source=source, redrive=redrive), tenant)
    move = partial(redrives.move, source=source, redrive=redrive, batch=batch)
    await database.write(move, tenant, waits_for_locks=waits_for_locks)


class LongTasks:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._held_up: HeldUp[tuple[str, str]] = HeldUp()  # by tenant, and the name of a queue or a type

    async def finish_backfills(self) -> float:
        for call in await self._db.survey(audit.abandoned_audits):
            with suppress(Locked):
                await self._db.write(partial(audit.close_audit, call=call), (), waits_for_locks=False)
        begun = await self._db.survey(
            lambda tx: [(backfill, key) for kind, backfill in _BACKFILLS.items() for key in memos.every(tx, kind)]
        )
        any_left = False
        for backfill, key in begun:
            if not self._held_up.passes_over(key):
                with self._held_up.trying(key):
                    any_left |= await backfill_for_a_while(self._db, backfill, *key, seconds=1, waits_for_locks=False)
        return 0 if any_left else _EVERY_SECONDS

    async def advance_redrives(self) -> float:
        pause: float = _EVERY_SECONDS
        for source, due_at, redrive in await self._db.survey(redrives.every_running):
            if self._held_up.passes_over(source):
                continue
            wait = (due_at - self._db.now()) / SECOND
            if wait <= 0:
                with self._held_up.trying(source):
                    await move_batch(self._db, source, redrive, waits_for_locks=False)
            pause = min(pause, wait)
        return pause
