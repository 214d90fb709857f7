"""The counts behind topology, computed at most about once a second for all gateways."""

import asyncio
from collections.abc import Collection
from typing import NamedTuple, TypeVar

from jobgate.redis.connection import RedisConnection
from jobgate.redis.shared_cache import SharedCache
from jobgate.rules.counts import TenantCounts
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import SECOND
from jobgate.rules.topology.overview import LongRunning
from jobgate.rules.topology.signs import Signs
from jobgate.store.db.database import Database
from jobgate.store.jobs import oldest, search, signs
from jobgate.store.records import counts, group_rows
from jobgate.store.transaction import Tx

T = TypeVar("T")
_Shared = tuple[
    list[tuple[str, str, int, list[int]]], dict[str, int], dict[str, LongRunning], dict[str, Signs], dict[str, int]
]


class RecentCounts(NamedTuple):
    as_of: int
    tenant_counts: TenantCounts
    oldest_ready: dict[str, int]  # by queue, for those with a ready job
    long_running: dict[str, LongRunning]  # by queue, and only in a count of the whole tenant
    signs: dict[str, Signs]  # the same, but for their `paused_jobs`
    next_minute: dict[str, int]  # for queues with a rate_limit, how many jobs it lets out in that time

    def oldest_ready_seconds(self, queue: str) -> float | None:
        since = self.oldest_ready.get(queue)
        return None if since is None else round(max(0, self.as_of - since) / SECOND, 3)


def _read(tx: Tx, tenant: str, queues: Collection[str] | None) -> _Shared:
    since = oldest.ready(tx, [tenant], queues)
    rows = counts.rows_of_tenant(tx, tenant, queues)
    hung = search.long_running(tx, [tenant]) if queues is None else {}
    seen = signs.read(tx, [tenant], since) if queues is None else signs.of_pauses(tx, tenant, queues)
    allowed = group_rows.next_minute(tx, [tenant], queues)
    counted = [(queue, name, version, by_state) for _, queue, name, version, *by_state in rows]
    return counted, _by_name(since), _by_name(hung), _by_name(seen), _by_name(allowed)


def _by_name(by_queue: dict[QueueId, T]) -> dict[str, T]:
    return {name: value for (_, name), value in by_queue.items()}


def _unpacked(as_of: int, shared: _Shared) -> RecentCounts:
    rows, oldest_ready, long_running, seen, allowed = shared
    tenant_counts = TenantCounts()
    for queue, name, version, by_state in rows:
        tenant_counts.add(queue, (name, version), by_state)
    return RecentCounts(as_of, tenant_counts, oldest_ready, long_running, seen, allowed)


def count(tx: Tx, tenant: str, queues: Collection[str]) -> RecentCounts:
    shared = _read(tx, tenant, queues)
    return _unpacked(tx.now(), shared)


class CountCache:
    def __init__(self, database: Database, redis: RedisConnection) -> None:
        self._database = database
        self._cache: SharedCache[_Shared] = SharedCache(redis, "counts", _Shared, SECOND, database.now)

    async def of(self, tenant: str, fresh: bool = False) -> RecentCounts:
        async def compute() -> _Shared:
            return await self._database.read(lambda tx: _read(tx, tenant, None))

        as_of, shared = (self._database.now(), await compute()) if fresh else await self._cache.get(tenant, compute)
        return await asyncio.to_thread(_unpacked, as_of, shared)
