from jobgate.api.operation import ADMIN, READERS, Call, Router
from jobgate.service import queues
from jobgate.service.views import View
from jobgate.wire.fields import Freshness, FreshPaging, Name
from jobgate.wire.queues import Queue, QueueChange, Queues, QueueStats, StatsQuery

router = Router("Queues")


@router.add("GET /v1/queues", READERS, Queues)
async def list_queues(call: Call, query: FreshPaging) -> View:
    """List queues, with their settings and counts."""
    return await queues.list_queues(call.gateway, call.caller, query)


@router.add("GET /v1/queues/{queue}", READERS, Queue)
async def get_queue(call: Call, queue: Name, query: Freshness) -> View:
    """Read a queue's settings and counts."""
    return await queues.get(call.gateway, call.caller, queue)


@router.add("PATCH /v1/queues/{queue}", ADMIN, Queue)
async def change_queue(call: Call, queue: Name, body: QueueChange) -> View:
    """Change a queue's settings, making the queue if need be."""
    return await queues.change(call.gateway, call.caller, queue, body)


@router.add("DELETE /v1/queues/{queue}", ADMIN, None, "queue_not_empty")
async def delete_queue(call: Call, queue: Name) -> None:
    """Delete a queue that has no unfinished or failed job."""
    await queues.delete(call.gateway, call.caller, queue)


@router.add("POST /v1/queues/{queue}/pause", ("operate",), Queue)
async def pause_queue(call: Call, queue: Name) -> View:
    """Stop handing out a queue's jobs. It still takes new ones."""
    return await queues.set_paused(call.gateway, call.caller, queue, True)


@router.add("POST /v1/queues/{queue}/resume", ("operate",), Queue)
async def resume_queue(call: Call, queue: Name) -> View:
    """Hand out a paused queue's jobs again."""
    return await queues.set_paused(call.gateway, call.caller, queue, False)


@router.add("GET /v1/queues/{queue}/stats", READERS, QueueStats)
async def get_queue_stats(call: Call, queue: Name, query: StatsQuery) -> View:
    """Read what a queue did in each minute of the last 24 hours."""
    return await queues.statistics(call.gateway, call.caller, queue, query.minutes)
