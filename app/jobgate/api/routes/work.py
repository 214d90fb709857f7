"""The routes that workers call: reserving jobs, settling them, and heartbeats."""

from typing import Any

from fastapi import APIRouter, Response
from msgspec import Struct

from jobgate.api.dependencies import Body, Call, Operation, Query
from jobgate.api.parsing.reader import RefusedItem
from jobgate.api.permissions import CanConsume, CanReadWorkers
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.jobs import REFUSALS
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import rfc3339_or_none
from jobgate.service import topology
from jobgate.service.jobs import working
from jobgate.service.views import View
from jobgate.store.calls.follow_ups import AckedWithJobs
from jobgate.store.calls.settle import Settled
from jobgate.wire import work as wire
from jobgate.wire.fields import MAX_JOBS, Key, Paging

router = APIRouter(tags=["Working"], route_class=Operation)
# The order in which one call's items are applied: a last report of progress comes before the job's end.
_VERBS = ("extend", "ack", "fail", "release")


class _Done(Struct, gc=False):
    id: str
    state: str
    ok: bool = True


def _settlements(body: wire.Settle | None, pointer: str) -> list[tuple[str, Any]]:
    items = [item for verb in _VERBS for item in getattr(body, verb)] if body else []
    if len(items) > MAX_JOBS:
        raise invalid_field(pointer, f"One call settles at most {MAX_JOBS} jobs in all; got {len(items)}.")
    return [(item.id, item) for item in items if type(item) is not RefusedItem]


def _extended(job: Job) -> View:
    lease_ends = rfc3339_or_none(job.due_at)
    return {"id": job.id, "state": job.state, "lease_expires_at": lease_ends, "cancel_requested": job.cancel_requested}


def _settled_lists(body: wire.Settle, outcomes: list[Settled]) -> View:
    remaining = iter(outcomes)
    lists: View = {"ack": [], "fail": [], "release": [], "extend": []}
    for verb in _VERBS:
        for item in getattr(body, verb):
            outcome = item.problem if type(item) is RefusedItem else next(remaining)
            if isinstance(outcome, Problem):
                lists[verb].append({"id": item.id[:200], "ok": False, "code": outcome.code, "detail": outcome.detail})
            elif verb == "extend" and isinstance(outcome, Job):
                lists[verb].append(_extended(outcome) | {"ok": True})
            elif isinstance(outcome, AckedWithJobs):
                lists[verb].append({"id": item.id, "state": outcome.state, "ok": True, "enqueued": outcome.enqueued})
            else:
                lists[verb].append(_Done(item.id, outcome.state))
    return lists


async def _settle_one(call: Call, job_id: str, body: wire.Ack | wire.Fail | wire.Release | wire.Extend) -> View:
    [outcome] = await working.settle(call.gateway, call.caller, [(job_id, body)], len(call.body))
    if isinstance(outcome, Problem):
        raise outcome
    if isinstance(body, wire.Extend) and isinstance(outcome, Job):
        return _extended(outcome)
    if isinstance(outcome, AckedWithJobs):
        return {"id": job_id, "state": outcome.state, "enqueued": outcome.enqueued}
    return {"id": job_id, "state": outcome.state}


@router.post("/v1/reserve", response_model=wire.Reserved)
async def reserve(call: CanConsume, body: Body[wire.Reserve]) -> Response:
    """Reserve jobs, waiting for one if asked to.

    Answers as soon as there is one job, or with none when the wait ends. Each hand-out uses an attempt.

    Each hand-out has a new `lease_token`. Jobs that `accepts` leaves out wait untouched. `worker_id` and `instance`
    name the worker in the topology, and are by default made from the key and the address. The outcome of `settle` is in
    `settled`.
    """
    settlements = _settlements(body.settle, "/settle")
    with call.peer() as peer:
        jobs, settled, own_rate = await working.reserve(
            call.gateway, call.caller, body, settlements, len(call.body), peer
        )
    reply: View = {"jobs": jobs}
    settings = (call.gateway.db.catalog.queue(call.caller.tenant, queue) for queue in body.queues)
    if own_rate or (jobs and any(queue.rate_limit or queue.limits or queue.group_rate_limit for queue in settings)):
        reply["rate_limited"] = True
    if body.settle:
        reply["settled"] = _settled_lists(body.settle, settled)
    return Json(reply)


@router.post("/v1/settle", response_model=wire.SettledLists)
async def settle(call: CanConsume, body: Body[wire.Settle]) -> Response:
    """Ack, fail, release and extend many jobs; each item stands alone."""
    outcomes = await working.settle(call.gateway, call.caller, _settlements(body, ""), len(call.body))
    return Json(_settled_lists(body, outcomes))


@router.post(
    "/v1/jobs/{id}/ack",
    response_model=wire.Settled,
    responses=refusals("lease_lost", *REFUSALS, "idempotency_key_reused", "wrong_state"),
)
async def ack_job(call: CanConsume, id: str, body: Body[wire.Ack]) -> Response:
    """Report that a job has succeeded.

    The jobs of `enqueue` and `add` are stored with it, and need the scope produce. If one is refused, so is the ack.

    The acks of one call carry up to 10,000 jobs, also in `/v1/settle` and in a reserve's `settle`. A job of `enqueue`
    may have the acked job's own `unique_key`, since the ack frees that. To `add` to a step that has ended is
    `wrong_state`. A resent ack stores nothing, and for 24 hours it lists the same jobs with `duplicate`.
    """
    return Json(await _settle_one(call, id, body))


@router.post("/v1/jobs/{id}/fail", response_model=wire.Settled, responses=refusals("lease_lost"))
async def fail_job(call: CanConsume, id: str, body: Body[wire.Fail]) -> Response:
    """Report that an attempt has failed.

    With `delay_group` and no `delay_seconds`, the group waits for the queue's backoff. That holds even if this job
    fails for good or is cancelled.
    """
    return Json(await _settle_one(call, id, body))


@router.post("/v1/jobs/{id}/release", response_model=wire.Settled, responses=refusals("lease_lost"))
async def release_job(call: CanConsume, id: str, body: Body[wire.Release]) -> Response:
    """Give a job back without using an attempt."""
    return Json(await _settle_one(call, id, body))


@router.post("/v1/jobs/{id}/extend", response_model=wire.Extended, responses=refusals("lease_lost"))
async def extend_job(call: CanConsume, id: str, body: Body[wire.Extend]) -> Response:
    """Renew a lease, report progress, and learn of a cancel.

    No lease reaches past the job's time limit. A worker whose lease has lapsed can take its job back with this call, if
    the job is still ready and the queue's `concurrency` has room. That is not a new hand-out, so neither a pause nor a
    `rate_limit` prevents it.
    """
    return Json(await _settle_one(call, id, body))


@router.get("/v1/workers", response_model=wire.Workers)
async def list_workers(call: CanReadWorkers, query: Query[Paging]) -> Response:
    """List the workers that are active or busy."""
    return Json(await topology.list_workers(call.gateway, call.caller, query))


@router.put("/v1/workers/{worker_id:path}", response_model=wire.Worker)
async def heartbeat(call: CanConsume, worker_id: Key, body: Body[wire.Heartbeat]) -> Response:
    """Say that a worker is alive, without reserving."""
    with call.peer() as peer:
        return Json(await topology.heartbeat(call.gateway, call.caller, worker_id, body, peer))


@router.delete("/v1/workers/{worker_id:path}", status_code=204)
async def goodbye(call: CanConsume, worker_id: Key, query: Query[wire.Goodbye]) -> None:
    """Say that a worker is leaving. It may still extend and settle its jobs."""
    await topology.goodbye(call.gateway, call.caller, worker_id, query.instance)
