from fastapi import APIRouter, Response

from jobgate.api.dependencies import Body, Operation, Query
from jobgate.api.permissions import CanOperate, CanRead, IsAdmin
from jobgate.api.preconditions import OnlyIf, tagged
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.jobs import REFUSALS, header_key, receipt_response, resendable
from jobgate.service import scheduling
from jobgate.wire.fields import Name, Paging
from jobgate.wire.jobs import Enqueued, EnqueueQuery
from jobgate.wire.schedules import NewSchedule, Schedule, ScheduleChange, Schedules

router = APIRouter(tags=["Schedules"], route_class=Operation)
JOB_REFUSED = [code for code in REFUSALS if code != "no_active_worker"]
CONFLICT = refusals("changed_meanwhile")
_SAVE_REFUSED = refusals(*JOB_REFUSED, "changed_meanwhile")


@router.get("/v1/schedules", response_model=Schedules)
async def list_schedules(call: CanRead, query: Query[Paging]) -> Response:
    """List schedules."""
    return Json(await scheduling.list_schedules(call.gateway, call.caller, query))


@router.get("/v1/schedules/{name}", response_model=Schedule)
async def get_schedule(call: CanRead, name: Name) -> Response:
    """Read a schedule and its next five runs.

    `next_runs` is given even while it is paused. `last_run_at` is the last tick that was not refused or dropped.
    `last_error` is cleared when a later tick is taken, when the schedule is run by hand, or when its job is changed.
    """
    return tagged(await scheduling.get(call.gateway, call.caller, name))


@router.put("/v1/schedules/{name}", response_model=Schedule, responses=_SAVE_REFUSED)
async def put_schedule(
    call: IsAdmin, name: Name, body: Body[NewSchedule], query: Query[EnqueueQuery], only_if: OnlyIf
) -> Response:
    """Make or replace a schedule. One that is paused stays so, unless `paused` is given.

    A bad expression, zone or job is refused, but an expression that is already stored keeps running. Saving also makes
    the job's queue. Ticks that fall due together are made 500 at a time, with tenants taking turns, and a tick that
    waits for its turn is not missed.

    If the database's clock is stepped ahead, the ticks that it jumps over are missed ticks, unless the step is under 30
    seconds, when all of them are made. If it is stepped back by more than a minute, schedules go on from the new time.
    They then repeat ticks that they have already made, unless the schedule has a fixed hour and minute and its last
    tick now lies at most 3 hours ahead.
    """
    return tagged(await scheduling.save(call.gateway, call.caller, name, body, only_if, query.dry_run))


@router.patch("/v1/schedules/{name}", response_model=Schedule, responses=_SAVE_REFUSED)
async def change_schedule(
    call: IsAdmin, name: Name, body: Body[ScheduleChange], query: Query[EnqueueQuery], only_if: OnlyIf
) -> Response:
    """Change part of a schedule.

    This never makes a schedule. Without a `job` the job stays, even if its payload is hidden from you.
    """
    return tagged(await scheduling.save(call.gateway, call.caller, name, body, only_if, query.dry_run))


@router.delete("/v1/schedules/{name}", status_code=204, responses=CONFLICT)
async def delete_schedule(call: IsAdmin, name: Name, only_if: OnlyIf) -> None:
    """Delete a schedule. The jobs that it made stay."""
    await scheduling.delete(call.gateway, call.caller, name, only_if)


@router.post("/v1/schedules/{name}/pause", response_model=Schedule, responses=CONFLICT)
async def pause_schedule(call: CanOperate, name: Name, only_if: OnlyIf) -> Response:
    """Stop a schedule's ticks."""
    return tagged(await scheduling.save(call.gateway, call.caller, name, ScheduleChange(paused=True), only_if))


@router.post("/v1/schedules/{name}/resume", response_model=Schedule, responses=_SAVE_REFUSED)
async def resume_schedule(call: CanOperate, name: Name, only_if: OnlyIf) -> Response:
    """Start a paused schedule's ticks again, from now."""
    return tagged(await scheduling.save(call.gateway, call.caller, name, ScheduleChange(paused=False), only_if))


@router.post(
    "/v1/schedules/{name}/run",
    status_code=201,
    response_model=Enqueued,
    responses={200: {"model": Enqueued}, **refusals(*REFUSALS, "idempotency_key_reused")},
    openapi_extra=resendable("For 24 hours, a call with the same key makes no second job."),
)
async def run_schedule(call: IsAdmin, name: Name) -> Response:
    """Make a schedule's job now, beside its ticks."""
    return receipt_response(await scheduling.run_now(call.gateway, call.caller, name, header_key(call)))
