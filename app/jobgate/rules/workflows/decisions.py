"""Every change of a workflow and its steps. Each function changes the workflow in place, or raises a Problem first."""

from collections.abc import Mapping

from jobgate.rules.access import Caller
from jobgate.rules.counts import Counts, count_in, no_jobs
from jobgate.rules.errors import Problem
from jobgate.rules.jobs.job import UNFINISHED
from jobgate.rules.times import micros
from jobgate.rules.workflows import handling
from jobgate.rules.workflows.workflow import UNDECIDED, Step, Workflow, in_order
from jobgate.wire.workflows import NewWorkflow, StepState

_NO_JOBS = no_jobs()


def create(workflow_id: str, maker: Caller, sent: NewWorkflow, now: int) -> Workflow:
    """A new workflow, with every step decided that can be before any job has run."""
    steps = {}
    for name in in_order(sent.steps):
        step = sent.steps[name]
        open_for = micros(step.open_seconds) if step.open else None
        steps[name] = Step(
            list(dict.fromkeys(step.after)), step.when, open_for=open_for, allows_retry=step.allows_retry
        )
    workflow = Workflow(
        tenant=maker.tenant,
        id=workflow_id,
        name=sent.name,
        state="running",
        metadata=sent.metadata,
        created_at=now,
        finished_at=None,
        keep_for=micros(sent.keep_seconds),
        due_at=None,
        queues=set(),
        key_queues=["*"] if maker.queues is None else list(maker.queues),
        steps=steps,
    )
    _decide_steps(workflow, {name: _NO_JOBS | {"blocked": len(step.jobs)} for name, step in sent.steps.items()}, now)
    for decided in steps.values():
        decided.cursor = None  # its jobs will be stored in the state that it gives them
    return workflow


def decide(workflow: Workflow, counts: Mapping[str, Counts], now: int) -> None:
    """Starts, skips and ends whatever the counts of the steps' jobs allow, and at last the workflow itself."""
    if workflow.finished_at is None:
        _decide_steps(workflow, counts, now)
        _finish(workflow, counts, now)
    elif workflow.state in ("succeeded", "cancelled") and workflow.finished_at + workflow.keep_for <= now:
        workflow.state = "deleting"


def _decide_steps(workflow: Workflow, counts: Mapping[str, Counts], now: int) -> None:
    for name, step in workflow.steps.items():
        jobs = counts.get(name, _NO_JOBS)
        if step.state == "blocked":
            _start_or_skip(step, workflow.steps, now)
            if not any(jobs.values()):
                step.cursor = None
        if step.state == "running":
            _end(step, jobs, now)


def _start_or_skip(step: Step, steps: Mapping[str, Step], now: int) -> None:
    # A handler waits for all that it watches, since a step behind a `finished` one may be running again after a retry.
    earlier = [steps[name] for name in (handling.watched_by(step, steps) if step.when == "failed" else step.after)]
    if any(each.state in UNDECIDED for each in earlier):
        return
    failed = any(each.state == "failed" or each.error_code == "dependency_failed" for each in earlier)
    holds = {"succeeded": all(each.state == "succeeded" for each in earlier), "failed": failed, "finished": True}
    if holds[step.when]:
        _move(step, "running")
        step.touched_at = now
        if step.when == "failed":
            step.started_by = handling.failures_before(step, steps)
    else:
        _move(step, "skipped")
        step.error_code = "dependency_failed" if failed else "not_needed"


def _end(step: Step, jobs: Counts, now: int) -> None:
    if (deadline := _closing_deadline(step)) is not None and deadline <= now:
        step.error_code = "never_closed"
    if not step.is_open and step.cursor is None and not count_in(jobs, UNFINISHED):
        step.state = "failed" if step.error_code or jobs["failed"] or jobs["cancelled"] else "succeeded"


def _finish(workflow: Workflow, counts: Mapping[str, Counts], now: int) -> None:
    states = {step.state for step in workflow.steps.values()}
    if states & UNDECIDED or workflow.is_catching_up() or any(count_in(jobs, UNFINISHED) for jobs in counts.values()):
        return
    workflow.finished_at = now
    if workflow.state == "running":
        workflow.state = "failed" if "failed" in states else "succeeded"


def _move(step: Step, state: StepState) -> None:
    """A change that the step's jobs have to follow."""
    step.state, step.error_code, step.cursor = state, None, ""


def _closing_deadline(step: Step) -> int | None:
    return step.touched_at + step.open_for if step.open_for and step.is_open and step.state == "running" else None


def next_due(workflow: Workflow, now: int) -> int | None:
    if workflow.state == "deleting" or workflow.is_catching_up():
        return now
    if workflow.finished_at is not None:
        return None if workflow.state == "failed" else workflow.finished_at + workflow.keep_for
    return min(filter(None, map(_closing_deadline, workflow.steps.values())), default=None)


def check_open(name: str, step: Step) -> None:
    if step.is_open:
        return
    if step.error_code == "never_closed":
        why = "it was left alone for its open_seconds. Retry the workflow to open it again"
    elif step.open_for is None:
        why = 'it has been closed, or was not declared with "open": true'
    else:
        why = f"it was {step.state}"
    raise Problem("wrong_state", f"The step {name} is not open: {why}.")


def close(name: str, step: Step) -> None:
    if step.error_code == "never_closed":
        check_open(name, step)
    step.open_for = None


def cancel(workflow: Workflow) -> None:
    if workflow.state != "running":
        raise Problem("wrong_state", f"The workflow has already {workflow.state}; only a running one can be cancelled.")
    workflow.state = "cancelled"
    for step in workflow.steps.values():
        if step.state in UNDECIDED:
            _move(step, "cancelled")


def check_retry(workflow: Workflow) -> None:
    if workflow.state in ("cancelled", "deleting"):
        raise Problem("wrong_state", "The workflow was cancelled or deleted, so none of it runs again.")


def check_can_succeed(workflow: Workflow) -> None:
    """For a retry of the whole workflow, which would otherwise do part of the work and then fail again."""
    for name, step in workflow.steps.items():
        if step.lost_a_job:
            raise Problem(
                "wrong_state",
                f"A job of the step {name} was purged before it had succeeded, so this workflow can no longer succeed. "
                "Submit a new workflow. To run its other failed jobs regardless, retry those jobs.",
            )


def reopen(workflow: Workflow, name: str) -> None:
    """For a retry: a failed step runs on, and the steps that were skipped because of it wait for it again."""
    if workflow.steps[name].state != "failed":
        return
    workflow.state, workflow.finished_at = "running", None
    workflow.steps[name].state = "running"
    reopened = {name}
    for later, step in workflow.steps.items():
        if step.error_code == "dependency_failed" and not reopened.isdisjoint(step.after):
            _move(step, "blocked")
            reopened.add(later)


def reopen_unclosed(workflow: Workflow, now: int, resume_handled: bool = False) -> bool:
    """Gives a producer another chance at each step that it left open for too long. Says whether there was one."""
    reopened = False
    for name, step in workflow.steps.items():
        if step.error_code == "never_closed" and (resume_handled or not handling.refusal(workflow, name)):
            reopen(workflow, name)
            step.error_code, step.touched_at, reopened = None, now, True
    return reopened


def delete(workflow: Workflow) -> None:
    if workflow.state == "running":
        raise Problem("wrong_state", "The workflow is running. Let it finish, or cancel it first.")
    if workflow.finished_at is None:
        raise Problem("wrong_state", "The workflow is cancelled, but some of its jobs have not stopped yet.")
    workflow.state = "deleting"
