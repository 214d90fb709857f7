"""What each queue did, minute by minute."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import delete, select

from jobgate.rules.jobs.effects import Activity
from jobgate.store.dialects.base import Merge
from jobgate.store.schema.tables import STAT_PEAKS, STAT_SUMS, stats
from jobgate.store.transaction import Tx

MinuteId = tuple[str, str, int]  # tenant, queue, the minute's start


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


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    tx.run(delete(stats).where(stats.c.tenant == tenant, stats.c.queue == queue))
