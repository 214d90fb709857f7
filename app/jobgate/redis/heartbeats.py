"""Heartbeats in Redis: one hash per tenant, with a field for each heartbeat at each gateway."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from functools import partial
from itertools import product

import msgspec
from redis.asyncio import Redis

from jobgate.redis.connection import RedisConnection
from jobgate.rules.topology.presence import Heartbeat

_read = msgspec.msgpack.Decoder(Heartbeat).decode
_TENANTS_AT_ONCE = 200


class SharedHeartbeats:
    def __init__(self, redis: RedisConnection, lifetime_seconds: float) -> None:
        self._redis = redis
        self._lifetime_ms = round(lifetime_seconds * 1000)

    def _key(self, tenant: str, period: int) -> str:
        return self._redis.key(f"workers:{tenant}:{period}")

    def _period(self, now: int) -> int:
        """Each hash takes writes for one lifetime and then expires, so that nothing has to tidy up."""
        return now // (self._lifetime_ms * 1000)

    async def share(self, heartbeats: Collection[Heartbeat], now: int) -> None:
        hashes: dict[str, dict[str, bytes]] = {}
        for heartbeat in heartbeats:
            fields = hashes.setdefault(self._key(heartbeat.tenant, self._period(now)), {})
            fields[f"{heartbeat.signature}:{self._redis.id}"] = msgspec.msgpack.encode(heartbeat)

        async def write(client: Redis) -> None:
            async with client.pipeline(transaction=False) as pipe:
                for key, fields in hashes.items():
                    pipe.hset(key, mapping=fields)  # type: ignore[arg-type]
                    pipe.pexpire(key, 2 * self._lifetime_ms)
                await pipe.execute()

        await self._redis.attempt(write)

    async def of_tenants(self, tenants: Sequence[str], now: int) -> list[Heartbeat]:
        async def read(client: Redis, some: Sequence[str]) -> list[list[bytes]]:
            async with client.pipeline(transaction=False) as pipe:
                for tenant, back in product(some, (0, 1)):
                    pipe.hvals(self._key(tenant, self._period(now) - back))
                return await pipe.execute()

        found = []
        for start in range(0, len(tenants), _TENANTS_AT_ONCE):
            hashes = await self._redis.attempt(partial(read, some=tenants[start : start + _TENANTS_AT_ONCE]))
            if values := [value for fields in hashes or () for value in fields]:
                found += await asyncio.to_thread(_decoded, values)
        return found


def _decoded(values: list[bytes]) -> list[Heartbeat]:
    found = []
    for value in values:
        with contextlib.suppress(msgspec.DecodeError):
            found.append(_read(value))
    return found
