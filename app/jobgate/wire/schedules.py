"""Jobs made by the clock."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from jobgate.wire.fields import Key, Listing, Reply, Request, example
from jobgate.wire.jobs import NewJob

Missed = Literal["latest", "skip", "all"]


class NewSchedule(Request):
    model_config = example({"cron": "0 7 * * 1-5", "timezone": "Europe/Paris", "job": {"type": "report.daily"}})

    cron: Key = Field(description="Five fields, or six with seconds first.")
    timezone: Key = "UTC"
    job: NewJob
    missed: Missed = Field("latest", description="Which ticks to make up after a time with no gateway running.")
    paused: bool = False


class Schedule(Reply):
    name: str
    cron: str
    timezone: str
    job: dict[str, Any]
    missed: Missed
    paused: bool
    next_runs: list[datetime]
    last_run_at: datetime | None


class Schedules(Listing):
    schedules: list[Schedule]
