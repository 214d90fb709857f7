from typing import Any

from msgspec import Struct

from jobgate.api.operation import Call, Needs, Router
from jobgate.api.reading import RefusedItem
from jobgate.rules.errors import Problem, at
from jobgate.rules.job import Job
from jobgate.rules.times import rfc3339_or_none
from jobgate.service import working
from jobgate.service.views import View
from jobgate.store.settlements import Settled as Outcome
from jobgate.wire.fields import MAX_JOBS, Key, Paging
from jobgate.wire.work import (
    Ack,
    Extend,
    Extended,
    Fail,
    Goodbye,
    Heartbeat,
    Release,
    Reserve,
    Reserved,
    Settle,
    Settled,
    SettledLists,
    Worker,
    Workers,
)

router = Router("Working")
_WORKERS: Needs = ("consume",)
# The order in which one call's items are applied: a last report of progress comes before the job's end.
_VERBS = ("extend", "ack", "fail", "release")


class _Done(Struct, gc=False):
    id: str
    state: str
    ok: bool = True


def _settlements(body: Settle | None, pointer: str) -> list[tuple[str, Any]]:
    items = [item for verb in _VERBS for item in getattr(body, verb)] if body else []
    if len(items) > MAX_JOBS:
        raise at(pointer, f"One call settles at most {MAX_JOBS} jobs in all; got {len(items)}.")
    return [(item.id, item) for item in items if type(item) is not RefusedItem]


def _extended(job: Job) -> View:
    lease_ends = rfc3339_or_none(job.due_at)
    return {"id": job.id, "state": job.state, "lease_expires_at": lease_ends, "cancel_requested": job.cancel_requested}


def _settled_lists(body: Settle, outcomes: list[Outcome]) -> View:
    remaining = iter(outcomes)
    lists: View = {"ack": [], "fail": [], "release": [], "extend": []}
    for verb in _VERBS:
        for item in getattr(body, verb):
            outcome = item.problem if type(item) is RefusedItem else next(remaining)
            if isinstance(outcome, Problem):
                lists[verb].append({"id": item.id[:200], "ok": False, "code": outcome.code, "detail": outcome.detail})
            elif verb == "extend" and isinstance(outcome, Job):
                lists[verb].append(_extended(outcome) | {"ok": True})
            else:
                lists[verb].append(_Done(item.id, outcome.state))
    return lists


async def _settle_one(call: Call, job_id: str, body: Ack | Fail | Release | Extend) -> View:
    [outcome] = await working.settle(call.gateway, call.caller, [(job_id, body)], len(call.body))
    if isinstance(outcome, Problem):
        raise outcome
    if isinstance(body, Extend) and isinstance(outcome, Job):
        return _extended(outcome)
    return {"id": job_id, "state": outcome.state}


@router.add("POST /v1/reserve", _WORKERS, Reserved)
async def reserve(call: Call, body: Reserve) -> View:
    """Reserve jobs, waiting for one if asked to.

    Answers as soon as there is one job, or with none when the wait ends. Each hand-out uses an attempt.
    """
    settlements = _settlements(body.settle, "/settle")
    jobs, settled = await working.reserve(call.gateway, call.caller, body, settlements, len(call.body), call.peer)
    reply: View = {"jobs": jobs}
    if body.settle:
        reply["settled"] = _settled_lists(body.settle, settled)
    return reply


@router.add("POST /v1/settle", _WORKERS, SettledLists)
async def settle(call: Call, body: Settle) -> View:
    """Ack, fail, release and extend many jobs; each item stands alone."""
    return _settled_lists(body, await working.settle(call.gateway, call.caller, _settlements(body, ""), len(call.body)))


@router.add("POST /v1/jobs/{id}/ack", _WORKERS, Settled, "lease_lost")
async def ack_job(call: Call, id: str, body: Ack) -> View:
    """Report that a job has succeeded."""
    return await _settle_one(call, id, body)


@router.add("POST /v1/jobs/{id}/fail", _WORKERS, Settled, "lease_lost")
async def fail_job(call: Call, id: str, body: Fail) -> View:
    """Report that an attempt has failed."""
    return await _settle_one(call, id, body)


@router.add("POST /v1/jobs/{id}/release", _WORKERS, Settled, "lease_lost")
async def release_job(call: Call, id: str, body: Release) -> View:
    """Give a job back without using an attempt."""
    return await _settle_one(call, id, body)


@router.add("POST /v1/jobs/{id}/extend", _WORKERS, Extended, "lease_lost")
async def extend_job(call: Call, id: str, body: Extend) -> View:
    """Renew a lease, report progress, and learn of a cancel."""
    return await _settle_one(call, id, body)


@router.add("GET /v1/workers", ("consume", "observe", "operate"), Workers)
async def list_workers(call: Call, query: Paging) -> View:
    """List the workers that are active or busy."""
    return await working.list_workers(call.gateway, call.caller, query)


@router.add("PUT /v1/workers/{worker_id:path}", _WORKERS, Worker)
async def heartbeat(call: Call, worker_id: Key, body: Heartbeat) -> View:
    """Say that a worker is alive, without reserving."""
    return await working.heartbeat(call.gateway, call.caller, worker_id, body, call.peer)


@router.add("DELETE /v1/workers/{worker_id:path}", _WORKERS, None)
async def goodbye(call: Call, worker_id: Key, query: Goodbye) -> None:
    """Say that a worker is leaving. It may still extend and settle its jobs."""
    await working.goodbye(call.gateway, call.caller, worker_id, query.instance)
