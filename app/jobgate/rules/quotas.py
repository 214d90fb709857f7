"""Quotas: how many jobs may wait in a queue or a tenant, and how many queues a tenant may have."""

from collections.abc import Collection
from typing import Literal

from jobgate.rules.catalog import Catalog, Queue
from jobgate.rules.counts import Counts, count_in
from jobgate.rules.errors import Problem
from jobgate.rules.jobs.job import WAITING

QuotaName = Literal["max_waiting", "max_queues"]


class QuotaExceeded(Problem):
    def __init__(self, quota: QuotaName, detail: str, queue: str | None = None) -> None:
        super().__init__("quota_exceeded", detail)
        self.quota = quota
        self.queue = queue  # None for a quota of the tenant


def usage(catalog: Catalog, tenant: str, counts: Counts) -> dict[QuotaName, int]:
    """What a tenant with these counts has used of each of its quotas."""
    return {"max_waiting": count_in(counts, WAITING), "max_queues": len(catalog.all(tenant, Queue))}


def check_waiting(tenant: str, queue: str | None, most: int, waiting: int, new: int) -> None:
    if waiting + new > most:
        advice = "Send them in smaller batches" if new > most else "Try again when workers have taken some"
        jobs = "this job" if new == 1 else f"these {new:,} jobs"
        owner = f"The queue {queue}" if queue else f"The tenant {tenant}"
        detail = f"{owner} has max_waiting {most:,}, and no room for {jobs}. Nothing was stored. {advice}."
        raise QuotaExceeded("max_waiting", detail, queue)


def check_queues(catalog: Catalog, tenant: str, names: Collection[str]) -> None:
    """Refuses unless there is room for those of these queues that do not exist yet."""
    most, existing = catalog.quotas(tenant).max_queues, catalog.all(tenant, Queue)
    new = sum(name not in existing for name in names)
    if most is not None and new and len(existing) + new > most:
        raise QuotaExceeded(
            "max_queues",
            f"The tenant {tenant} has max_queues {most:,}, and no room for a new queue. Nothing was stored. "
            "Use a queue that exists, or delete one.",
        )
