"""Who produces, who works, and what is wrong."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from jobgate.wire.fields import Line, Listing, Name, Reply, Request, TypeName, example
from jobgate.wire.queues import QueueLoad
from jobgate.wire.work import Worker


class NewProducer(Request):
    model_config = example({"queue": "notifications", "types": ["email.send"]})

    queue: Name = "default"
    types: list[TypeName] = Field([], max_length=1000)
    active: bool = True
    link: Line | None = None


class Producer(Reply):
    name: str
    queue: str
    types: list[str]
    active: bool
    link: str | None


class Producers(Listing):
    producers: list[Producer]


class Transport(Reply):
    selected: Literal["redis", "sql"]
    active: Literal["redis", "sql"]
    fallback: Literal["sql"] | None
    database: Literal["sqlite", "postgresql", "mysql"]
    degraded_since: datetime | None


class Slot(Reply):
    worker_id: str
    systemd_unit: str
    active: bool


class QueueTopology(QueueLoad):
    failure_rate: float | None = Field(
        description="The share, from 0 to 1, of the last 5 minutes' attempts that failed. Null if none has ended."
    )
    longest_wait_seconds: float | None = Field(
        description="How long the longest-waiting job has been due, ready or held by its group. Null if none is."
    )
    max_wait_seconds: float = Field(description="The queue's setting. A longer wait is `queue_behind`, unless it is 0.")
    exists: bool = Field(description="False for a name that so far is only declared or polled.")
    needs_workers: bool
    producers: list[Producer]
    schedules: list[str]
    workers: list[Worker]
    slots: list[Slot]


class Diagnostic(Reply):
    code: str
    severity: Literal["error", "warning"]
    queue: str | None
    message: str
    remedy: str
    job_id: str | None = Field(description="The job to look at first, where there is one.")
    causes: list[str] = Field(
        description="For `enqueues_refused`, the commonest first: `max_waiting`, `tenant_max_waiting`, `max_queues`, "
        "`invalid_payload`, `version_closed`, `unknown_version` or `unknown_type`."
    )


class Topology(Reply):
    tenant: str
    as_of: datetime
    ok: bool
    expected_workers: int
    transport: Transport
    queues: list[QueueTopology]
    diagnostics: list[Diagnostic]


class Health(Reply):
    status: Literal["ok"]
