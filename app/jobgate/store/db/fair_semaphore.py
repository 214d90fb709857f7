"""Serving tenants in turn, where only a few pieces of work may run at once."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairSemaphore:
    """One tenant alone may run `usual` at once. Up to `most`, a tenant that has nothing running is let in as well."""

    def __init__(self, usual: int, most: float) -> None:
        self._usual, self._most = usual, most
        self._running: Counter[str] = Counter()
        self._total = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # the tenant that was served last comes last

    @asynccontextmanager
    async def take(self, tenant: str, patience: float | None = None) -> AsyncIterator[None]:
        """Raises TimeoutError if the turn has not come after `patience` seconds."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(turn)
        self._let_in()
        try:
            async with asyncio.timeout(patience):
                await turn
            yield
        finally:
            if not turn.cancelled():
                self._total -= 1
                self._running[tenant] -= 1
                if not self._running[tenant]:
                    del self._running[tenant]
                self._let_in()

    def _let_in(self) -> None:
        while self._waiting and self._total < self._most:
            tenant = min(self._waiting, key=self._running.__getitem__)
            if self._running[tenant] and self._total >= self._usual:
                return
            turns = self._waiting.pop(tenant)
            if not (turn := turns.popleft()).cancelled():
                turn.set_result(None)
                self._running[tenant] += 1
                self._total += 1
            if turns:
                self._waiting[tenant] = turns
