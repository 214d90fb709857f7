"""The timers, which act when a time comes: they end leases and delays, expire jobs, and wake the schedules.

One read refreshes the catalog and says what falls due next. Then the work that is due is done.
"""

import time
from functools import partial

from jobgate.redis.notices import Notice
from jobgate.rules.jobs.effects import Effects
from jobgate.rules.times import NEVER, SECOND
from jobgate.service.duty import Duty
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.service.maintenance.ticks import Ticks
from jobgate.store.db.database import Database
from jobgate.store.maintenance import timers
from jobgate.wire.fields import State

_HEAVY = timers.BATCH // 10  # a tenant with so many jobs in a batch is likely to fill the next one too
_MOST_BATCHES = 8
_LOOK_BEHIND_SECONDS = 0.2
# Under a second, the time in which a lease granted by a gateway that has since died must be reclaimed.
_CHECK_SECONDS = 0.8
_NOTE_SECONDS = 0.5
_HELD_UP_SECONDS = 0.2


class DueJobs:
    """Moves on the jobs that have fallen due, so that no tenant's flood or locked row makes another's late."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.held_up: HeldUp[tuple[str, State]] = HeldUp()
        self._next_look_behind: dict[State, float] = {}

    async def advance(self, state: State) -> bool:
        """Serves the jobs that have been due longest, and every so often those that wait behind a flood.

        Returns whether there were any.
        """
        besides = {tenant for tenant, its_state in self.held_up.passed_over() if its_state == state}
        batch = await self._db.survey(partial(timers.due, state=state, besides=besides))
        await self._serve(state, batch)
        if time.monotonic() >= self._next_look_behind.get(state, 0):
            await self._look_behind(state, batch, besides)
        return bool(batch)

    async def _look_behind(self, state: State, batch: dict[str, list[str]], besides: set[str]) -> None:
        """Serves the tenants whose jobs wait behind another's flood. That is costly, so it gets a third of the time."""
        reading = 0.0
        for _ in range(_MOST_BATCHES):
            heavy = {tenant for tenant, ids in batch.items() if len(ids) >= _HEAVY}
            if not heavy or sum(map(len, batch.values())) < timers.BATCH:
                break
            besides, started = besides | heavy, time.monotonic()
            batch = await self._db.survey(partial(timers.due, state=state, besides=besides))
            reading += time.monotonic() - started
            await self._serve(state, batch)
        if reading:
            self._next_look_behind[state] = time.monotonic() + max(_LOOK_BEHIND_SECONDS, 2 * reading)

    async def _serve(self, state: State, batch: dict[str, list[str]]) -> None:
        for tenant, ids in batch.items():
            free, met_a_lock = ids, (tenant, state) in self.held_up
            with self.held_up.trying((tenant, state)):
                if met_a_lock:
                    find_free = partial(timers.unlocked, tenant=tenant, ids=ids)
                    free = await self._db.write(find_free, tenant, waits_for_locks=False)
                advance = partial(timers.advance, tenant=tenant, state=state, ids=free)
                await self._db.write(advance, tenant, waits_for_locks=False)
                if len(free) < len(ids):
                    self.held_up.put_off((tenant, state))


class Timers:
    def __init__(self, gateway: Gateway) -> None:
        self._db = gateway.db
        self._due_jobs = DueJobs(gateway.db)
        self._timers = Duty("timers", self._check, least_gap=0.01)
        self._schedules = Duty("schedules", Ticks(gateway).run, least_gap=0.01)
        self._leases_exist = True
        self.duties = [self._timers, self._schedules, Duty("note outages", self._note_the_time)]
        gateway.db.on_commit.append(self._note)
        gateway.redis.on_notice.append(self._hear)

    def _until(self, moment: int) -> float:
        return min(_CHECK_SECONDS, (moment - self._db.now()) / SECOND)

    def _note(self, effects: Effects) -> None:
        if (seconds := self._until(effects.next_due)) < _CHECK_SECONDS:
            self._timers.wake(seconds)

    def _hear(self, notice: Notice) -> None:
        if "catalog" in notice.topics:
            self._timers.wake()

    async def _note_the_time(self) -> float:
        if self._leases_exist and not self._db.dialect.has_citus:
            await self._db.write(timers.note_the_time, ())
        elif self._leases_exist and (tenants := await self._db.survey(timers.tenants_with_leases)):
            await self._db.write(partial(timers.note_the_time_of_each, tenants=tenants), ())
        return _NOTE_SECONDS

    async def _check(self) -> float:
        due, next_tick = await self._db.refresh_with(self._db.reach.narrowed(timers.upcoming))
        self._leases_exist = due["reserved"] != NEVER
        if (seconds := self._until(next_tick)) < _CHECK_SECONDS:
            self._schedules.wake(seconds)
        served = [await self._due_jobs.advance(state) for state, moment in due.items() if moment <= self._db.now()]
        if served and not any(served) and self._due_jobs.held_up.passed_over():
            return _HELD_UP_SECONDS  # what is due first cannot be moved, and hides what falls due next
        return self._until(min(due.values()))
