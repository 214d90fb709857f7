"""Workers' calls in one transaction: settle, arrange groups, and then reserve."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem
from jobgate.rules.topology.presence import Instance
from jobgate.store.calls import reserve, settle
from jobgate.store.calls.follow_ups import AckedWithJobs, FollowUps
from jobgate.store.calls.hints import Hints
from jobgate.store.calls.reserve import Grant, ReserveRequest
from jobgate.store.calls.settle import Item, Settled, Settlement
from jobgate.store.records.locks import lock_queues
from jobgate.store.transaction import Tx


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
    grant: Grant | None


def serve(tx: Tx, calls: Sequence[WorkerCall], hints: Hints) -> list[Outcome]:
    # A poll that was parked when its key was revoked, or expired, gets nothing more.
    asking = [call.reserve if call.caller.still_valid(tx.catalog, tx.now()) else None for call in calls]
    wanted = [request for request in asking if request]
    limited = reserve.queues_to_lock(tx, wanted)
    tx.queues_ahead.update(limited)  # not locked yet, so that the acks hold up no other reserve
    tx.confirms &= any(call.settlements for call in calls)  # a reserve that finds nothing promises nothing
    items = [_items(call) for call in calls]
    by_tenant: dict[str, list[Item]] = defaultdict(list)
    for call, own in zip(calls, items, strict=True):
        by_tenant[call.caller.tenant] += own
    for tenant, own in sorted(by_tenant.items()):
        settle.settle(tx, tenant, own)
    lock_queues(tx, limited)
    grants = iter(reserve.reserve(tx, wanted, hints))
    return [
        _outcome(call.caller.tenant, own, next(grants) if request else None)
        for call, own, request in zip(calls, items, asking, strict=True)
    ]


def _items(call: WorkerCall) -> list[Item]:
    caller, follow_ups = call.caller, call.follow_ups
    return [Item(caller, job_id, action, follow_ups.get(n)) for n, (job_id, action) in enumerate(call.settlements)]


def _outcome(tenant: str, items: Sequence[Item], grant: Grant | None) -> Outcome:
    settled: list[Settled] = []
    workers = set()
    for item in items:
        outcome = item.outcome
        assert outcome is not None
        if not isinstance(outcome, Problem):
            workers.add((tenant, outcome.worker_id or "", outcome.worker_instance or ""))
            if item.enqueued is not None:
                settled.append(AckedWithJobs(outcome.state, item.enqueued))
                continue
        settled.append(outcome)
    return Outcome(settled, workers, grant)
