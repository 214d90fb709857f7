from typing import Annotated

from fastapi import APIRouter, Response

from jobgate.api.dependencies import IsAdmin, Operation, json_body
from jobgate.api.replies import refusals
from jobgate.api.responses import Json
from jobgate.api.routes.schedules import JOB_REFUSED
from jobgate.service.catalog import config
from jobgate.wire.config import PlannedChanges
from jobgate.wire.jobs import Valid

router = APIRouter(tags=["Configuration"], route_class=Operation)


@router.post(
    "/v1/config/check",
    response_model=Valid,
    responses=refusals(*JOB_REFUSED, "version_in_use", "schema_incompatible", "not_found", "quota_exceeded"),
)
async def check_config(call: IsAdmin, body: Annotated[PlannedChanges, json_body(PlannedChanges)]) -> Response:
    """Check changes to queues, types, producers and schedules, and make none of them.

    Each is checked as if those before it had been made. The first refusal is the answer, and points to its change.
    """
    await config.check(call.gateway, call.caller, body)
    return Json({"valid": True})
