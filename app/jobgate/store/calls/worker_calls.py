"""Workers' calls in one transaction: first their acks, failures, releases and extensions, then their reserves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from typing import assert_never

from msgspec import Struct

from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, no_such_job
from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import Job, QueueId
from jobgate.rules.topology.presence import Instance
from jobgate.store.calls import reserve
from jobgate.store.calls.acks import ack_directly
from jobgate.store.calls.follow_ups import AckedWithJobs, FollowUpPlan, FollowUps
from jobgate.store.calls.hints import Hints
from jobgate.store.calls.reserve import Grant, ReserveRequest
from jobgate.store.jobs import changes, gates
from jobgate.store.jobs.rows import load, storable_ids
from jobgate.store.records import counts
from jobgate.store.records.locks import lock_queues
from jobgate.store.transaction import Tx
from jobgate.wire.work import Ack, ErrorReport, Extend, Fail, Release


class Lapse(Release):
    """Ends a lease as if its time were up. SQS has this in place of a failure and a release."""


Settlement = tuple[str, Ack | Fail | Release | Extend]  # a job's id, and what to do with it
Settled = Job | AckedWithJobs | Problem


class WorkerCall(Struct, frozen=True):
    """One call of a worker."""

    caller: Caller
    settlements: Sequence[Settlement] = ()
    reserve: ReserveRequest | None = None
    # The jobs that ride on its acks, or why they were refused, by the index of the settlement.
    follow_ups: Mapping[int, FollowUps | Problem] = {}


class Outcome(Struct):
    settled: list[Settled]
    workers: set[Instance]  # those who held the settled jobs
    grant: Grant | None = None


def serve(tx: Tx, calls: Sequence[WorkerCall], hints: Hints) -> list[Outcome]:
    # A poll that was parked when its key was revoked gets nothing more.
    asking = [call.reserve if call.caller.still_valid(tx.catalog) else None for call in calls]
    wanted = [request for request in asking if request]
    lock_queues(tx, reserve.limited_queues(tx, wanted))
    tx.confirms &= any(call.settlements for call in calls)  # a reserve that finds nothing promises nothing
    outcomes = _settle(tx, calls)
    grants = iter(reserve.reserve(tx, wanted, hints))
    for request, outcome in zip(asking, outcomes, strict=True):
        outcome.grant = next(grants) if request else None
    return outcomes


def _settle(tx: Tx, calls: Sequence[WorkerCall]) -> list[Outcome]:
    ids = [job_id for call in calls for job_id, _ in call.settlements]
    # Two calls about one job must be applied in turn, and a workflow's lock comes before any job's row.
    in_turn = len(set(ids)) < len(ids) or any(call.follow_ups for call in calls)
    acked = _ack_directly(tx, calls) if ids and not (tx.lock_on_read or in_turn) else {}
    others: dict[str, list[str]] = defaultdict(list)
    for call in calls:
        others[call.caller.tenant] += [job_id for job_id, _ in call.settlements if job_id not in acked]
    found = {
        job.id: job for tenant in sorted(others) for job in load(tx, tenant, storable_ids(others[tenant])).values()
    }
    plan = _plan_follow_ups(tx, calls, found)
    room: dict[QueueId, int] = {}
    delays: dict[QueueId, dict[str, int]] = defaultdict(dict)  # until when, by group
    now = tx.now()

    def settle(call: WorkerCall, index: int) -> Settled:
        caller, (job_id, action), follow_ups = call.caller, call.settlements[index], call.follow_ups.get(index)
        job = found.get(job_id)
        if job is None or job.tenant != caller.tenant:
            return no_such_job(job_id)
        try:
            caller.check_job_queue(job.queue)
            enqueued = plan.take(job, action.lease_token, follow_ups) if plan and follow_ups else None
            queue = job.tenant, job.queue
            delayed_until = _apply(tx, job, action, room, now)
        except Problem as problem:
            return problem
        if isinstance(action, Fail | Release) and action.delay_group and job.group_key and delayed_until > now:
            delays[queue][job.group_key] = max(delayed_until, delays[queue].get(job.group_key, 0))
        if enqueued is not None:
            return AckedWithJobs(job, enqueued)
        return copy(job) if isinstance(action, Extend) else job  # a later item may end the lease

    outcomes = []
    for call in calls:
        caller = call.caller
        settled = [acked.get(job_id) or settle(call, n) for n, (job_id, _) in enumerate(call.settlements)]
        done = [job for job in settled if isinstance(job, Job)]
        if plan:
            done += [each.job for each in settled if isinstance(each, AckedWithJobs)]
        outcomes.append(Outcome(settled, {(caller.tenant, j.worker_id or "", j.worker_instance or "") for j in done}))
    for queue, until in sorted(delays.items()):
        gates.delay(tx, queue, until)
    if found:
        changes.save(tx, found.values())
    for queue, until in delays.items():
        if tx.catalog.queue(*queue).gated:
            changes.rearrange(tx, queue, {group: [] for group in until})
    if plan:
        plan.store()
    return outcomes


def _plan_follow_ups(tx: Tx, calls: Sequence[WorkerCall], found: Mapping[str, Job]) -> FollowUpPlan | None:
    sent = [(call.settlements[index][0], each) for call in calls for index, each in call.follow_ups.items()]
    checked = [(found[job_id], each) for job_id, each in sent if job_id in found and isinstance(each, FollowUps)]
    return FollowUpPlan(tx, checked, found) if sent else None


def _ack_directly(tx: Tx, calls: Sequence[WorkerCall]) -> dict[str, Job]:
    by_tenant: dict[str, dict[str, Ack]] = defaultdict(dict)
    for call in calls:
        if call.caller.queues is None:  # for a narrowed key, each job's queue has to be read and checked first
            acks = {job_id: action for job_id, action in call.settlements if isinstance(action, Ack)}
            by_tenant[call.caller.tenant] |= acks
    return {job.id: job for tenant, acks in sorted(by_tenant.items()) for job in ack_directly(tx, tenant, acks)}


def _apply(tx: Tx, job: Job, action: Ack | Fail | Release | Extend, room: dict[QueueId, int], now: int) -> int:
    """Returns when the delay that it starts is over, or `now`."""
    if not job.sensitive and tx.catalog.is_sensitive(job.tenant, job.type):
        transitions.make_sensitive(job)
    token, queue = action.lease_token, (job.tenant, job.queue)
    match action:
        case Ack():
            transitions.ack(job, token, action.result, now)
        case Fail():
            settings = tx.catalog.queue(*queue)
            return transitions.fail(
                job, token, _error(action.error), action.permanent, action.delay_seconds, settings, now
            )
        case Lapse():
            transitions.lapse_early(job, token, tx.catalog.queue(*queue), now)
        case Release():
            return transitions.release(job, token, action.delay_seconds, now)
        case Extend():
            has_room = transitions.may_revive(job, token) and _take_room(tx, queue, room)
            transitions.extend(job, token, action.lease_seconds, action.progress, has_room, now)
        case _:
            assert_never(action)
    return now


def _take_room(tx: Tx, queue: QueueId, room: dict[QueueId, int]) -> bool:
    concurrency = tx.catalog.queue(*queue).concurrency
    if concurrency is None:
        return True
    if queue not in room:
        lock_queues(tx, [queue])
        tenant, name = queue
        room[queue] = concurrency - counts.ready_in(tx, tenant, [name])[name].reserved
    room[queue] -= 1
    return room[queue] >= 0


def _error(report: ErrorReport | str | None) -> transitions.Error:
    if not isinstance(report, ErrorReport):
        return transitions.Error("error", report or "")
    trace = "\n".join(report.trace) if isinstance(report.trace, list) else report.trace
    return transitions.Error(str(report.code), str(report.message), trace)
