from typing import Annotated

from fastapi import APIRouter, Response

from jobgate.api.dependencies import (
    CanOperate,
    CanRead,
    IsAdmin,
    Operation,
    json_body,
    query_string,
)
from jobgate.api.replies import refusals
from jobgate.api.responses import Json
from jobgate.service.catalog import queues
from jobgate.wire.fields import Freshness, FreshPaging, Name
from jobgate.wire.queues import Queue, QueueChange, Queues, QueueStats, StatsQuery

router = APIRouter(tags=["Queues"], route_class=Operation)


@router.get("/v1/queues", response_model=Queues)
async def list_queues(call: CanRead, query: Annotated[FreshPaging, query_string(FreshPaging)]) -> Response:
    """List queues, with their settings and counts."""
    return Json(await queues.list_queues(call.gateway, call.caller, query))


@router.get("/v1/queues/{queue}", response_model=Queue)
async def get_queue(call: CanRead, queue: Name, query: Annotated[Freshness, query_string(Freshness)]) -> Response:
    """Read a queue's settings and counts."""
    return Json(await queues.get(call.gateway, call.caller, queue))


@router.patch("/v1/queues/{queue}", response_model=Queue, responses=refusals("quota_exceeded"))
async def change_queue(call: IsAdmin, queue: Name, body: Annotated[QueueChange, json_body(QueueChange)]) -> Response:
    """Change a queue's settings, making the queue if need be."""
    return Json(await queues.change(call.gateway, call.caller, queue, body))


@router.delete("/v1/queues/{queue}", status_code=204, responses=refusals("queue_not_empty"))
async def delete_queue(call: IsAdmin, queue: Name) -> None:
    """Delete a queue that has no unfinished or failed job."""
    await queues.delete(call.gateway, call.caller, queue)


@router.post("/v1/queues/{queue}/pause", response_model=Queue, responses=refusals("quota_exceeded"))
async def pause_queue(call: CanOperate, queue: Name) -> Response:
    """Stop handing out a queue's jobs. It still takes new ones."""
    return Json(await queues.set_paused(call.gateway, call.caller, queue, True))


@router.post("/v1/queues/{queue}/resume", response_model=Queue)
async def resume_queue(call: CanOperate, queue: Name) -> Response:
    """Hand out a paused queue's jobs again."""
    return Json(await queues.set_paused(call.gateway, call.caller, queue, False))


@router.get("/v1/queues/{queue}/stats", response_model=QueueStats)
async def get_queue_stats(
    call: CanRead, queue: Name, query: Annotated[StatsQuery, query_string(StatsQuery)]
) -> Response:
    """Read what a queue did in each minute of the last 24 hours."""
    return Json(await queues.statistics(call.gateway, call.caller, queue, query.minutes))
