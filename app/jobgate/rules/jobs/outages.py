"""What a lease's holder is owed after a time in which it could not extend."""

from collections.abc import Sequence
from typing import NamedTuple

from jobgate.rules.jobs.attempts import lease_end
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import SECOND

_SHORTEST = 2 * SECOND
_MOST_KEPT = 10


class Outage(NamedTuple):
    start: int
    end: int


def with_gap(outages: list[Outage], last_seen: int, now: int) -> list[Outage]:
    """Adds the time since the database was last seen to take writes, if that is long enough to count."""
    outages = [outage for outage in outages if outage.end <= now + _SHORTEST]  # the clock may have been set back
    if now - last_seen < _SHORTEST:
        return outages
    if outages and outages[-1].end == last_seen:
        return [*outages[:-1], Outage(outages[-1].start, now)]
    return [*outages, Outage(last_seen, now)][-_MOST_KEPT:]


def make_up_for(job: Job, outages: Sequence[Outage]) -> None:
    """A lease lasts beyond an outage's end for as long as its holder was shut out, up to the lease's own length.

    It still ends at the job's time limit.
    """
    for outage in outages:
        if job.state == "reserved" and job.due_at and job.lease_length and job.due_at > outage.start:
            shut_out = outage.end - max(outage.start, job.due_at - job.lease_length)
            if shut_out >= _SHORTEST:
                owed_until = outage.end + min(shut_out, job.lease_length)
                job.due_at = lease_end(max(job.due_at, owed_until), job.times_out_at)
