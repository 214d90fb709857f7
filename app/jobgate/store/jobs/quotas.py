"""Holding new jobs to their quotas. No lock is taken, so transactions that are in flight together may overshoot."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from jobgate.rules import quotas
from jobgate.rules.catalog import Queue
from jobgate.rules.counts import count_in
from jobgate.rules.jobs.job import WAITING, Job
from jobgate.store.records import counts
from jobgate.store.transaction import Tx


class Usage:
    """What is used of each quota that a transaction meets. It is read once, and then kept up with the new jobs."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str | None], int] = {}  # by tenant and queue; None is the whole tenant
        self._new_queues: dict[str, set[str]] = defaultdict(set)

    def admit(self, tx: Tx, tenant: str, jobs: Sequence[Job], keep: bool, bounds_waiting: bool) -> None:
        """Raises QuotaExceeded unless there is room for all the jobs. Where no quota is set, nothing is read."""
        by_queue, existing = Counter(job.queue for job in jobs), tx.catalog.all(tenant, Queue)
        if unknown := {queue for queue in by_queue if queue not in existing}:
            quotas.check_queues(tx.catalog, tenant, unknown | self._new_queues[tenant])
        if bounds_waiting:
            self._admit_waiting(tx, tenant, by_queue, keep)
        if keep:
            self._new_queues[tenant] |= unknown

    def _admit_waiting(self, tx: Tx, tenant: str, by_queue: Counter[str], keep: bool) -> None:
        of_tenant = tx.catalog.quotas(tenant)
        bounds: dict[str | None, tuple[int, int]] = {
            queue: (most, new)
            for queue, new in by_queue.items()
            if (most := tx.catalog.queue(tenant, queue).max_waiting) is not None
        }
        if by_queue and of_tenant.max_waiting is not None:
            bounds[None] = of_tenant.max_waiting, by_queue.total()
        self._read(tx, tenant, [queue for queue in bounds if (tenant, queue) not in self._waiting])
        for queue, (most, new) in bounds.items():
            quotas.check_waiting(tenant, queue, most, self._waiting[tenant, queue], new)
        if keep:
            for queue, (_, new) in bounds.items():
                self._waiting[tenant, queue] += new

    def _read(self, tx: Tx, tenant: str, wanted: list[str | None]) -> None:
        if None in wanted:
            self._waiting[tenant, None] = count_in(counts.totals(tx, tenant), WAITING)
        if queues := list(filter(None, wanted)):
            held = counts.of_queues(tx, tenant, queues)
            self._waiting |= {(tenant, queue): count_in(held[queue], WAITING) for queue in queues}
