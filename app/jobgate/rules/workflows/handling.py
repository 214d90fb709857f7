"""Handled failures: which ones start a step with `"when": "failed"`, and how that step holds back their retry."""

from collections.abc import Mapping

from jobgate.rules.errors import Problem
from jobgate.rules.workflows.workflow import Step, Workflow


class FailureHandled(Problem):
    def __init__(self, failed: str, handler: str) -> None:
        super().__init__(
            "wrong_state",
            f"The failure of the step {failed} has started the step {handler}, and a retry would not undo that. Submit "
            'a new workflow, or retry this workflow with "resume_handled": true to go on regardless.',
        )
        self.skip_code = "failure_handled"


def watched_by(handler: Step, steps: Mapping[str, Step]) -> list[str]:
    """The steps whose failure starts the handler: all before it, but for those behind another handler."""
    reached = set(handler.after)
    for name in reversed(list(steps)):
        if name in reached and steps[name].when != "failed":
            reached.update(steps[name].after)
    return [name for name in steps if name in reached]


def failures_before(handler: Step, steps: Mapping[str, Step]) -> list[str]:
    return [name for name in watched_by(handler, steps) if steps[name].state == "failed"]


def fill_in_causes(steps: Mapping[str, Step]) -> None:
    """A handler that started in the format 0003 has no record of why, so the failures that stand are taken for it."""
    for step in steps.values():
        if step.when == "failed" and step.state in ("running", "succeeded", "failed") and not step.started_by:
            step.started_by = failures_before(step, steps)


def refusal(workflow: Workflow, name: str) -> FailureHandled | None:
    """Why the step of this name may not be retried, if a handler stands in the way."""
    for handler, step in workflow.steps.items():
        if name in step.started_by and not step.allows_retry:
            return FailureHandled(name, handler)
    return None
