"""The sliding window that holds a queue, a group or a shared limit to its rate."""

import math
from typing import NamedTuple

from jobgate.rules.catalog import Rate
from jobgate.rules.times import NEVER, SECOND, micros

UNLIMITED = 2**31
Window = list[tuple[int, int]]  # recent hand-outs, oldest first: when, and how many jobs


class Allowance(NamedTuple):
    jobs: int
    grows_at: int = NEVER  # when time alone will next raise it


def allowance(window: Window, rate: Rate | None, now: int) -> Allowance:
    """How many more jobs the rate lets out at this moment."""
    if rate is None:
        return Allowance(UNLIMITED)
    length = micros(rate.per_seconds)
    recent = [batch for batch in window if batch[0] > now - length]
    return Allowance(max(0, rate.jobs - sum(jobs for _, jobs in recent)), recent[0][0] + length if recent else NEVER)


def used(window: Window, rate: Rate | None, now: int) -> int:
    return sum(jobs for at, jobs in window if at > now - micros(rate.per_seconds)) if rate else 0


def allowed_within(window: Window, rate: Rate, now: int, span: int) -> int:
    """How many jobs the rate could let out from now until `span` has passed."""
    length, places, total = micros(rate.per_seconds), rate.jobs, 0
    # Each of the rate's places comes free one length after it was last used, and again after each further length.
    for used_at, jobs in [*reversed(window), (0, rate.jobs)]:
        taken, free_at = min(jobs, places), max(now, used_at + length)
        total += taken * max(0, math.ceil((now + span - free_at) / length))
        places -= taken
    return total


def with_handouts(window: Window, rate: Rate, jobs: int, now: int) -> Window:
    """Adds hand-outs to the window, and drops those that no longer count.

    Neighbours that are together within a hundredth of the rate are counted from the later one's time. That keeps the
    record to about 200 entries, never lets a job out early, and costs at most that hundredth.
    """
    since = now - micros(rate.per_seconds)
    # The spare second is for a gateway whose reading of the clock is a little behind this one's.
    kept = [batch for batch in window if batch[0] > since - SECOND]
    last_at, last_jobs = kept[-1] if kept else (0, 0)
    if last_at > since and last_jobs + jobs <= rate.jobs // 100:
        jobs += kept.pop()[1]
    return [*kept, (max(now, last_at), jobs)]


def counts_until(window: Window, rate: Rate | None) -> int:
    return window[-1][0] + micros(rate.per_seconds) if rate and window else 0
