"""Shapes of load: a fixed number of callers, or a fixed rate whatever the replies do."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
MOST_IN_FLIGHT = 4000


async def together(count: int, caller: Callable[[], Coroutine[Any, Any, R]]) -> list[R]:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(caller()) for _ in range(count)]
    return [task.result() for task in tasks]


async def share(items: Iterable[T], callers: int, call: Callable[[T], Awaitable[object]]) -> None:
    """Closed loop: each caller takes the next item when it has its reply."""
    left = iter(items)

    async def caller() -> None:
        for item in left:
            await call(item)

    await together(callers, caller)


async def paced(call: Callable[[], Awaitable[R]], rate: float, until: float | asyncio.Future[Any]) -> list[R]:
    """Open loop, for some seconds or until a task ends. A call due while MOST_IN_FLIGHT are unanswered is not made."""
    results: list[R] = []
    made = due = 0
    started = time.perf_counter()

    async def one() -> None:
        results.append(await call())

    async with asyncio.TaskGroup() as group:
        while True:
            elapsed = time.perf_counter() - started
            if until.done() if isinstance(until, asyncio.Future) else elapsed >= until:
                break
            newly_due = int(elapsed * rate) + 1 - due
            due += newly_due
            for _ in range(min(newly_due, MOST_IN_FLIGHT - (made - len(results)))):
                made += 1
                group.create_task(one())
            await asyncio.sleep(max(0.001, due / rate - elapsed))
    return results
