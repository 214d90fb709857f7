"""Tells handlers to stop, and gives up on those that do not. It has its own thread, which no handler can hold up."""

import asyncio
import contextlib
import math
import threading
from collections.abc import Callable
from time import monotonic

from jobgate.worker_runtime.buffer import JobBuffer
from jobgate.worker_runtime.leased_job import LeasedJob

_TICK_SECONDS = 0.05
# A lease is also lost when the network fails, and then a healthy handler should be left to finish.
_LOST_PATIENCE_SECONDS = 60


class Watchdog:
    def __init__(
        self,
        buffer: JobBuffer,
        loop: asyncio.AbstractEventLoop,
        grace_seconds: float | None,
        patience_seconds: float,
        give_up: Callable[[LeasedJob], None],
    ) -> None:
        self._buffer, self._loop, self._give_up = buffer, loop, give_up
        self._grace_seconds = math.inf if grace_seconds is None else grace_seconds
        self._patience_seconds = patience_seconds
        self._grace_ends = math.inf
        self.ended = threading.Event()

    def run(self) -> None:
        while not self.ended.wait(_TICK_SECONDS):
            now = monotonic()
            if self._buffer.stopping:
                self._grace_ends = min(self._grace_ends, now + self._grace_seconds)
            for held in self._buffer.running():
                self._check(held, now)

    def _check(self, held: LeasedJob, now: float) -> None:
        must_end = min(held.deadline, self._grace_ends)
        if now >= must_end:
            held.out_of_grace, held.cancelled = now >= self._grace_ends, True
        if not held.cancelled:
            return
        if held.interrupted_at is None:
            held.interrupted_at = now
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(lambda: held.task and held.task.cancel())
        hung = now >= max(must_end, held.interrupted_at) + self._patience_seconds
        if hung or (held.lost and now >= held.interrupted_at + _LOST_PATIENCE_SECONDS):
            self._give_up(held)
