"""A job's history, and the lines that its workers log."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, WithJsonSchema

from jobgate.wire import fields
from jobgate.wire.fields import KIB, Reply, Verbatim, WorkRequest

MAX_LOG_LINES = 500  # in one settlement
MAX_LOG_MESSAGE_BYTES = 4 * KIB
Level = Literal["debug", "info", "warning", "error"]
EntryKind = Literal[
    "enqueued",
    "started",
    "log",
    "attempt_failed",
    "released",
    "succeeded",
    "failed",
    "cancelled",
    "retried",
    "moved",
    "migrated",
    "checkpoint",
    "signal",
]
_LINE = {
    "type": "object",
    "properties": {
        "n": {
            "type": "integer",
            "description": "Counts a lease's lines from 1. A line is stored only if its `n` is higher than any before "
            "it, so a resend adds nothing, and lines must be sent in order. A gap counts as `dropped`. A line without "
            "`n` is stored each time that it is sent.",
        },
        "level": {"type": "string", "enum": list(get_args(Level)), "description": "By default `info`."},
        "message": {"type": "string", "description": "Cut at 4 KiB. Any other value is stored as it was written."},
    },
    "required": ["n", "message"],
}
# It is kept as JSON text and read leniently later, because no log may be a reason to refuse a settlement.
Log = Annotated[str | None, Verbatim("log"), WithJsonSchema({"type": "array", "items": _LINE})]


class HistoryQuery(WorkRequest):
    cursor: str | None = Field(None, max_length=2000, description="The `next_cursor` of the reply before.")
    limit: int = Field(1000, ge=1, le=1000)
    wait_seconds: fields.Wait = Field(
        0, description="Answer as soon as there is an entry or the job is finished, or after this long."
    )


class EntryError(Reply):
    code: str
    message: str | None
    trace: str | None


class HistoryEntry(Reply):
    """An entry has only the fields of its kind."""

    kind: EntryKind
    at: datetime
    attempt: int | None = Field(None, description="On entries that belong to an attempt.")
    worker_id: str | None = Field(None, description="With `started`.")
    level: Level | None = Field(None, description="With `log`.")
    message: str | None = Field(None, description="With `log`. Null for a key that may not read it.")
    error: EntryError | None = Field(
        None, description="With `attempt_failed`, and for a job that has expired or whose step was skipped."
    )
    run_at: datetime | None = Field(None, description="With `released`: when the job was due again.")
    key_name: str | None = Field(None, description="The key that retried, cancelled, moved, migrated or signalled it.")
    payload_changed: bool | None = Field(None, description="With `retried` and `migrated`.")
    from_queue: str | None = Field(None, description="With `moved`, and a `retried` that changed the queue.")
    to_queue: str | None = None
    type: str | None = Field(None, description="With `migrated`: the new type.")
    version: int | None = Field(None, description="With `migrated`: the new version.")
    name: str | None = Field(None, description="With `checkpoint` and `signal`.")
    value: Any = Field(None, description="With those too. Left out for a sensitive job, and for the scope `observe`.")
    waiting_for: str | None = Field(None, description="With `released`: the signal that it was to wait for.")
    from_start: bool | None = Field(None, description="With `retried`: its checkpoints and signals were forgotten.")


class History(Reply):
    entries: list[HistoryEntry]
    dropped: int = Field(description="How many entries of the whole history are not kept.")
    finished: bool = Field(description="The job is finished, and these are its last entries. A retry may add more.")
    next_cursor: str = Field(description="Always given, since more may come.")
