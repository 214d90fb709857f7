"""Turns an SQS message into a job and a job into a message, with the checks and digests that SQS specifies."""

import base64
import contextlib
import re
from collections.abc import Mapping, Sequence
from hashlib import md5, sha256
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec
from pydantic import BaseModel, ValidationError

from jobgate.rules import documents
from jobgate.rules.catalog import Queue
from jobgate.rules.errors import Problem, quoted
from jobgate.rules.jobs import fifo_repeats
from jobgate.rules.jobs.job import Handout
from jobgate.rules.times import SECOND, to_datetime
from jobgate.sqs.errors import SqsError, invalid, missing
from jobgate.sqs.queue_attributes import ACCOUNT, arn, is_fifo
from jobgate.sqs.requests import MAX_MESSAGE_BYTES, MessageAttribute, MessageAttributes, NewMessage, ReceiveMessage
from jobgate.wire.fields import KIB
from jobgate.wire.jobs import NewJob

# Attributes are kept in the job's metadata, which a reserve or a listing reads for up to a thousand jobs at once.
MAX_ATTRIBUTE_BYTES = 64 * KIB
# The attribute that gives a field of the job, with the field's default and the attribute's data type.
_JOB_FIELDS = {"jobgate.type": ("type", "sqs.message", "String"), "jobgate.version": ("version", 1, "Number")}
_HANDLE = re.compile(r"([0-9a-f]{32}):([0-9a-f]{32}):(\d{1,18}):(.+)", re.ASCII)
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NAME = re.compile(r"(?!aws\.|amazon\.)[\w-]+(\.[\w-]+)*", re.IGNORECASE)
_DATA_TYPE = re.compile(r"(String|Number|Binary)(\..+)?")
_NUMBER = re.compile(r"[+-]?(\d{1,200}(\.\d{0,200})?|\.\d{1,200})([eE][+-]?\d{1,3})?", re.ASCII)
_EVERYTHING = {"All", "*", ".*", "ALL"}

_Attributes = Mapping[str, MessageAttribute] | Mapping[Literal["AWSTraceHeader"], MessageAttribute]


class _Envelope(BaseModel):
    """What a message has besides its body."""

    attributes: MessageAttributes = {}
    trace_header: str | None = None
    deduplication_id: str | None = None
    group_id: str | None = None


class _Metadata(BaseModel):
    """Even an empty envelope is stored, since it is what tells a message from a native job."""

    sqs: _Envelope


class ReceiptHandle(NamedTuple):
    job_id: str
    lease_token: str
    received_at: int


def read_handle(text: str, queue: str) -> ReceiptHandle:
    match = _HANDLE.fullmatch(text)
    if not match or match[4] != queue:
        raise SqsError("ReceiptHandleIsInvalid", "The receipt handle is not one that this queue gave out.")
    return ReceiptHandle(match[1], match[2], int(match[3]))


def checked_size(message: NewMessage) -> int:
    """Checks what does not depend on the queue, and gives the bytes that count towards SQS's limits."""
    if not message.message_body:
        raise missing("MessageBody")
    if NOT_XML.search(message.message_body):
        raise SqsError("InvalidMessageContents", "The body holds a character that XML does not allow. Encode it.")
    attributes: list[_Attributes] = [message.message_attributes, message.message_system_attributes]
    for each in attributes:
        _check_attributes(each)
    own, system = map(_size_of_attributes, attributes)
    if own + system > MAX_ATTRIBUTE_BYTES:
        raise invalid(f"The attributes are {own + system} bytes, and the limit is {MAX_ATTRIBUTE_BYTES}.")
    return len(message.message_body.encode()) + own


def as_job(message: NewMessage, name: str, queue: Queue, trace_header: str | None, now: int) -> NewJob:
    """`trace_header` is the request's, for a message that has none of its own."""
    attributes, group, sqs = message.message_attributes, message.message_group_id, queue.sqs
    if is_fifo(name) and queue.group_concurrency is None:  # the native API made it, or changed it
        raise invalid(f"{name} would keep no order. Run `jobgate queues set {name} group_concurrency=1` first.")
    deduplication_id = _deduplication_id(message, name, queue)
    trace = message.message_system_attributes.get("AWSTraceHeader")
    grouped = is_fifo(name) or any(queue.group_settings)
    envelope = _Envelope(
        attributes=attributes,
        trace_header=trace.string_value if trace else trace_header,
        deduplication_id=deduplication_id,
        group_id=None if grouped else group,
    )
    fields: dict[str, Any] = {
        "queue": name,
        "payload": _payload(message.message_body),
        "metadata": _Metadata(sqs=envelope).model_dump_json(by_alias=True, exclude_defaults=True),
        "group": group if grouped else None,
        "delay_seconds": sqs.delay_seconds if message.delay_seconds is None or is_fifo(name) else message.delay_seconds,
        "expires_at": to_datetime(now + sqs.retention_seconds * SECOND) if sqs.retention_seconds else None,
        "idempotency_key": deduplication_id and fifo_repeats.key_of(name, sqs, group, deduplication_id),
    }
    for attribute, (field, default, _) in _JOB_FIELDS.items():
        fields[field] = attributes[attribute].string_value if attribute in attributes else default
    try:
        return NewJob.model_validate(fields)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise invalid(f"The message attribute 'jobgate.{error['loc'][0]}' is invalid: {error['msg']}.") from None


def _deduplication_id(message: NewMessage, name: str, queue: Queue) -> str | None:
    given = message.message_deduplication_id
    if not is_fifo(name):
        if given:
            raise invalid("MessageDeduplicationId is only for FIFO queues.")
        return None
    check_fifo_ids(queue, message.message_group_id, given)
    if message.delay_seconds:
        raise invalid("A message of a FIFO queue cannot have DelaySeconds of its own. Set the queue's.")
    return given or sha256(message.message_body.encode()).hexdigest()


def check_fifo_ids(queue: Queue, group_id: object, deduplication_id: object) -> None:
    if not group_id:
        raise missing("MessageGroupId")
    if not deduplication_id and not queue.sqs.deduplicate_by_content:
        raise invalid("Give a MessageDeduplicationId, or set ContentBasedDeduplication on the queue.")


def _payload(body: str) -> str:
    """Turns a body into a payload: a JSON object or array as it is, and anything else as a JSON string."""
    if body[0] + body[-1] in ("{}", "[]"):
        with contextlib.suppress(msgspec.DecodeError, RecursionError, Problem):
            text = body.encode()
            msgspec.json.decode(text, type=msgspec.Raw)
            return documents.as_text("payload", text, MAX_MESSAGE_BYTES)
    return msgspec.json.encode(body).decode()


def _body(payload: str) -> str:
    """Turns a payload back into a body. A string that is empty, or that XML cannot hold, stays JSON with escapes."""
    if payload.startswith('"') and (text := msgspec.json.decode(payload, type=str)) and not NOT_XML.search(text):
        return text
    return NOT_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", payload)


def receipt(message: NewMessage, name: str, job_id: str) -> dict[str, Any]:
    """The answer to a send."""
    reply = {"MessageId": _message_id(job_id), "MD5OfMessageBody": _md5_of(message.message_body.encode())}
    if message.message_attributes:
        reply["MD5OfMessageAttributes"] = _md5_of_attributes(message.message_attributes)
    if message.message_system_attributes:
        reply["MD5OfMessageSystemAttributes"] = _md5_of_attributes(message.message_system_attributes)
    if is_fifo(name):
        reply["SequenceNumber"] = _sequence_number(job_id)
    return reply


def _message_id(job_id: str) -> str:
    """Writes a job's id as a UUID, because some clients, such as Spring Cloud AWS, fail on any other form."""
    return str(UUID(job_id))


def _sequence_number(job_id: str) -> str:
    """A number that rises with each message of a FIFO queue: the time of arrival, with which a job's id starts."""
    return f"{int(job_id[:16], 16):020}"


def as_message(job: Handout, request: ReceiveMessage, region: str) -> dict[str, Any]:
    body, envelope = _body(job.payload or "null"), _envelope(job)
    message: dict[str, Any] = {
        "MessageId": _message_id(job.id),
        "ReceiptHandle": f"{job.id}:{job.lease_token}:{job.leased_at}:{job.queue}",
        "MD5OfBody": _md5_of(body.encode()),
        "Body": body,
    }
    if asked := {name.lower() for name in (*request.attribute_names, *request.message_system_attribute_names)}:
        known = _delivery_attributes(job, envelope, region).items()
        if shown := {name: str(value) for name, value in known if value and asked & {"all", name.lower()}}:
            message["Attributes"] = shown
    if attributes := _selected_attributes(_attributes(job, envelope), request.message_attribute_names):
        message["MD5OfMessageAttributes"] = _md5_of_attributes(attributes)
        message["MessageAttributes"] = {
            name: attribute.model_dump(by_alias=True, exclude_none=True) for name, attribute in attributes.items()
        }
    return message


_NO_ENVELOPE = _Envelope()


def _envelope(job: Handout) -> _Envelope:
    """Reads the SQS fields from a job's metadata, ignoring anything else that a native producer put there."""
    if job.metadata:
        with contextlib.suppress(ValidationError, SqsError):
            envelope = _Metadata.model_validate_json(job.metadata).sqs
            _check_attributes(envelope.attributes)
            return envelope
    return _NO_ENVELOPE


def _attributes(job: Handout, envelope: _Envelope) -> _Attributes:
    """The message's attributes, with the job's current type and version, which an alias or migration may change."""
    return envelope.attributes | {
        name: MessageAttribute.model_validate({"DataType": data_type, "StringValue": str(getattr(job, field))})
        for name, (field, default, data_type) in _JOB_FIELDS.items()
        if getattr(job, field) != default
    }


def _delivery_attributes(job: Handout, envelope: _Envelope, region: str) -> dict[str, object]:
    return {
        "SenderId": ACCOUNT,
        "SentTimestamp": job.created_at // 1000,
        "ApproximateReceiveCount": job.attempt,
        "ApproximateFirstReceiveTimestamp": (job.first_leased_at or job.leased_at or 0) // 1000,
        "AWSTraceHeader": envelope.trace_header,
        "MessageGroupId": job.group_key or envelope.group_id,
        "MessageDeduplicationId": envelope.deduplication_id,
        "SequenceNumber": is_fifo(job.queue) and _sequence_number(job.id),
        "DeadLetterQueueSourceArn": job.dead_letter_source and arn(region, job.dead_letter_source),
    }


def _md5_of(data: bytes) -> str:
    return md5(data, usedforsecurity=False).hexdigest()


def _check_attributes(attributes: _Attributes) -> None:
    for name, attribute in attributes.items():
        if why := _fault(name, attribute):
            raise invalid(f"The message attribute {quoted(name)} {why}.")


def _fault(name: str, attribute: MessageAttribute) -> str | None:
    if len(name) > 256 or not _NAME.fullmatch(name):
        return "needs a name of up to 256 letters, digits, '_', '-' and inner dots, not starting 'AWS.' or 'Amazon.'"
    if not _DATA_TYPE.fullmatch(attribute.data_type):
        return "needs a DataType that is String, Number or Binary, or one of those with a dot and a label"
    wanted, other = ("Binary", attribute.string_value) if _is_binary(attribute) else ("String", attribute.binary_value)
    try:
        if other or not _value(attribute):
            return f"needs a {wanted}Value that is not empty, and no other value"
    except ValueError:
        return "has a BinaryValue that is not base64"
    if NOT_XML.search(attribute.data_type + (attribute.string_value or "")):
        return "holds a character that XML does not allow"
    if attribute.data_type.startswith("Number") and not _NUMBER.fullmatch(attribute.string_value or ""):
        return "is a Number, and its value is not one"
    return None


def _is_binary(attribute: MessageAttribute) -> bool:
    return attribute.data_type.startswith("Binary")


def _value(attribute: MessageAttribute) -> bytes:
    if _is_binary(attribute):
        return base64.b64decode(attribute.binary_value or "", validate=True)
    return (attribute.string_value or "").encode()


def _size_of_attributes(attributes: _Attributes) -> int:
    return sum(len((name + each.data_type).encode()) + len(_value(each)) for name, each in attributes.items())


def _md5_of_attributes(attributes: _Attributes) -> str:
    def sized(data: bytes) -> bytes:
        return len(data).to_bytes(4) + data

    return _md5_of(
        b"".join(
            sized(name.encode()) + sized(each.data_type.encode()) + bytes([1 + _is_binary(each)]) + sized(_value(each))
            for name, each in sorted(attributes.items())
        )
    )


def _selected_attributes(attributes: _Attributes, filters: Sequence[str]) -> _Attributes:
    """Picks the attributes that a receive asks for. A filter is a name, a prefix followed by `.*`, or `All`."""
    if not _EVERYTHING.isdisjoint(filters):
        return attributes
    prefixes = tuple(each.removesuffix(".*") for each in filters if each.endswith(".*"))
    return {name: each for name, each in attributes.items() if name in filters or name.startswith(prefixes)}
