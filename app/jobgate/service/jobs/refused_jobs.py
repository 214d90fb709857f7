"""Counting the jobs that were refused, against the queues whose quota or rules refused them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from jobgate.rules.errors import Problem
from jobgate.rules.quotas import QuotaExceeded
from jobgate.rules.topology.symptoms import REFUSALS
from jobgate.service.gateway import Gateway
from jobgate.store.calls.follow_ups import FollowUps
from jobgate.store.calls.settle import Settled
from jobgate.store.jobs.enqueue import CheckedCall


def note(gateway: Gateway, checked: CheckedCall, problem: Problem) -> None:
    """A call is refused whole, so all its jobs for such a queue count."""
    if checked.call.dry_run:
        return
    cause, queues = _blame(checked, problem)
    if cause in REFUSALS:
        for queue, jobs in Counter(each.queue for each in checked.destinations if each.queue in queues).items():
            gateway.stats.note_refusal(checked.call.caller.tenant, queue, cause, jobs)


def note_follow_ups(gateway: Gateway, sent: Mapping[int, FollowUps | Problem], settled: Sequence[Settled]) -> None:
    for index, follow_ups in sent.items():
        if isinstance(follow_ups, FollowUps) and isinstance(problem := settled[index], Problem):
            note(gateway, follow_ups.checked, problem)


def _blame(checked: CheckedCall, problem: Problem) -> tuple[str, set[str]]:
    if not isinstance(problem, QuotaExceeded):
        refusals = (
            (each.queue, each.refusal or checked.refusals.get(n)) for n, each in enumerate(checked.destinations)
        )
        return problem.code, {queue for queue, refusal in refusals if refusal and refusal.code == problem.code}
    if problem.queue:
        return "max_waiting", {problem.queue}
    queues = {each.queue for each in checked.destinations}
    if problem.quota == "max_waiting":
        return "tenant_max_waiting", queues
    return "max_queues", {name for name in queues if not checked.catalog.has_queue(checked.call.caller.tenant, name)}
