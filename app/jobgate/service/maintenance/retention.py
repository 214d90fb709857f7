"""Deleting finished jobs, and other records, once they have been kept long enough."""

import asyncio
import time
from collections import defaultdict
from functools import partial
from typing import TypeVar

from jobgate.rules.times import micros
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Database, Work
from jobgate.store.jobs import oldest
from jobgate.store.maintenance import retention
from jobgate.store.records import catalog
from jobgate.wire.fields import State

T = TypeVar("T")
_JOBS_EVERY_SECONDS, _RECORDS_EVERY_SECONDS = 2, 60
_QUEUES_PER_SECOND = 1000  # a look's cost grows with the queues, so with very many the looks are further apart


class Retention:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._due: dict[str, list[tuple[str, State]]] = {}  # by tenant, the queues and states with jobs to delete
        self._next_look = self._next_records = self._next_leftovers = 0.0
        self._held_up: HeldUp[str] = HeldUp()
        self._earlier_revision = 0  # the catalog's, at the last look for leftovers

    async def prune(self) -> float:
        """One round, in which each tenant with anything to delete gets one batch."""
        pause = None
        if time.monotonic() >= self._next_look:
            found = await self._db.survey(oldest.finished)
            self._due = await asyncio.to_thread(self._choose, found)
            pause = max(_JOBS_EVERY_SECONDS, len(found) / _QUEUES_PER_SECOND)
        for tenant in list(self._due):
            due = self._due.pop(tenant)
            if await self._write(partial(retention.prune_jobs, tenant=tenant, due=due), tenant) == retention.BATCH:
                self._due[tenant] = due
        if pause:
            self._next_look = time.monotonic() + pause
        if time.monotonic() >= self._next_records:
            self._next_records = time.monotonic() + (0 if await self._prune_side_tables() else _RECORDS_EVERY_SECONDS)
        if time.monotonic() >= self._next_leftovers:
            self._next_leftovers = time.monotonic() + (0 if await self._prune_leftovers() else _RECORDS_EVERY_SECONDS)
        next_round = min(self._next_look, self._next_records, self._next_leftovers)
        return 0 if self._due else max(0, next_round - time.monotonic())

    async def _write(self, work: Work[T], tenant: str, uses_catalog: bool = True, exclusive: bool = False) -> T | None:
        """A tenant whose rows are locked is left for a later look, and holds up no other."""
        if not self._held_up.passes_over(tenant):
            with self._held_up.trying(tenant):
                return await self._db.write(work, tenant if uses_catalog else (), exclusive, waits_for_locks=False)
        return None

    def _choose(self, found: list[tuple[str, str, State, int]]) -> dict[str, list[tuple[str, State]]]:
        known, now, due = self._db.catalog, self._db.now(), defaultdict(list)
        for tenant, queue, state, first in found:
            keep = known.queue(tenant, queue).keeps(state)
            if keep is not None and first + micros(keep) <= now:
                due[tenant].append((queue, state))
        return dict(due)

    async def _prune_side_tables(self) -> bool:
        """Returns whether there may be more."""
        more = False
        for column in retention.SIDE_TABLES:
            tenants = await self._db.survey(partial(retention.tenants_with_old_rows, time=column))
            for tenant in tenants:
                prune = partial(retention.prune_side_table, tenant=tenant, time=column)
                await self._write(prune, tenant, uses_catalog=False)
            more |= tenants.total() == retention.BATCH and any(tenant not in self._held_up for tenant in tenants)
        return more

    async def _prune_leftovers(self) -> bool:
        """Returns whether there may be more."""
        db = self._db
        for tenant in await db.survey(retention.tenants_with_lapsed_memos):
            await self._write(partial(retention.forget_lapsed_memos, tenant=tenant), tenant, uses_catalog=False)
        await self._prune_catalog()
        crowded = await db.survey(retention.queues_with_many_empty_kinds)
        for tenant, queue in crowded.items():
            await self._write(partial(retention.forget_empty_kinds, tenant=tenant, queue=queue), tenant, exclusive=True)
        return any(tenant not in self._held_up for tenant in crowded)

    async def _prune_catalog(self) -> None:
        """Takes only what was deleted before the last look, which running gateways have read by now."""
        through, self._earlier_revision = self._earlier_revision, self._db.catalog.revision
        if await self._db.read(partial(catalog.has_deleted, through=through)):
            await self._write(partial(catalog.forget_deleted, through=through), "", exclusive=True)
