"""The routes of the limits that queues share."""

from fastapi import APIRouter, Response

from jobgate.api.dependencies import Body, Operation, Query
from jobgate.api.permissions import CanRead, IsAdmin
from jobgate.api.preconditions import OnlyIf, tagged
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.schedules import CONFLICT
from jobgate.service.catalog import limits
from jobgate.wire.fields import Name, Paging
from jobgate.wire.limits import Limit, Limits, NewLimit

router = APIRouter(tags=["Queues"], route_class=Operation)


@router.get("/v1/limits", response_model=Limits)
async def list_limits(call: CanRead, query: Query[Paging]) -> Response:
    """List the limits that queues share, with what is in use.

    A key that is narrowed to some queues sees only their limits, without their use.
    """
    return Json(await limits.list_limits(call.gateway, call.caller, query))


@router.get("/v1/limits/{name}", response_model=Limit)
async def get_limit(call: CanRead, name: Name) -> Response:
    """Read a shared limit, with what is in use."""
    return tagged(await limits.get(call.gateway, call.caller, name))


@router.put("/v1/limits/{name}", response_model=Limit, responses=CONFLICT)
async def put_limit(call: IsAdmin, name: Name, body: Body[NewLimit], only_if: OnlyIf) -> Response:
    """Make or replace a limit that queues can name in their setting `limits`.

    It needs a key for all queues. A job whose `cost` could never fit is refused when it is enqueued or moved. If the
    limit is lowered later, such a job goes alone in an empty window. Queues that wait for the limit take turns. A turn
    is kept for 3 seconds once there is room, so a queue with no workers holds up no other.
    """
    return tagged(await limits.put(call.gateway, call.caller, name, body, only_if))


@router.delete("/v1/limits/{name}", status_code=204, responses=refusals("limit_in_use") | CONFLICT)
async def delete_limit(call: IsAdmin, name: Name, only_if: OnlyIf) -> None:
    """Delete a shared limit that no queue names."""
    await limits.delete(call.gateway, call.caller, name, only_if)
