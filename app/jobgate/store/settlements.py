"""Acks, failures, releases and extensions, and the transaction that they share with claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jobgate.rules import transitions
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, no_such_job
from jobgate.rules.job import Job, QueueId
from jobgate.store import claims, jobs, tallies
from jobgate.store.claims import Claim, Hand
from jobgate.store.locks import lock_queues
from jobgate.store.positions import Positions
from jobgate.store.rows import load, storable_ids
from jobgate.store.transaction import Tx
from jobgate.wire.work import Ack, ErrorReport, Extend, Fail, Release

Settlement = tuple[str, Ack | Fail | Release | Extend]  # a job's id, and what to do with it


@dataclass(frozen=True, slots=True)
class Visit:
    """One call of a worker."""

    caller: Caller
    settlements: Sequence[Settlement] = ()
    claim: Claim | None = None


class Outcome(NamedTuple):
    settled: list[Job | Problem]
    hand: Hand | None


def work(tx: Tx, visits: Sequence[Visit], positions: Positions) -> list[Outcome]:
    wanted = [visit.claim for visit in visits if visit.claim]
    lock_queues(tx, claims.limited_queues(tx, wanted))
    settled = _settle(tx, visits)
    hands = iter(claims.claim(tx, wanted, positions))
    return [Outcome(done, next(hands) if visit.claim else None) for visit, done in zip(visits, settled, strict=True)]


def _settle(tx: Tx, visits: Sequence[Visit]) -> list[list[Job | Problem]]:
    found = load(tx, storable_ids(job_id for visit in visits for job_id, _ in visit.settlements))
    room: dict[QueueId, int] = {}
    now = tx.now()
    outcomes: list[list[Job | Problem]] = []
    for visit in visits:
        caller = visit.caller
        settled: list[Job | Problem] = []
        for job_id, request in visit.settlements:
            job = found.get(job_id)
            try:
                if job is None or job.tenant != caller.tenant:
                    raise no_such_job(job_id)
                caller.check_job_queue(job.queue)
                _apply(tx, job, request, room, now)
                settled.append(job)
            except Problem as problem:
                settled.append(problem)
        outcomes.append(settled)
    jobs.save(tx, found.values())
    return outcomes


def _apply(tx: Tx, job: Job, request: Ack | Fail | Release | Extend, room: dict[QueueId, int], now: int) -> None:
    if not job.sensitive and tx.catalog.is_sensitive(job.tenant, job.type):
        transitions.make_sensitive(job)
    token = request.lease_token
    if isinstance(request, Ack):
        transitions.ack(job, token, request.result, now)
    elif isinstance(request, Fail):
        queue = tx.catalog.queue(job.tenant, job.queue)
        transitions.fail(job, token, _error(request.error), request.permanent, request.delay_seconds, queue, now)
    elif isinstance(request, Release):
        transitions.release(job, token, request.delay_seconds, now)
    else:
        revives = job.state == "ready" and job.lease_ended_by == "lapse" and job.lease_token == token
        has_room = revives and _take_room(tx, (job.tenant, job.queue), room)
        transitions.extend(job, token, request.lease_seconds, request.progress, has_room, now)


def _take_room(tx: Tx, queue: QueueId, room: dict[QueueId, int]) -> bool:
    concurrency = tx.catalog.queue(*queue).concurrency
    if concurrency is None:
        return True
    if queue not in room:
        lock_queues(tx, [queue])
        room[queue] = concurrency - tallies.stock(tx, queue[0], [queue[1]])[queue[1]].reserved
    room[queue] -= 1
    return room[queue] >= 0


def _error(report: ErrorReport | str | None) -> transitions.Error:
    if not isinstance(report, ErrorReport):
        return transitions.Error("error", report or "")
    trace = "\n".join(report.trace) if isinstance(report.trace, list) else report.trace
    return transitions.Error(str(report.code), str(report.message), trace)
