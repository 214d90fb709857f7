"""The routes that operators call: searching jobs, changing them in bulk, and the event feed."""

from collections.abc import Coroutine
from typing import Any

from fastapi import APIRouter, Response

from jobgate.api.dependencies import Body, Call, Operation, Query
from jobgate.api.permissions import CanOperate, CanRead, IsAdmin
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.jobs import with_header_key
from jobgate.service import events
from jobgate.service.jobs import bulk, failures, migration, moving, operating
from jobgate.wire import operations as wire
from jobgate.wire.jobs import Job, Jobs

router = APIRouter(tags=["Operating"], route_class=Operation)
_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "The same as `idempotency_key`.",
    "schema": {"type": "string"},
}


@router.get("/v1/jobs", response_model=Jobs)
async def list_jobs(call: CanRead, query: Query[wire.JobsQuery]) -> Response:
    """Search jobs, newest first.

    Parameters such as `metadata.batch_id=b7` match top-level keys of the metadata.
    """
    return Json(await call.while_connected(operating.find(call.gateway, call.caller, query)))


@router.get("/v1/failures", response_model=wire.Failures)
async def list_failures(call: CanRead, query: Query[wire.FailuresQuery]) -> Response:
    """Group failed jobs by cause, largest group first. `state=delayed` groups those that await another attempt."""
    return Json(await call.while_connected(failures.by_cause(call.gateway, call.caller, query)))


@router.post(
    "/v1/jobs/{id}/retry",
    response_model=Job,
    responses=refusals("wrong_state", "unique_conflict", "version_closed", "invalid_payload"),
)
async def retry_job(call: CanOperate, id: str, body: Body[wire.RetryOne]) -> Response:
    """Run a failed or cancelled job again, or a delayed one now."""
    return Json(await operating.retry(call.gateway, call.caller, id, body))


async def _bulk_reply(call: Call, dry_run: bool, operation: Coroutine[Any, Any, object]) -> Response:
    """A dry run is only a search. A real one goes on if its caller hangs up."""
    return Json(await (call.while_connected(operation) if dry_run else operation))


@router.post("/v1/jobs/retry", response_model=wire.BulkOutcome, responses=refusals("quota_exceeded"))
async def retry_jobs(call: CanOperate, body: Body[wire.BulkRetry]) -> Response:
    """Retry the jobs that match a filter; by default the failed ones."""
    return await _bulk_reply(call, body.dry_run, bulk.retry(call.gateway, call.caller, body))


@router.post("/v1/jobs/move", response_model=wire.BulkOutcome, responses=refusals("quota_exceeded"))
async def move_jobs(call: CanOperate, body: Body[wire.BulkMove]) -> Response:
    """Move the waiting jobs that match a filter to another queue, or send dead letters back."""
    return await _bulk_reply(call, body.dry_run, moving.move(call.gateway, call.caller, body))


@router.post("/v1/jobs/purge", response_model=wire.BulkOutcome)
async def purge_jobs(call: IsAdmin, body: Body[wire.BulkPurge]) -> Response:
    """Delete the jobs that match a filter; by default the failed ones."""
    return await _bulk_reply(call, body.dry_run, bulk.purge(call.gateway, call.caller, body))


@router.post("/v1/jobs/cancel", response_model=wire.BulkOutcome)
async def cancel_jobs(call: CanOperate, body: Body[wire.Bulk]) -> Response:
    """Cancel the unfinished jobs that match a filter."""
    return await _bulk_reply(call, body.dry_run, bulk.cancel(call.gateway, call.caller, body))


@router.post(
    "/v1/jobs/migrate",
    response_model=wire.MigrationOutcome,
    responses=refusals("unknown_version", "version_closed", "wrong_state", "idempotency_key_reused"),
    openapi_extra={"parameters": [_KEY_HEADER]},
)
async def migrate_jobs(call: IsAdmin, body: Body[wire.BulkMigrate]) -> Response:
    """Move waiting and failed jobs to another type or version, patching their payloads."""
    with_header_key(call, body)
    return await _bulk_reply(call, body.dry_run, migration.migrate(call.gateway, call.caller, body))


@router.get("/v1/events", response_model=wire.Events)
async def list_events(call: CanRead, query: Query[wire.EventsQuery]) -> Response:
    """Read or follow the inbox and audit trail."""
    with call.peer() as peer:
        return Json(await events.read(call.gateway, call.caller, query, peer))
