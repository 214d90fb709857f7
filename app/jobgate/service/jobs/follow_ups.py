"""Checking the jobs that ride on acks, before the transaction that stores them."""

from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem
from jobgate.rules.workflows.workflow import jobs_on_ack
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.store.calls.follow_ups import FollowUps
from jobgate.store.calls.worker_calls import WorkerCall
from jobgate.store.jobs.enqueue import EnqueueCall
from jobgate.wire.work import Ack


def are_in(call: WorkerCall) -> dict[int, tuple[str, Ack]]:
    """The acks that carry jobs, each with its own job's id, by their indexes among the settlements."""
    return {
        index: (job_id, action)
        for index, (job_id, action) in enumerate(call.settlements)
        if isinstance(action, Ack) and (action.enqueue or action.add)
    }


async def check(gateway: Gateway, caller: Caller, job_id: str, ack: Ack) -> FollowUps | Problem:
    try:
        if not caller.has("produce"):
            raise Problem("forbidden", "An ack with `enqueue` or `add` needs the scope produce too. The lease stands.")
        sent = jobs_on_ack(ack)
        key = f"ack\n{job_id}\n{ack.lease_token}"  # no caller's key can hold a line break
        call = EnqueueCall(
            caller, [each.job for each in sent], key, [each.pointer for each in sent], bounds_waiting=False
        )
        return FollowUps(await producing.check(gateway, call), [each.step for each in sent])
    except Problem as problem:
        return problem
