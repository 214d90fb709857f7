"""Calls that wait: for jobs to reserve, for a job to finish, or for events. None of them holds a connection."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from jobgate.rules.access import Caller
from jobgate.rules.jobs.accepts import Accepts, takes
from jobgate.rules.jobs.job import Handout, JobKind, QueueId

K = TypeVar("K", bound=Hashable)


class Peer:
    """The other end of a connection."""

    __slots__ = ("_is_closed", "_left", "address", "on_gone")

    def __init__(self, address: str, is_closed: Callable[[], bool] = bool) -> None:
        self.address = address
        self._left, self._is_closed = False, is_closed
        self.on_gone: Callable[[], object] | None = None

    def is_gone(self) -> bool:
        return self._left or self._is_closed()

    def leave(self) -> None:
        self._left = True
        if self.on_gone:
            self.on_gone()


class Waiter:
    __slots__ = ("_alarm", "_deadline", "_woken", "caller", "peer", "position")

    def __init__(self, caller: Caller, peer: Peer, seconds: float) -> None:
        self.caller, self.peer = caller, peer
        self.position = 0  # in the event feed, or the revision of the job whose history it follows
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._woken = False
        self._alarm: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self._woken = True
        self._ring()

    def dismiss(self) -> None:
        self._deadline = 0
        self._ring()

    def _ring(self) -> None:
        if self._alarm and not self._alarm.done():
            self._alarm.set_result(None)

    async def sleep(self) -> bool:
        """True if there is reason to look again, even one given before this call; False when the wait is over."""
        loop = asyncio.get_running_loop()
        left = self._deadline - loop.time()
        if not self._woken and left > 0 and not self.peer.is_gone():
            self._alarm, self.peer.on_gone = loop.create_future(), self._ring
            timer = loop.call_later(left, self._ring)
            try:
                await self._alarm
            finally:
                timer.cancel()
                self._alarm = self.peer.on_gone = None
        again, self._woken = self._woken and left > 0 and self._deadline > 0 and not self.peer.is_gone(), False
        return again


class Poll(Waiter):
    """`owed` lists the jobs that it has been woken for, and `reserving` those that it has gone to reserve.

    If it leaves without them, another poll is woken instead.
    """

    __slots__ = ("accepts", "max_jobs", "owed", "queues", "reserving")

    def __init__(self, caller: Caller, peer: Peer, seconds: float, queues: Sequence[str], accepts: Accepts, most: int):
        super().__init__(caller, peer, seconds)
        self.queues = [(caller.tenant, queue) for queue in queues]
        self.accepts, self.max_jobs = accepts, most
        self.owed: list[tuple[QueueId, JobKind]] = []
        self.reserving: list[tuple[QueueId, JobKind]] = []


class ParkedPolls:
    """Wakes as many polls as there are jobs for, those that have waited longest first."""

    def __init__(self) -> None:
        self.polls: set[Poll] = set()
        self._by_queue: dict[QueueId, dict[Accepts, dict[Poll, None]]] = {}

    def watched(self) -> set[QueueId]:
        return set(self._by_queue)

    def park(self, poll: Poll) -> None:
        """Called before each reserve, so that a job that arrives during it is not missed."""
        self.polls.add(poll)
        for queue in poll.queues:
            self._by_queue.setdefault(queue, {}).setdefault(poll.accepts, {})[poll] = None
        poll.reserving += poll.owed
        poll.owed.clear()

    def leave(self, poll: Poll, got: Sequence[Handout]) -> None:
        self.polls.discard(poll)
        self._unpark(poll)
        if poll.reserving or poll.owed:
            tenant = poll.caller.tenant
            missed = Counter(poll.reserving) - Counter(((tenant, job.queue), (job.type, job.version)) for job in got)
            for (queue, kind), count in (missed + Counter(poll.owed)).items():
                self.offer(queue, kind, count)

    def offer(self, queue: QueueId, kind: JobKind, count: int) -> int:
        """Returns how many of the jobs a poll was woken for."""
        left = count
        for accepts, alike in list(self._by_queue.get(queue, {}).items()):
            while left > 0 and alike and takes(accepts, kind):
                poll = next(iter(alike))
                share = min(left, poll.max_jobs - len(poll.owed))
                poll.owed += [(queue, kind)] * share
                left -= share
                if len(poll.owed) >= poll.max_jobs:
                    self._unpark(poll)
                poll.wake()
        return count - left

    def _unpark(self, poll: Poll) -> None:
        for queue in poll.queues:
            by_accepts = self._by_queue.get(queue, {})
            if poll in (alike := by_accepts.get(poll.accepts, {})):
                del alike[poll]
                if not alike:
                    del by_accepts[poll.accepts]
                if not by_accepts:
                    del self._by_queue[queue]


class Watchers(Generic[K]):
    """Calls that wait for something about one key: a job's id, or a tenant."""

    def __init__(self) -> None:
        self.by_key: dict[K, set[Waiter]] = {}

    def __iter__(self) -> Iterator[Waiter]:
        return (waiter for waiters in self.by_key.values() for waiter in waiters)

    def wake(self, keys: Iterable[K]) -> None:
        for key in keys:
            for waiter in self.by_key.get(key, ()):
                waiter.wake()

    @contextmanager
    def watching(self, key: K, waiter: Waiter) -> Iterator[None]:
        self.by_key.setdefault(key, set()).add(waiter)
        try:
            yield
        finally:
            self.by_key[key].discard(waiter)
            if not self.by_key[key]:
                del self.by_key[key]
