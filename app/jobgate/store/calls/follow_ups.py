"""The jobs that ride on acks, as `enqueue` and `add`. They are stored with their ack, or the ack is refused."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs.job import Job, digest
from jobgate.rules.workflows.members import Membership, check_add
from jobgate.rules.workflows.workflow import the_callers
from jobgate.store.jobs import enqueue
from jobgate.store.jobs.enqueue import CheckedCall, Receipt
from jobgate.store.transaction import Tx
from jobgate.store.workflows import rows
from jobgate.store.workflows.adding import plan_members
from jobgate.wire.fields import State


class FollowUps(Struct, frozen=True):
    """One ack's jobs. The call's key stands for the lease, so that a resent ack is told what the first one made."""

    checked: CheckedCall
    steps: Sequence[str | None]  # one for each job, and None for those of `enqueue`


class AckedWithJobs(Struct):
    state: State
    enqueued: list[Receipt]


class FollowUpPlan:
    """The follow-ups of a tenant's acks in one transaction. Only `add` takes a workflow's lock."""

    def __init__(self, tx: Tx, tenant: str, acked: Sequence[tuple[Job, FollowUps | Problem]]) -> None:
        self._tx = tx
        checked = [(job, follow_ups) for job, follow_ups in acked if isinstance(follow_ups, FollowUps)]
        growing = {job.workflow_id for job, follow_ups in checked if job.workflow_id and any(follow_ups.steps)}
        self._workflows = rows.lock(tx, tenant, growing)
        self._plan = enqueue.begin_plan(tx, [follow_ups.checked for _, follow_ups in checked])

    def take(self, job: Job, repeated: bool, follow_ups: FollowUps | Problem) -> list[Receipt]:
        """Called once the ack has been found fit, so that it cannot then be refused. Raises a Problem, or Outdated."""
        if isinstance(follow_ups, Problem):
            raise follow_ups
        checked, plan = follow_ups.checked, self._plan
        if repeated:
            return self._made_before(job.tenant, checked.call.key)
        memberships = self._memberships(job, follow_ups)
        checked = replace(checked, call=replace(checked.call, traceparent=job.traceparent))
        # The ack frees the job's unique key, so that a job can enqueue its own successor.
        holder = plan.stored_holders.pop(job.unique_lock, None) if job.unique_lock else None
        outcome = plan_members(self._tx, checked, memberships, plan)
        if isinstance(outcome, list):
            return outcome
        if job.unique_lock and holder:
            plan.stored_holders[job.unique_lock] = holder
        raise outcome

    def _made_before(self, tenant: str, key: str | None) -> list[Receipt]:
        record = self._plan.records.get((tenant, digest(key)))
        receipts = [Receipt(job_id, queue, duplicate=True) for job_id, queue in (record.jobs if record else ())]
        self._plan.receipts.setdefault(tenant, []).extend(receipts)
        return receipts

    def _memberships(self, job: Job, follow_ups: FollowUps) -> list[Membership | None]:
        if not any(follow_ups.steps):
            return [None] * len(follow_ups.steps)
        if not (job.workflow_id and job.step):
            raise invalid_field(
                "/add", "This job is in no workflow, so it has no step to add to. Send the jobs as `enqueue`."
            )
        workflow = the_callers(follow_ups.checked.call.caller, job.workflow_id, self._workflows.get(job.workflow_id))
        for step in dict.fromkeys(filter(None, follow_ups.steps)):
            check_add(workflow, job.step, step)
        return [Membership(workflow, step) if step else None for step in follow_ups.steps]

    def store(self) -> None:
        """Called once the acks have been written."""
        enqueue.store_plan(self._tx, self._plan)
        rows.save(self._tx, self._workflows.values())
