"""The routes that read and configure queues and job types, and the check of a planned configuration."""

from fastapi import APIRouter, Response

from jobgate.api.dependencies import Body, Operation, Query
from jobgate.api.permissions import CanOperate, CanRead, IsAdmin
from jobgate.api.preconditions import OnlyIf, tagged
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.schedules import CONFLICT, JOB_REFUSED
from jobgate.service.catalog import config, queues, types
from jobgate.wire.config import PlannedChanges
from jobgate.wire.fields import Freshness, FreshPaging, Name, TypeName, Version
from jobgate.wire.jobs import Valid
from jobgate.wire.queues import Queue, QueueChange, Queues, QueueStats, StatsQuery
from jobgate.wire.types import JobType, JobTypes, TypeChange, TypeVersion, VersionChange

queues_router = APIRouter(tags=["Queues"], route_class=Operation)
types_router = APIRouter(tags=["Types"], route_class=Operation)
config_router = APIRouter(tags=["Configuration"], route_class=Operation)
_VERSION_REFUSED = refusals("version_in_use", "schema_incompatible") | CONFLICT


@queues_router.get("/v1/queues", response_model=Queues)
async def list_queues(call: CanRead, query: Query[FreshPaging]) -> Response:
    """List queues, with their settings and counts."""
    return Json(await queues.list_queues(call.gateway, call.caller, query))


@queues_router.get("/v1/queues/{queue}", response_model=Queue)
async def get_queue(call: CanRead, queue: Name, query: Query[Freshness]) -> Response:
    """Read a queue's settings and counts."""
    return tagged(await queues.get(call.gateway, call.caller, queue))


@queues_router.patch("/v1/queues/{queue}", response_model=Queue, responses=refusals("quota_exceeded") | CONFLICT)
async def change_queue(call: IsAdmin, queue: Name, body: Body[QueueChange], only_if: OnlyIf) -> Response:
    """Change a queue's settings, making the queue if need be.

    Cancelled jobs are kept for `keep_succeeded_seconds` too, but for an hour at least. Where that setting is 0, a
    repeated ack gets `not_found`. A `dead_letter_queue` is made if need be, and one that would send jobs round in a
    loop is refused.

    Hand-outs from before a rate was set do not count towards it, and a new or lowered rate holds at once. A rate of 200
    jobs or more is counted in steps of a hundredth of it, which can make a queue or a group up to 1% slower than its
    limit and never faster. When a `concurrency` or a `group_running` is lowered, running jobs go on, and no new job is
    handed out until there is room. Changing `limits` needs a key for all queues.

    A change of a setting for groups reaches the stored jobs a batch at a time. The call waits up to 5 seconds for that,
    and the rest goes on in the background.

    When `group_concurrency` is first set, running and waiting jobs keep their order, and a delayed job joins the back
    of its group when it is due. When it is raised or removed, blocked jobs are admitted. When it is lowered, waiting
    jobs beyond it are blocked, and no job is admitted until fewer than that many are left. An admitted job joins the
    back of the queue, or waits out its own delay. It keeps its place in the group when it is released or its lease
    lapses. A job that is moved here joins the back of its group, and cannot be moved to a queue that takes no groups.

    If `group_rate_limit` is the only setting for groups, at most ten jobs of a group are ready at a time, and each
    hand-out admits another. Once a group has used its rate up, its next jobs become ready a window later. Under
    `group_ready`, a job whose delay is over goes behind its group's other waiting jobs, and one reserve can take many
    turns of a group.
    """
    return tagged(await queues.change(call.gateway, call.caller, queue, body, only_if))


@queues_router.delete("/v1/queues/{queue}", status_code=204, responses=refusals("queue_not_empty") | CONFLICT)
async def delete_queue(call: IsAdmin, queue: Name, only_if: OnlyIf) -> None:
    """Delete a queue that has no unfinished or failed job.

    Its succeeded and cancelled jobs go with it, and it is removed from other queues' settings. A queue cannot be
    deleted while it holds a workflow's jobs.
    """
    await queues.delete(call.gateway, call.caller, queue, only_if)


@queues_router.post("/v1/queues/{queue}/pause", response_model=Queue, responses=refusals("quota_exceeded") | CONFLICT)
async def pause_queue(call: CanOperate, queue: Name, only_if: OnlyIf) -> Response:
    """Stop handing out a queue's jobs. It still takes new ones.

    This makes the queue if need be, which polling it does not.
    """
    return tagged(await queues.set_paused(call.gateway, call.caller, queue, True, only_if))


@queues_router.post("/v1/queues/{queue}/resume", response_model=Queue, responses=CONFLICT)
async def resume_queue(call: CanOperate, queue: Name, only_if: OnlyIf) -> Response:
    """Hand out a paused queue's jobs again."""
    return tagged(await queues.set_paused(call.gateway, call.caller, queue, False, only_if))


@queues_router.get("/v1/queues/{queue}/stats", response_model=QueueStats)
async def get_queue_stats(call: CanRead, queue: Name, query: Query[StatsQuery]) -> Response:
    """Read what a queue did in each minute of the last 24 hours."""
    return Json(await queues.statistics(call.gateway, call.caller, queue, query.minutes))


@types_router.get("/v1/types", response_model=JobTypes)
async def list_types(call: CanRead, query: Query[FreshPaging]) -> Response:
    """List the job types that are registered or have been seen.

    A queue remembers up to 50 types and versions of which it has no job left.
    """
    return Json(await types.list_types(call.gateway, call.caller, query))


@types_router.get("/v1/types/{type}", response_model=JobType)
async def get_type(call: CanRead, type: TypeName, query: Query[Freshness]) -> Response:
    """Read a type, and whether each version is safe to write or to retire.

    A version is `safe_to_write` if it takes new jobs, a reader polls every queue that they go to, and no worker is
    lagging or undeclared. Those queues are the type's own, or else each one that a producer declares for it, or else
    each where it is stored. Any queue where a running schedule puts it or it has unfinished jobs counts too, but a
    dead-letter queue does not. An alias is judged by the workers and versions of the type that it stands for.

    It is `safe_to_retire` if no unfinished or failed job and no schedule has it, and no workflow's retry could bring
    back a skipped job of it. A version that has only been seen has the status `unregistered`.
    """
    return tagged(await types.get(call.gateway, call.caller, type))


@types_router.put("/v1/types/{type}", response_model=JobType, responses=CONFLICT)
async def put_type(call: IsAdmin, type: TypeName, body: Body[TypeChange], only_if: OnlyIf) -> Response:
    """Register a type, or replace its description. Its versions stay."""
    return tagged(await types.change(call.gateway, call.caller, type, body, only_if, whole=True))


@types_router.patch("/v1/types/{type}", response_model=JobType, responses=CONFLICT)
async def change_type(call: IsAdmin, type: TypeName, body: Body[TypeChange], only_if: OnlyIf) -> Response:
    """Change part of a type's description."""
    return tagged(await types.change(call.gateway, call.caller, type, body, only_if, whole=False))


@types_router.delete("/v1/types/{type}", status_code=204, responses=refusals("version_in_use") | CONFLICT)
async def delete_type(call: IsAdmin, type: TypeName, only_if: OnlyIf) -> None:
    """Delete a type that no unfinished or failed job and no schedule has."""
    await types.delete(call.gateway, call.caller, type, only_if)


@types_router.get("/v1/types/{type}/versions/{version}", response_model=TypeVersion)
async def get_version(call: CanRead, type: TypeName, version: Version) -> Response:
    """Read one version of a type. It has an ETag if it is registered."""
    return tagged(await types.get_version(call.gateway, call.caller, type, version))


@types_router.put("/v1/types/{type}/versions/{version}", response_model=TypeVersion, responses=_VERSION_REFUSED)
async def put_version(
    call: IsAdmin, type: TypeName, version: Version, body: Body[VersionChange], only_if: OnlyIf
) -> Response:
    """Register a version of a type, or replace its schema and status.

    The versions that a type's first registration finds in stored jobs and schedules become active, with no schema.
    Retiring a version that is in use is `version_in_use`. If a retirement and an enqueue come at the same moment, even
    to different gateways, only one succeeds.

    A `$ref` may point inside the schema or at its draft's metaschema, and `$id` is only a name. References that loop
    without descending into the payload are refused. Patterns run in linear time. A check that uses more than about a
    second of CPU is cut off, and the payload is refused. An `invalid_payload` has up to ten pointers, and repeats no
    value.

    A changed schema is tried on the oldest 10,000 unfinished and failed jobs of its version. Jobs that arrive during
    that trial are checked against the old schema only.
    """
    return tagged(await types.change_version(call.gateway, call.caller, type, version, body, only_if, whole=True))


@types_router.patch("/v1/types/{type}/versions/{version}", response_model=TypeVersion, responses=_VERSION_REFUSED)
async def change_version(
    call: IsAdmin, type: TypeName, version: Version, body: Body[VersionChange], only_if: OnlyIf
) -> Response:
    """Change a version's schema or status."""
    return tagged(await types.change_version(call.gateway, call.caller, type, version, body, only_if, whole=False))


@config_router.post(
    "/v1/config/check",
    response_model=Valid,
    responses=refusals(*JOB_REFUSED, "version_in_use", "schema_incompatible", "not_found", "quota_exceeded"),
)
async def check_config(call: IsAdmin, body: Body[PlannedChanges]) -> Response:
    """Check changes to queues, types, producers and schedules, and make none of them.

    Each is checked as if those before it had been made. The first refusal is the answer, and points to its change.
    """
    await config.check(call.gateway, call.caller, body)
    return Json({"valid": True})
