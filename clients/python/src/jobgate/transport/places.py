"""How many requests are on their way to one gateway. The rest wait their turn here.

Each takes a socket, of which a process may have only 1,024. httpx could limit them too, but its pool goes through all
the waiting requests whenever one ends.
"""

import contextlib
import threading
from collections.abc import AsyncIterator, Iterator
from time import monotonic

import httpx

MOST_CALLS = 32
MOST_POLLS = 256  # counted apart, so that long polls hold up no other call
# The pool's work for each request grows with the square of its idle connections.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=MOST_CALLS, keepalive_expiry=30)


class _Places:
    _answered_at = 0.0

    @contextlib.contextmanager
    def _unless_stalled(self, since: float, timeout: float) -> Iterator[None]:
        """Or each call that waits for a gateway that hangs would sit out a timeout of its own, one after another."""
        if monotonic() - max(since, self._answered_at) > timeout:
            raise httpx.PoolTimeout(f"the calls before this one got no answer in {timeout:g} s")
        yield
        self._answered_at = monotonic()


class Places(_Places):
    def __init__(self) -> None:
        self._calls, self._polls = threading.Semaphore(MOST_CALLS), threading.Semaphore(MOST_POLLS)

    @contextlib.contextmanager
    def take(self, wait: float, timeout: float) -> Iterator[float]:
        """Gives what is left of a long poll's `wait`. One that has spent it all here goes as a plain call."""
        since = monotonic()
        if wait and self._polls.acquire(timeout=wait):
            try:
                yield max(0, wait - (monotonic() - since))
            finally:
                self._polls.release()
        else:
            with self._calls, self._unless_stalled(since + wait, timeout):
                yield 0


class AsyncPlaces(_Places):
    def __init__(self) -> None:
        import asyncio  # a command that never awaits should not pay for it

        self._calls, self._polls = asyncio.Semaphore(MOST_CALLS), asyncio.Semaphore(MOST_POLLS)

    async def _place_for_poll(self, wait: float) -> bool:
        import asyncio

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                return await self._polls.acquire()
        return False

    @contextlib.asynccontextmanager
    async def take(self, wait: float, timeout: float) -> AsyncIterator[float]:
        since = monotonic()
        if wait and await self._place_for_poll(wait):
            try:
                yield max(0, wait - (monotonic() - since))
            finally:
                self._polls.release()
        else:
            async with self._calls:
                with self._unless_stalled(since + wait, timeout):
                    yield 0
