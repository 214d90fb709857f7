"""Unique keys that are held for a time. Each is a record among the idempotency keys, and so outlives its job.

Its digest is the unique lock, which no idempotency key can have: that is made from parts with NUL between them.
"""

from collections.abc import Iterable

from jobgate.rules.jobs.job import Job, unique_lock
from jobgate.store.jobs import idempotency
from jobgate.store.jobs.idempotency import ANY_CONTENT, Record
from jobgate.store.transaction import Tx


def time_left(job: Job, now: int) -> int:
    return max(0, job.created_at + job.unique_for - now) if job.unique_for else 0


def record(job: Job, now: int) -> Record:
    return Record(*ANY_CONTENT, [(job.id, job.queue)], time_left(job, now))


def follow(tx: Tx, moved: Iterable[Job]) -> None:
    """Holds each job's key in its new queue too. It stays held in the old one, to which its producer may still send."""
    wanted = {
        (job.tenant, unique_lock(job.tenant, job.queue, job.unique_key)): record(job, tx.now())
        for job in moved
        if job.unique_key and time_left(job, tx.now())
    }
    if wanted:
        held = idempotency.find(tx, wanted)
        idempotency.insert(tx, {key: new for key, new in wanted.items() if key not in held})
