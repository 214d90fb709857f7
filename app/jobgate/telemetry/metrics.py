"""What this process has counted, and how the processes on one port add their counts up.

prometheus-client's own histograms take a lock and walk the buckets for each job, which at full speed would cost more
than an enqueue. Here a whole commit's times are sorted once, and that library only writes the text.
"""

import asyncio
import contextlib
import fcntl
import itertools
import time
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec
import structlog

from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import SECOND
from jobgate.service.gateway import Gateway

log = structlog.get_logger()
# A kind and its labels. A histogram's numbers are a count for each bucket, one for the overflow, and the sum.
Key = tuple[str | int, ...]
Series = dict[Key, list[float]]

MOST_QUEUES = 500
OTHER: QueueId = ("(other)", "(other)")  # no name can have brackets
OUTCOMES = ("succeeded", "retried", "failed", "cancelled")
LIMITS = {
    "jobs_timed_out": "Attempts that ended at their time limit.",
    "jobs_replaced": "Repeats that replaced a waiting job.",
    "group_delays": "Times that a worker delayed a whole group.",
    "log_lines": "Lines that were added to the histories of jobs.",
    "checkpoints": "Checkpoints that were saved.",
    "signals": "Signals that were stored, without repeats.",
    "jobs_expired": "Jobs that were still waiting at their expiry, or at the end of an SQS queue's retention.",
}
REQUEST_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 65)
JOB_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 900, 3600, 21600)
BATCH_BOUNDS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_JOB_MICROSECONDS = [round(bound * SECOND) for bound in JOB_BOUNDS]
_OF_QUEUE = {"jobs": 1 + len(OUTCOMES), "limits": len(LIMITS), "wait": len(JOB_BOUNDS) + 2, "run": len(JOB_BOUNDS) + 2}
_SHARE_SECONDS = 1
_decode = msgspec.msgpack.Decoder(list[tuple[Key, list[float]]]).decode


class Metrics:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._series: Series = {}
        self._queues: dict[QueueId, list[list[float]]] = {}
        self._file: Path | None = None
        self._inherited = [0.0, 0.0]
        gateway.db.on_commit.append(self._note_commit)
        for name, commits in (("enqueue", gateway.enqueues), ("work", gateway.worker_calls)):
            commits.on_batch = partial(self._observe, ("batch", name), BATCH_BOUNDS)

    def note_reply(self, method: str, route: str, status: int, seconds: float) -> None:
        self._observe(("request", method, route, status), REQUEST_BOUNDS, seconds)

    def _observe(self, key: Key, bounds: Sequence[float], value: float) -> None:
        """Adds a value to a histogram."""
        numbers = self._series.get(key) or self._series.setdefault(key, [0.0] * (len(bounds) + 2))
        numbers[bisect_left(bounds, value)] += 1
        numbers[-1] += value

    def _note_commit(self, effects: Effects) -> None:
        for queue, activity in effects.activity.items():
            jobs, limits, waits, runs = self._queues.get(queue) or self._start_queue(queue)
            jobs[0] += activity.enqueued
            jobs[1] += activity.succeeded
            jobs[2] += activity.retried
            jobs[3] += activity.failed
            jobs[4] += activity.cancelled
            limits[0] += activity.timed_out
            limits[1] += activity.replaced
            limits[2] += activity.group_delays
            limits[3] += activity.log_lines
            limits[4] += activity.checkpoints
            limits[5] += activity.signals
            limits[6] += activity.expired
            if activity.waits:
                _add_times(waits, sorted(activity.waits))
            if activity.runs:
                _add_times(runs, sorted(activity.runs))
        for (tenant, state), count in effects.workflows_ended.items():
            add_to(self._series, ("workflows", tenant, state), [count])

    def _start_queue(self, queue: QueueId) -> list[list[float]]:
        if len(self._queues) >= MOST_QUEUES:
            queue = OTHER
        if queue not in self._queues:
            self._queues[queue] = [self._series.setdefault((kind, *queue), [0.0] * n) for kind, n in _OF_QUEUE.items()]
        return self._queues[queue]

    def _own(self) -> Series:
        """Returns this process's numbers. A deleted queue's are dropped, which makes room for another's."""
        gateway = self._gateway
        for tenant, name in list(self._queues):
            if (tenant, name) != OTHER and not gateway.db.catalog.has_queue(tenant, name):
                del self._queues[tenant, name]
                for kind in _OF_QUEUE:
                    del self._series[kind, tenant, name]
        looks, cpu = self._inherited
        self._series["process",] = [looks + gateway.wakeups.looks_for_work, cpu + time.process_time()]
        self._series["now",] = [1, len(gateway.wakeups.parked.polls), gateway.redis.active]
        return self._series

    def totals(self) -> Series:
        """Adds up every process on this port. Each one's file only grows, so no total falls between two scrapes."""
        if self._file is None:
            return {key: list(numbers) for key, numbers in self._own().items()}
        self._publish(self._file)
        total: Series = {}
        others = [_read_others(file) for file in self._file.parent.glob("*.counts") if file != self._file]
        for key, numbers in itertools.chain(self._series.items(), *others):
            add_to(total, key, numbers)
        return total

    def _publish(self, file: Path) -> None:
        draft = file.with_suffix(".draft")
        try:
            draft.write_bytes(msgspec.msgpack.encode([(k, list(map(float, v))) for k, v in self._own().items()]))
            draft.replace(file)
        except OSError as error:
            log.warning("This process cannot share its metrics", file=str(file), cause=error.strerror)

    @contextlib.asynccontextmanager
    async def shared_through(self, folder: Path) -> AsyncIterator[None]:
        """Shares this process's numbers through a file. One that replaces another counts on from that one's file."""
        with _free_file(folder) as file:
            self._count_on_from(file)
            task = asyncio.create_task(self._keep_publishing(file))
            try:
                yield
            finally:
                task.cancel()
                self._publish(file)

    def _count_on_from(self, file: Path) -> None:
        self._file = file
        self._series.update(_read(file))
        self._inherited = self._series.get(("process",), self._inherited)
        for kind, *labels in list(self._series):
            if kind == "jobs":
                queue = str(labels[0]), str(labels[1])
                self._queues[queue] = [self._series[(part, *queue)] for part in _OF_QUEUE]

    async def _keep_publishing(self, file: Path) -> None:
        while True:
            self._publish(file)
            await asyncio.sleep(_SHARE_SECONDS)


@contextlib.contextmanager
def _unless_in_use(file: Path, mode: int) -> Iterator[bool]:
    """A process locks its file for as long as it lives. Gives False if another one has."""
    with file.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
            free = True
        except BlockingIOError:
            free = False
        yield free


@contextlib.contextmanager
def _free_file(folder: Path) -> Iterator[Path]:
    for file in (folder / f"{number}.counts" for number in itertools.count()):
        with _unless_in_use(file, fcntl.LOCK_EX) as free:
            if free:
                yield file
                return


def _read_others(file: Path) -> list[tuple[Key, list[float]]]:
    """Reads another process's numbers. One that has ended keeps its counters, and loses its gauges."""
    with _unless_in_use(file, fcntl.LOCK_SH) as ended:
        return [(key, numbers) for key, numbers in _read(file) if not (ended and key == ("now",))]


def _add_times(numbers: list[float], ordered: list[int]) -> None:
    done = 0
    while done < len(ordered):
        bucket = bisect_left(_JOB_MICROSECONDS, ordered[done])
        end = bisect_right(ordered, _JOB_MICROSECONDS[bucket], done) if bucket < len(JOB_BOUNDS) else len(ordered)
        numbers[bucket] += end - done
        done = end
    numbers[-1] += sum(ordered) / SECOND


def _read(file: Path) -> list[tuple[Key, list[float]]]:
    try:
        return _decode(file.read_bytes())
    except FileNotFoundError:
        return []


def add_to(series: Series, key: Key, numbers: Iterable[float]) -> None:
    series[key] = [a + b for a, b in zip(series[key], numbers, strict=True)] if key in series else list(numbers)
