"""The shape of a workflow: checking the steps that a caller sends, and which steps come after which."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from jobgate.rules.errors import invalid_field, quoted
from jobgate.rules.workflows.workflow import Step, step_hint
from jobgate.wire.fields import MAX_JOBS
from jobgate.wire.jobs import NewJob
from jobgate.wire.work import Ack
from jobgate.wire.workflows import NewStep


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
                raise invalid_field(f"/steps/{name}/after/{index}", detail + step_hint(earlier, list(steps)))
        if step.when == "failed" and not step.after:
            raise invalid_field(
                f"/steps/{name}/when", f"{name} could never run: list in `after` the steps whose failure starts it."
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
