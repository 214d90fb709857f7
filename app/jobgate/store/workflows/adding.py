"""Storing new workflows, and the jobs that a producer adds to an open step."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jobgate.rules.counts import Counts
from jobgate.rules.errors import Problem
from jobgate.rules.jobs.job import digest
from jobgate.rules.workflows import decisions
from jobgate.rules.workflows.members import Membership, note_added
from jobgate.rules.workflows.workflow import Workflow
from jobgate.store.jobs import enqueue, idempotency
from jobgate.store.jobs.enqueue import CheckedCall, Plan, Receipt
from jobgate.store.jobs.idempotency import Fingerprint, KeyId, Record
from jobgate.store.records import step_counts
from jobgate.store.transaction import Tx
from jobgate.store.workflows import resolver, rows
from jobgate.wire.workflows import NewWorkflow


class WorkflowCall(Struct, frozen=True):
    sent: NewWorkflow
    checked: CheckedCall  # the jobs of all its steps, in the order sent


class Created(Struct):
    """The outcome of a call to make a workflow. For a repeat there is no `workflow`, and the caller has to read it."""

    id: str
    jobs: list[tuple[str, str]]  # id, step
    workflow: Workflow | None = None
    counts: dict[str, Counts] = {}


def plan_members(
    tx: Tx, checked: CheckedCall, memberships: Sequence[Membership | None], plan: Plan
) -> list[Receipt] | Exception:
    outcome = enqueue.plan_call(tx, replace(checked, memberships=memberships), plan)
    for membership, receipt in zip(memberships, outcome, strict=True) if isinstance(outcome, list) else ():
        if membership and not receipt.duplicate:
            note_added(membership, receipt.queue, plan.now)
    return outcome


def create(tx: Tx, calls: Sequence[WorkflowCall]) -> list[Created | Exception]:
    """Gives each call its workflow, or the Problem or Outdated that refused it."""
    keys = [key for call in calls if (key := _key(call))]
    plan = enqueue.begin_plan(tx, [call.checked for call in calls], keys)
    outcomes = [_plan_workflow(tx, call, plan) for call in calls]
    enqueue.store_plan(tx, plan)
    made = [outcome for outcome in outcomes if isinstance(outcome, Created)]
    workflows = [created.workflow for created in made if created.workflow]
    current = resolver.decide(tx, workflows, step_counts.nothing())
    rows.save(tx, workflows)
    for created in made:
        created.counts = current[created.id]
    return outcomes


def _key(call: WorkflowCall) -> KeyId | None:
    key = call.sent.idempotency_key
    return (call.checked.call.caller.tenant, digest("workflow", key)) if key else None


def _fingerprint(sent: NewWorkflow) -> Fingerprint:
    steps = (
        (name, sorted(step.after), step.when, step.open, [(j.queue, j.type, j.version, j.payload) for j in step.jobs])
        for name, step in sorted(sent.steps.items())
    )
    allowing = sorted(name for name, step in sent.steps.items() if step.allows_retry)
    as_sent = digest(sent.name, *steps, *allowing)
    return Fingerprint(as_sent, as_routed=as_sent)


def _plan_workflow(tx: Tx, call: WorkflowCall, plan: Plan) -> Created | Exception:
    """Adds a workflow's jobs to the plan. Its key's record lists its id, and then its jobs with their steps."""
    if key := _key(call):
        asked = _fingerprint(call.sent)
        try:
            earlier = idempotency.made_before(plan.records.get(key), asked, "another workflow", "Use a new key")
        except Problem as reused:
            return reused
        if earlier:
            (workflow_id, _), *jobs = earlier
            return Created(workflow_id, jobs)
    workflow = decisions.create(enqueue.new_id(plan.now), call.checked.call.caller, call.sent, plan.now)
    steps = [name for name, step in call.sent.steps.items() for _ in step.jobs]
    outcome = plan_members(tx, call.checked, [Membership(workflow, step) for step in steps], plan)
    if not isinstance(outcome, list):
        return outcome
    jobs = [(receipt.id, step) for receipt, step in zip(outcome, steps, strict=True)]
    if call.checked.call.dry_run:
        return Created(workflow.id, jobs)
    if key:
        plan.records[key] = Record(*asked, [(workflow.id, ""), *jobs])
    return Created(workflow.id, jobs, workflow)


def add_page(tx: Tx, workflow_id: str, step: str, checked: CheckedCall) -> list[Receipt] | Exception:
    workflow = rows.lock_for(tx, checked.call.caller, workflow_id)
    chosen = workflow.step(step)
    try:
        decisions.check_open(step, chosen)
    except Problem as closed:  # but a page that was stored before the step was closed may be sent again
        if not checked.call.jobs:
            raise
        checked = replace(checked, refusals=dict.fromkeys(range(len(checked.call.jobs)), closed))
    plan = enqueue.begin_plan(tx, [checked])
    outcome = plan_members(tx, checked, [Membership(workflow, step)] * len(checked.call.jobs), plan)
    if isinstance(outcome, list) and not checked.call.dry_run:
        if chosen.is_open:
            chosen.touched_at = plan.now  # an empty page keeps the step open too
        enqueue.store_plan(tx, plan)
        rows.save(tx, [workflow])
    return outcome
