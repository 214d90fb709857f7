"""Message move tasks, which are SQS's name for redrives."""

import contextlib

from jobgate.rules import cursors
from jobgate.rules.errors import Problem
from jobgate.service import audit
from jobgate.service.catalog.queues import dead_letter_sources
from jobgate.service.maintenance.long_tasks import move_batch
from jobgate.service.views import View
from jobgate.sqs.access import SqsCall
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.queue_attributes import arn, is_fifo
from jobgate.sqs.requests import CancelMessageMoveTask, ListMessageMoveTasks, StartMessageMoveTask
from jobgate.store.maintenance import redrives
from jobgate.store.maintenance.redrives import Redrive
from jobgate.store.transaction import Tx


async def start(call: SqsCall, request: StartMessageMoveTask) -> View:
    caller, source = call.caller, await _queue(call, request.source_arn)
    destination = await _queue(call, request.destination_arn) if request.destination_arn else None
    if destination and (destination == source or is_fifo(destination) != is_fifo(source)):
        raise invalid("The destination must be another queue than the source, and a FIFO queue only if that is.")
    if not dead_letter_sources(call.gateway.db.catalog, caller.tenant, source):
        raise invalid(f"{source} is not the dead-letter queue of any queue.")

    def write(tx: Tx) -> Redrive:
        redrive = redrives.start(tx, caller, source, destination, request.max_number_of_messages_per_second)
        if redrive is None:
            raise invalid(f"A task is already moving the messages of {source}. Wait for it, or cancel it.")
        audit.record(tx, caller, "redrive.started", source, count=redrive.total, to_queue=destination)
        return redrive

    redrive = await call.gateway.db.write(write, caller.tenant)
    with contextlib.suppress(Problem):  # the task has started, and a duty does whatever this leaves
        await move_batch(call.gateway.db, (caller.tenant, source), redrive)
    return {"TaskHandle": _handle(source, redrive)}


async def list_tasks(call: SqsCall, request: ListMessageMoveTasks) -> View:
    source = await _queue(call, request.source_arn)
    latest = await call.gateway.db.read(lambda tx: redrives.latest(tx, (call.caller.tenant, source)))
    return {"Results": [_task(call, source, redrive) for redrive in latest[: request.max_results]]}


async def cancel(call: SqsCall, request: CancelMessageMoveTask) -> View:
    unknown = SqsError("ResourceNotFoundException", "No running task has this handle.")
    try:
        name, started_at = cursors.read_cursor(request.task_handle, tuple[str, int])
    except Problem:
        raise unknown from None
    source = await _queue(call, name)

    def write(tx: Tx) -> Redrive:
        if (redrive := redrives.cancel(tx, (call.caller.tenant, source), started_at)) is None:
            raise unknown
        audit.record(tx, call.caller, "redrive.cancelled", source, count=redrive.moved)
        return redrive

    return {"ApproximateNumberOfMessagesMoved": (await call.gateway.db.write(write, call.caller.tenant)).moved}


async def _queue(call: SqsCall, address: str) -> str:
    """Finds a queue's name by its ARN. These actions have an error of their own for a missing one."""
    try:
        name, _ = await call.queue(address, fresh=True)
    except Problem as problem:
        if problem.code == "not_found":
            raise SqsError("ResourceNotFoundException", problem.detail) from None
        raise
    return name


def _handle(source: str, redrive: Redrive) -> str:
    return cursors.write_cursor([source, redrive.started_at])


def _task(call: SqsCall, source: str, redrive: Redrive) -> View:
    why = f"{redrive.skipped} messages stayed, since they have no known source or their destination cannot take them."
    task = {
        "TaskHandle": _handle(source, redrive) if redrive.status == "running" else None,
        "Status": redrive.status.upper(),
        "SourceArn": arn(call.region, source),
        "DestinationArn": redrive.destination and arn(call.region, redrive.destination),
        "MaxNumberOfMessagesPerSecond": redrive.per_second,
        "ApproximateNumberOfMessagesMoved": redrive.moved,
        "ApproximateNumberOfMessagesToMove": redrive.total,
        "FailureReason": why if redrive.status == "failed" else None,
        "StartedTimestamp": redrive.started_at // 1000,
    }
    return {name: value for name, value in task.items() if value is not None}
