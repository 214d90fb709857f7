"""Gathers jobs into batches. A batch takes no place among `concurrency` until it is full, or has waited its time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from jobgate.transport.calls import Transport
from jobgate.worker_runtime.attempts import reason_to_stop
from jobgate.worker_runtime.batches.leased_batch import LeasedBatch
from jobgate.worker_runtime.buffer import JobBuffer, TopUp
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import Settlement, after_error, settlement
from jobgate.worker_runtime.workload import Batching, Workload

# A time limit runs from the hand-out. A job spends at most these shares of it on gathering, and on waiting in all.
_GATHERING_SHARE, _WAITING_SHARE = 0.1, 0.25


def _after_share(held: LeasedJob, share: float) -> float:
    return held.received_at + (held.deadline - held.received_at) * share


@dataclass(eq=False)
class _Gathering:
    due_at: float
    members: list[LeasedJob] = field(default_factory=list)
    may_find_more: bool = True  # no top-up has come back empty since its last job arrived


class BatchBuffer(JobBuffer):
    """A batch that is ready stands at the front of `_waiting`, and keeps its leases there."""

    def __init__(self, config: RunConfig, workload: Workload) -> None:
        super().__init__(config)
        self._find = workload.find
        self._gathering: dict[Batching, _Gathering] = {}
        self._topping_up = False  # no batch is due until the jobs that are ready have been fetched
        self._hurried: set[str] = set()  # types whose last batch found no place in time, so that the next does not wait

    def _ready(self) -> list[LeasedBatch]:
        return [held for held in self._waiting if isinstance(held, LeasedBatch)]

    def _leased(self) -> Iterable[LeasedJob]:
        for held in (*self._running, *self._ready()):
            yield from held.members if isinstance(held, LeasedBatch) else (held,)
        for gathering in self._gathering.values():
            yield from gathering.members

    @property
    def idle(self) -> bool:
        with self._lock:
            return super().idle and not self._gathering

    def _allowance(self) -> float:
        """How many more jobs may be reserved under `max_jobs`."""
        if not self._config.max_jobs:
            return math.inf
        unstarted = len(self._waiting) - len(self._ready())
        return self._config.max_jobs - self.successes - unstarted - len(list(self._leased()))

    def _has_room(self) -> bool:
        return super()._has_room() and self._allowance() > 0

    def wait_for_room(self, ahead: bool) -> int:
        with self._lock:
            return int(min(super().wait_for_room(ahead), max(self._allowance(), 0)))

    def receive(self, jobs: list[dict[str, Any]], rate_limited: bool, transport: Transport) -> None:
        now, singles = monotonic(), []
        with self._lock:
            self._topping_up = True
            for fields in jobs:
                if batching := self._find(fields["type"], fields["version"]).batching:
                    self._gather(batching, LeasedJob(fields, now, now, transport=transport))
                else:
                    singles.append(fields)
            super().receive(singles, rate_limited, transport)

    def _gather(self, batching: Batching, held: LeasedJob) -> None:
        config = self._config
        if batching not in self._gathering:
            if len(self._ready()) >= config.concurrency:  # reserved ahead, and better left to another worker
                self._unsent.append(settlement("release", held))
                self._ahead = 0
                return
            at_once = config.once or config.stop_when_empty or held.fields["type"] in self._hurried
            self._hurried.discard(held.fields["type"])
            self._gathering[batching] = _Gathering(held.received_at + (0 if at_once else batching.wait_seconds))
        gathering = self._gathering[batching]
        gathering.members.append(held)
        gathering.due_at = min(gathering.due_at, _after_share(held, _GATHERING_SHARE))
        gathering.may_find_more = True
        if len(gathering.members) >= batching.max_jobs:
            self._make_ready(batching)

    def top_ups(self) -> Iterator[TopUp]:
        with self._lock:
            unfilled = list(self._gathering)
        for batching in unfilled:
            while top_up := self._next_top_up(batching):
                yield top_up
        with self._lock:
            self._topping_up = False
            self._ready_those_due(monotonic())

    def _next_top_up(self, batching: Batching) -> TopUp | None:
        with self._lock:
            if not (gathering := self._gathering.get(batching)):
                return None
            wanted = int(min(batching.max_jobs - len(gathering.members), self._allowance()))
            worth_asking, gathering.may_find_more = gathering.may_find_more, False
            if not worth_asking or wanted <= 0 or self.stopping or self._config.once:
                return None
            versions = sorted({member.fields["version"] for member in gathering.members})
            return TopUp(wanted, [{"type": gathering.members[0].fields["type"], "versions": versions}])

    def _ready_those_due(self, now: float) -> None:
        no_more = self._allowance() <= 0
        for batching, gathering in list(self._gathering.items()):
            if no_more or now >= gathering.due_at:
                self._make_ready(batching)

    def _make_ready(self, batching: Batching) -> None:
        self._waiting.insert(len(self._ready()), LeasedBatch.of(self._gathering.pop(batching).members))
        self.wake_all()

    def _release_stale(self, now: float) -> bool:
        """Also moves batches on, since it is called many times a second."""
        unsent = len(self._unsent)
        for batching, gathering in list(self._gathering.items()):
            gathering.members = self._still_wanted(gathering.members, now)
            if not gathering.members:
                del self._gathering[batching]
        if not self._topping_up:
            self._ready_those_due(now)
        ready = [self._still_wanted(batch.members, now) for batch in self._ready()]
        for _ in ready:
            self._waiting.popleft()
        super()._release_stale(now)
        self._waiting.extendleft(LeasedBatch.of(members) for members in reversed(ready) if members)
        released = len(self._unsent) > unsent
        if released or (ready and len(self._running) < self._config.concurrency):
            self.wake_all()
        return released

    def _still_wanted(self, members: list[LeasedJob], now: float) -> list[LeasedJob]:
        """Settles those members of a batch that has not started which must not wait any longer."""
        kept = []
        for held in members:
            if held.cancelled:
                self._unsent.append(after_error(held, reason_to_stop(held)))
            elif self.stopping:
                self._unsent.append(settlement("release", held))
            elif now >= _after_share(held, _WAITING_SHARE) and len(self._running) >= self._config.concurrency:
                self._unsent.append(settlement("release", held))
                self._hurried.add(held.fields["type"])
            else:
                kept.append(held)
        return kept

    def running(self) -> list[LeasedJob]:
        """For the watchdog, which is to see each batch's stop as it stands now."""
        running, now = super().running(), monotonic()
        for held in running:
            if isinstance(held, LeasedBatch):
                held.share_stops(now)
        return running

    def finish(self, outcome: Settlement) -> bool:
        if not isinstance(outcome.held, LeasedBatch):
            return super().finish(outcome)
        with self._lock:
            if outcome.held not in self._running:
                return False
            self._running.remove(outcome.held)
            self._running.update(outcome.held.members)
            timing = self._timed, self._busy_seconds  # only single jobs are reserved ahead, so only they are timed
            for part in outcome.parts:
                super().finish(part)
            self._timed, self._busy_seconds = timing
            return True
