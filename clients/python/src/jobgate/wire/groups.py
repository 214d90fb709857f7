"""A queue's groups, and the settings that one of them may have of its own."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from jobgate.wire.fields import Listing, Paging, Reply, Request, example
from jobgate.wire.queues import Count, RateLimit

Hold = Literal["paused", "delay", "group_rate_limit", "group_concurrency", "group_running", "group_ready"]


class GroupSettings(Request):
    """Each limit holds in place of the queue's. For one that is left out or `null`, the queue's holds."""

    model_config = example({"group_running": 20, "group_rate_limit": {"jobs": 600, "per_seconds": 60}})

    group_running: Count | None = Field(None, description="Most jobs reserved at once.")
    group_concurrency: Count | None = Field(None, description="Most jobs admitted at once, in order.")
    group_rate_limit: RateLimit | None = Field(None, description="Most hand-outs in any window of that length.")
    paused: bool | None = Field(None, description="A paused group still takes jobs. If left out, it stays as it is.")


class GroupLimits(Reply):
    group_running: int | None
    group_concurrency: int | None
    group_rate_limit: RateLimit | None


class GroupCounts(Reply):
    """Unfinished jobs. One that waits for a step of its workflow has not yet joined its group."""

    delayed: int
    ready: int
    blocked: int
    reserved: int


class Group(GroupLimits):
    """Its limits are its own, and `null` where the queue's holds."""

    queue: str
    name: str
    paused: bool
    in_force: GroupLimits = Field(description="Its own limits, together with the queue's.")
    counts: GroupCounts
    held_by: Hold | None = Field(description="What keeps its blocked jobs waiting. `delay` is a worker's delay_group.")
    held_until: datetime | None = Field(description="When a delay ends, or its rate next lets a job out.")


class GroupsQuery(Paging):
    order: Literal["name", "waiting"] = Field(
        "name", description="With `waiting`, one page of the groups that have most jobs waiting, and 100 at most."
    )


class Groups(Listing):
    groups: list[Group]
