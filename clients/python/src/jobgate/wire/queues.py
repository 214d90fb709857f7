"""Queues: their settings, counts and statistics."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from jobgate.wire.fields import Delay, Lease, Listing, MaxAttempts, Name, Priority, Reply, Request, Timeout, example

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Quota = Annotated[int, Field(ge=1, le=2**31 - 1)]
# Of the settings in `QueueChange`. For one that is not here, the default is null.
QUEUE_DEFAULTS: dict[str, Any] = {
    "lease_seconds": 60,
    "max_attempts": 25,
    "retry": {"initial_seconds": 5, "factor": 2, "max_seconds": 3600, "jitter": 0.2},
    "keep_succeeded_seconds": 3600,
    "strict_types": False,
    "expected_workers": 1,
    "max_wait_seconds": 600,
    "limits": [],
}


class RetryChange(Request):
    initial_seconds: Delay | None = None
    factor: float | None = Field(None, ge=1, le=1000)
    max_seconds: Delay | None = None
    jitter: float | None = Field(None, ge=0, le=1)
    priority: Priority | None = Field(None, description="Replaces the job's after a failed attempt.")


class RateLimit(Request):
    jobs: Count
    per_seconds: float = Field(ge=0.001, le=31 * 86400)


class QueueChange(Request):
    """Only the fields given change, and `null` restores a default."""

    model_config = example({"lease_seconds": 120, "retry": {"initial_seconds": 1}})

    lease_seconds: Lease | None = None
    timeout_seconds: Timeout | None = Field(None, description="The time limit of an attempt, if job and type set none.")
    max_attempts: MaxAttempts | None = None
    retry: RetryChange | None = None
    dead_letter_queue: Name | None = Field(None, description="A job that would fail for good becomes ready there.")
    keep_succeeded_seconds: Delay | None = None
    keep_failed_seconds: Delay | None = None
    strict_types: bool | None = None
    expected_workers: int | None = Field(None, ge=0, le=1000)
    max_waiting: Quota | None = Field(None, description="Most delayed, ready and blocked jobs.")
    max_wait_seconds: Delay | None = Field(
        None, description="A job that has been due for longer raises `queue_behind`. 600 by default; 0 turns it off."
    )
    concurrency: Count | None = Field(None, description="Most jobs reserved at once.")
    rate_limit: RateLimit | None = Field(None, description="Most hand-outs in any window of that length.")
    limits: list[Name] | None = Field(None, max_length=4, description="Those of `/v1/limits` that it shares.")
    group_running: Count | None = Field(
        None, description="Most jobs of one group reserved at once. A delayed job holds no place; no order is promised."
    )
    group_concurrency: Count | None = Field(None, description="Most jobs of one group admitted at once, in order.")
    group_rate_limit: RateLimit | None = Field(None, description="Most hand-outs of one group in any such window.")
    group_ready: Count | None = Field(None, description="Most jobs of one group ready at once, so groups take turns.")


class Counts(Reply):
    delayed: int
    ready: int
    blocked: int
    reserved: int
    succeeded: int
    failed: int
    cancelled: int


class RetryPolicy(Reply):
    initial_seconds: float
    factor: float
    max_seconds: float
    jitter: float
    priority: int | None


class QueueLoad(Reply):
    name: str
    paused: bool
    counts: Counts
    backlog: int = Field(
        description="Reserved jobs plus those that more workers could start: none if the queue is paused, and no more "
        "than its `rate_limit` allows in the next minute. It is never above `concurrency`. Its shared `limits` "
        "bound it in the same way. It includes the blocked jobs that wait only for their group's turn, and leaves out "
        "those that a limit, a delay or a pause holds back. It estimates them from the queue's settings and not from a "
        "group's own, so it can be off while some group has a full share of ready jobs."
    )
    oldest_ready_seconds: float | None = Field(description="It leaves out blocked jobs.")
    expected_workers: int


class Queue(QueueLoad):
    lease_seconds: float
    timeout_seconds: float | None = None
    max_attempts: int
    retry: RetryPolicy
    dead_letter_queue: str | None = None
    keep_succeeded_seconds: float
    keep_failed_seconds: float | None
    strict_types: bool
    max_waiting: int | None = None
    max_wait_seconds: float = 600
    concurrency: int | None
    rate_limit: RateLimit | None
    limits: list[str] = []
    group_running: int | None = None
    group_concurrency: int | None
    group_rate_limit: RateLimit | None = None
    group_ready: int | None = None
    as_of: datetime


class Queues(Listing):
    queues: list[Queue]


class StatsQuery(Request):
    minutes: int = Field(1440, ge=1, le=1440, description="How far back to look.")


class Timing(Reply):
    count: int
    mean: float | None
    max: float | None


class Minute(Reply):
    at: datetime
    enqueued: int
    succeeded: int
    retried: int
    failed: int
    wait_seconds: Timing = Field(description="From ready to handed out.")
    run_seconds: Timing = Field(description="From handed out to acked or failed.")


class QueueStats(Reply):
    queue: str
    as_of: datetime
    minutes: list[Minute] = Field(description="Oldest first. Minutes in which nothing happened are left out.")
