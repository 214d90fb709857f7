"""Producing jobs and reading them back."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from jobgate.wire import fields
from jobgate.wire.fields import MAX_JOBS, Listing, Reply, WorkRequest, example

_EMAIL = {"type": "email.send", "payload": {"to": "a@example.com"}, "metadata": {"tags": ["finance"]}}


class NewJob(WorkRequest):
    model_config = example(_EMAIL)

    type: fields.TypeName
    version: fields.Version = 1
    payload: fields.Payload = Field(None, description="Any JSON value. It comes back byte for byte.")
    metadata: fields.Metadata = Field(None, description="Bookkeeping beside the payload. `tags` is a list of strings.")
    queue: fields.Name | None = Field(None, description="By default the type's queue, else `default`.")
    priority: fields.Priority = Field(0, description="Higher goes first.")
    delay_seconds: fields.Delay | None = None
    run_at: fields.Time | None = None
    expires_at: fields.Time | None = Field(None, description="A job still waiting then fails with the code `expired`.")
    max_attempts: fields.MaxAttempts | None = Field(None, description="-1 for no limit. By default the queue's.")
    timeout_seconds: fields.Timeout | None = Field(
        None, description="The time limit of each attempt. By default the type's, else the queue's, else none."
    )
    idempotency_key: fields.Key | None = Field(None, description="Makes a resend safe for 24 hours.")
    unique_key: fields.Key | None = Field(None, description="One job per key in a queue.")
    # The document gives no default, or a generated client would send it along with `replace`.
    unique_while: Literal["unfinished", "waiting"] = Field(
        "unfinished",
        description="By default `unfinished`, and with `replace` always `waiting`.",
        json_schema_extra=lambda schema: schema.__delitem__("default"),
    )
    unique_for_seconds: float | None = Field(
        None,
        ge=0,
        le=30 * 86400,
        description="Also holds the `unique_key` for this long after the enqueue, even if the job has finished or is "
        "gone. A repeat does not lengthen it. 0 counts as absent.",
    )
    on_duplicate: Literal["keep", "replace"] = Field(
        "keep", description="With `replace`, a repeat of the `unique_key` replaces a job that has not been handed out."
    )
    max_delay_seconds: fields.Delay | None = Field(
        None, description="With `replace`: repeats cannot put `run_at` later than this long after `created_at`."
    )
    group: fields.Key | None = Field(None, description="Jobs of a group start in order of arrival.")
    cost: int = Field(1, ge=1, le=2**31 - 1, description="The units that each hand-out takes from a shared rate.")
    require_worker: bool = Field(False, description="Store nothing unless an active worker would take the job.")


class NewJobs(WorkRequest):
    model_config = example({"jobs": [_EMAIL]})

    jobs: list[NewJob] = Field(max_length=MAX_JOBS)


class EnqueueQuery(WorkRequest):
    dry_run: bool = Field(False, description="Check everything and store nothing.")


class RawQuery(EnqueueQuery):
    type: fields.TypeName
    queue: fields.Name | None = None
    version: fields.Version = 1


class WaitQuery(WorkRequest):
    wait_seconds: fields.Wait = Field(0, description="Answer as soon as the job is finished, or after this long.")


class Signal(WorkRequest):
    model_config = example({"value": {"by": "finance"}})

    value: fields.SignalValue = Field(None, description="Any JSON value. The job's handler gets it byte for byte.")


class Signalled(Reply):
    id: str
    state: fields.State
    duplicate: bool = Field(description="The job had a signal of this name already, whose value stands.")


class Enqueued(Reply):
    id: str
    queue: str
    state: fields.State | None = Field(description="Null for a repeat whose job has been deleted since.")
    duplicate: bool
    replaced: bool | None = Field(None, description="Present if `on_duplicate` was `replace`.")


class EnqueuedBatch(Reply):
    jobs: list[Enqueued]


class Valid(Reply):
    valid: bool


class AttemptError(Reply):
    attempt: int
    code: str
    message: str | None
    trace: str | None
    at: datetime


class WorkflowStep(Reply):
    """The workflow that a job is a member of, and its step."""

    id: str
    step: str


class Job(Reply):
    """`payload`, `metadata`, `progress` and `result` are left out where the caller may not see them."""

    id: str
    queue: str
    type: str
    version: int
    state: fields.State
    payload: Any = None
    metadata: dict[str, Any] = {}
    priority: int
    attempt: int
    max_attempts: int
    timeout_seconds: float | None = Field(None, description="The time limit that is in force for it.")
    unique_key: str | None
    unique_while: str | None = None
    unique_for_seconds: float | None = None
    on_duplicate: str | None = None
    max_delay_seconds: float | None = None
    group: str | None
    cost: int = 1
    workflow: WorkflowStep | None = None
    blocked_by: Literal["group", "workflow"] | None = None
    saved_bytes: int = Field(0, description="The size of its checkpoints and signals, which its history shows.")
    waiting_for: str | None = Field(None, description="The signal that would end its delay before `run_at`.")
    traceparent: str | None
    created_at: datetime
    run_at: datetime
    expires_at: datetime | None
    started_at: datetime | None = Field(None, description="Its last hand-out.")
    finished_at: datetime | None
    worker_id: str | None
    lease_expires_at: datetime | None
    cancel_requested: bool
    sensitive: bool
    dead_letter_source: str | None = Field(None, description="For a dead letter, the queue in which it failed.")
    first_expires_at: datetime | None = Field(None, description="For a dead letter, its `expires_at` there.")
    progress: Any = None
    result: Any = None
    errors: list[AttemptError]


class Jobs(Listing):
    jobs: list[Job]
