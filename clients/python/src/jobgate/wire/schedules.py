"""Jobs made by the clock."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from jobgate.wire.fields import Key, Listing, Reply, Request, example
from jobgate.wire.jobs import NewJob

Missed = Literal["latest", "skip", "all"]


def _on_one_line(value: object) -> object:
    """A crontab has tabs between its fields, and what is read from a file ends with a line break."""
    return " ".join(value.split()) if isinstance(value, str) and re.search(r"[\t\r\n]", value) else value


Cron = Annotated[Key, BeforeValidator(_on_one_line)]


class NewSchedule(Request):
    model_config = example({"cron": "0 7 * * 1-5", "timezone": "Europe/Paris", "job": {"type": "report.daily"}})

    cron: Cron = Field(description="Five fields, six with seconds first, or a name such as `@daily`.")
    timezone: Key = "UTC"
    job: NewJob
    missed: Missed = Field("latest", description="Which ticks to make up after a time with no gateway running.")
    paused: bool | None = Field(None, description="Left out, it stays as it is, and a new schedule is not paused.")


class ScheduleChange(Request):
    """Only the fields given change. `null` restores the default of `timezone` or `missed`, and changes no other."""

    model_config = example({"cron": "0 8 * * 1-5"})

    cron: Cron | None = None
    timezone: Key | None = None
    job: NewJob | None = Field(None, description="Replaces the whole job.")
    missed: Missed | None = None
    paused: bool | None = None


class TickError(Reply):
    code: str
    message: str
    at: datetime


class Schedule(Reply):
    name: str
    cron: str
    timezone: str
    job: dict[str, Any]
    missed: Missed
    paused: bool
    next_runs: list[datetime]
    last_run_at: datetime | None
    last_error: TickError | None = Field(None, description="Why the last tick made no job, if it was refused.")


class Schedules(Listing):
    schedules: list[Schedule]
