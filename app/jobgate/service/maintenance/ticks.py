"""Making the jobs of schedules that are due, a batch at a time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from jobgate.rules import cron
from jobgate.rules.access import Caller
from jobgate.rules.cron import Due, Schedule, Timing
from jobgate.rules.cursors import fitting
from jobgate.rules.errors import Problem, Unavailable
from jobgate.rules.times import SECOND, rfc3339
from jobgate.service import scheduling
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Locked
from jobgate.store.jobs import enqueue
from jobgate.store.records import schedules
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MIB
from jobgate.wire.jobs import NewJob

log = structlog.get_logger()
_BATCH, _BATCH_JOBS, _BATCH_BYTES = 500, 2000, 4 * MIB
_AFTER_NO_PROGRESS_SECONDS, _WHILE_HELD_UP_SECONDS, _SET_ASIDE_SECONDS = 0.1, 0.25, 10
_WRITES_AT_ONCE = 3
_LOOK_EVERY_SECONDS = cron.MISSED_AFTER / SECOND  # so that an outage long enough to miss a tick is noticed
_LONGEST_BATCH = 30 * SECOND  # a longer time between looks means that the process was stopped, or the clock stepped


class _Plan(NamedTuple):
    schedule: Schedule
    due: Due
    jobs: list[NewJob]


class _Checked(NamedTuple):
    schedule: Schedule
    due: Due
    call: enqueue.CheckedCall


class Ticks:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._looked_at = self._watched_since = 0
        self._cut_off: frozenset[str] = frozenset()  # the tenants whose Citus node was down at the last look
        self._back_since: dict[str, int] = {}
        # Schedules that this gateway failed to run, and until when. They stay due, and must not hold up the others.
        self._set_aside: dict[tuple[str, str], float] = {}
        self._held_up: HeldUp[str] = HeldUp()
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)

    async def run(self) -> float:
        """The timers also wake this duty when a schedule falls due."""
        self._set_aside = {key: until for key, until in self._set_aside.items() if until > time.monotonic()}
        looked_at, self._looked_at = self._looked_at, 0  # it stays 0 if the database fails the read or the write
        reach = self._gateway.db.reach
        batch, now = await self._gateway.db.refresh_with(reach.narrowed(lambda tx: (self._read(tx), tx.now())))
        self._back_since |= dict.fromkeys(self._cut_off, now)
        self._cut_off = reach.cut_off
        if abs(now - looked_at) > _LONGEST_BATCH:
            self._watched_since = now
        # A schedule that stays due hides from the timers when the next one falls due.
        rest = _WHILE_HELD_UP_SECONDS if self._held_up.passed_over() else _LOOK_EVERY_SECONDS
        if batch:
            plans = await asyncio.to_thread(self._plan, batch, now)
            rest = 0 if await self._carry_out_in_turn(plans, now) else _AFTER_NO_PROGRESS_SECONDS
        self._looked_at = now
        return rest

    def _read(self, tx: Tx) -> list[Schedule]:
        waiting = schedules.waiting(tx, _BATCH + len(self._set_aside))
        waiting = [one for one in waiting if (one.tenant, one.name) not in self._set_aside]
        waiting = [one for one in waiting if not self._held_up.passes_over(one.tenant)]
        return schedules.load(tx, waiting[: fitting((one.size for one in waiting), _BATCH_BYTES)])

    def _plan(self, batch: list[Schedule], now: int) -> list[_Plan]:
        """Each schedule gets an equal share of the batch. One with more ticks to make up stays due for the rest."""
        due_for = cache(partial(cron.due, now=now))
        plans = []
        for schedule in batch:
            try:
                if schedule.next_run_at is None:
                    continue
                if schedule.next_run_at <= now:
                    timing = Timing(schedule.cron, schedule.timezone, schedule.missed, schedule.next_run_at)
                    since = max(self._watched_since, self._back_since.get(schedule.tenant, 0))
                    due = due_for(timing, watched_since=since)
                elif (schedule.planned_at or 0) > now + cron.STEP_WAITED_OUT:
                    due = Due([], None, cron.after_a_step_back(schedule, now))
                else:  # another gateway has just run it
                    continue
                share = max(1, min(_BATCH_JOBS, _BATCH_BYTES // len(schedule.job)) // len(batch))
                if len(due.ticks) > share:
                    due = Due(due.ticks[:share], due.dropped, due.ticks[share])
                plans.append(_Plan(schedule, due, [scheduling.job_for(schedule, tick) for tick in due.ticks]))
            except Exception:
                self._put_aside(schedule)
        return plans

    async def _carry_out_in_turn(self, plans: list[_Plan], now: int) -> int:
        """A tenant that was locked at its last try comes after the others, and by itself."""
        by_tenant = _by_tenant(plans)
        apart = [by_tenant.pop(tenant) for tenant in list(by_tenant) if tenant in self._held_up]
        return sum([await self._carry_out(part, now) for part in (list(chain(*by_tenant.values())), *apart) if part])

    async def _carry_out(self, plans: list[_Plan], now: int) -> int:
        """Returns how many schedules have moved on."""
        by_tenant = _by_tenant(plans)
        try:
            checked = {tenant: await _check(self._gateway, tenant, its) for tenant, its in sorted(by_tenant.items())}
            work = partial(_tick, by_tenant=checked, now=now)
            async with self._writes:
                with self._held_up.trying(*checked) if len(checked) == 1 else nullcontext():
                    return await self._gateway.db.write(work, checked.keys(), waits_for_locks=False)
            return 0
        except Locked:  # the halves try side by side, so that their waits do not add up
            if (half := len(by_tenant) // 2) == 0:
                return 0
            parts = list(by_tenant.values())
            halves = (self._carry_out(list(chain(*part)), now) for part in (parts[:half], parts[half:]))
            return sum(await asyncio.gather(*halves))
        except Unavailable:
            raise
        except Exception:  # rolled back, so the halves can try apart
            if (half := len(plans) // 2) > 0:
                return await self._carry_out(plans[:half], now) + await self._carry_out(plans[half:], now)
            for plan in plans:
                self._put_aside(plan.schedule)
            return 0

    def _put_aside(self, schedule: Schedule) -> None:
        log.exception("A schedule could not tick", tenant=schedule.tenant, schedule=schedule.name)
        self._set_aside[schedule.tenant, schedule.name] = time.monotonic() + _SET_ASIDE_SECONDS


def _by_tenant(plans: list[_Plan]) -> dict[str, list[_Plan]]:
    by_tenant = defaultdict(list)
    for plan in plans:
        by_tenant[plan.schedule.tenant].append(plan)
    return by_tenant


async def _check(gateway: Gateway, tenant: str, plans: Sequence[_Plan]) -> list[_Checked]:
    """Checks a tenant's jobs together, and makes a call for each schedule, so that each is refused by itself."""
    call = enqueue.EnqueueCall(Caller(tenant, "schedule"), [job for plan in plans for job in plan.jobs])
    whole, checked, end = await producing.check(gateway, call), [], 0
    for schedule, due, jobs in plans:
        start, end = end, end + len(jobs)
        refusals = {index - start: whole.refusals[index] for index in range(start, end) if index in whole.refusals}
        part = replace(whole, call=replace(call, jobs=jobs), destinations=whole.destinations[start:end])
        checked.append(_Checked(schedule, due, replace(part, refusals=refusals)))
    return checked


def _tick(tx: Tx, by_tenant: dict[str, list[_Checked]], now: int) -> int:
    """The jobs and the schedules' next times are one transaction, so a tick is never lost or made twice."""
    taken: list[_Checked] = []
    for tenant, its in by_tenant.items():
        revisions = schedules.lock(tx, tenant, [one.schedule.name for one in its])
        taken += [one for one in its if revisions.get(one.schedule.name) == one.schedule.revision]
    outcomes = enqueue.enqueue(tx, [one.call for one in taken])
    advanced = [
        _advanced(tx, one.schedule, one.due, outcome if isinstance(outcome, Problem) else None, now)
        for one, outcome in zip(taken, outcomes, strict=True)
        if not isinstance(outcome, enqueue.Outdated)  # it stays due, and is checked again
    ]
    schedules.advance(tx, advanced)
    return len(advanced)


def _advanced(tx: Tx, old: Schedule, due: Due, refusal: Problem | None, now: int) -> Schedule:
    def announce(kind: str, tick: int, count: int, **more: str) -> None:
        queue = scheduling.target(tx.catalog, schedules.outline(old)).queue
        tx.emit(old.tenant, kind, queue, schedule=old.name, scheduled_for=rfc3339(tick), count=count, **more)

    new = replace(old, revision=old.revision + 1, next_run_at=due.following, planned_at=now)
    if due.dropped:
        announce("schedule.missed", *due.dropped)
    if refusal:
        announce("schedule.failed", due.ticks[-1], len(due.ticks), error_code=refusal.code)
        # What a schema says of a payload may quote it, and not everyone who sees a schedule may see that.
        message = "The payload does not fit its schema." if refusal.code == "invalid_payload" else refusal.detail
        error = {"code": refusal.code, "message": message, "at": rfc3339(due.ticks[-1])}
        new.last_error = msgspec.json.encode(error).decode()
    elif due.ticks:
        new.last_run_at, new.last_error = due.ticks[-1], None
    return new
