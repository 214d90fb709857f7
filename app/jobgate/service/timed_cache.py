"""Answers that are costly for their size, and so are given again for a moment. A small one is always current."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
_LEAST_SECONDS, _MOST_SECONDS = 0.5, 5


class TimedCache(Generic[T]):
    def __init__(self, rows_per_second: int) -> None:
        """An answer is kept a second for each `rows_per_second` rows that went into it."""
        self._rows_per_second = rows_per_second
        self._kept: dict[Hashable, tuple[float, T]] = {}
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(
        self,
        key: Hashable,
        compute: Callable[[], Awaitable[tuple[T, int]]],
        still_good: Callable[[T], bool] = lambda answer: True,
    ) -> T:
        """`compute` gives the answer and its rows. Callers with the same key take turns, so only the first pays."""
        async with self._turns.setdefault(key, asyncio.Lock()):
            self._kept = {name: kept for name, kept in self._kept.items() if kept[0] > time.monotonic()}
            if key in self._kept and still_good(self._kept[key][1]):
                return self._kept[key][1]
            self._kept.pop(key, None)
            answer, rows = await compute()
            if (seconds := rows / self._rows_per_second) >= _LEAST_SECONDS:
                self._kept[key] = time.monotonic() + min(seconds, _MOST_SECONDS), answer
            return answer
