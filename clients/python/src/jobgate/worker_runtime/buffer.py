"""The jobs that a worker holds, and its unsent settlements. Shared by its threads; no I/O."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from jobgate.transport.calls import Transport
from jobgate.worker_runtime.config import MAX_BATCH, RunConfig
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import LARGEST_RESULT, Settlement, settlement, with_log

_AHEAD_SECONDS = 0.1  # jobs are reserved ahead only if they should start within this long
_STALE_SECONDS = 0.5  # and given back if they have not after this long
_SHORT_LIMIT_SECONDS = 10  # a time limit under this would lose too much of itself to that wait
_RENEW_SECONDS = 2.0  # at the latest, since a renewal is also how a cancel arrives
_REPORT_SECONDS = 0.25  # while there is new progress or a new log line
_LOG_CHARACTERS = 512 * 1024  # in one round of renewals, so that logs hold up no lease
_SETTLE_DELAY_SECONDS = 0.05  # how long a settlement waits for a reserve that could carry it


class TopUp(NamedTuple):
    """A reserve for a batch that is not full."""

    wanted: int
    accepts: list[dict[str, Any]]


class JobBuffer:
    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._lock = threading.RLock()
        self._work, self._room = threading.Condition(self._lock), threading.Condition(self._lock)
        self._waiting: deque[LeasedJob] = deque()
        self._running: set[LeasedJob] = set()
        self._unsent: deque[Settlement] = deque()
        self._unsent_since = self._paused_until = self._busy_seconds = 0.0
        self._ahead = self._timed = 0
        self._may_prefetch = True
        self.successes = 0
        self.stopping = False  # no job may start
        self.complete = False  # no job will arrive
        self.parked = False
        self.settling = False  # what `due` gave has no answer yet
        self.wakeups: SimpleQueue[None] = SimpleQueue()  # wakes the poller; safe in a signal handler
        self.on_work: Callable[[], object] = lambda: None

    def stop(self) -> None:
        self.stopping = True
        self.wakeups.put(None)

    def wake_all(self) -> None:
        with self._lock:
            self._work.notify_all()
            self._room.notify_all()
        self.on_work()

    @property
    def held(self) -> int:
        with self._lock:
            return len(self._waiting) + len(self._running)

    def running(self) -> list[LeasedJob]:
        with self._lock:
            return list(self._running)

    @property
    def idle(self) -> bool:
        with self._lock:
            return not (self._waiting or self._running or self._unsent or self.settling)

    @property
    def over(self) -> bool:
        return self.stopping or (self.complete and not self._waiting)

    def wait_for_room(self, ahead: bool) -> int:
        """How many jobs to ask for, or 0 when the worker is stopping.

        Without `ahead` the poll may park, so it needs a free place. A busy worker's would take back what it releases.
        """
        config = self._config
        with self._lock:
            while not self.stopping:
                if (rest := self._paused_until - monotonic()) > 0:
                    self._room.wait(rest)
                    continue
                self._adapt()
                if self._has_room() and (ahead or self.held < config.concurrency):
                    most = config.concurrency + (self._ahead if ahead else 0)
                    if config.max_jobs:
                        most = min(most, config.max_jobs - self.successes)
                    return min(most - self.held, MAX_BATCH)
                self._room.wait()
            return 0

    def _has_room(self) -> bool:
        held, config = len(self._waiting) + len(self._running), self._config
        return held < config.concurrency + self._ahead // 2 and not (
            config.max_jobs and held + self.successes >= config.max_jobs
        )

    def _adapt(self) -> None:
        """Starts from none and grows by steps, so a job that kills its process takes few others' attempts along."""
        if not self._may_prefetch:
            self._ahead = 0
        elif self._timed:
            fit = self._config.concurrency * _AHEAD_SECONDS * self._timed / max(self._busy_seconds, 1e-6)
            self._ahead = min(int(fit), 4 * self._ahead + 2, self._config.prefetch)
            self._timed, self._busy_seconds = 0, 0.0

    def receive(self, jobs: list[dict[str, Any]], rate_limited: bool, transport: Transport) -> None:
        """A hand-out counts against a rate limit even if the job is released, so none is spent ahead."""
        now = monotonic()
        short_limit = any(0 < (fields.get("timeout_seconds") or 0) < _SHORT_LIMIT_SECONDS for fields in jobs)
        with self._lock:
            self._may_prefetch = not (rate_limited or short_limit)
            self._waiting.extend([LeasedJob(fields, now, now, transport=transport) for fields in jobs])
            self._work.notify(len(jobs))
        self.on_work()
        self.wakeups.put(None)

    def top_ups(self) -> Iterable[TopUp]:
        """What to ask for next. Go through all of it after each `receive`."""
        return ()

    def take(self, block: bool) -> LeasedJob | None:
        with self._lock:
            while not self.over:
                has_place = len(self._running) < self._config.concurrency
                if self._waiting and has_place and (now := monotonic()) >= self._paused_until:
                    held = self._waiting.popleft()
                    held.started_at = now
                    self._running.add(held)
                    return held
                if not block:
                    break
                self._work.wait()
            return None

    def finish(self, outcome: Settlement) -> bool:
        """False if the job has had an outcome already, as when a handler ends after it was given up."""
        held, now = outcome.held, monotonic()
        with self._lock:
            if held not in self._running:
                return False
            self._running.remove(held)
            self._timed += 1
            self._busy_seconds += now - held.started_at
            if not self._unsent:
                self._unsent_since = now
                if self.parked or self.stopping or self.complete:
                    self.wakeups.put(None)
            if held.progress is not held.reported and not held.lost:
                self._unsent.append(settlement("extend", held, progress=held.progress))
            if held.lines is not None:
                held.lines.close()
            self._unsent.append(with_log(outcome) if held.lines else outcome)
            if outcome.verb == "ack":
                self.successes += 1
                if self.successes == self._config.max_jobs:
                    self.stop()
            elif outcome.verb == "fail" and self._config.sleep:
                self._paused_until = now + self._config.sleep
            if self._has_room():
                self._room.notify()
            return True

    def uncount_success(self) -> None:
        """For an ack that the gateway has refused."""
        with self._lock:
            self.successes -= 1
            self._room.notify()

    def add_unsent(self, items: Sequence[Settlement]) -> None:
        with self._lock:
            self._unsent.extendleft(reversed(items))

    def take_unsent(self, most: int = MAX_BATCH) -> list[Settlement]:
        taken: list[Settlement] = []
        size = 0
        with self._lock:
            while self._unsent and len(taken) < most:
                size += len(self._unsent[0].text)
                if taken and size > LARGEST_RESULT // 4:  # a character may take four bytes
                    break
                taken.append(self._unsent.popleft())
        return taken

    def due(self) -> list[Settlement]:
        """What should be sent now: renewals, and settlements that no reserve has taken along."""
        now = monotonic()
        with self._lock:
            released = self._release_stale(now)
            renewals, log_room = [], _LOG_CHARACTERS
            for held in self._leased():
                progress = held.progress if held.progress is not held.reported else None
                logs = log_room > 0 and held.lines
                every = min(held.fields["lease_seconds"] / 3, _REPORT_SECONDS if progress or logs else _RENEW_SECONDS)
                if now - held.renewed_at >= every and not held.lost:
                    renewals.append(settlement("extend", held, **({"progress": progress} if progress else {})))
                    if logs:
                        renewals[-1] = with_log(renewals[-1])
                        log_room -= len(renewals[-1].text)
                    held.renewed_at, held.reported = now, progress or held.reported
            self.add_unsent(renewals)
            late = now - self._unsent_since > _SETTLE_DELAY_SECONDS
            items = self.take_unsent() if late or renewals or released or self.parked or self.over else []
            self.settling = bool(items)
            return items

    def _leased(self) -> Iterable[LeasedJob]:
        """The jobs whose leases are renewed."""
        return self._running

    def _release_stale(self, now: float) -> bool:
        stale = []
        while self._waiting:
            first = self._waiting[0]
            fresh = now - first.renewed_at < min(_STALE_SECONDS, first.fields["lease_seconds"] / 3)
            starts_now = len(self._running) < self._config.concurrency
            if (fresh or starts_now) and not self.stopping and now >= self._paused_until:
                break
            stale.append(settlement("release", self._waiting.popleft()))
        if stale:
            self._unsent.extend(stale)
            self._ahead = self._timed = 0
            self._busy_seconds = 0.0
            self._room.notify()
        elif self._waiting and self._paused_until and now >= self._paused_until:
            self._paused_until = 0
            self.wake_all()
        return bool(stale)
