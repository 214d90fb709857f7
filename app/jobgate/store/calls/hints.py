"""Hints: where the last reserve on each queue left off.

PostgreSQL and InnoDB keep index entries of jobs that have left until no snapshot needs them, and a reserve from the
head has to step over each one. It is only a hint: a reserve that finds fewer jobs than the counts promise
looks from the head, as one does every second in any case.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

from jobgate.rules.jobs.accepts import Accepts
from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.job import QueueId


class SortKey(NamedTuple):
    """A place in a queue's order of hand-out."""

    neg_priority: int
    run_at: int
    id: str


HEAD = SortKey(-1001, 0, "")
_TRUSTED_SECONDS = 1.0
_MOST_QUEUES, _MOST_PER_QUEUE = 10_000, 100


@dataclass(slots=True)
class _Hint:
    sort_key: SortKey
    trusted_until: float
    left: int = 0  # of the ready jobs that were last counted


class Hints:
    def __init__(self, trusted_seconds: float = _TRUSTED_SECONDS) -> None:
        self._trusted_seconds = trusted_seconds
        # By the hash of `accepts`, which may be megabytes itself. Two with one hash only share a hint.
        self._hints: dict[QueueId, dict[int, _Hint]] = {}

    def start(self, queue: QueueId, accepts: Accepts) -> SortKey:
        hint = self._hints.get(queue, {}).get(hash(accepts))
        return hint.sort_key if hint and time.monotonic() < hint.trusted_until else HEAD

    def left(self, queue: QueueId, accepts: Accepts) -> int:
        hint = self._hints.get(queue, {}).get(hash(accepts))
        return hint.left if hint else 0

    def reached(self, queue: QueueId, accepts: Accepts, started: SortKey, sort_key: SortKey, left: int) -> None:
        if len(self._hints) > _MOST_QUEUES or len(self._hints.get(queue, ())) > _MOST_PER_QUEUE:
            self._hints.clear()
        of_queue = self._hints.setdefault(queue, {})
        if started == HEAD:
            of_queue[hash(accepts)] = _Hint(sort_key, time.monotonic() + self._trusted_seconds)
        elif (
            hint := of_queue.get(hash(accepts))
        ) and hint.sort_key >= started:  # otherwise it was pulled back meanwhile
            hint.sort_key = max(hint.sort_key, sort_key)
        if hint := of_queue.get(hash(accepts)):
            hint.left = left

    def pull_back(self, effects: Effects) -> None:
        """Other priorities need nothing: a hint skips only jobs of its own."""
        for (tenant, queue, neg_priority), run_at in effects.landed.items():
            for hint in self._hints.get((tenant, queue), {}).values():
                if hint.sort_key.neg_priority == neg_priority and run_at <= hint.sort_key.run_at:
                    hint.sort_key = SortKey(neg_priority, run_at, "")
