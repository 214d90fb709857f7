from jobgate.api.operation import ADMIN, READERS, Call, Router
from jobgate.api.replies import Reply
from jobgate.api.routes.jobs import REFUSALS, receipt_reply
from jobgate.service import scheduling
from jobgate.service.views import View
from jobgate.wire.fields import Name, Paging
from jobgate.wire.jobs import Enqueued
from jobgate.wire.schedules import NewSchedule, Schedule, Schedules

router = Router("Schedules")
_JOB_REFUSED = [code for code in REFUSALS if code != "no_active_worker"]


@router.add("GET /v1/schedules", READERS, Schedules)
async def list_schedules(call: Call, query: Paging) -> View:
    """List schedules."""
    return await scheduling.list_schedules(call.gateway, call.caller, query)


@router.add("GET /v1/schedules/{name}", READERS, Schedule)
async def get_schedule(call: Call, name: Name) -> View:
    """Read a schedule and its next five runs."""
    return await scheduling.get(call.gateway, call.caller, name)


@router.add("PUT /v1/schedules/{name}", ADMIN, Schedule, *_JOB_REFUSED)
async def put_schedule(call: Call, name: Name, body: NewSchedule) -> View:
    """Make or replace a schedule."""
    return await scheduling.put(call.gateway, call.caller, name, body)


@router.add("DELETE /v1/schedules/{name}", ADMIN, None)
async def delete_schedule(call: Call, name: Name) -> None:
    """Delete a schedule. The jobs that it made stay."""
    await scheduling.delete(call.gateway, call.caller, name)


@router.add("POST /v1/schedules/{name}/pause", ("operate",), Schedule)
async def pause_schedule(call: Call, name: Name) -> View:
    """Stop a schedule's ticks."""
    return await scheduling.set_paused(call.gateway, call.caller, name, True)


@router.add("POST /v1/schedules/{name}/resume", ("operate",), Schedule, *_JOB_REFUSED)
async def resume_schedule(call: Call, name: Name) -> View:
    """Start a paused schedule's ticks again, from now."""
    return await scheduling.set_paused(call.gateway, call.caller, name, False)


@router.add("POST /v1/schedules/{name}/run", ADMIN, {201: Enqueued, 200: Enqueued}, *REFUSALS)
async def run_schedule(call: Call, name: Name) -> Reply:
    """Make a schedule's job now, beside its ticks."""
    return receipt_reply(await scheduling.run_now(call.gateway, call.caller, name))
