"""A job's history: how its entries are numbered, which are kept, and which its row implies.

Entry 0 is `enqueued`, and the stored ones count from 1. A hand-out and an ack store none. Their entries are implied by
the row and take the next numbers. Whatever records something later stores them first, so no entry changes its number.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from jobgate.rules.jobs.job import FINISHED, Entry, Job, StoredKind
from jobgate.wire.fields import MAX_CHECKPOINTS, MAX_SIGNALS


class Cap(NamedTuple):
    first: int
    last: int


LOG_CAP, OTHER_CAP = Cap(100, 900), Cap(9, 190)  # with `enqueued`, the first ten
ERRORS_LISTED = 10


def cap_of(is_log: bool) -> Cap:
    return LOG_CAP if is_log else OTHER_CAP


def most_stored(last_entry: int | None) -> int:
    return min(last_entry or 0, sum(LOG_CAP) + sum(OTHER_CAP) + MAX_CHECKPOINTS + MAX_SIGNALS)


def enqueued(job: Job) -> Entry:
    return Entry(0, "enqueued", job.created_at, 0)


def implied(job: Job) -> list[Entry]:
    """The entries that follow the stored ones."""
    found, number = list[Entry](), (job.last_entry or 0) + 1
    if job.state in ("reserved", "succeeded") and job.lease_lines is None and job.leased_at:
        found.append(Entry(number, "started", job.leased_at, job.attempt, details=_json({"worker_id": job.worker_id})))
    if job.state in FINISHED and (job.state == "succeeded" or job.log_lines is None):
        kind: StoredKind = job.state  # type: ignore[assignment]
        found.append(Entry(number + len(found), kind, job.finished_at or 0, job.attempt))
    return found


def record(job: Job, kind: StoredKind, now: int, name: str = "", content: str | None = None, **details: object) -> None:
    """Call it before the job's state or attempt changes, and never once it has succeeded.

    `content` is the user's own text. `details` are fields of the entry that any reader may see.
    """
    store_implied(job)
    given = {field: value for field, value in details.items() if value is not None}
    _append(job, Entry(0, kind, now, job.attempt, name, content, _json(given) if given else None))


def record_error(job: Job, kind: StoredKind, now: int, code: str, content: str | None) -> None:
    """Records an entry that is also one of the job's `errors`."""
    store_implied(job)
    job.error_count = (job.error_count or 0) + 1
    _append(job, Entry(0, kind, now, job.attempt, code, content, error_number=job.error_count))


def record_lines(job: Job, lines: list[tuple[str, str]], now: int) -> None:
    """Takes each line's level and message."""
    store_implied(job)
    number, ordinal = job.last_entry or 0, job.log_lines or 0
    job.new_entries += tuple(
        Entry(number + place, "log", now, job.attempt, level, message, None, ordinal + place)
        for place, (level, message) in enumerate(lines, 1)
    )
    job.last_entry, job.log_lines = number + len(lines), ordinal + len(lines)


def record_saved(job: Job, kind: StoredKind, values: Mapping[str, str], now: int, **details: object) -> range:
    """Records checkpoints or signals, which count towards no cap. Returns their numbers."""
    store_implied(job)
    first, more = (job.last_entry or 0) + 1, _json(details) if details else None
    job.new_entries += tuple(
        Entry(number, kind, now, job.attempt, *named, more) for number, named in enumerate(values.items(), first)
    )
    job.last_entry, job.saves = first + len(values) - 1, (job.saves or 0) + len(values)
    return range(first, first + len(values))


def store_implied(job: Job) -> None:
    for entry in implied(job):
        _append(job, entry)
        if entry.kind == "started":
            job.lease_lines = 0
    job.log_lines = job.log_lines or 0


def _append(job: Job, entry: Entry) -> None:
    job.last_entry = number = (job.last_entry or 0) + 1
    job.new_entries += (entry._replace(number=number, ordinal=number - (job.log_lines or 0) - (job.saves or 0)),)


def _json(details: object) -> str:
    return msgspec.json.encode(details).decode()
