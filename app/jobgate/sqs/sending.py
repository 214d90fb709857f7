"""Sending messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobgate.rules.catalog import Queue
from jobgate.rules.errors import Problem
from jobgate.service.catalog import queues
from jobgate.service.jobs import producing
from jobgate.service.views import View
from jobgate.sqs import batches, messages
from jobgate.sqs.call import SqsCall
from jobgate.sqs.errors import SqsError, invalid, of_problem, validated
from jobgate.sqs.queue_attributes import is_fifo
from jobgate.sqs.requests import MAX_MESSAGE_BYTES, Batch, NewMessage, SendMessage
from jobgate.store.jobs.enqueue import EnqueueCall
from jobgate.store.transaction import Tx
from jobgate.wire.jobs import NewJob

# On a standard queue, another group's message waits behind at most this many of a busy group's.
_READY_OF_A_GROUP = 100


class _Checked(NamedTuple):
    message: NewMessage
    job: NewJob
    size: int


async def send(call: SqsCall, request: SendMessage) -> View:
    name, queue = await _destination(call, request.queue_url, request.message_group_id is not None)
    [receipt] = await _enqueue(call, name, [_check(call, name, queue, request)])
    return receipt


async def send_batch(call: SqsCall, request: Batch) -> View:
    name, queue = await _destination(call, request.queue_url, any("MessageGroupId" in each for each in request.entries))

    def check(entry: dict[str, Any]) -> _Checked:
        return _check(call, name, queue, validated(NewMessage, entry))

    entries = batches.each(batches.entries_of(request), check)
    fit = list(batches.accepted(entries).values())
    if (size := sum(each.size for each in fit)) > MAX_MESSAGE_BYTES:
        raise SqsError("BatchRequestTooLong", f"The batch is {size} bytes, and the limit is {MAX_MESSAGE_BYTES}.")
    try:
        return batches.reply(entries, await _enqueue(call, name, fit) if fit else [])
    except Problem as problem:
        if of_problem(problem).shape != "InvalidParameterValueException":
            raise
    # An enqueue is all or nothing, and the registry has refused one message's type or payload.
    return batches.reply(entries, [await _enqueue_alone(call, name, each) for each in fit])


async def _destination(call: SqsCall, address: str, grouped: bool) -> tuple[str, Queue]:
    """Finds the queue to send to, and makes a standard queue from CreateQueue fair to groups when it gets its first.

    That is not on from the start, because it makes the queue's reserves share a lock.
    """
    name, queue = await call.queue(address)
    if not grouped or any(queue.group_settings) or not queue.sqs.created_at or is_fifo(name):
        return name, queue

    def revise(tx: Tx) -> Queue:
        old = queues.existing(tx.catalog, call.caller, name)
        return old if any(old.group_settings) else replace(old, group_ready=_READY_OF_A_GROUP)

    await queues.save(call.gateway, call.caller, name, revise, {"group_ready": _READY_OF_A_GROUP})
    return await call.queue(address)


def _check(call: SqsCall, name: str, queue: Queue, message: NewMessage) -> _Checked:
    size = messages.checked_size(message)
    if size > (limit := min(queue.sqs.max_message_bytes, call.gateway.settings.max_payload_bytes)):
        raise invalid(f"The message is {size} bytes with its attributes, and the limit is {limit}.")
    return _Checked(message, messages.as_job(message, name, queue, call.gateway.db.now()), size)


async def _enqueue(call: SqsCall, name: str, checked: Sequence[_Checked]) -> list[View]:
    jobs = [each.job for each in checked]
    enqueue = EnqueueCall(call.caller, jobs, deduplicate_for=messages.DEDUPLICATION_WINDOW, makes_queues=False)
    stored = await producing.enqueue(call.gateway, enqueue, call.size)
    return [messages.receipt(each.message, name, job.id) for each, job in zip(checked, stored, strict=True)]


async def _enqueue_alone(call: SqsCall, name: str, checked: _Checked) -> View | SqsError:
    try:
        [receipt] = await _enqueue(call, name, [checked])
    except Problem as problem:
        return of_problem(problem)
    return receipt
