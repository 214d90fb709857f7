"""What a durable job saves: its checkpoints and its signals.

Each is an entry with no `ordinal`, so it shows in the history and no cap pushes it out. The job's row has the totals,
so saving one never reads the others. Each also changes that row, whose `revision` therefore puts a signal and a release
in order: whichever commits second has seen the first, and no wake-up is lost.
"""

from collections.abc import Mapping
from typing import NamedTuple

from jobgate.rules.errors import Problem, invalid_field, quoted
from jobgate.rules.jobs import history, transitions
from jobgate.rules.jobs.job import FINISHED, Job
from jobgate.wire.fields import MAX_CHECKPOINTS, MAX_SAVED_BYTES, MAX_SIGNALS

MAY_SLEEP = ("delayed", "blocked")  # a group whose limit is lowered may block a job that is asleep


class Saved(NamedTuple):
    """A checkpoint or a signal, without its value."""

    number: int  # of its entry
    size: int  # of its name and its value, in bytes


def waiting_for(job: Job) -> str | None:
    return job.waiting_for if job.state in MAY_SLEEP else None


def check_room(job: Job, values: Mapping[str, str], saved: Mapping[str, Saved]) -> None:
    """`saved` has at least those of the job's checkpoints that `values` would replace."""
    if (count := (job.checkpoint_count or 0) + len(values.keys() - saved.keys())) > MAX_CHECKPOINTS:
        detail = f"The job would have {count} checkpoints, and the limit is {MAX_CHECKPOINTS}. Reuse a name in a loop."
        raise invalid_field("/checkpoints", detail, "too_large")
    freed = sum(saved[name].size for name in values if name in saved)
    _check_size(job, sum(_size(*each) for each in values.items()) - freed, "/checkpoints")


def save_checkpoints(job: Job, values: Mapping[str, str], saved: dict[str, Saved], now: int) -> list[int]:
    """`check_room` must have passed. Keeps `saved` up to date, and returns the numbers of the entries it replaces."""
    replaced = [saved[name] for name in values if name in saved]
    for name, number in zip(values, history.record_saved(job, "checkpoint", values, now), strict=True):
        saved[name] = Saved(number, _size(name, values[name]))
    job.checkpoint_count = (job.checkpoint_count or 0) + len(values) - len(replaced)
    job.saved_size = (job.saved_size or 0) + sum(saved[name].size for name in values) - sum(x.size for x in replaced)
    return [each.number for each in replaced]


def signal(job: Job, name: str, value: str, others: int, by: str, now: int) -> None:
    """Gives the job a signal whose name is not among the `others` that it has."""
    if job.state in FINISHED:
        raise Problem("wrong_state", f"The job is {job.state}, so it takes no new signal such as {quoted(name)}.")
    if others >= MAX_SIGNALS:
        raise Problem("too_large", f"The job already has {MAX_SIGNALS} signals, which is the limit.")
    _check_size(job, size := _size(name, value), "/value")
    history.record_saved(job, "signal", {name: value}, now, key_name=by)
    job.saved_size = (job.saved_size or 0) + size
    if waiting_for(job) == name:
        job.waiting_for = None
        transitions.wait_until(job, now, now)


def start_over(job: Job) -> None:
    if job.saved_size:
        job.checkpoint_count = job.saved_size = None
        job.report("started_over")


def _size(name: str, value: str) -> int:
    return len(name.encode()) + len(value.encode())


def _check_size(job: Job, more: int, pointer: str) -> None:
    if (size := (job.saved_size or 0) + more) > MAX_SAVED_BYTES:
        detail = (
            f"The job's checkpoints and signals would be {size} bytes, and the limit is {MAX_SAVED_BYTES}. "
            "Store large data elsewhere and save a reference."
        )
        raise invalid_field(pointer, detail, "too_large")
