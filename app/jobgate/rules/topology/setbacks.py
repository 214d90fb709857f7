"""What is remembered of a queue's failed attempts and refused jobs. It stays small, however many there are."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from jobgate.rules.times import MINUTE, SECOND

LATELY = 5 * MINUTE
STREAK = 5
_LATEST_KEPT, _CAUSES_KEPT, _OTHER_CAUSES = 10, 10, ""
# Each gateway writes its successes every few seconds, so until then another may know of a later one.
_SUCCESS_MAY_BE_UNWRITTEN = 5 * SECOND


class Failure(Struct, array_like=True, order=True, gc=False):
    at: int
    code: str
    job_id: str
    is_retried: bool


def minutes_lately(now: int) -> range:
    """The starts of the minutes that count as the last five, of which the present one is the last."""
    present = now // MINUTE * MINUTE
    return range(present - LATELY + MINUTE, present + 1, MINUTE)


class Setbacks(Struct, gc=False):
    """Either the failed attempts of one queue, or its refused jobs."""

    last_at: int = 0
    by_minute: dict[int, dict[str, int]] = {}  # how many there were of each cause
    latest: list[Failure] = []

    def count(self, at: int, cause: str, more: int = 1) -> None:
        self.last_at = max(self.last_at, at)
        causes = self.by_minute.setdefault(at // MINUTE * MINUTE, {})
        if cause not in causes and len(causes) >= _CAUSES_KEPT:
            cause = _OTHER_CAUSES
        causes[cause] = causes.get(cause, 0) + more

    def add_failures(self, failures: list[Failure]) -> None:
        for failure in failures:
            self.count(failure.at, failure.code)
        self._keep_latest(failures)

    def merge(self, other: "Setbacks") -> None:
        for minute, causes in other.by_minute.items():
            for cause, count in causes.items():
                self.count(minute, cause, count)
        self.last_at = max(self.last_at, other.last_at)
        self.by_minute = {start: some for start, some in self.by_minute.items() if start > self.last_at - LATELY}
        self._keep_latest(other.latest)

    def _keep_latest(self, failures: list[Failure]) -> None:
        self.latest = sorted([*self.latest, *failures])[-_LATEST_KEPT:]

    def lately(self, now: int) -> Counter[str]:
        total = Counter[str]()
        for minute, causes in self.by_minute.items():
            if minute > now - LATELY:
                total.update(causes)
        return total

    def streak(self, succeeded_at: int, now: int) -> list[Failure]:
        """The latest of the failures since the queue's last success, if they are enough to worry about."""
        since = [failure for failure in self.latest if failure.at > succeeded_at]
        return since if len(since) >= STREAK and now - succeeded_at > _SUCCESS_MAY_BE_UNWRITTEN else []


def retried_jobs(failures: Iterable[Failure]) -> list[str]:
    """A few ids, the latest first."""
    return list(dict.fromkeys(each.job_id for each in sorted(failures, reverse=True) if each.is_retried))[:STREAK]


def commonest(causes: Counter[str]) -> str:
    return max(causes, key=lambda cause: (cause != _OTHER_CAUSES, causes[cause]))
