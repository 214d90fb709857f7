"""The routes of a queue's groups."""

from fastapi import APIRouter, Response
from starlette.convertors import PathConvertor, register_url_convertor

from jobgate.api.dependencies import Body, Operation, Query
from jobgate.api.permissions import CanOperate, CanRead, IsAdmin
from jobgate.api.replies import Json
from jobgate.service.catalog import groups
from jobgate.wire.fields import Key, Name
from jobgate.wire.groups import Group, Groups, GroupSettings, GroupsQuery


class _AnyText(PathConvertor):
    """A group's name may hold slashes. Starlette's `path` would drop a final newline, and so name another group."""

    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())
router = APIRouter(tags=["Groups"], route_class=Operation)
_GROUP = "/v1/queues/{queue}/groups/{group:text}"


@router.get("/v1/queues/{queue}/groups", response_model=Groups)
async def list_groups(call: CanRead, queue: Name, query: Query[GroupsQuery]) -> Response:
    """List the groups that have unfinished jobs or settings of their own."""
    return Json(await call.while_connected(groups.list_groups(call.gateway, call.caller, queue, query)))


@router.get(_GROUP, response_model=Group)
async def get_group(call: CanRead, queue: Name, group: Key) -> Response:
    """Read a group's settings and counts, and what holds it back."""
    return Json(await groups.get(call.gateway, call.caller, queue, group))


@router.put(_GROUP, response_model=Group)
async def put_group(call: IsAdmin, queue: Name, group: Key, body: Body[GroupSettings]) -> Response:
    """Replace a group's own limits. They hold at once, also for the jobs that are waiting.

    Gateways keep no group's settings in memory, so every customer can have some.
    """
    return Json(await groups.put(call.gateway, call.caller, queue, group, body))


@router.delete(_GROUP, status_code=204)
async def reset_group(call: IsAdmin, queue: Name, group: Key) -> None:
    """Delete a group's own limits and its pause. Its jobs stay."""
    await groups.delete(call.gateway, call.caller, queue, group)


@router.post(_GROUP + "/pause", response_model=Group)
async def pause_group(call: CanOperate, queue: Name, group: Key) -> Response:
    """Stop handing out a group's jobs. It still takes new ones.

    Its jobs do not raise the diagnostic `queue_behind`.
    """
    return Json(await groups.set_paused(call.gateway, call.caller, queue, group, True))


@router.post(_GROUP + "/resume", response_model=Group)
async def resume_group(call: CanOperate, queue: Name, group: Key) -> Response:
    """Hand out a paused group's jobs again."""
    return Json(await groups.set_paused(call.gateway, call.caller, queue, group, False))
