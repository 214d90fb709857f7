"""Receiving messages, deleting them and changing their visibility: a reserve, an ack and an extension."""

from collections.abc import Callable, Sequence
from typing import Any

from jobgate.rules.errors import Problem
from jobgate.rules.times import SECOND
from jobgate.service.jobs import working
from jobgate.service.views import View
from jobgate.sqs import batches, messages, requests
from jobgate.sqs.call import SqsCall
from jobgate.sqs.errors import SqsError, invalid, validated
from jobgate.sqs.queue_attributes import SHORTEST_LEASE
from jobgate.store.calls.settle import Lapse, Settlement
from jobgate.wire.work import Ack, Extend, Reserve


async def receive(call: SqsCall, request: requests.ReceiveMessage) -> View:
    name, queue = await call.queue(request.queue_url)
    lease = queue.lease_seconds if request.visibility_timeout is None else request.visibility_timeout
    reserve = Reserve(
        queues=[name],
        max_jobs=request.max_number_of_messages,
        wait_seconds=queue.sqs.wait_seconds if request.wait_time_seconds is None else request.wait_time_seconds,
        lease_seconds=max(lease, SHORTEST_LEASE),
    )
    with call.peer() as peer:
        jobs, _ = await working.lease(call.gateway, call.caller, reserve, (), call.size, peer)
    reply = {"Messages": [messages.as_message(job, request, call.region) for job in jobs]} if jobs else {}
    if lease <= SHORTEST_LEASE:
        lapses = [(job.id, Lapse(lease_token=job.lease_token)) for job in jobs]
        await working.settle(call.gateway, call.caller, lapses)
    return reply


async def delete(call: SqsCall, request: requests.DeleteMessage) -> View:
    name, _ = await call.queue(request.queue_url)
    return await _settle_one(call, _ack(name, request))


async def delete_batch(call: SqsCall, request: requests.Batch) -> View:
    name, _ = await call.queue(request.queue_url)
    return await _settle_batch(call, request, lambda entry: _ack(name, validated(requests.Received, entry)))


async def change_visibility(call: SqsCall, request: requests.ChangeMessageVisibility) -> View:
    name, _ = await call.queue(request.queue_url)
    return await _settle_one(call, _new_lease(call, name, request))


async def change_visibility_batch(call: SqsCall, request: requests.Batch) -> View:
    name, _ = await call.queue(request.queue_url)
    return await _settle_batch(
        call, request, lambda entry: _new_lease(call, name, validated(requests.NewVisibility, entry))
    )


def _ack(queue: str, request: requests.Received) -> Settlement:
    handle = messages.read_handle(request.receipt_handle, queue)
    return handle.job_id, Ack(lease_token=handle.lease_token)


def _new_lease(call: SqsCall, queue: str, request: requests.NewVisibility) -> Settlement:
    handle, seconds = messages.read_handle(request.receipt_handle, queue), request.visibility_timeout
    if not seconds:
        return handle.job_id, Lapse(lease_token=handle.lease_token)
    if seconds + (call.gateway.db.now() - handle.received_at) // SECOND > requests.MAX_VISIBILITY_SECONDS:
        raise invalid("VisibilityTimeout is too long: a message stays hidden for at most 12 hours from its receive.")
    return handle.job_id, Extend(lease_token=handle.lease_token, lease_seconds=seconds)


async def _settle(call: SqsCall, settlements: Sequence[Settlement]) -> list[View | SqsError]:
    """Applies deletes and changes of visibility. As in SQS, a delete with a stale handle succeeds and does nothing."""
    outcomes = await working.settle(call.gateway, call.caller, settlements, call.size)
    return [
        invalid("The receipt handle no longer holds its message, which was deleted, moved or received again.")
        if isinstance(outcome, Problem) and not isinstance(action, Ack)
        else {}
        for (_, action), outcome in zip(settlements, outcomes, strict=True)
    ]


async def _settle_one(call: SqsCall, settlement: Settlement) -> View:
    [outcome] = await _settle(call, [settlement])
    if isinstance(outcome, SqsError):
        raise outcome
    return outcome


async def _settle_batch(call: SqsCall, request: requests.Batch, read: Callable[[dict[str, Any]], Settlement]) -> View:
    entries = batches.each(batches.entries_of(request), read)
    return batches.reply(entries, await _settle(call, list(batches.accepted(entries).values())))
