"""The change from ready to reserved, written a column at a time for all the jobs of a claim."""

import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct
from sqlalchemy import Connection

from jobgate.rules.handout import Handout
from jobgate.rules.job import QueueId
from jobgate.rules.times import as_seconds, rfc3339
from jobgate.store.ready import Ready
from jobgate.store.transaction import Conflict, Tx


class Share(Struct):
    """The jobs that go to one worker, which are locked and have their payloads."""

    jobs: Sequence[Ready]
    length: int
    worker_id: str
    instance: str


def grant(tx: Tx, queue: QueueId, shares: Sequence[Share], now: int) -> list[list[Handout]]:
    """Each job uses an attempt and gets a new token. Returns the hand-outs of each share."""
    jobs = [job for share in shares for job in share.jobs]
    tokens = secrets.token_bytes(16 * len(jobs)).hex(" ", 16).split()
    _write(tx, shares, jobs, tokens, now)
    _count(tx, queue, jobs, now)
    tx.effects.next_due = min(tx.effects.next_due, now + min(share.length for share in shares))
    name, most_attempts, unused = queue[1], tx.catalog.queue(*queue).max_attempts, iter(tokens)
    granted = []
    for share in shares:
        seconds, ends = as_seconds(share.length), rfc3339(now + share.length)
        granted.append(
            [
                Handout(
                    job.id,
                    name,
                    job.type,
                    job.version,
                    Raw(job.payload or "null"),
                    Raw(job.metadata or "{}"),
                    job.attempt + 1,
                    job.max_attempts or most_attempts,
                    job.group_key,
                    job.traceparent,
                    rfc3339(job.created_at),
                    token,
                    seconds,
                    ends,
                )
                for job, token in zip(share.jobs, unused, strict=False)
            ]
        )
    return granted


def _write(tx: Tx, shares: Sequence[Share], jobs: list[Ready], tokens: list[str], now: int) -> None:
    terms = [(share.length, now + share.length, share.worker_id, share.instance) for share in shares]
    for_each_job = [term for share, term in zip(shares, terms, strict=True) for _ in share.jobs]
    names = ("lease_length", "due_at", "worker_id", "worker_instance")
    new: dict[str, Sequence[Any]] = {
        "state": ["reserved"] * len(jobs),
        "attempt": [job.attempt + 1 for job in jobs],
        "lease_token": tokens,
        "lease_ended_by": [None] * len(jobs),
        "leased_at": [now] * len(jobs),
        "unique_lock": [job.lasting_lock for job in jobs],
        **dict(zip(names, zip(*for_each_job, strict=True), strict=True)),
    }
    ids, revisions = [job.id for job in jobs], [job.revision for job in jobs]

    def write(connection: Connection) -> None:
        if tx.dialect.update_jobs(connection, ids, revisions, new) != len(jobs):
            raise Conflict

    tx.hold_back(write)


def _count(tx: Tx, queue: QueueId, jobs: list[Ready], now: int) -> None:
    effects = tx.effects
    for kind, count in Counter([(job.type, job.version) for job in jobs]).items():
        effects.left[(*queue, *kind, "ready")] += count
        effects.entered[(*queue, *kind, "reserved")] += count
    effects.activity[queue].waits += [max(0, now - job.run_at) for job in jobs]
