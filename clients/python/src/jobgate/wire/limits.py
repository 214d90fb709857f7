"""Limits that queues share."""

from pydantic import Field

from jobgate.wire.fields import Listing, Reply, Request, example
from jobgate.wire.queues import Count, Quota


class UnitRate(Request):
    units: Quota
    per_seconds: float = Field(ge=0.001, le=31 * 86400)


class NewLimit(Request):
    """With neither field it holds nothing back."""

    model_config = example({"concurrency": 10, "rate_limit": {"units": 90000, "per_seconds": 60}})

    concurrency: Count | None = Field(None, description="Most jobs reserved at once, in all its queues together.")
    rate_limit: UnitRate | None = Field(
        None, description="Most units in any window of that length. Each hand-out takes its job's `cost`."
    )


class LimitInUse(Reply):
    reserved: int
    units: int = Field(description="Those taken in the window that ends now.")
    waiting: list[str] = Field(description="The queues that are waiting for their turn, in order.")


class Limit(Reply):
    name: str
    concurrency: int | None
    rate_limit: UnitRate | None
    queues: list[str] = Field(description="Those that name it, and that the key may use.")
    in_use: LimitInUse | None = Field(description="Null for a key that is narrowed to some queues.")


class Limits(Listing):
    limits: list[Limit]
