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

    Parameters such as `metadata.batch_id=b7` match top-level keys of the metadata. A query has only text, so
    `metadata.n=5` finds both `5` and `"5"`. `state` and `ids` take several values, separated by commas. `tag` matches
    one of `metadata.tags`, and a `group` of 0 is the group `"0"`. Names are matched exactly, and times are not
    inclusive.
    """
    return Json(await call.while_connected(operating.find(call.gateway, call.caller, query)))


@router.get("/v1/failures", response_model=wire.Failures)
async def list_failures(call: CanRead, query: Query[wire.FailuresQuery]) -> Response:
    """Group failed jobs by cause, largest group first. `state=delayed` groups those that await another attempt.

    In a tenant with 10,000 such jobs or more, the newest may take up to 5 seconds to show.
    """
    return Json(await call.while_connected(failures.by_cause(call.gateway, call.caller, query)))


@router.post(
    "/v1/jobs/{id}/retry",
    response_model=Job,
    responses=refusals("wrong_state", "unique_conflict", "version_closed", "invalid_payload"),
)
async def retry_job(call: CanOperate, id: str, body: Body[wire.RetryOne]) -> Response:
    """Run a failed or cancelled job again, or a delayed one now.

    A job in another state, or one that is past `expires_at`, is `wrong_state`. It is `unique_conflict` if another job
    holds its `unique_key`, and `version_closed` if its version has been retired. A priority that the queue's
    `retry.priority` has changed stays changed.
    """
    return Json(await operating.retry(call.gateway, call.caller, id, body))


async def _bulk_reply(call: Call, dry_run: bool, operation: Coroutine[Any, Any, object]) -> Response:
    """A dry run is only a search. A real one goes on if its caller hangs up."""
    return Json(await (call.while_connected(operation) if dry_run else operation))


@router.post("/v1/jobs/retry", response_model=wire.BulkOutcome, responses=refusals("quota_exceeded"))
async def retry_jobs(call: CanOperate, body: Body[wire.BulkRetry]) -> Response:
    """Retry the jobs that match a filter; by default the failed ones.

    The filter's `state` may be `failed`, `cancelled` or `delayed`. Like every bulk call, it checks the whole filter
    again as each job is changed, and pauses between its transactions while producers or workers are busy.
    """
    return await _bulk_reply(call, body.dry_run, bulk.retry(call.gateway, call.caller, body))


@router.post("/v1/jobs/move", response_model=wire.BulkOutcome, responses=refusals("quota_exceeded"))
async def move_jobs(call: CanOperate, body: Body[wire.BulkMove]) -> Response:
    """Move the waiting jobs that match a filter to another queue, or send dead letters back.

    A filter with no `queue` leaves out the jobs that are in `to_queue`. That queue is made if need be. A group's jobs
    join the back of that group there, in the order that they had, and a call takes more than `limit` jobs if that order
    needs it. A workflow's member still waits for its step.

    A dead letter that leaves its queue, by a move or by a retry with `to_queue`, gets its `first_expires_at` back as
    `expires_at`. SQS's StartMessageMoveTask also sends dead letters back, but without their unique keys.

    A job that cannot move is listed in `skipped`, with one of these codes:

    - `wrong_state`: it has expired, and the call lacks `ignore_expiry`. Or it is no dead letter and the call lacks
      `to_queue`, or `to_queue` is the filter's own `queue`. Or it would overtake a job of its group that is running or
      does not move, in a queue with a `group_concurrency`.
    - `unique_conflict`: another job holds its `unique_key` there.
    - `invalid_request`: it has a group, and the queue has no limits for groups.
    - `unknown_type`: the queue has `strict_types`, and its type is not registered.
    - `forbidden`: the key does not cover the queue that it would go back to, or all the queues of its workflow.
    - `quota_exceeded`: the queue that it would go back to has been deleted, and `max_queues` leaves no room for it.
    """
    return await _bulk_reply(call, body.dry_run, moving.move(call.gateway, call.caller, body))


@router.post("/v1/jobs/purge", response_model=wire.BulkOutcome)
async def purge_jobs(call: IsAdmin, body: Body[wire.BulkPurge]) -> Response:
    """Delete the jobs that match a filter; by default the failed ones.

    The filter's `state` may be any but `reserved`. A member of a running workflow is skipped, so cancel the workflow
    first.
    """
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
    """Move waiting and failed jobs to another type or version, patching their payloads.

    The filter must name a `type` and a `version`, which are also the defaults of `to`. A patch has up to 100
    operations. A patched payload loses its white space, but every number keeps its digits. Without a patch it keeps its
    bytes.

    For 24 hours an idempotency key patches each job once, even if a call was cut short or two run at once. If the type
    and the version stay, it spares jobs that were enqueued after its first use, and a resend's `affected` includes the
    jobs that were patched before. Otherwise a resend takes and counts whatever has the old version by then. The same
    key with another type, version or patch is `idempotency_key_reused`. From a library, put the key in the body of its
    `request` call.

    A dry run needs no key. Its `warnings` point out a type that is not registered, with the nearest one that is.
    """
    with_header_key(call, body)
    return await _bulk_reply(call, body.dry_run, migration.migrate(call.gateway, call.caller, body))


@router.get("/v1/events", response_model=wire.Events)
async def list_events(call: CanRead, query: Query[wire.EventsQuery]) -> Response:
    """Read or follow the inbox and audit trail.

    The reply always has a `next_cursor`. Add `wait_seconds` to wait for more events, or `order=newest` for the latest
    page. A call skips at most 20,000 events that do not match, so a page may be empty while its cursor leads to more.

    These kinds report a problem, and have these fields of their own:

    - `job.failed`: `job_id`, `type`, `version`, `title`, `attempts`, `error_code`, `link`, and `dead_letter_queue` if
      it went to one.
    - `workflow.failed`: `workflow_id`, `name`, and the `steps` that failed.
    - `worker.missing`: `expected`, `workers` and `ready`.
    - `queue.failing`: `job_id` and `error_code`.
    - `queue.behind`: `job_id` and `wait_seconds`.
    - `queue.dead_letters`: `job_id` and `count`.
    - `enqueue.no_worker`: `type`.
    - `schedule.failed`: `schedule`, `scheduled_for`, `count` and `error_code`.
    - `schedule.missed`: `schedule`, the first missed tick as `scheduled_for`, and their `count`, which stops at
      100,000.

    These kinds are the audit trail, and have `key_name`, `key_id`, `filter`, `count` and `reason`:

    - `jobs.retried`, `jobs.moved`, `jobs.purged`, `jobs.cancelled` and `jobs.migrated`. In `filter`, `metadata` lists
      only the keys that were matched.
    - `workflow.cancelled`, `workflow.retried` and `workflow.deleted`.
    - `queue.changed`, `queue.paused`, `queue.resumed` and `queue.deleted`.
    - `group.changed`, `group.paused`, `group.resumed` and `group.reset`.
    - `limit.changed`, `limit.deleted`, `type.changed`, `type.deleted`, `producer.changed` and `producer.deleted`.
    - `schedule.changed`, `schedule.deleted` and `schedule.run`. The first has the new values as `changes`, but of the
      job only the names of the fields that changed.
    - `redrive.started` and `redrive.cancelled`.
    - `key.created` and `key.revoked`, with that key as `subject_key_id`.
    - `tenant.changed`.

    An event with `queues` is found under each of them. If a gateway is killed in a bulk call, the event still appears
    about 20 seconds later, and counts exactly what was done.
    """
    with call.peer() as peer:
        return Json(await events.read(call.gateway, call.caller, query, peer))
