"""Finishing work on stored jobs that was begun here, or on a gateway that has since stopped."""

import time
from collections.abc import Callable
from functools import partial

from jobgate.service.jobs import bulk_audit
from jobgate.store.db.database import Database
from jobgate.store.maintenance import backfills
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

Backfill = Callable[[Tx, str, str], bool]
_BACKFILLS: dict[memos.MemoKind, Backfill] = {"regroup": backfills.regroup, "conceal": backfills.conceal}
_EVERY_SECONDS = 5


async def backfill_for_a_while(
    database: Database, backfill: Backfill, tenant: str, name: str, seconds: float = 5
) -> bool:
    """Returns whether there is more."""
    deadline = time.monotonic() + seconds
    while await database.write(lambda tx: backfill(tx, tenant, name), tenant):
        if time.monotonic() > deadline:
            return True
    return False


async def finish_backfills(database: Database) -> float:
    for call in await database.read(bulk_audit.abandoned):
        await database.write(partial(bulk_audit.close, call=call), ())
    begun = await database.read(
        lambda tx: [(backfill, key) for kind, backfill in _BACKFILLS.items() for key in memos.every(tx, kind)]
    )
    left = [await backfill_for_a_while(database, backfill, *key, seconds=1) for backfill, key in begun]
    return 0 if any(left) else _EVERY_SECONDS
