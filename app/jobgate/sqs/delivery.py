"""SQS's actions on messages. A send is an enqueue, a receive a reserve, and a delete an ack.

A change of visibility is an extension. In a batch, each entry succeeds or fails by itself.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from jobgate.rules.catalog import Queue
from jobgate.rules.errors import Problem
from jobgate.rules.jobs import fifo_repeats
from jobgate.rules.times import SECOND
from jobgate.service.catalog import queues
from jobgate.service.jobs import producing, working
from jobgate.service.views import View
from jobgate.sqs import messages, requests
from jobgate.sqs.access import SqsCall
from jobgate.sqs.errors import SqsError, invalid, of_problem, validated
from jobgate.sqs.queue_attributes import SHORTEST_LEASE, is_fifo
from jobgate.store.calls.settle import Lapse, Settlement
from jobgate.store.jobs.enqueue import EnqueueCall
from jobgate.store.transaction import Tx
from jobgate.wire.jobs import NewJob
from jobgate.wire.work import Ack, Extend, Reserve

T = TypeVar("T")
# A batch's entries by id: each as it was read, or the error with which it was refused.
Entries = dict[str, T | SqsError]
_ID = re.compile(r"[\w-]{1,80}", re.ASCII)
# On a standard queue, another group's message waits behind at most this many of a busy group's.
_READY_OF_A_GROUP = 100


class _Checked(NamedTuple):
    message: requests.NewMessage
    job: NewJob
    size: int


async def send(call: SqsCall, request: requests.SendMessage) -> View:
    name, queue = await _destination(call, request.queue_url, request.message_group_id is not None)
    [receipt] = await _enqueue(call, name, [_check(call, name, queue, request)])
    return receipt


async def send_batch(call: SqsCall, request: requests.Batch) -> View:
    name, queue = await _destination(call, request.queue_url, any("MessageGroupId" in each for each in request.entries))
    entries = _read_entries(request, lambda entry: _check(call, name, queue, validated(requests.NewMessage, entry)))
    for entry in request.entries if is_fifo(name) else ():  # as in SQS, these refuse the whole batch
        messages.check_fifo_ids(queue, entry.get("MessageGroupId"), entry.get("MessageDeduplicationId"))
    fit = _accepted(entries)
    if (size := sum(each.size for each in fit)) > requests.MAX_MESSAGE_BYTES:
        raise SqsError(
            "BatchRequestTooLong", f"The batch is {size} bytes, and the limit is {requests.MAX_MESSAGE_BYTES}."
        )
    try:
        return _batch_reply(entries, await _enqueue(call, name, fit) if fit else [])
    except Problem as problem:
        if of_problem(problem).shape != "InvalidParameterValueException":
            raise
    # An enqueue is all or nothing, and the registry has refused one message's type or payload.
    return _batch_reply(entries, [await _enqueue_alone(call, name, each) for each in fit])


async def _destination(call: SqsCall, address: str, grouped: bool) -> tuple[str, Queue]:
    """Finds the queue to send to, with the settings that it will have once the messages are in it."""
    name, queue = await call.queue(address)
    return name, _fair(name, queue) if grouped else queue


def _fair(name: str, queue: Queue) -> Queue:
    """A standard queue from CreateQueue becomes fair to groups when it gets its first.

    That is not on from the start, because it makes the queue's reserves share a lock.
    """
    if any(queue.group_settings) or not queue.sqs.created_at or is_fifo(name):
        return queue
    return replace(queue, group_ready=_READY_OF_A_GROUP)


async def _make_fair(call: SqsCall, name: str, enqueue: EnqueueCall) -> None:
    """Tries the jobs first, so that a send that is refused changes no setting."""
    queue = call.gateway.db.catalog.queue(call.caller.tenant, name)
    if _fair(name, queue) is queue:
        return
    ungrouped = [job.model_copy(update={"group": None}) for job in enqueue.jobs]
    await producing.enqueue(call.gateway, replace(enqueue, jobs=ungrouped, dry_run=True), call.size)

    def revise(tx: Tx) -> Queue:
        return _fair(name, queues.existing(tx.catalog, call.caller, name))

    await queues.save(call.gateway, call.caller, name, revise, {"group_ready": _READY_OF_A_GROUP})


def _check(call: SqsCall, name: str, queue: Queue, message: requests.NewMessage) -> _Checked:
    size = messages.checked_size(message)
    if size > (limit := min(queue.sqs.max_message_bytes, call.gateway.settings.max_payload_bytes)):
        raise invalid(f"The message is {size} bytes with its attributes, and the limit is {limit}.")
    return _Checked(message, messages.as_job(message, name, queue, call.trace_header, call.gateway.db.now()), size)


async def _enqueue(call: SqsCall, name: str, checked: Sequence[_Checked]) -> list[View]:
    jobs = [each.job for each in checked]
    enqueue = EnqueueCall(
        call.caller,
        jobs,
        traceparent=call.traceparent,
        deduplicate_for=fifo_repeats.WINDOW,
        makes_queues=False,
    )
    if any(job.group for job in jobs):
        await _make_fair(call, name, enqueue)
    stored = await producing.enqueue(call.gateway, enqueue, call.size)
    return [messages.receipt(each.message, name, job.id) for each, job in zip(checked, stored, strict=True)]


async def _enqueue_alone(call: SqsCall, name: str, checked: _Checked) -> View | SqsError:
    try:
        [receipt] = await _enqueue(call, name, [checked])
    except Problem as problem:
        return of_problem(problem)
    return receipt


async def receive(call: SqsCall, request: requests.ReceiveMessage) -> View:
    name, queue = await call.queue(request.queue_url)
    lease = queue.lease_seconds if request.visibility_timeout is None else request.visibility_timeout
    reserve = Reserve(
        queues=[name],
        max_jobs=request.max_number_of_messages,
        wait_seconds=queue.sqs.wait_seconds if request.wait_time_seconds is None else request.wait_time_seconds,
        lease_seconds=max(lease, SHORTEST_LEASE),
    )
    in_batches = is_fifo(name) and reserve.max_jobs > 1
    with call.peer() as peer:
        jobs, _ = await working.lease(call.gateway, call.caller, reserve, (), call.size, peer, in_batches)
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
        invalid("The receipt handle no longer holds its message: it lapsed, or was deleted, moved or received again.")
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
    entries = _read_entries(request, read)
    return _batch_reply(entries, await _settle(call, _accepted(entries)))


def _read_entries(batch: requests.Batch, read: Callable[[dict[str, Any]], T]) -> Entries[T]:
    """Checks a batch as a whole, and then reads each entry. One that is refused is kept as its error."""
    if not batch.entries:
        raise SqsError("EmptyBatchRequest", "A batch needs at least one entry.")
    if len(batch.entries) > requests.MAX_BATCH:
        why = f"A batch holds at most {requests.MAX_BATCH} entries; got {len(batch.entries)}."
        raise SqsError("TooManyEntriesInBatchRequest", why)
    if not all(isinstance(entry.get("Id"), str) and _ID.fullmatch(entry["Id"]) for entry in batch.entries):
        raise SqsError("InvalidBatchEntryId", "Each entry needs an Id of 1 to 80 letters, digits, '_' and '-'.")
    if len({entry["Id"] for entry in batch.entries}) < len(batch.entries):
        raise SqsError("BatchEntryIdsNotDistinct", "Two entries have the same Id.")
    entries: Entries[T] = {}
    for entry in batch.entries:
        try:
            entries[entry["Id"]] = read(entry)
        except SqsError as error:
            entries[entry["Id"]] = error
    return entries


def _accepted(entries: Entries[T]) -> list[T]:
    return [entry for entry in entries.values() if not isinstance(entry, SqsError)]


def _batch_reply(entries: Entries[T], outcomes: Iterable[View | SqsError]) -> View:
    """Builds a batch's reply. `outcomes` has one item for each accepted entry, in order."""
    answers: View = {"Successful": [], "Failed": []}
    remaining = iter(outcomes)
    for entry_id, entry in entries.items():
        outcome = entry if isinstance(entry, SqsError) else next(remaining)
        if isinstance(outcome, SqsError):
            failure = {"SenderFault": outcome.status < 500, "Code": outcome.code, "Message": outcome.message}
            answers["Failed"].append({"Id": entry_id} | failure)
        else:
            answers["Successful"].append({"Id": entry_id} | outcome)
    return answers
