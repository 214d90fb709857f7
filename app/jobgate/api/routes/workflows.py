"""The routes that store, read and change workflows."""

from fastapi import APIRouter, Response

from jobgate.api.dependencies import Body, Operation, Query, RoomToEnqueue
from jobgate.api.permissions import CanCancel, CanOperate, CanProduce, CanRead, CanReadResults, CanReadWorkflow, IsAdmin
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.jobs import batch_call, batch_response, enqueuing, traceparent, with_header_key
from jobgate.service import workflows
from jobgate.wire import workflows as wire
from jobgate.wire.fields import Name
from jobgate.wire.jobs import EnqueuedBatch, EnqueueQuery, NewJobs

router = APIRouter(tags=["Workflows"], route_class=Operation)
_WRONG_STATE = refusals("wrong_state")


@router.post("/v1/workflows", **enqueuing(wire.Workflow, "not_found"))
async def create_workflow(
    call: CanProduce, _: RoomToEnqueue, query: Query[EnqueueQuery], body: Body[wire.NewWorkflow]
) -> Response:
    """Store a workflow of up to 200 steps and 1,000 jobs, whole or not at all.

    Answers 200 for a repeat by `idempotency_key`. The header `Idempotency-Key` does the same. A repeat is `not_found`
    if the workflow has been deleted. A cycle, an unknown step in `after` or a bad job is refused with a pointer to its
    place. A job whose `idempotency_key` was used outside its step is refused with `idempotency_key_reused`.

    The jobs of a step that has not started are `blocked`, and do not hold up their groups. A step with `when: failed`
    also waits for any earlier step that a retry has set running again. A skipped step and its jobs get the error code
    `dependency_failed` if a failure was the reason, and `not_needed` if it was not.

    Each step is decided once, just after the last ack has committed. If that gateway dies in between, another one
    decides about a second later. A large step's jobs are started or cancelled 1,000 at a time.
    """
    with_header_key(call, body)
    shown, new = await workflows.create(
        call.gateway, call.caller, body, len(call.body), traceparent(call), query.dry_run
    )
    if query.dry_run:
        return Json({"valid": True})
    return Json(shown, 201 if new else 200, {"location": f"/v1/workflows/{shown['id']}"})


@router.get("/v1/workflows", response_model=wire.Workflows)
async def list_workflows(call: CanRead, query: Query[wire.WorkflowsQuery]) -> Response:
    """List workflows, newest first."""
    return Json(await call.while_connected(workflows.find(call.gateway, call.caller, query)))


@router.get("/v1/workflows/{id}", response_model=wire.Workflow)
async def get_workflow(call: CanReadWorkflow, id: str, query: Query[wire.WorkflowQuery]) -> Response:
    """Read a workflow with its steps' counts, or wait for it to end."""
    with call.peer() as peer:
        return Json(await workflows.get(call.gateway, call.caller, id, query.wait_seconds, peer))


@router.get("/v1/workflows/{id}/results", response_model=wire.WorkflowResults)
async def list_workflow_results(call: CanReadResults, id: str, query: Query[wire.ResultsQuery]) -> Response:
    """List a workflow's jobs with their results; those of a step in the order in which they were added."""
    return Json(await workflows.results(call.gateway, call.caller, id, query))


@router.post("/v1/workflows/{id}/steps/{step}/jobs", **enqueuing(EnqueuedBatch, "wrong_state"))
async def add_step_jobs(
    call: CanProduce, id: str, step: Name, _: RoomToEnqueue, query: Query[EnqueueQuery], body: Body[NewJobs]
) -> Response:
    """Add up to 1,000 jobs to an open step, all or none.

    A step that is not open answers `wrong_state`. An empty page keeps a step open for another `open_seconds`.
    """
    page = batch_call(call, body, query.dry_run)
    return batch_response(await workflows.add_page(call.gateway, id, step, page), query.dry_run)


@router.post("/v1/workflows/{id}/steps/{step}/close", response_model=wire.Workflow, responses=_WRONG_STATE)
async def close_step(call: CanProduce, id: str, step: Name) -> Response:
    """Say that an open step has all of its jobs, so that it can end.

    Closing it twice is harmless.
    """
    return Json(await workflows.close(call.gateway, call.caller, id, step))


@router.post("/v1/workflows/{id}/cancel", response_model=wire.Workflow, responses=_WRONG_STATE)
async def cancel_workflow(call: CanCancel, id: str) -> Response:
    """Cancel a workflow's unfinished jobs. No further step starts.

    The workflow and its undecided steps are `cancelled` at once. Its reserved jobs are asked to stop, and it gets its
    `finished_at` when they have.
    """
    return Json(await workflows.cancel(call.gateway, call.caller, id))


@router.post("/v1/workflows/{id}/retry", response_model=wire.RetriedWorkflow, responses=_WRONG_STATE)
async def retry_workflow(call: CanOperate, id: str, body: Body[wire.RetryWorkflow]) -> Response:
    """Retry a workflow's failed jobs, and resume the steps that were skipped because of them.

    It leaves out cancelled jobs, and those whose failure has started a step with `when: failed`, unless told otherwise.
    Those are listed in `skipped` as `cancelled` and `failure_handled`. If a handled failure leaves nothing else to
    retry, the answer is `wrong_state`. The event `workflow.retried` records `resume_handled`, which has to be sent
    again if the same step fails again.

    A step that was never closed is opened again. A step that has started is never stopped or started anew, and a
    skipped job cannot be retried directly. A workflow that has lost undone work to a purge refuses a retry, but its
    other jobs can still be retried by themselves.
    """
    return Json(await workflows.retry(call.gateway, call.caller, id, body))


@router.delete("/v1/workflows/{id}", status_code=204, responses=_WRONG_STATE)
async def delete_workflow(call: IsAdmin, id: str) -> None:
    """Delete a finished workflow with its jobs."""
    await workflows.delete(call.gateway, call.caller, id)
