"""Checking the jobs that ride on acks, before the transaction that stores them."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem
from jobgate.rules.workflows.workflow import jobs_on_ack
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.store.calls.follow_ups import FollowUps
from jobgate.store.calls.worker_calls import Outcome, WorkerCall
from jobgate.store.jobs.enqueue import EnqueueCall, Outdated
from jobgate.wire.work import Ack


def are_in(call: WorkerCall) -> dict[int, Ack]:
    """The acks that carry jobs, by their indexes among the settlements."""
    return {
        index: action
        for index, (_, action) in enumerate(call.settlements)
        if isinstance(action, Ack) and (action.enqueue or action.add)
    }


async def check_and_submit(
    gateway: Gateway, call: WorkerCall, submit: Callable[[WorkerCall], Awaitable[Outcome]]
) -> Outcome:
    for _ in range(producing.TRIES):
        checked = {
            index: await _check(gateway, call.caller, call.settlements[index][0], ack)
            for index, ack in are_in(call).items()
        }
        try:
            return await submit(replace(call, follow_ups=checked))
        except Outdated:  # the whole call was rolled back
            await gateway.db.refresh()
    raise producing.keeps_changing()


async def _check(gateway: Gateway, caller: Caller, job_id: str, ack: Ack) -> FollowUps | Problem:
    try:
        if not caller.has("produce"):
            raise Problem("forbidden", "An ack with `enqueue` or `add` needs the scope produce too. The lease stands.")
        sent = jobs_on_ack(ack)
        key = f"ack\n{job_id}\n{ack.lease_token}"  # no caller's key can hold a line break
        call = EnqueueCall(
            caller, [each.job for each in sent], key, [each.pointer for each in sent], within_quotas=False
        )
        return FollowUps(await producing.check(gateway, call), [each.step for each in sent])
    except Problem as problem:
        return problem
