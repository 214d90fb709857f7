"""Telling the jobs that were sent through SQS from native ones in the same queue, by the envelope in their metadata."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Text, func, select

from jobgate.rules.jobs import fifo_repeats
from jobgate.rules.jobs.job import Job
from jobgate.rules.jobs.transitions import SQS_ENVELOPE
from jobgate.store.jobs import idempotency
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx

_HAS_ENVELOPE = func.substr(jobs.c.metadata.cast(Text), 1, len(SQS_ENVELOPE)) == SQS_ENVELOPE
_MESSAGES = by_index(select(jobs.c.id).where(*by_ids(jobs), _HAS_ENVELOPE), "PRIMARY")
_WITH_METADATA = _MESSAGES.add_columns(jobs.c.metadata)


class _Envelope(msgspec.Struct):
    deduplication_id: str | None = None


class _Metadata(msgspec.Struct):
    sqs: _Envelope


def under_retention(tx: Tx, tenant: str, some: Collection[Job]) -> set[str]:
    """The ids of those whose expiry is a queue's retention. A native job's is its own, and so is a workflow's job's."""
    ids = [job.id for job in some if not job.workflow_id and _comes_from_a_retention(tx, job)]
    return {row.id for row in tx.rows(_MESSAGES, of_tenant=tenant, ids=ids)} if ids else set()


def _comes_from_a_retention(tx: Tx, job: Job) -> bool:
    return bool(tx.catalog.queue(job.tenant, job.dead_letter_source or job.queue).sqs.retention_seconds)


def forget_repeats(tx: Tx, tenant: str, purged: Collection[Job]) -> None:
    """Lets a FIFO queue take these messages again. One that has succeeded must still not be delivered twice."""
    since = tx.now() - fifo_repeats.WINDOW
    recent = {job.id: job for job in purged if job.group_key and job.state != "succeeded" and job.created_at > since}
    keys = set()
    for row in tx.rows(_WITH_METADATA, of_tenant=tenant, ids=recent) if recent else ():
        if deduplication_id := _deduplication_id(row.metadata):
            job = recent[row.id]
            sqs = tx.catalog.queue(tenant, job.queue).sqs
            key = fifo_repeats.key_of(job.queue, sqs, job.group_key, deduplication_id)
            keys.add((tenant, fifo_repeats.as_stored(key, sqs)))
    records = idempotency.find(tx, keys)
    idempotency.forget(tx, tenant, [key[1] for key, record in records.items() if record.jobs[0][0] in recent])


def _deduplication_id(metadata: str) -> str | None:
    try:
        return msgspec.json.decode(metadata, type=_Metadata).sqs.deduplication_id
    except (msgspec.DecodeError, RecursionError):  # a native producer wrote it
        return None
