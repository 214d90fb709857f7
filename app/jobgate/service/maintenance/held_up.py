"""Passing over the tenants whose rows are locked, so that a duty's waits for them make no other tenant late."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from jobgate.store.db.database import Locked

K = TypeVar("K", bound=Hashable)
_SOONEST_SECONDS, _LATEST_SECONDS, _REMEMBERED_SECONDS = 1, 30, 60
_WAITS_BETWEEN_TURNS = 3


class HeldUp(Generic[K]):
    """What one duty has found locked, which is usually a tenant, with when each has its next turn.

    The turns are spaced out, so that the duty spends about a third of its time in waiting, and little of it at once.
    """

    def __init__(self) -> None:
        self._turns: dict[K, float] = {}
        self._last_turn = 0.0

    def __contains__(self, key: K) -> bool:
        """Whether its last try met a lock."""
        return key in self._turns

    def passes_over(self, key: K) -> bool:
        return key in self._turns and self._turns[key] > time.monotonic()

    def passed_over(self) -> list[K]:
        return list(filter(self.passes_over, self._turns))

    @contextmanager
    def trying(self, key: K) -> Iterator[None]:
        """Around writes that do not wait for locks. If one raises Locked, the block ends and the key gets a turn."""
        started = time.monotonic()
        self._turns.pop(key, None)
        try:
            yield
        except Locked:
            now = time.monotonic()
            spaced = self._last_turn + _WAITS_BETWEEN_TURNS * max(now - started, _SOONEST_SECONDS / 4)
            self._last_turn = min(max(now + _SOONEST_SECONDS, spaced), now + _LATEST_SECONDS)
            self._turns = {other: turn for other, turn in self._turns.items() if now < turn + _REMEMBERED_SECONDS}
            self._turns[key] = self._last_turn

    def put_off(self, key: K) -> None:
        """For a lock that was found without a wait, which costs the others nothing."""
        self._turns[key] = time.monotonic() + _SOONEST_SECONDS
