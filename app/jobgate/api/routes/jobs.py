"""The routes that enqueue, read and cancel jobs, and what every route that stores new jobs shares."""

import re
from typing import Any

from fastapi import APIRouter, Response
from pydantic import TypeAdapter, ValidationError

from jobgate.api.dependencies import Body, Call, Operation, Query, RawPayload, RoomToEnqueue
from jobgate.api.parsing.messages import invalid_part
from jobgate.api.permissions import CanCancel, CanProduce, CanRead, CanReadJob, CanSignal
from jobgate.api.replies import Json, refusals
from jobgate.rules.errors import Code, Problem, invalid_field
from jobgate.service.jobs import history, operating, producing
from jobgate.store.jobs.enqueue import EnqueueCall, Receipt
from jobgate.wire.fields import Key, SavedName
from jobgate.wire.history import History, HistoryQuery
from jobgate.wire.jobs import (
    Enqueued,
    EnqueuedBatch,
    EnqueueQuery,
    Job,
    NewJob,
    NewJobs,
    RawQuery,
    Signal,
    Signalled,
    Valid,
    WaitQuery,
)
from jobgate.wire.operations import BulkMigrate, CancelOne, JobCount, SearchQuery
from jobgate.wire.workflows import NewWorkflow

router = APIRouter(tags=["Producing"], route_class=Operation)
REFUSALS: tuple[Code, ...] = (
    "invalid_payload",
    "unknown_type",
    "unknown_version",
    "version_closed",
    "no_active_worker",
    "quota_exceeded",
)
_KEY: TypeAdapter[str] = TypeAdapter(Key)
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?=$|-)")
_HEADERS = [
    {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}
    for name, description in (
        ("Idempotency-Key", "The same as `idempotency_key`. On a batch it covers the whole call."),
        ("traceparent", "W3C trace context, kept on the job. A bad one is ignored."),
    )
]


def enqueuing(reply: Any, *more_refusals: Code) -> dict[str, Any]:
    """The options of a route that stores new jobs. It answers 201, or 200 to a repeat or a dry run."""
    responses = {200: {"model": reply | Valid}, **refusals(*REFUSALS, "idempotency_key_reused", *more_refusals)}
    return {
        "status_code": 201,
        "response_model": reply,
        "responses": responses,
        "openapi_extra": {"parameters": _HEADERS},
    }


def resendable(description: str) -> dict[str, Any]:
    """For the `openapi_extra` of a route that takes an Idempotency-Key, and no field in its place."""
    header = {"name": "Idempotency-Key", "in": "header", "description": description, "schema": {"type": "string"}}
    return {"parameters": [header]}


def header_key(call: Call) -> str | None:
    sent = call.request.headers.get("idempotency-key", "").encode("latin-1")
    if len(sent) >= 2 and sent[0] == sent[-1] == ord('"'):
        sent = re.sub(rb'\\(["\\])', rb"\1", sent[1:-1])
    try:
        return _KEY.validate_python(sent.decode()) if sent else None
    except ValidationError as errors:
        raise invalid_part(errors.errors(), "Idempotency-Key") from None
    except UnicodeDecodeError:
        raise Problem("invalid_request", "The Idempotency-Key header must be ASCII or UTF-8.") from None


def traceparent(call: Call) -> str | None:
    sent = call.request.headers.get("traceparent")
    match = _TRACEPARENT.match(sent) if sent else None
    # Only versions after 00 may have more fields.
    return match[0] if match and (match[0] == sent or not match[0].startswith("00")) else None


def batch_call(call: Call, body: NewJobs, dry_run: bool) -> EnqueueCall:
    return EnqueueCall(call.caller, body.jobs, header_key(call), "/jobs/{}", traceparent(call), dry_run)


def with_header_key(call: Call, sent: NewJob | NewWorkflow | BulkMigrate) -> None:
    if key := header_key(call):
        if sent.idempotency_key not in (None, key):
            detail = "idempotency_key differs from the Idempotency-Key header. Send only one."
            raise invalid_field("/idempotency_key", detail)
        sent.idempotency_key = key


async def _enqueue_one(call: Call, job: NewJob, dry_run: bool) -> Response:
    with_header_key(call, job)
    one = EnqueueCall(call.caller, [job], traceparent=traceparent(call), dry_run=dry_run)
    [receipt] = await producing.enqueue(call.gateway, one, len(call.body))
    return Json({"valid": True}) if dry_run else receipt_response(receipt)


def batch_response(receipts: list[Receipt], dry_run: bool) -> Response:
    if dry_run:
        return Json({"valid": True})
    return Json({"jobs": receipts}, 200 if receipts and all(receipt.duplicate for receipt in receipts) else 201)


def receipt_response(receipt: Receipt) -> Response:
    return Json(receipt, 200 if receipt.duplicate else 201, {"location": f"/v1/jobs/{receipt.id}"})


@router.post("/v1/jobs", **enqueuing(Enqueued))
async def enqueue(call: CanProduce, _: RoomToEnqueue, query: Query[EnqueueQuery], body: Body[NewJob]) -> Response:
    """Enqueue a job.

    Answers 201 after the commit, or 200 for a repeat by `idempotency_key` or `unique_key`. A repeat is answered even if
    a schema, a version's status or `require_worker` would now refuse a new job. Under one idempotency key, payloads
    that differ only in white space count as different.

    Give only one of `delay_seconds` and `run_at`. A past time means now. `metadata` survives retries and migration, and
    may not hold NUL, an integer beyond 64 bits or an exponent beyond 999.

    A key that `unique_for_seconds` holds stops every enqueue with that `unique_key`, also a schedule's tick or the
    job's own follow-up. A job that is moved holds it in both queues. It cannot go with `replace`.

    `replace` needs a `unique_key`. It replaces the waiting job's type, version, payload, metadata, priority, expiry and
    run time. The job keeps its id, group, `max_attempts` and `timeout_seconds`. Such a repeat is checked as a new job
    would be, and one that is refused changes nothing. The last `max_delay_seconds` that was sent holds, and 0 counts as
    absent. A resend with the same `idempotency_key` replaces nothing, so it cannot bring back an older payload.
    """
    return await _enqueue_one(call, body, query.dry_run)


@router.post("/v1/jobs/batch", **enqueuing(EnqueuedBatch))
async def enqueue_batch(
    call: CanProduce, _: RoomToEnqueue, query: Query[EnqueueQuery], body: Body[NewJobs]
) -> Response:
    """Enqueue up to 1,000 jobs, all or none.

    Answers 200 if every job was a repeat. An error names the job at fault with a pointer such as `/jobs/17/priority`.
    """
    receipts = await producing.enqueue(call.gateway, batch_call(call, body, query.dry_run), len(call.body))
    return batch_response(receipts, query.dry_run)


@router.post("/v1/jobs/raw", **enqueuing(Enqueued))
async def enqueue_raw(call: CanProduce, _: RoomToEnqueue, query: Query[RawQuery], payload: RawPayload) -> Response:
    """Enqueue the whole body as a payload."""
    job = NewJob(type=query.type, version=query.version, queue=query.queue, payload=payload)
    return await _enqueue_one(call, job, query.dry_run)


# Ahead of the next route, which would take `count` for an id.
@router.get("/v1/jobs/count", response_model=JobCount)
async def count_jobs(call: CanRead, query: Query[SearchQuery]) -> Response:
    """Count the jobs that match a filter, by state.

    Parameters such as `metadata.batch_id=b7` match top-level keys of the metadata.

    A count by `queue`, `type`, `version` and `state` alone reads no job, and so is quick at any size.
    """
    return Json(await call.while_connected(operating.count(call.gateway, call.caller, query)))


@router.get("/v1/jobs/{id}", response_model=Job)
async def get_job(call: CanReadJob, id: str, query: Query[WaitQuery]) -> Response:
    """Read a job, or wait for it to finish.

    In a queue whose `keep_succeeded_seconds` is 0, a job is deleted at its ack, and the wait ends with `not_found`.
    """
    with call.peer() as peer:
        return Json(await operating.get(call.gateway, call.caller, id, query.wait_seconds, peer))


@router.get("/v1/jobs/{id}/history", response_model=History)
async def get_history(call: CanReadJob, id: str, query: Query[HistoryQuery]) -> Response:
    """Read a job's history, oldest first, or wait for its next entry.

    To follow it, send `next_cursor` back as `cursor`, with `wait_seconds`, until `finished` is true. Any gateway
    answers within about a tenth of a second of a new entry. A lapse and a time-out are an `attempt_failed`, and a dead
    letter was `moved`.
    """
    with call.peer() as peer:
        return Json(await history.read(call.gateway, call.caller, id, query, peer))


@router.post("/v1/jobs/{id}/cancel", response_model=Job, responses=refusals("wrong_state"))
async def cancel_job(call: CanCancel, id: str, body: Body[CancelOne]) -> Response:
    """Cancel a job.

    A waiting job is cancelled at once. A reserved one is asked to stop, and its ack still succeeds. With `force`
    that too is cancelled at once, and its token is `lease_lost`.
    """
    return Json(await operating.cancel(call.gateway, call.caller, id, body.force))


@router.post("/v1/jobs/{id}/signals/{name:path}", response_model=Signalled, responses=refusals("wrong_state"))
async def signal_job(call: CanSignal, id: str, name: SavedName, body: Body[Signal]) -> Response:
    """Send a signal to a job.

    It wakes a job that waits for this name, and is kept for one that does not yet. The first value stands, so a resend
    is safe. A finished job takes no new signal.
    """
    return Json(await operating.signal(call.gateway, call.caller, id, name, body.value))
