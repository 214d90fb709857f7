"""The registry of job types and their versions."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from jobgate.wire.fields import Line, Listing, Name, Reply, Request, Timeout, TypeName, Verbatim, example
from jobgate.wire.queues import Counts

Status = Literal["active", "draining", "retired"]
_SCHEMA = WithJsonSchema({"description": "A JSON Schema: an object, true or false."})


class TypeChange(Request):
    model_config = example({"title": "Send an email", "queue": "notifications"})

    title: Line | None = None
    queue: Name | None = Field(None, description="Where its jobs go when they name no queue.")
    link: Line | None = None
    sensitive: bool | None = Field(None, description="Keep payloads and error text from everyone but workers.")
    alias_of: TypeName | None = Field(None, description="Store its jobs under this other type.")
    timeout_seconds: Timeout | None = Field(None, description="The time limit of an attempt, if the job sets none.")


class VersionChange(Request):
    model_config = example({"schema": {"type": "object", "required": ["to"]}})

    json_schema: Annotated[str | None, Verbatim("definition"), _SCHEMA] = Field(None, alias="schema")
    status: Status | None = None


class TypeVersion(Reply):
    version: int
    status: Status | Literal["unregistered"]
    json_schema: Any = Field(alias="schema")
    counts: Counts
    readers: list[str] = Field(description="Active or busy workers that accept it.")
    lagging_workers: list[str] = Field(description="Active or busy workers that name the type but not this version.")
    undeclared_workers: list[str] = Field(description="Active or busy workers on its queues with no `accepts`.")
    safe_to_write: bool
    safe_to_retire: bool
    why_not_write: str | None = Field(None, description="In sentences, if it is not safe to write.")
    why_not_retire: str | None = Field(None, description="In sentences, if it is not safe to retire.")


class JobType(Reply):
    type: str
    registered: bool
    title: str | None
    queue: str | None
    link: str | None
    sensitive: bool
    alias_of: str | None
    timeout_seconds: float | None = None
    versions: list[TypeVersion]


class JobTypes(Listing):
    types: list[JobType]
