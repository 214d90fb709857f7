"""The shape of a workflow: how it is stored, and the checks on the steps and jobs that a caller sends."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from msgspec import Struct

from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, invalid_field, nearest, quoted
from jobgate.wire.fields import MAX_JOBS
from jobgate.wire.jobs import NewJob
from jobgate.wire.work import Ack
from jobgate.wire.workflows import NewStep, StepState, When, WorkflowState

WorkflowId = tuple[str, str]  # tenant, id
UNDECIDED: frozenset[StepState] = frozenset({"blocked", "running"})


class Step(Struct, omit_defaults=True):
    after: list[str] = []
    when: When = "succeeded"
    state: StepState = "blocked"
    error_code: Literal["dependency_failed", "not_needed", "never_closed"] | None = None
    # Set from when the step is declared open until it is closed: how long it may be left alone.
    open_for: int | None = None
    touched_at: int = 0
    # Set while the step's jobs catch up with a change of its state: the id of the last that has done so.
    cursor: str | None = None
    allows_retry: bool = False
    # Set when a step with `"when": "failed"` starts: the steps that had failed.
    started_by: list[str] = []
    # Set when a job is purged that the step would need in order to succeed.
    lost_a_job: bool = False

    @property
    def is_open(self) -> bool:
        return self.open_for is not None and self.state in UNDECIDED and self.error_code is None


class Workflow(Struct):
    """One row of `workflows`. It is changed only under that row's lock."""

    tenant: str
    id: str
    name: str | None
    # One that is being deleted is no longer shown.
    state: WorkflowState | Literal["deleting"]
    metadata: str | None
    created_at: int
    # A cancelled workflow has none until its last reserved job has stopped.
    finished_at: int | None
    keep_for: int
    # When there is next something to do that no job's end will prompt.
    due_at: int | None
    # Every queue that its jobs have been in.
    queues: set[str]
    # The globs of the key that made it, which say whose it is until it has a job.
    key_queues: list[str]
    # Each comes after those that it waits for.
    steps: dict[str, Step]

    def step(self, name: str) -> Step:
        if name not in self.steps:
            raise Problem("not_found", f"The workflow has no step {quoted(name)}.{step_hint(name, self.steps)}")
        return self.steps[name]

    def is_seen_by(self, caller: Caller) -> bool:
        return all(map(caller.sees, self.queues)) if self.queues else caller.has_globs(self.key_queues)

    def is_catching_up(self) -> bool:
        return any(step.cursor is not None for step in self.steps.values())


def step_hint(name: str, known: Iterable[str]) -> str:
    return f" Did you mean {quoted(close)}?" if (close := nearest(name, known, cutoff=0.6)) else ""


def the_callers(caller: Caller, workflow_id: str, workflow: Workflow | None) -> Workflow:
    if workflow is None or workflow.state == "deleting":
        raise no_such_workflow(workflow_id)
    if not workflow.is_seen_by(caller):
        raise workflow_beyond_key(caller)
    return workflow


def no_such_workflow(workflow_id: str) -> Problem:
    return Problem(
        "not_found",
        f"There is no workflow {quoted(workflow_id)} in this tenant. One that has succeeded or been cancelled is "
        "deleted after its keep_seconds.",
    )


def workflow_beyond_key(caller: Caller) -> Problem:
    return caller.forbidden(
        "To use a workflow or change a job in it, this key must cover all of its queues. While it has no jobs, those "
        "are the queues of the key that made it."
    )


class SentJob(NamedTuple):
    job: NewJob
    step: str | None  # None for one that joins no workflow
    pointer: str


def in_order(steps: Mapping[str, NewStep]) -> list[str]:
    """The steps' names, each after those that it waits for. Refuses steps that could never all be decided."""
    for name, step in steps.items():
        for index, earlier in enumerate(step.after):
            if earlier not in steps:
                detail = f"{name} comes after {quoted(earlier)}, which is no step of this workflow."
                raise invalid_field(f"/steps/{name}/after/{index}", detail + step_hint(earlier, steps))
        if step.when == "failed" and not step.after:
            raise invalid_field(
                f"/steps/{name}/when", f"{name} could never run: list in `after` the steps whose failure starts it."
            )
        if step.allows_retry and step.when != "failed":
            raise invalid_field(
                f"/steps/{name}/allows_retry", 'allows_retry applies only to a step that has "when": "failed".'
            )
        if "open_seconds" in step.model_fields_set and not step.open and step.open_seconds != NewStep().open_seconds:
            raise invalid_field(
                f"/steps/{name}/open_seconds", 'open_seconds applies only to a step that has "open": true.'
            )
    sorter = TopologicalSorter[str](dict.fromkeys(steps, ()))  # so that steps that are level stay in the order sent
    for name, step in steps.items():
        sorter.add(name, *step.after)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        detail = f"These steps wait for each other, so none could start: {' after '.join(cycle)}."
        raise invalid_field(f"/steps/{cycle[0]}/after", detail) from None


def jobs_of_steps(steps: Mapping[str, NewStep]) -> list[SentJob]:
    sent = [job for name, step in steps.items() for job in jobs_for_step(name, step.jobs, f"/steps/{name}/jobs")]
    if len(sent) > MAX_JOBS:
        detail = f"One call carries at most {MAX_JOBS} jobs; got {len(sent)}. Add the rest to an open step, in pages."
        raise invalid_field("/steps", detail)
    return sent


def jobs_on_ack(ack: Ack) -> list[SentJob]:
    sent = [SentJob(job, None, f"/enqueue/{index}") for index, job in enumerate(ack.enqueue or ())]
    sent += [job for name, jobs in (ack.add or {}).items() for job in jobs_for_step(name, jobs, f"/add/{name}")]
    if len(sent) > MAX_JOBS:
        raise invalid_field("/add", f"One ack carries at most {MAX_JOBS} jobs in all; got {len(sent)}.")
    return sent


def jobs_for_step(step: str, jobs: Sequence[NewJob], pointer: str) -> list[SentJob]:
    for index, job in enumerate(jobs):
        if job.unique_key is not None:
            raise invalid_field(
                f"{pointer}/{index}/unique_key",
                "A job of a workflow takes no unique_key, since its step could not wait for a job outside it. "
                "Give the workflow an idempotency_key instead.",
            )
    return [SentJob(job, step, f"{pointer}/{index}") for index, job in enumerate(jobs)]


def from_step_on(steps: Mapping[str, Step], first: str) -> set[str]:
    """A step, and all that come after it, directly or not."""
    reached = {first}
    for name, step in steps.items():
        if not reached.isdisjoint(step.after):
            reached.add(name)
    return reached
