"""Hints: where the last reserve on each queue left off, and whether it left any jobs.

PostgreSQL and InnoDB keep index entries of jobs that have left until no snapshot needs them, and a reserve from the
head has to step over each one. It is only a hint: a reserve that finds too few jobs reads the counts and looks from the
head, as one does every second in any case.
"""

import time
from collections import Counter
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
class Hint:
    start: SortKey = HEAD
    # About how many jobs are ready, if the worker took every kind that the queue held when it was last counted.
    ready: int | None = None
    trusted_until: float = 0


class Hints:
    def __init__(self, trusted_seconds: float = _TRUSTED_SECONDS) -> None:
        self._trusted_seconds = trusted_seconds
        # By the hash of `accepts`, which may be megabytes itself. Two with one hash only share a hint.
        self._hints: dict[QueueId, dict[int, Hint]] = {}

    def get(self, queue: QueueId, accepts: Accepts) -> Hint:
        hint = self._hints.get(queue, {}).get(hash(accepts))
        return hint if hint and time.monotonic() < hint.trusted_until else Hint()

    def reached(self, queue: QueueId, accepts: Accepts, started: SortKey, last: SortKey, ready: int | None) -> None:
        if len(self._hints) > _MOST_QUEUES or len(self._hints.get(queue, ())) > _MOST_PER_QUEUE:
            self._hints.clear()
        of_queue = self._hints.setdefault(queue, {})
        if started == HEAD:
            of_queue[hash(accepts)] = Hint(last, ready, time.monotonic() + self._trusted_seconds)
        elif hint := of_queue.get(hash(accepts)):
            hint.ready = ready
            if hint.start >= started:  # otherwise it was pulled back meanwhile
                hint.start = max(hint.start, last)

    def pull_back(self, effects: Effects) -> None:
        """Moves each hint back to any job that has become ready behind it. A hint skips only its own priority."""
        for (tenant, queue, neg_priority), run_at in effects.landed.items():
            for hint in self._hints.get((tenant, queue), {}).copy().values():
                if hint.start.neg_priority == neg_priority and run_at <= hint.start.run_at:
                    hint.start = SortKey(neg_priority, run_at, "")

    def note_commit(self, effects: Effects) -> None:
        self.pull_back(effects)
        arrived = Counter[QueueId]()
        for (tenant, queue, _, _, state), count in effects.entered.items():
            if state == "ready":
                arrived[tenant, queue] += count
        for key, count in arrived.items():
            for hint in self._hints.get(key, {}).copy().values():  # on SQLite the writer's thread may add one
                if hint.ready is not None:
                    hint.ready += count
