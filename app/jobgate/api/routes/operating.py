from jobgate.api.operation import ADMIN, READERS, Call, Router
from jobgate.service import bulk, events, jobs
from jobgate.service.views import View
from jobgate.wire.jobs import Job, Jobs
from jobgate.wire.operations import (
    Bulk,
    BulkMigrate,
    BulkOutcome,
    BulkPurge,
    BulkRetry,
    Events,
    EventsQuery,
    Failures,
    FailuresQuery,
    JobsQuery,
    RetryOne,
)

router = Router("Operating")


@router.add("GET /v1/jobs", READERS, Jobs)
async def list_jobs(call: Call, query: JobsQuery) -> View:
    """Search jobs, newest first.

    Parameters such as `metadata.batch_id=b7` match top-level keys of the metadata.
    """
    return await jobs.find(call.gateway, call.caller, query)


@router.add("GET /v1/failures", READERS, Failures)
async def list_failures(call: Call, query: FailuresQuery) -> View:
    """Group failed jobs by queue, type, version and error code, largest group first."""
    return await jobs.failures(call.gateway, call.caller, query)


@router.add("POST /v1/jobs/{id}/retry", ("operate",), Job, "wrong_state", "unique_conflict", "version_closed")
async def retry_job(call: Call, id: str, body: RetryOne) -> View:
    """Run a failed or cancelled job again, or a delayed one now."""
    return await jobs.retry(call.gateway, call.caller, id, body)


@router.add("POST /v1/jobs/retry", ("operate",), BulkOutcome)
async def retry_jobs(call: Call, body: BulkRetry) -> View:
    """Retry the jobs that match a filter; by default the failed ones."""
    return await bulk.retry(call.gateway, call.caller, body)


@router.add("POST /v1/jobs/purge", ADMIN, BulkOutcome)
async def purge_jobs(call: Call, body: BulkPurge) -> View:
    """Delete the jobs that match a filter; by default the failed ones."""
    return await bulk.purge(call.gateway, call.caller, body)


@router.add("POST /v1/jobs/cancel", ("operate",), BulkOutcome)
async def cancel_jobs(call: Call, body: Bulk) -> View:
    """Cancel the unfinished jobs that match a filter."""
    return await bulk.cancel(call.gateway, call.caller, body)


@router.add("POST /v1/jobs/migrate", ADMIN, BulkOutcome, "unknown_version", "version_closed", "wrong_state")
async def migrate_jobs(call: Call, body: BulkMigrate) -> View:
    """Move waiting and failed jobs to another type or version, patching their payloads."""
    return await bulk.migrate(call.gateway, call.caller, body)


@router.add("GET /v1/events", READERS, Events)
async def list_events(call: Call, query: EventsQuery) -> View:
    """Read or follow the inbox and audit trail."""
    return await events.read(call.gateway, call.caller, query, call.peer)
