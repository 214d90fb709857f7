"""Searching jobs, changing them in bulk, and the event feed."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StrictBool, StrictInt, StrictStr, WithJsonSchema, field_validator

from jobgate.wire import fields
from jobgate.wire.fields import Listing, OneOrMany, Paging, Reply, Request, Verbatim, example
from jobgate.wire.queues import Counts

Scalar = StrictBool | StrictInt | float | StrictStr
_FORCE = "Cancel a reserved job at once, without waiting for its worker."
FROM_START = "Forget the checkpoints and the signals, so that the handler does everything again."
_PATCH = WithJsonSchema({"type": "array", "items": {"type": "object", "additionalProperties": True}})


class Conditions(Request):
    state: Annotated[list[fields.State] | None, OneOrMany] = None
    queue: fields.Name | None = None
    type: fields.TypeName | None = None
    version: fields.Version | None = None
    error_code: fields.Key | None = Field(None, description="The code of the last error.")
    error_line: fields.Key | None = Field(
        None, description="The first line of a plain-text error, as `/v1/failures` gives it. It needs `operate`."
    )
    retrying: bool | None = Field(None, description="Whether the job is delayed because its last attempt failed.")
    waiting_for: fields.SavedName | None = Field(None, description="The signal that the job is waiting for.")
    worker_id: fields.Key | None = Field(None, description="The worker that holds the job, or last held it.")
    tag: fields.Key | None = None
    group: fields.Key | None = None
    workflow: fields.JobId | None = Field(None, description="The id of the workflow that the job is in.")
    step: fields.Name | None = None
    ids: Annotated[list[fields.JobId] | None, OneOrMany] = Field(None, max_length=10_000)
    created_before: fields.Time | None = None
    created_after: fields.Time | None = None
    finished_before: fields.Time | None = None
    finished_after: fields.Time | None = None


class Filter(Conditions):
    metadata: dict[str, Scalar] | None = Field(None, max_length=20, description="Top-level keys and their values.")

    @field_validator("*", mode="before")
    @classmethod
    def _never_widens(cls, value: object) -> object:
        if value is None or value in ("", [], {}):
            raise ValueError("is empty, which would match every job; give a value or leave the field out")
        return value


class SearchQuery(Conditions):
    """Parameters such as `metadata.batch_id=b7` match top-level keys of the metadata."""

    model_config = ConfigDict(extra="allow")


class FailuresQuery(SearchQuery, Paging):
    """Parameters such as `metadata.batch_id=b7` match top-level keys of the metadata."""

    model_config = ConfigDict(extra="allow")


class JobCount(Reply):
    count: int
    counts: Counts


class JobsQuery(FailuresQuery):
    include: Literal["payload"] | None = Field(None, description="Add payloads and results.")


class RetryOne(Request):
    model_config = example({"ignore_expiry": False})

    ignore_expiry: bool = Field(False, description="Retry a job that is past `expires_at`, and clear that.")
    from_start: bool = Field(False, description=FROM_START)
    payload: fields.Payload = Field(
        None, description="A corrected payload, which is checked as a new job's is. With null the job keeps its own."
    )


class CancelOne(Request):
    model_config = example({"force": False})

    force: bool = Field(False, description=f"{_FORCE} It needs the scope `operate`.")


class BulkRequest(Request):
    model_config = example({"filter": {"queue": "default"}, "dry_run": True})

    filter: Filter = Field(default_factory=Filter)
    all: bool = Field(False, description="Needed when the filter is empty or holds only `state`.")
    limit: int = Field(1000, ge=1, le=10_000)
    cursor: str | None = Field(None, max_length=2000)
    dry_run: bool = False


class Bulk(BulkRequest):
    """A bulk cancel."""

    force: bool = Field(False, description=_FORCE)


class BulkRetry(BulkRequest):
    to_queue: fields.Name | None = None
    priority: fields.Priority | None = None
    ignore_expiry: bool = False
    spread_seconds: fields.Delay = Field(0, description="Each job becomes ready at a random moment within this long.")
    from_start: bool = Field(False, description=FROM_START)


class BulkMove(BulkRequest):
    model_config = example({"filter": {"queue": "default"}, "to_queue": "slow"})

    to_queue: fields.Name | None = Field(None, description="By default each dead letter goes back to where it failed.")
    ignore_expiry: bool = Field(False, description="Also move jobs that are past `expires_at`, and clear that.")


class BulkPurge(BulkRequest):
    model_config = example({"filter": {"error_code": "bad_address"}, "reason": "The addresses were test data"})

    reason: fields.Line = Field(min_length=1)


class MigrationTarget(Request):
    type: fields.TypeName | None = None
    version: fields.Version | None = None


class BulkMigrate(BulkRequest):
    model_config = example(
        {
            "filter": {"type": "email.send", "version": 1},
            "to": {"version": 2},
            "patch": [{"op": "move", "from": "/to", "path": "/recipient"}],
        }
    )

    to: MigrationTarget = Field(default_factory=MigrationTarget)
    patch: Annotated[str | None, Verbatim("definition"), _PATCH] = Field(None, description="RFC 6902, on the payload.")
    idempotency_key: fields.Key | None = Field(
        None, description="Makes a resend safe for 24 hours. A patch that keeps the type and the version needs one."
    )


class Skipped(Reply):
    id: str
    code: str
    advice: str | None = Field(None, description="The way forward, where the code does not say it.")


class BulkOutcome(Reply):
    affected: int
    skipped: list[Skipped]
    next_cursor: str | None
    matched: int | None = Field(None, description="The whole count, in a dry run.")
    asked_to_stop: int | None = Field(None, description="In a cancel, how many of `affected` are still running.")


class Misfit(Reply):
    """Jobs that a migration would skip for one cause."""

    code: str
    detail: str
    count: int
    sample_id: str


class MigratedPayload(Reply):
    id: str
    before: Any
    after: Any


class MigrationTrial(Reply):
    tried: int = Field(description="The oldest jobs that match, up to 1,000.")
    fit: int
    unfit: list[Misfit] = Field(description="The commonest cause comes first.")
    example: MigratedPayload | None = Field(description="A job that fits, and is not sensitive before or after.")
    warnings: list[str]


class MigrationOutcome(BulkOutcome):
    trial: MigrationTrial | None = Field(None, description="What a dry run found.")


class Failure(Reply):
    state: Literal["failed", "delayed"]
    queue: str
    type: str
    version: int
    error_code: str
    error_line: str | None = Field(
        description="For the code `error`, the message's first line, up to 200 bytes. It is `(no text)` for an empty "
        "message or a sensitive job. Null for other codes, and without the scope `operate`."
    )
    count: int
    first_at: datetime
    last_at: datetime = Field(description="When the last job failed. For delayed jobs, when that attempt began.")
    next_at: datetime | None = Field(description="For delayed jobs, when the first of them runs again.")
    sample_id: str


class Failures(Listing):
    failures: list[Failure]


class EventsQuery(Paging):
    wait_seconds: fields.Wait = 0
    order: Literal["oldest", "newest"] = "oldest"
    kind: Annotated[list[fields.Name] | None, OneOrMany] = Field(
        None, max_length=100, description="Any of these kinds."
    )
    queue: fields.Name | None = None


class Event(Reply):
    """The other fields depend on `kind`."""

    model_config = ConfigDict(extra="allow")

    id: str
    kind: str
    at: datetime
    queue: str | None = None
    queues: list[str] | None = Field(None, description="Those that it touched. For `key.created`, the key's globs.")
    key_name: str | None = None
    key_id: str | None = Field(None, description="The key that made the call. Null for the root key.")
    filter: dict[str, Any] | None = None
    count: int | None = None
    reason: str | None = None


class Events(Listing):
    events: list[Event]
