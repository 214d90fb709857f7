"""The key by which a FIFO queue knows a repeat of an SQS message. It is kept among the idempotency keys."""

from jobgate.rules.catalog import SqsSettings
from jobgate.rules.jobs.job import digest
from jobgate.rules.times import MINUTE

WINDOW = 5 * MINUTE


def key_of(queue: str, sqs: SqsSettings, group: str | None, deduplication_id: str) -> str:
    scope = group if sqs.deduplication_scope == "messageGroup" else ""
    return digest("sqs", queue, sqs.created_at, scope, deduplication_id)


def as_stored(key: str, sqs: SqsSettings) -> str:
    """All of a queue's keys end when PurgeQueue empties it."""
    return digest(key, sqs.emptied_at) if sqs.emptied_at else digest(key)
