"""The bulk call that moves waiting jobs to another queue, or sends dead letters back."""

from dataclasses import replace
from functools import partial

from jobgate.rules.access import Caller
from jobgate.rules.jobs.job import WAITING
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import bulk
from jobgate.store.calls import moving
from jobgate.wire.operations import BulkMove

_ADVICE = {
    "wrong_state": "The job may have expired (send ignore_expiry), be no dead letter (send to_queue), be in that queue "
    "already, or stand behind a job of its group that is running or has not moved (send the call again after that)."
}


async def move(gateway: Gateway, caller: Caller, request: BulkMove) -> views.View:
    if request.to_queue:
        await bulk.check_destination(gateway, caller, request.to_queue)
    plan = bulk.always(partial(moving.move, how=moving.Move(caller, request.to_queue, request.ignore_expiry)))
    details = request.model_dump(include={"to_queue", "ignore_expiry"}, exclude_defaults=True)
    operation = bulk.Operation(
        "jobs.moved", WAITING, WAITING, plan, details, lock=True, order=moving.in_order_of_lines, advice=_ADVICE
    )
    if request.filter.queue is None:  # a later page or a resend must not find the moved jobs again
        operation = replace(operation, but_queue=request.to_queue)
    return await bulk.run(gateway, caller, request, operation)
