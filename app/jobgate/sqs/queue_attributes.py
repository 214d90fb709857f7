"""Translates between an SQS queue's URL, ARN and attributes and a Jobgate queue's name and settings."""

import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from jobgate.rules.catalog import Backoff, Queue, SqsSettings
from jobgate.rules.errors import quoted
from jobgate.rules.times import SECOND
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.requests import MAX_RETENTION_SECONDS, QueueAttributes
from jobgate.store.jobs.availability import LONGEST_DELAY, Availability

ACCOUNT = "000000000000"
# A visibility timeout of 0 is stored as the shortest lease, and a receive ends such a lease at once.
SHORTEST_LEASE = 0.1

_NEW_NAME = re.compile(r"[\w-]{1,80}|[\w-]{1,75}\.fifo", re.ASCII)
_SETTINGS = {
    "delay_seconds": "delay_seconds",
    "receive_message_wait_time_seconds": "wait_seconds",
    "maximum_message_size": "max_message_bytes",
    "message_retention_period": "retention_seconds",
}
_FIFO_SETTINGS = {
    "content_based_deduplication": "deduplicate_by_content",
    "deduplication_scope": "deduplication_scope",
    "fifo_throughput_limit": "throughput_limit",
}
_ECHOED = {"redrive_allow_policy", "kms_data_key_reuse_period_seconds"}
_UNSUPPORTED = {"Policy", "KmsMasterKeyId"}
_MAY_BE_ABSENT = _UNSUPPORTED | {field.alias for field in QueueAttributes.model_fields.values()}


def is_fifo(name: str) -> bool:
    return name.endswith(".fifo")


def url(origin: str, name: str) -> str:
    return f"{origin}/{ACCOUNT}/{name}"


def arn(region: str, name: str) -> str:
    return f"arn:aws:sqs:{region}:{ACCOUNT}:{name}"


def name_in(address: str) -> str:
    """Returns the queue's name from its URL, its ARN or the name itself."""
    return re.split("[/:]", address.strip().rstrip("/"))[-1]


def new_queue(name: str, given: QueueAttributes, now: int) -> Queue:
    """Makes a queue with SQS's defaults: a message is retried at once and without end, until deleted or expired."""
    if not _NEW_NAME.fullmatch(name):
        raise invalid("A queue's name is 1 to 80 letters, digits, '_' and '-', and a FIFO queue's ends with .fifo.")
    if is_fifo(name) != bool(given.fifo_queue):
        raise invalid("A FIFO queue needs both a name that ends with .fifo and the attribute FifoQueue set to true.")
    return Queue(
        lease_seconds=30,
        max_attempts=-1,
        retry=Backoff(initial_seconds=0),
        group_concurrency=1 if is_fifo(name) else None,
        sqs=SqsSettings(created_at=now, modified_at=now, emptied_at=now, retention_seconds=4 * 86400),
    )


def read_attributes(sent: Mapping[str, str]) -> QueueAttributes:
    """Validates a request's attributes. Unsupported ones are refused unless empty, as provisioning tools send them."""
    if refused := [name for name in _UNSUPPORTED if sent.get(name)]:
        raise SqsError("InvalidAttributeName", f"Jobgate does not support the attribute {min(refused)}. Leave it out.")
    try:
        given = QueueAttributes.model_validate({name: sent[name] for name in sent.keys() - _UNSUPPORTED})
    except ValidationError as errors:
        error = errors.errors()[0]
        name = quoted(".".join(map(str, error["loc"])))
        if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
            raise SqsError("InvalidAttributeName", f"{name} is not an attribute that can be set.") from None
        raise SqsError("InvalidAttributeValue", f"The attribute {name} is invalid: {error['msg']}.") from None
    if given.sqs_managed_sse_enabled:
        raise SqsError("InvalidAttributeValue", "SqsManagedSseEnabled must be false. Encrypt the database instead.")
    return given


def with_attributes(name: str, queue: Queue, given: QueueAttributes, existing: Mapping[str, Queue]) -> Queue:
    if given.fifo_queue not in (None, is_fifo(name)):
        raise SqsError("InvalidAttributeValue", "FifoQueue follows from the queue's name, and cannot be changed.")
    if not is_fifo(name) and (refused := given.model_fields_set & _FIFO_SETTINGS.keys()):
        attribute = QueueAttributes.model_fields[min(refused)].alias
        raise SqsError("InvalidAttributeName", f"The attribute {attribute} is only for FIFO queues.")
    settings = _SETTINGS | _FIFO_SETTINGS
    changes = {settings[field]: getattr(given, field) for field in given.model_fields_set & settings.keys()}
    queue = replace(queue, sqs=replace(queue.sqs, **changes, echoed=_echoed(queue, given)))
    if given.visibility_timeout is not None:
        queue = replace(queue, lease_seconds=given.visibility_timeout or SHORTEST_LEASE)
    if policy := given.redrive_policy:
        target = name_in(policy.dead_letter_target_arn)
        if target not in existing:
            raise invalid(f"The RedrivePolicy's dead-letter queue {quoted(target)} does not exist. Create it first.")
        if is_fifo(target) != is_fifo(name):
            raise invalid("A queue and its dead-letter queue must both be FIFO queues, or both standard ones.")
        return replace(queue, dead_letter_queue=target, max_attempts=policy.max_receive_count)
    if "redrive_policy" in given.model_fields_set and queue.dead_letter_queue:
        return replace(queue, dead_letter_queue=None, max_attempts=-1)
    return queue


def _echoed(queue: Queue, given: QueueAttributes) -> dict[str, str]:
    sent = queue.sqs.echoed | given.model_dump(include=_ECHOED, by_alias=True, exclude_unset=True)
    return {attribute: _as_text(value) for attribute, value in sent.items() if value is not None}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def may_delay(queue: Queue, now: int) -> bool:
    """Whether the queue's own `DelaySeconds`, as it is or as it was, may be holding messages back."""
    sqs = queue.sqs
    return bool(sqs.delay_seconds) or (sqs.created_at < sqs.modified_at > now - LONGEST_DELAY)


def attributes_of(name: str, queue: Queue, counts: Availability, region: str, asked: Sequence[str]) -> dict[str, str]:
    sqs = queue.sqs
    known: dict[str, object] = {
        "ApproximateNumberOfMessages": counts.available,
        "ApproximateNumberOfMessagesNotVisible": counts.reserved,
        "ApproximateNumberOfMessagesDelayed": counts.later,
        "CreatedTimestamp": sqs.created_at // SECOND,
        "LastModifiedTimestamp": sqs.modified_at // SECOND,
        "QueueArn": arn(region, name),
        "VisibilityTimeout": int(queue.lease_seconds),
        "DelaySeconds": sqs.delay_seconds,
        "MaximumMessageSize": sqs.max_message_bytes,
        "MessageRetentionPeriod": sqs.retention_seconds or MAX_RETENTION_SECONDS,
        "ReceiveMessageWaitTimeSeconds": sqs.wait_seconds,
        "SqsManagedSseEnabled": False,
        **sqs.echoed,
    }
    if queue.dead_letter_queue:
        target = arn(region, queue.dead_letter_queue)
        known["RedrivePolicy"] = {"deadLetterTargetArn": target, "maxReceiveCount": queue.max_attempts}
    if is_fifo(name):
        known["FifoQueue"] = True
        known["ContentBasedDeduplication"] = sqs.deduplicate_by_content
        known["DeduplicationScope"] = sqs.deduplication_scope
        known["FifoThroughputLimit"] = sqs.throughput_limit
    named = {each for each in asked if each.lower() != "all"}
    if unknown := named - known.keys() - _MAY_BE_ABSENT:
        raise SqsError("InvalidAttributeName", f"{quoted(min(unknown))} is not an attribute of a queue.")
    return {
        attribute: _as_text(value) for attribute, value in known.items() if attribute in named or named != set(asked)
    }
