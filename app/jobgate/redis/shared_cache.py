"""A value that is computed once for everyone who asks within a short time: here, and through Redis everywhere."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec

from jobgate.redis.connection import RedisConnection

T = TypeVar("T")


class SharedCache(Generic[T]):
    """Each value comes with the time at which it was computed, so one from a restored Redis is seen to be old."""

    def __init__(self, redis: RedisConnection, name: str, shape: object, lifetime: int, now: Callable[[], int]) -> None:
        self._redis, self._name, self._lifetime, self._now = redis, name, lifetime, now
        self._read = msgspec.msgpack.Decoder(tuple[int, shape]).decode  # type: ignore[valid-type]
        self._kept: dict[str, tuple[int, T]] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: str, compute: Callable[[], Awaitable[T]]) -> tuple[int, T]:
        async with self._turns.setdefault(key, asyncio.Lock()):
            oldest = self._now() - self._lifetime
            self._kept = {name: entry for name, entry in self._kept.items() if entry[0] > oldest}
            if (entry := self._kept.get(key)) is None:
                entry = await self._fetch(self._redis.key(f"{self._name}:{key}"), compute, oldest)
                self._kept[key] = entry
            return entry

    async def _fetch(self, key: str, compute: Callable[[], Awaitable[T]], oldest: int) -> tuple[int, T]:
        if shared := await self._redis.attempt(lambda client: client.get(key)):
            with contextlib.suppress(msgspec.DecodeError):
                entry: tuple[int, T] = self._read(shared)  # type: ignore[arg-type]
                if oldest < entry[0] < self._now() + self._lifetime:  # a clock may have been set back
                    return entry
        entry = self._now(), await compute()
        await self._redis.attempt(
            lambda client: client.set(key, msgspec.msgpack.encode(entry), px=self._lifetime // 1000)
        )
        return entry
