import re
from collections.abc import Awaitable, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from jobgate.api.messages import invalid
from jobgate.api.operation import Call, Router
from jobgate.api.reading import read_payload
from jobgate.api.replies import Reply, json_reply
from jobgate.rules.errors import Code, Problem, at
from jobgate.service import jobs, producing
from jobgate.service.views import View
from jobgate.store.enqueue import Receipt
from jobgate.wire.fields import Key
from jobgate.wire.jobs import Enqueued, EnqueuedBatch, EnqueueQuery, Job, NewJob, NewJobs, RawQuery, Valid, WaitQuery

router = Router("Producing")
REFUSALS: tuple[Code, ...] = (
    "invalid_payload",
    "unknown_type",
    "unknown_version",
    "version_closed",
    "no_active_worker",
)
_ONE = {201: Enqueued, 200: Enqueued | Valid}
_KEY: TypeAdapter[str] = TypeAdapter(Key)
_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?=$|-)")
_HEADERS: dict[str, Any] = {
    "parameters": [
        {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}
        for name, description in (
            ("Idempotency-Key", "The same as `idempotency_key`. On a batch it covers the whole call."),
            ("traceparent", "W3C trace context, kept on the job. A bad one is ignored."),
        )
    ]
}
_ANY_JSON = {"required": True, "content": {"application/json": {"schema": {}, "example": {"to": "a@example.com"}}}}


def _header_key(call: Call) -> str | None:
    sent = call.headers.get(b"idempotency-key", b"")
    if len(sent) >= 2 and sent[0] == sent[-1] == ord('"'):
        sent = re.sub(rb'\\(["\\])', rb"\1", sent[1:-1])
    try:
        return _KEY.validate_python(sent.decode()) if sent else None
    except ValidationError as errors:
        raise invalid(errors, name="Idempotency-Key") from None
    except UnicodeDecodeError:
        raise Problem("invalid_request", "The Idempotency-Key header must be ASCII or UTF-8.") from None


def _traceparent(call: Call) -> str | None:
    sent = call.headers.get(b"traceparent")
    match = _TRACEPARENT.match(sent) if sent else None
    # Only versions after 00 may have more fields.
    return match[0].decode() if match and (match[0] == sent or not match[0].startswith(b"00")) else None


def _enqueue(
    call: Call, new: Sequence[NewJob], dry_run: bool, pointer: str = "", key: str | None = None
) -> Awaitable[list[Receipt]]:
    return producing.enqueue(
        call.gateway,
        call.caller,
        new,
        size=len(call.body),
        pointer=pointer,
        key=key,
        traceparent=_traceparent(call),
        dry_run=dry_run,
    )


async def _enqueue_one(call: Call, job: NewJob, dry_run: bool) -> Reply:
    if b"idempotency-key" in call.headers and (key := _header_key(call)):
        if job.idempotency_key not in (None, key):
            raise at("/idempotency_key", "idempotency_key differs from the Idempotency-Key header. Send only one.")
        job.idempotency_key = key
    [receipt] = await _enqueue(call, [job], dry_run)
    return json_reply({"valid": True}) if dry_run else receipt_reply(receipt)


def receipt_reply(receipt: Receipt) -> Reply:
    return json_reply(receipt, 200 if receipt.duplicate else 201, [(b"location", b"/v1/jobs/" + receipt.id.encode())])


@router.add("POST /v1/jobs", ("produce",), _ONE, *REFUSALS, "idempotency_key_reused", extra=_HEADERS)
async def enqueue(call: Call, body: NewJob, query: EnqueueQuery) -> Reply:
    """Enqueue a job.

    Answers 201 after the commit, or 200 for a repeat by `idempotency_key` or `unique_key`.
    """
    return await _enqueue_one(call, body, query.dry_run)


@router.add(
    "POST /v1/jobs/batch",
    ("produce",),
    {201: EnqueuedBatch, 200: EnqueuedBatch | Valid},
    *REFUSALS,
    "idempotency_key_reused",
    extra=_HEADERS,
)
async def enqueue_batch(call: Call, body: NewJobs, query: EnqueueQuery) -> Reply:
    """Enqueue up to 1,000 jobs, all or none.

    Answers 200 if every job was a repeat.
    """
    receipts = await _enqueue(call, body.jobs, query.dry_run, "/jobs/{}", _header_key(call))
    if query.dry_run:
        return json_reply({"valid": True})
    return json_reply({"jobs": receipts}, 200 if receipts and all(receipt.duplicate for receipt in receipts) else 201)


@router.add(
    "POST /v1/jobs/raw",
    ("produce",),
    _ONE,
    *REFUSALS,
    "idempotency_key_reused",
    extra=_HEADERS | {"requestBody": _ANY_JSON},
)
async def enqueue_raw(call: Call, query: RawQuery) -> Reply:
    """Enqueue the whole body as a payload."""
    payload = read_payload(call.body, call.gateway.settings.max_payload_bytes)
    job = NewJob(type=query.type, version=query.version, queue=query.queue, payload=payload)
    return await _enqueue_one(call, job, query.dry_run)


@router.add("GET /v1/jobs/{id}", ("produce", "observe", "operate"), Job)
async def get_job(call: Call, id: str, query: WaitQuery) -> View:
    """Read a job, or wait for it to finish."""
    return await jobs.get(call.gateway, call.caller, id, query.wait_seconds, call.peer)


@router.add("POST /v1/jobs/{id}/cancel", ("produce", "operate"), Job, "wrong_state")
async def cancel_job(call: Call, id: str) -> View:
    """Cancel a job.

    A waiting job is cancelled at once. A reserved one is asked to stop, and its ack still succeeds.
    """
    return await jobs.cancel(call.gateway, call.caller, id)
