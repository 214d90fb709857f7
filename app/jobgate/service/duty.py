"""The one kind of background loop: do a bounded piece of work, then sleep for as long as it asks."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator

import structlog

from jobgate.rules.errors import Problem

log = structlog.get_logger()
_AFTER_TROUBLE_SECONDS = 0.5


class Duty:
    def __init__(self, name: str, step: Callable[[], Awaitable[float]], least_gap: float = 0) -> None:
        self._name = name
        self._step = step
        self._least_gap = least_gap
        self._next = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()

    def wake(self, within: float = 0) -> None:
        """Brings the next step forward, never back. A step that is running is followed by another."""
        loop = asyncio.get_running_loop()
        if within <= 0:
            self._due.set()
        elif (moment := loop.time() + within) < self._next:
            if self._timer:
                self._timer.cancel()
            self._next, self._timer = moment, loop.call_later(within + 0.001, self._due.set)

    async def run(self) -> None:
        while True:
            if self._timer:
                self._timer.cancel()
            self._next = math.inf
            self._due.clear()
            try:
                self.wake(await self._step())
            except Problem:  # an outage, which is logged once where it is noticed
                self.wake(_AFTER_TROUBLE_SECONDS)
            except Exception:
                log.exception("A background duty failed", duty=self._name)
                self.wake(_AFTER_TROUBLE_SECONDS * 4)
            await asyncio.sleep(self._least_gap)
            await self._due.wait()


def tenant_batches(items: Iterable[tuple[str, str]], size: int) -> Iterator[tuple[str, list[str]]]:
    """Splits pairs of a tenant and a name into batches for one transaction each: a tenant, and up to `size` names."""
    by_tenant = defaultdict(list)
    for tenant, name in items:
        by_tenant[tenant].append(name)
    for tenant, names in by_tenant.items():
        for start in range(0, len(names), size):
            yield tenant, names[start : start + size]
