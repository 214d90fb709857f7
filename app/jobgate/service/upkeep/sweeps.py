"""Finishing work on stored jobs that was begun here, or on a gateway that has since stopped."""

import time
from collections.abc import Callable
from functools import partial

from jobgate.service.upkeep import bulk_trail
from jobgate.store import marks, sweeps
from jobgate.store.database import Database
from jobgate.store.transaction import Tx

Sweep = Callable[[Tx, str, str], bool]
_SWEEPS: dict[marks.Kind, Sweep] = {"regroup": sweeps.regroup, "conceal": sweeps.conceal}
_EVERY_SECONDS = 5


async def sweep_for_a_while(database: Database, sweep: Sweep, tenant: str, name: str, seconds: float = 5) -> bool:
    """Returns whether there is more."""
    deadline = time.monotonic() + seconds
    while await database.write(lambda tx: sweep(tx, tenant, name)):
        if time.monotonic() > deadline:
            return True
    return False


async def finish_sweeps(database: Database) -> float:
    for call in await database.read(bulk_trail.abandoned):
        await database.write(partial(bulk_trail.close, call=call))
    begun = await database.read(
        lambda tx: [(sweep, key) for kind, sweep in _SWEEPS.items() for key in marks.every(tx, kind)]
    )
    left = [await sweep_for_a_while(database, sweep, *key, seconds=1) for sweep, key in begun]
    return 0 if any(left) else _EVERY_SECONDS
