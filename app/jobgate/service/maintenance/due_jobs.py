"""Moving on the jobs that have fallen due, so that no tenant's flood or locked row makes another's late."""

import time
from functools import partial

from jobgate.store.db.database import Database, Locked
from jobgate.store.maintenance import timers
from jobgate.wire.fields import State

_HEAVY = timers.BATCH // 10  # a tenant with so many jobs in a batch is likely to fill the next one too
_MOST_BATCHES = 8
_LOOK_BEHIND_SECONDS = 0.2
_PUT_OFF_SECONDS = 1


class DueJobs:
    def __init__(self, database: Database) -> None:
        self._db = database
        self.held_up: dict[tuple[str, State], float] = {}  # those that met a lock, with when they are next tried
        self._next_look_behind: dict[State, float] = {}

    async def advance(self, state: State) -> bool:
        """Serves the jobs that have been due longest, and every so often those that wait behind a flood.

        Returns whether there were any.
        """
        now = time.monotonic()
        self.held_up = {key: until for key, until in self.held_up.items() if now < until + 10 * _PUT_OFF_SECONDS}
        besides = {tenant for (tenant, its_state), until in self.held_up.items() if its_state == state and until > now}
        batch = await self._db.read(partial(timers.due, state=state, besides=besides))
        await self._serve(state, batch)
        if time.monotonic() >= self._next_look_behind.get(state, 0):
            await self._look_behind(state, batch, besides)
        return bool(batch)

    async def _look_behind(self, state: State, batch: dict[str, list[str]], besides: set[str]) -> None:
        """Each look reads past the whole flood, so looks are kept to a third of the time."""
        reading = 0.0
        for _ in range(_MOST_BATCHES):
            heavy = {tenant for tenant, ids in batch.items() if len(ids) >= _HEAVY}
            if not heavy or sum(map(len, batch.values())) < timers.BATCH:
                break
            besides, started = besides | heavy, time.monotonic()
            batch = await self._db.read(partial(timers.due, state=state, besides=besides))
            reading += time.monotonic() - started
            await self._serve(state, batch)
        if reading:
            self._next_look_behind[state] = time.monotonic() + max(_LOOK_BEHIND_SECONDS, 2 * reading)

    async def _serve(self, state: State, batch: dict[str, list[str]]) -> None:
        for tenant, ids in batch.items():
            free = ids
            try:
                if self.held_up.pop((tenant, state), None):
                    free = await self._db.write(
                        partial(timers.unlocked, tenant=tenant, ids=ids), tenant, waits_for_locks=False
                    )
                await self._db.write(
                    partial(timers.advance, tenant=tenant, state=state, ids=free), tenant, waits_for_locks=False
                )
            except Locked:
                free = []
            if len(free) < len(ids):
                self.held_up[tenant, state] = time.monotonic() + _PUT_OFF_SECONDS
