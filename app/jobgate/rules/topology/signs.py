"""What has been seen of a queue's jobs, from which its symptoms are told."""

from typing import NamedTuple

from msgspec import Struct

from jobgate.rules.catalog import Queue
from jobgate.rules.times import SECOND, micros
from jobgate.wire.groups import Hold


class Failing(NamedTuple):
    attempts: int
    code: str  # the commonest
    job_id: str


class Running(NamedTuple):
    since: int
    job_id: str


class GroupFront(NamedTuple):
    """The first job of a group that holds back an overdue one."""

    job_id: str
    state: str
    hold: Hold | None


class DeadLetters(NamedTuple):
    ready: int | None  # None if the queue has too many ready jobs to tell which of them are dead letters
    sources: list[str]  # those of the first and the last
    job_id: str | None

    def are_all_of(self, ready: int) -> bool:
        return len(self.sources) == 2 if self.ready is None else self.ready >= ready


class Signs(Struct, omit_defaults=True, gc=False):
    # What happened in the last five minutes, of which the queue was in use from `active_since`.
    succeeded: int = 0
    finished: int = 0
    active_since: int = 0
    failures: Failing | None = None
    refused: dict[str, int] | None = None  # by cause

    streak: Failing | None = None  # the failures since the last success, if some of their jobs are still being tried
    ready_since: int | None = None
    held_since: int | None = None  # by a group that is not paused
    paused_jobs: int = 0  # those that paused groups hold back
    dead_letters: DeadLetters | None = None
    # Looked for only in a queue that is behind.
    longest_running: Running | None = None
    group_front: GroupFront | None = None
    shared_limit: str | None = None  # one that it waits for

    @property
    def failure_rate(self) -> float | None:
        failed = self.failures.attempts if self.failures else 0
        return failed / (failed + self.succeeded) if failed or self.succeeded else None

    @property
    def due_since(self) -> int | None:
        return min(filter(None, (self.ready_since, self.held_since)), default=None)

    def longest_wait_seconds(self, now: int) -> float | None:
        return None if (since := self.due_since) is None else round(max(0, now - since) / SECOND, 3)


NO_SIGNS = Signs()


def is_overdue(settings: Queue, due_since: int | None, now: int) -> bool:
    if due_since is None or settings.paused or not settings.max_wait_seconds:
        return False
    return now - due_since > micros(settings.max_wait_seconds)
