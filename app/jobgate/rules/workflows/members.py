"""A workflow's members, which are its jobs: how they join a step, and how they follow what is decided about it."""

from typing import NamedTuple

from jobgate.rules.errors import Problem, invalid_field, no_such_job, quoted
from jobgate.rules.jobs import history, transitions
from jobgate.rules.jobs.job import UNFINISHED, Job
from jobgate.rules.times import micros
from jobgate.rules.workflows import decisions, handling
from jobgate.rules.workflows.workflow import Step, Workflow, from_step_on, step_hint
from jobgate.wire.jobs import NewJob

_WHY_SKIPPED = {
    "dependency_failed": "The job's step was skipped, because an earlier step failed.",
    "not_needed": "The job's step was skipped, because its `when` did not hold.",
}


class Membership(NamedTuple):
    """Where a new job is to go. The workflow is new or locked."""

    workflow: Workflow
    step: str


def join(job: Job, sent: NewJob, membership: Membership, now: int) -> None:
    workflow, name = membership
    job.workflow_id, job.step, job.step_delay = workflow.id, name, micros(sent.delay_seconds or 0)
    transitions.block(job)
    follow(job, workflow.steps[name], now)


def note_added(membership: Membership, queue: str, now: int) -> None:
    workflow, name = membership
    workflow.queues.add(queue)
    if workflow.steps[name].is_open:
        workflow.steps[name].touched_at = now


def is_skipped(job: Job) -> bool:
    """Whether the job is cancelled only because its step was skipped, so that it comes back with the step."""
    return job.step_delay is not None and job.error_code in _WHY_SKIPPED


def keep_cancelled(job: Job) -> None:
    """For a job that someone cancels. If it was only skipped, it no longer comes back with its step."""
    if is_skipped(job) and job.error_code == "dependency_failed":
        job.error_code = None


def follow(job: Job, step: Step, now: int) -> None:
    """Brings a job in line with its step's state, however many changes of that it has missed."""
    if is_skipped(job):
        _unskip(job, now)
    if step.state == "cancelled" and job.state in UNFINISHED:
        transitions.cancel(job, now)
    elif job.step_delay is not None and job.state == "blocked":
        if step.state == "running":
            _start(job, now)
        elif step.state == "skipped" and step.error_code:
            _skip(job, step.error_code, now)


def _start(job: Job, now: int) -> None:
    run_at, job.step_delay = max(job.run_at, now + (job.step_delay or 0)), None
    transitions.wait_until(job, run_at, now)


def _skip(job: Job, code: str, now: int) -> None:
    transitions.finish(job, "cancelled", now, transitions.Error(code, _WHY_SKIPPED[code]))


def keep_retired(job: Job, now: int) -> None:
    """Leaves a skipped job cancelled for good, because no worker reads its version any more."""
    message = f"Version {job.version} of {job.type} is retired, so the job did not come back with its step."
    transitions.record_error(job, "cancelled", transitions.Error("version_closed", message), now)


def _unskip(job: Job, now: int) -> None:
    if job.state == "cancelled":  # or an operator's retry has just been recorded
        history.record(job, "retried", now)
    job.finished_at = job.error_code = job.error_count = None
    job.report("unskipped")
    transitions.block(job)


def check_add(workflow: Workflow, own_step: str, name: str) -> None:
    """Whether a job of `own_step` may add jobs to the step `name` as it is acked."""
    pointer = f"/add/{name}"
    if name not in workflow.steps:
        raise invalid_field(pointer, f"The workflow has no step {quoted(name)}.{step_hint(name, workflow.steps)}")
    if name not in from_step_on(workflow.steps, own_step):
        raise invalid_field(
            pointer, f"A job of {own_step} may add to that step or one that comes after it, and {name} does not."
        )
    if workflow.steps[name].state in ("succeeded", "failed"):
        raise invalid_field(
            pointer, f"The step {name} ran before this job was retried, and never runs again.", "wrong_state"
        )


def check_retry(job: Job, workflow: Workflow | None) -> None:
    if workflow is None:  # deleted since the job was read, and the job with it
        raise no_such_job(job.id)
    decisions.check_retry(workflow)
    if workflow.steps[job.step or ""].state == "skipped":
        raise Problem(
            "wrong_state",
            f"The job's step, {job.step}, was skipped. If that was for a failure, retry the job that failed.",
        )


def note_purged(job: Job, workflow: Workflow) -> None:
    """A purge does not do the job's work, so its step stays short of it, and nothing after that step may start."""
    step = workflow.steps[job.step or ""]
    if job.state != "succeeded" and step.error_code != "not_needed":
        step.lost_a_job = True


def check_not_handled(job: Job, workflow: Workflow) -> None:
    if job.state not in UNFINISHED and (refusal := handling.refusal(workflow, job.step or "")):
        raise refusal


def after_retry(job: Job, workflow: Workflow, now: int) -> None:
    assert job.step
    decisions.reopen(workflow, job.step)
    workflow.queues.add(job.queue)
    follow(job, workflow.steps[job.step], now)
