"""Reserving and settling."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobgate.rules.access import Caller, withdrawn
from jobgate.rules.jobs.accepts import accepts_of
from jobgate.rules.jobs.job import Handout
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import follow_ups, producing, refused_jobs
from jobgate.service.waiting.waiters import Peer, Poll
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.calls.settle import Settled, Settlement
from jobgate.store.calls.worker_calls import Outcome, WorkerCall
from jobgate.store.jobs.enqueue import Outdated
from jobgate.wire.work import Heartbeat, Release, Reserve


async def settle(gateway: Gateway, caller: Caller, settlements: Sequence[Settlement], size: int = 0) -> list[Settled]:
    return (await _submit(gateway, WorkerCall(caller, settlements), size)).settled if settlements else []


async def _submit(gateway: Gateway, call: WorkerCall, size: int) -> Outcome:
    if not (acks := follow_ups.are_in(call)):
        return await _commit(gateway, call, size)
    for _ in range(producing.TRIES):
        checked = {index: await follow_ups.check(gateway, call.caller, *ack) for index, ack in acks.items()}
        try:
            outcome = await _commit(gateway, replace(call, follow_ups=checked), size)
        except Outdated:  # the whole call was rolled back
            await gateway.db.refresh()
        else:
            refused_jobs.note_follow_ups(gateway, checked, outcome.settled)
            return outcome
    raise producing.keeps_changing()


async def _commit(gateway: Gateway, call: WorkerCall, size: int) -> Outcome:
    outcome = await gateway.worker_calls.submit(
        call.caller.tenant, call, len(call.settlements) + (call.reserve.max_jobs if call.reserve else 0), size
    )
    if outcome.workers:
        gateway.presence.settled(outcome.workers)
    return outcome


def reserve_request(
    caller: Caller, body: Heartbeat, worker_id: str, most: int, lease: float | None, peer: Peer
) -> ReserveRequest:
    for queue in body.queues:
        caller.check_queue(queue)
    queues, accepts = tuple(dict.fromkeys(body.queues)), accepts_of(body.accepts)
    return ReserveRequest(caller.tenant, queues, accepts, most, lease, worker_id, body.instance or "", peer.is_gone)


async def reserve(
    gateway: Gateway, caller: Caller, body: Reserve, settlements: Sequence[Settlement], size: int, peer: Peer
) -> tuple[list[views.View], list[Settled], bool]:
    """Also says whether one of the jobs is of a group that has a rate of its own."""
    jobs, settled = await lease(gateway, caller, body, settlements, size, peer)
    return views.handouts(jobs, caller.tenant, gateway.db.catalog), settled, any(job.has_own_rate for job in jobs)


async def lease(
    gateway: Gateway,
    caller: Caller,
    body: Reserve,
    settlements: Sequence[Settlement],
    size: int,
    peer: Peer,
    in_batches: bool = False,
) -> tuple[Sequence[Handout], list[Settled]]:
    """A reserve that gives the jobs as they are stored."""
    worker_id = body.worker_id or f"{caller.name[:200]}@{peer.address}"
    request = reserve_request(caller, body, worker_id, body.max_jobs, body.lease_seconds, peer)
    if in_batches:
        request = replace(request, in_batches=True)
    seen = gateway.presence.arrive(request, named=body.worker_id is not None)
    try:
        jobs, settled = await _poll(gateway, WorkerCall(caller, settlements, request), size, body.wait_seconds, peer)
    finally:
        gateway.presence.depart(seen)
    if jobs and peer.is_gone():  # it left during the reserve, so the jobs go back and keep their attempts
        await settle(gateway, caller, [(job.id, Release(lease_token=job.lease_token)) for job in jobs])
        return [], settled
    return jobs, settled


async def _poll(
    gateway: Gateway, call: WorkerCall, size: int, seconds: float, peer: Peer
) -> tuple[Sequence[Handout], list[Settled]]:
    caller, request, parked = call.caller, call.reserve, gateway.wakeups.parked
    assert request
    poll = Poll(caller, peer, seconds, request.queues, request.accepts, request.max_jobs) if seconds else None
    settled: list[Settled] = []
    jobs: Sequence[Handout] = ()
    try:
        while True:
            if poll:
                parked.park(poll)
            outcome = await _submit(gateway, call, size)
            if outcome.grant is None:
                raise withdrawn()
            settled += outcome.settled
            if jobs := outcome.grant.jobs:
                break
            call, size = WorkerCall(caller, (), request), 0
            if outcome.grant.put_off:
                continue
            if poll and not peer.is_gone():
                poll.reserving.clear()  # another poll has had them
                _watch_the_rate(gateway, request)
            again = poll and not gateway.closing and await poll.sleep()
            caller.check_still_valid(gateway.db.catalog, gateway.db.now())
            if not again:
                break
    finally:
        if poll:
            parked.leave(poll, _one_of_each_group(jobs) if request.in_batches else jobs)
    return jobs, settled


def _one_of_each_group(jobs: Sequence[Handout]) -> list[Handout]:
    """The rest of a batch was never ready, so it does not stand for other groups' jobs that the poll was woken for."""
    return list({job.group_key or job.id: job for job in reversed(jobs)}.values())


def _watch_the_rate(gateway: Gateway, request: ReserveRequest) -> None:
    """No commit marks the moment at which a rate's window moves or a claim lapses, so a look in SQL works it out."""
    settings = (gateway.db.catalog.queue(request.tenant, queue) for queue in request.queues)
    if any(queue.rate_limit or queue.limits for queue in settings):
        gateway.wakeups.duties["work"].wake()
