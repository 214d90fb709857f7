"""Workflows: graphs of named steps, each a set of jobs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from jobgate.wire import fields
from jobgate.wire.fields import (
    MAX_JOBS,
    MAX_STEPS,
    TEN_YEARS,
    Listing,
    OneOrMany,
    Paging,
    Reply,
    Request,
    WorkRequest,
    example,
)
from jobgate.wire.jobs import NewJob
from jobgate.wire.operations import FROM_START, Skipped
from jobgate.wire.queues import Counts

When = Literal["succeeded", "failed", "finished"]
StepState = Literal["blocked", "running", "succeeded", "failed", "skipped", "cancelled"]
WorkflowState = Literal["running", "succeeded", "failed", "cancelled"]
_DAY = 86400


class NewStep(WorkRequest):
    jobs: list[NewJob] = Field([], max_length=MAX_JOBS)
    after: Annotated[list[fields.Name], OneOrMany] = Field(
        [], max_length=MAX_STEPS, description="Steps that must end first."
    )
    when: When = Field("succeeded", description="What must be true of the steps in `after`, or this one is skipped.")
    allows_retry: bool = Field(
        False, description="With `when: failed`: the jobs whose failure starts this step may still be retried."
    )
    open: bool = Field(False, description="A producer will add jobs, and the step does not end until it is closed.")
    open_seconds: float = Field(_DAY, ge=0.1, le=TEN_YEARS, description="An open step left alone for this long fails.")


class NewWorkflow(WorkRequest):
    model_config = example(
        {
            "name": "order",
            "steps": {
                "charge": {"jobs": [{"type": "card.charge", "payload": {"order": 7}}]},
                "email": {"after": ["charge"], "jobs": [{"type": "email.send", "payload": {"to": "a@example.com"}}]},
            },
        }
    )

    steps: dict[str, NewStep] = Field(min_length=1, description="By name. A step's name is like a queue's.")
    name: fields.Key | None = Field(None, description="A label to list workflows by. Many may share one.")
    metadata: fields.Metadata = None
    idempotency_key: fields.Key | None = Field(None, description="Makes a resend safe for 24 hours.")
    keep_seconds: float = Field(_DAY, ge=0.1, le=TEN_YEARS, description="How long it is kept, unless it has failed.")


class WorkflowQuery(WorkRequest):
    wait_seconds: fields.Wait = Field(
        0, description="Answer as soon as the workflow is not running, or after this long."
    )


class WorkflowsQuery(Paging):
    state: Annotated[list[WorkflowState] | None, OneOrMany] = None
    name: fields.Key | None = None


class ResultsQuery(Paging):
    step: fields.Name | None = Field(None, description="By default every step, in the order of their names.")


class RetryWorkflow(Request):
    model_config = example({"ignore_expiry": False})

    ignore_expiry: bool = Field(False, description="Retry jobs that are past `expires_at`, and clear that.")
    resume_handled: bool = Field(
        False, description="Also retry jobs whose failure has started a step with `when: failed`, which is not undone."
    )
    include_cancelled: bool = Field(False, description="Also retry jobs that someone has cancelled.")
    from_start: bool = Field(False, description=FROM_START)


class StepCounts(Counts):
    """A job that has been purged stays in the count of the state that it ended in."""


class Step(Reply):
    state: StepState
    after: list[str]
    when: When
    allows_retry: bool = False
    started_by: list[str] = Field([], description="With `when: failed`: the steps whose failure started this one.")
    open: bool
    error_code: str | None = Field(description="`dependency_failed` or `not_needed` if skipped; or `never_closed`.")
    counts: StepCounts
    job_ids: list[str] | None = Field(None, description="In the order sent. Only in the reply that made the workflow.")


class Workflow(Reply):
    id: str
    name: str | None
    state: WorkflowState
    metadata: dict[str, Any]
    created_at: datetime
    finished_at: datetime | None
    steps: dict[str, Step]


class RetriedWorkflow(Workflow):
    retried: int = Field(description="How many jobs will run again.")
    skipped: list[Skipped] = Field(description="The first 1,000 of the jobs that were not retried.")


class Workflows(Listing):
    workflows: list[Workflow]


class WorkflowResult(Reply):
    id: str
    step: str
    state: fields.State
    result: Any
    error_code: str | None


class WorkflowResults(Listing):
    results: list[WorkflowResult]
