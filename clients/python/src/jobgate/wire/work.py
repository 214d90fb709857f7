"""Reserving jobs, settling them, and workers' presence."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator
from pydantic.json_schema import SkipJsonSchema

from jobgate.wire import fields
from jobgate.wire.fields import MAX_JOBS, Listing, Reply, StandsAlone, WorkRequest, example
from jobgate.wire.history import Log
from jobgate.wire.jobs import Enqueued, NewJob, WorkflowStep

_DELAY_GROUP = (
    "Hand out no job of this job's group until this job's delay is over. A shorter delay never cuts a longer one "
    "short. It does nothing for a job with no group."
)
_CHECKPOINTS = (
    "Values to save by name, committed with this call or not at all. A later value replaces an earlier one. A name has "
    "up to 128 characters. A job holds up to 1,000 checkpoints and 100 signals, 8 MiB in all; past that the call is "
    "`too_large`, and the lease is kept."
)
_TOKEN = {"lease_token": "0f6d3c1b9a7e45c2b8d1e0a9f3c47b65"}


class ErrorReport(WorkRequest):
    """Text that is too long or malformed is cut and cleaned, never refused."""

    # The document gives the plain types alone, because generated clients cannot hold the loose ones.
    code: str | SkipJsonSchema[int] = "error"
    message: str | SkipJsonSchema[int] = ""
    trace: str | SkipJsonSchema[list[str]] | None = None


class Leased(WorkRequest):
    lease_token: str = Field(min_length=1, max_length=255)
    log: Log = Field(
        None,
        description="Up to 500 lines for the job's history, committed with this call. A bad one is cleaned, never "
        "refused.",
    )


class Ack(Leased):
    model_config = example(_TOKEN | {"result": {"sent": True}})

    result: fields.Payload = None
    enqueue: list[NewJob] | None = Field(None, max_length=MAX_JOBS, description="Jobs that are stored with the ack.")
    add: dict[str, list[NewJob]] | None = Field(
        None, description="Jobs for this job's workflow, by step: its own step, or one that comes after it."
    )


class Fail(Leased):
    model_config = example(_TOKEN | {"error": {"code": "smtp_timeout", "message": "No answer in 30 s"}})

    error: ErrorReport | SkipJsonSchema[str] | None = None
    permanent: bool = Field(False, description="Fail for good, whatever attempts remain.")
    delay_seconds: fields.Delay | None = Field(None, description="Replaces the queue's backoff.")
    delay_group: bool = Field(False, description=_DELAY_GROUP)
    checkpoints: fields.Checkpoints = Field(None, description=_CHECKPOINTS)


class Release(Leased):
    model_config = example(_TOKEN | {"delay_seconds": 30})

    delay_seconds: fields.Delay = 0
    delay_group: bool = Field(False, description=_DELAY_GROUP)
    checkpoints: fields.Checkpoints = Field(None, description=_CHECKPOINTS)
    until_signal: fields.SavedName | None = Field(
        None, description="End the delay at this signal, or at once if the job has it. It needs `delay_seconds`."
    )

    @field_validator("until_signal")
    @classmethod
    def _has_a_delay_of_its_own(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and info.data.get("delay_seconds") == 0:
            raise ValueError("needs a delay_seconds above 0, which is how long to wait for the signal")
        if name and info.data.get("delay_group"):
            raise ValueError("cannot go with delay_group, since the signal would not end the group's delay")
        return name


class Extend(Leased):
    model_config = example(_TOKEN | {"progress": {"done": 3, "of": 10}})

    lease_seconds: fields.Lease | None = Field(None, description="From now. By default the length last granted.")
    progress: fields.Progress = None
    checkpoints: fields.Checkpoints = Field(None, description=_CHECKPOINTS)


class AckItem(Ack):
    id: str


class FailItem(Fail):
    id: str


class ReleaseItem(Release):
    id: str


class ExtendItem(Extend):
    id: str


class Settle(WorkRequest):
    model_config = example({"ack": [{"id": "066a1f0c3b5d2e7f41c09b8a6d5e4f30"} | _TOKEN]})

    ack: Annotated[list[AckItem], Field(max_length=MAX_JOBS), StandsAlone] = []
    fail: Annotated[list[FailItem], Field(max_length=MAX_JOBS), StandsAlone] = []
    release: Annotated[list[ReleaseItem], Field(max_length=MAX_JOBS), StandsAlone] = []
    extend: Annotated[list[ExtendItem], Field(max_length=MAX_JOBS), StandsAlone] = []


class Accept(WorkRequest):
    type: fields.TypeName
    versions: list[fields.Version] | None = Field(None, max_length=100, description="By default all.")


class Heartbeat(WorkRequest):
    model_config = example({"queues": ["default"], "instance": "5f1c9e"})

    queues: list[fields.Name] = Field(min_length=1, max_length=32, description="Served in the order given.")
    accepts: list[Accept] | None = Field(None, max_length=1000, description="By default everything.")
    instance: fields.Key | None = Field(None, description="A random id for one run of one process.")


class Reserve(Heartbeat):
    model_config = example({"queues": ["default"], "max_jobs": 10})

    max_jobs: int = Field(1, ge=1, le=MAX_JOBS)
    wait_seconds: fields.Wait = 0
    lease_seconds: fields.Lease | None = Field(None, description="By default the queue's.")
    worker_id: fields.Key | None = None
    settle: Settle | None = Field(None, description="Committed before any wait.")


class Goodbye(WorkRequest):
    instance: fields.Key | None = Field(None, description="By default every instance of the id.")


class Settled(Reply):
    id: str
    state: fields.State
    enqueued: list[Enqueued] | None = Field(None, description="An ack's jobs: those of `enqueue`, then those of `add`.")


class Extended(Reply):
    id: str
    state: fields.State
    lease_expires_at: datetime
    cancel_requested: bool


class SettledItem(Reply):
    id: str
    ok: bool
    state: fields.State | None = None
    lease_expires_at: datetime | None = None
    cancel_requested: bool | None = None
    code: str | None = None
    detail: str | None = None
    enqueued: list[Enqueued] | None = None


class SettledLists(Reply):
    ack: list[SettledItem]
    fail: list[SettledItem]
    release: list[SettledItem]
    extend: list[SettledItem]


class ReservedJob(Reply):
    id: str
    queue: str
    type: str
    version: int
    payload: Any
    metadata: dict[str, Any]
    attempt: int
    max_attempts: int
    group: str | None
    workflow: WorkflowStep | None = None
    traceparent: str | None
    created_at: datetime
    lease_token: str
    lease_seconds: float
    lease_expires_at: datetime
    timeout_seconds: float | None = Field(None, description="The attempt fails this long after the hand-out.")
    checkpoints: dict[str, Any] = Field({}, description="What earlier runs have saved, by name. Left out if none.")
    signals: dict[str, Any] = Field({}, description="The values of its signals, by name. Left out if none.")


class Reserved(Reply):
    jobs: list[ReservedJob]
    settled: SettledLists | None = None
    rate_limited: bool | None = Field(
        None, description="True beside jobs if one of the queues has a rate limit, which even a released job spends."
    )


class Accepted(Reply):
    type: str
    versions: list[int] | None


class Worker(Reply):
    id: str
    instance: str | None
    status: Literal["active", "busy"]
    queues: list[str]
    accepts: list[Accepted] | None
    reserved: int = Field(description="How many jobs it holds.")
    first_seen_at: datetime
    last_seen_at: datetime


class Workers(Listing):
    workers: list[Worker]
