"""Who is working: what this gateway has seen, merged with what the others have put in Redis and SQL."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from jobgate.redis.connection import RedisConnection
from jobgate.redis.heartbeats import SharedHeartbeats
from jobgate.rules.jobs.job import digest
from jobgate.rules.times import SECOND, micros
from jobgate.rules.topology.presence import Heartbeat, Instance, Worker, workers_of
from jobgate.service.duty import Duty
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.db.database import Database
from jobgate.store.records import workers
from jobgate.store.transaction import Tx

_BATCH, _RENEWED_AT_ONCE = 500, 1000
_A_LONG_LIST, _LONG_LIST_KEPT = 100, 2 * SECOND
# Long `accepts` are kept up to about 8 MB in all. Beyond that they are left to SQL as soon as their polls end.
_MANY_KINDS, _MOST_KINDS = 1000, 50_000


@dataclass(slots=True, eq=False)
class Seen:
    heartbeat: Heartbeat
    polls: int = 0
    stored_at: int = 0  # the seen_at that SQL has


_instance = attrgetter("tenant", "worker_id", "instance")


def _long_accepts(seen: Seen) -> int:
    """How many kinds it accepts, if they are very many."""
    kinds = len(seen.heartbeat.accepts or ())
    return kinds if kinds >= _MANY_KINDS else 0


def _signature(request: ReserveRequest) -> str:
    """A worker whose queues have weights names them in another order at each poll."""
    return digest(request.worker_id, request.instance, sorted(request.queues), sorted(request.accepts or ()))


class Presence:
    def __init__(self, database: Database, redis: RedisConnection, timeout_seconds: float) -> None:
        self._database, self._redis = database, redis
        self._timeout = micros(timeout_seconds)
        self._in_redis = SharedHeartbeats(redis, timeout_seconds)
        self._seen: dict[Instance, dict[str, Seen]] = {}
        self._new: set[Seen] = set()
        self._unstored: set[Seen] = set()
        self._unshared: set[Seen] = set()
        self._settled_at: dict[Instance, int] = {}
        self._long_lists: dict[str, tuple[int, list[Worker]]] = {}
        self._next_round = self._next_store = 0
        self._kinds = 0  # at most this many are in the long `accepts` of `_seen`
        self.storing = Duty("store heartbeats", self.store, least_gap=0.02)
        self.sharing = Duty("share heartbeats", self._share, least_gap=0.05)

    def knows(self, request: ReserveRequest) -> bool:
        """Whether this instance has lately asked here for the very same things."""
        return _signature(request) in self._seen.get(_instance(request), ())

    def arrive(self, request: ReserveRequest, named: bool) -> Seen:
        """A poll or a heartbeat has begun. Each call is paired with `depart`."""
        now = self._database.now()
        signature = _signature(request)
        known = self._seen.setdefault(_instance(request), {})
        if (seen := known.get(signature)) is None:
            tenant, worker_id, instance = _instance(request)
            who = tenant, signature, worker_id, instance, named, request.queues, request.accepts
            seen = known[signature] = Seen(Heartbeat(*who, now, now, now, now))
            self._kinds += _long_accepts(seen)
        if not seen.stored_at:
            self._new.add(seen)
            self.storing.wake()
        seen.polls += 1
        seen.heartbeat.called_at = now
        self._touch(seen, now)
        return seen

    def depart(self, seen: Seen) -> None:
        seen.polls -= 1
        self._touch(seen, self._database.now())

    def settled(self, instances: Iterable[Instance]) -> None:
        self._settled_at |= dict.fromkeys(instances, self._database.now())

    async def goodbye(self, tenant: str, worker_id: str, instance: str | None) -> None:
        now = self._database.now()
        here = [
            seen
            for (its_tenant, its_id, its_instance), known in self._seen.items()
            if (its_tenant, its_id) == (tenant, worker_id) and instance in (None, its_instance)
            for seen in known.values()
        ]
        heartbeats = [replace(seen.heartbeat) for seen in here]

        def record(tx: Tx) -> None:
            workers.record(tx, heartbeats, {})
            workers.say_goodbye(tx, tenant, worker_id, instance, now)

        await self._database.write(record, ())
        for seen in here:
            seen.heartbeat.gone_at, seen.stored_at = now, 0  # so that a return is stored at once

    async def leases(self, tenant: str) -> dict[Instance, int]:
        return await self._database.read(lambda tx: workers.leases(tx, [tenant]))

    async def workers_lately(self, tenant: str) -> list[Worker]:
        """A long list is costly to gather, so it is kept for a moment. A short one is always current."""
        now = self._database.now()
        self._long_lists = {name: (until, kept) for name, (until, kept) in self._long_lists.items() if until > now}
        if tenant in self._long_lists:
            _, kept = self._long_lists[tenant]
            return kept
        if len(found := await self.workers(tenant)) >= _A_LONG_LIST:
            self._long_lists[tenant] = now + _LONG_LIST_KEPT, found
        return found

    async def workers(self, tenant: str, busy_too: bool = True) -> list[Worker]:
        return (await self.workers_by_tenant([tenant], busy_too))[tenant]

    async def workers_by_tenant(self, tenants: Sequence[str], busy_too: bool = True) -> dict[str, list[Worker]]:
        now, wanted = self._database.now(), set(tenants)
        since = now - self._timeout
        heard = await self._in_redis.of_tenants(tenants, now)
        heard += [
            replace(seen.heartbeat, polled_at=now, seen_at=now) if seen.polls else replace(seen.heartbeat)
            for (tenant, _, _), known in self._seen.items()
            if tenant in wanted
            for seen in known.values()
        ]
        settled_at = {instance: at for instance, at in self._settled_at.items() if instance[0] in wanted}

        def read(tx: Tx) -> tuple[list[Any], dict[Instance, int]]:
            leases = workers.leases(tx, tenants) if busy_too else {}
            # Only SQL knows of goodbyes, so it is asked about everyone that Redis or this gateway has heard from.
            return workers.heartbeat_rows(tx, tenants, since, {*map(_instance, heard), *settled_at, *leases}), leases

        def merge(rows: list[Any], leases: dict[Instance, int]) -> dict[str, list[Worker]]:
            heartbeats: dict[str, list[Heartbeat]] = {tenant: [] for tenant in tenants}
            for heartbeat in (*workers.as_heartbeats(rows), *heard):
                heartbeat.seen_at = max(heartbeat.seen_at, settled_at.get(_instance(heartbeat), 0))
                heartbeats[heartbeat.tenant].append(heartbeat)
            return {tenant: workers_of(its, leases, since) for tenant, its in heartbeats.items()}

        return await asyncio.to_thread(merge, *await self._database.read(read))

    def _touch(self, seen: Seen, now: int) -> None:
        seen.heartbeat.polled_at = seen.heartbeat.seen_at = now
        self._unstored.add(seen)
        if self._redis.active:
            self._unshared.add(seen)
            self.sharing.wake()

    async def _share(self) -> float:
        while self._unshared:
            batch = [self._unshared.pop().heartbeat for _ in range(min(_BATCH, len(self._unshared)))]
            await self._in_redis.share(batch, self._database.now())
        return 60

    async def store(self, everything: bool = False) -> float:
        """New heartbeats go to SQL at once. The rest go every second, or with Redis every third of the timeout."""
        now, third = self._database.now(), self._timeout // 3
        if now >= self._next_round:
            self._next_round, everything = now + third, True
            await self._renew(self._go_round(now), now)
        due = set(self._new)
        settled_at = {}
        if everything or now >= self._next_store:
            self._next_store, settled_at = now + SECOND, dict(self._settled_at)
            due |= self._unstored if everything or not self._redis.active else set()
        cut_off = self._database.reach.cut_off
        pending = [seen for seen in due if seen.heartbeat.tenant not in cut_off]
        settled_at = {instance: at for instance, at in settled_at.items() if instance[0] not in cut_off}
        while pending or settled_at:
            batch, pending = pending[:_BATCH], pending[_BATCH:]
            await self._store(batch, settled_at)
            settled_at = {}
        if self._kinds > _MOST_KINDS:
            self._forget_long_accepts()
        return (min(self._next_round, self._next_store) - now) / SECOND

    def _forget_long_accepts(self) -> None:
        self._kinds = 0
        for known in self._seen.values():
            for seen in list(filter(_long_accepts, known.values())):
                if seen.polls or seen in self._unstored:
                    self._kinds += _long_accepts(seen)
                else:
                    del known[seen.heartbeat.signature]

    async def store_now(self, seen: Seen) -> None:
        await self._store([seen], {})

    async def _store(self, batch: list[Seen], settled_at: dict[Instance, int]) -> None:
        heartbeats = [replace(seen.heartbeat) for seen in batch]
        await self._database.write(lambda tx: workers.record(tx, heartbeats, settled_at), ())
        for seen, stored in zip(batch, heartbeats, strict=True):
            seen.stored_at = stored.seen_at
            self._new.discard(seen)
            if seen.heartbeat.seen_at == stored.seen_at:
                self._unstored.discard(seen)
        for instance, at in settled_at.items():
            if self._settled_at.get(instance) == at:
                del self._settled_at[instance]

    def _go_round(self, now: int) -> dict[str, list[Seen]]:
        """Forgets those who have been silent for long. Returns, by tenant, those who have only sat in a poll."""
        parked: dict[str, list[Seen]] = defaultdict(list)
        for instance, known in list(self._seen.items()):
            for signature, seen in list(known.items()):
                if seen.polls:
                    seen.heartbeat.polled_at = seen.heartbeat.seen_at = now
                    if seen not in self._unstored and seen.heartbeat.tenant not in self._database.reach.cut_off:
                        parked[seen.heartbeat.tenant].append(seen)
                elif seen.heartbeat.seen_at < now - self._timeout and seen not in self._unstored:
                    del known[signature]
            if not known:
                del self._seen[instance]
        return parked

    async def _renew(self, parked: dict[str, list[Seen]], now: int) -> None:
        """In SQL alone, and by the thousand: there may be very many, and only their times have changed."""
        for tenant, every in parked.items():
            every.sort(key=lambda seen: seen.heartbeat.signature)  # the order in which their rows are always locked
            for start in range(0, len(every), _RENEWED_AT_ONCE):
                some = every[start : start + _RENEWED_AT_ONCE]
                signatures = [seen.heartbeat.signature for seen in some]
                if not await self._database.write(
                    partial(workers.renew, tenant=tenant, signatures=signatures, at=now), ()
                ):
                    self._unstored.update(some)
