"""What each queue did, minute by minute."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import BigInteger, cast, delete, func, literal_column, select

from jobgate.rules.jobs.effects import Activity
from jobgate.store.dialects.base import Merge
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import STAT_PEAKS, STAT_SUMS, stats
from jobgate.store.transaction import Tx

MinuteId = tuple[str, str, int]  # tenant, queue, the minute's start
# As expressions, so that no planner follows the primary key through a whole day of each queue.
_TENANT, _QUEUE = (column.concat(literal_column("''")) for column in stats.c["tenant", "queue"])
_SUMS = [cast(func.sum(column), BigInteger) for column in stats.c["succeeded", "failed"]]
_TOTALS = (
    select(_TENANT, _QUEUE, *_SUMS, func.min(stats.c.minute))
    .where(among(stats.c.minute, "minutes"), among(_TENANT, "tenants"))
    .group_by(_TENANT, _QUEUE)
)


class Minute(dict[str, int]):
    def __init__(self) -> None:
        super().__init__(dict.fromkeys((*STAT_SUMS, *STAT_PEAKS), 0))

    def add(self, activity: Activity) -> None:
        for name in ("enqueued", "succeeded", "retried", "failed"):
            self[name] += getattr(activity, name)
        for name, times in (("wait", activity.waits), ("run", activity.runs)):
            if times:
                self[f"{name}_count"] += len(times)
                self[f"{name}_total"] += sum(times)
                self[f"{name}_max"] = max(self[f"{name}_max"], *times)


def add(tx: Tx, minutes: Mapping[MinuteId, Minute]) -> None:
    rows = [
        {"tenant": tenant, "queue": queue, "minute": minute, **minutes[tenant, queue, minute]}
        for tenant, queue, minute in sorted(minutes)
    ]
    tx.upsert(stats, rows, Merge(add=STAT_SUMS, most=STAT_PEAKS))


def since(tx: Tx, tenant: str, queue: str, start: int) -> Sequence[Any]:
    query = select(stats).where(stats.c.tenant == tenant, stats.c.queue == queue, stats.c.minute > start)
    return tx.rows(query.order_by(stats.c.minute))


def totals(tx: Tx, tenants: Collection[str], minutes: Collection[int]) -> Sequence[Any]:
    """For each tenant and queue, the jobs that succeeded and failed in those minutes, and the first that it has."""
    return tx.rows(_TOTALS, tenants=tenants, minutes=minutes)


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    tx.run(delete(stats).where(stats.c.tenant == tenant, stats.c.queue == queue))
