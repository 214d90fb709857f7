"""Raising `worker.missing`: once each time that a queue goes short of workers, whichever gateway notices."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from jobgate.rules.catalog import Catalog
from jobgate.rules.cron import Outline
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.topology.overview import QueueTopology, queue_topologies
from jobgate.rules.topology.presence import Worker
from jobgate.service import scheduling
from jobgate.service.duty import tenant_batches
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Work
from jobgate.store.maintenance import shortages
from jobgate.store.records import counts, schedules
from jobgate.store.transaction import Tx

_BATCH = 1000
_ROWS_PER_SECOND = 400  # a check costs about 0.3 s for 10,000 queues, so with very many the checks are further apart


class MissingWorkers:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._short_before: set[QueueId] = set()
        self._held_up: HeldUp[str] = HeldUp()

    async def check(self) -> float:
        """Reports the queues that lack workers, and forgets those that have recovered.

        A queue must be short at two checks in a row, so that a restart or a first enqueue raises nothing.
        """
        db, reach = self._gateway.db, self._gateway.db.reach
        raised, unfinished, running = await db.refresh_with(reach.narrowed(_read))
        needy = await asyncio.to_thread(_needing_workers, db.catalog, unfinished, running)
        needy = {tenant: queues for tenant, queues in needy.items() if tenant not in reach.cut_off}
        workers = await self._gateway.presence.workers_by_tenant(list(needy)) if needy else {}
        short = await asyncio.to_thread(_short, needy, workers)
        for tenant, names in tenant_batches((short.keys() & self._short_before) - raised, _BATCH):
            await self._write(
                partial(_raise, tenant=tenant, queues={name: short[tenant, name] for name in names}), tenant
            )
        for tenant, names in tenant_batches(raised - short.keys(), _BATCH):
            await self._write(partial(shortages.clear, tenant=tenant, queues=names), tenant)
        self._short_before = set(short)
        return max(
            self._gateway.settings.worker_timeout_seconds / 3, (len(unfinished) + len(running)) / _ROWS_PER_SECOND
        )

    async def _write(self, work: Work[None], tenant: str) -> None:
        if not self._held_up.passes_over(tenant):
            with self._held_up.trying(tenant):
                await self._gateway.db.write(work, (), waits_for_locks=False)


def _read(tx: Tx) -> tuple[set[QueueId], Sequence[Any], list[Outline]]:
    return shortages.reported(tx), counts.rows_of_all_tenants(tx, only_unfinished=True), schedules.running(tx)


def _needing_workers(
    catalog: Catalog, unfinished: Sequence[Any], running: list[Outline]
) -> dict[str, dict[str, QueueTopology]]:
    """By tenant and name, the queues that would be short if they had no worker."""
    by_tenant, targets = counts.by_tenant(unfinished), defaultdict(list)
    for schedule in running:
        targets[schedule.tenant].append(scheduling.target(catalog, schedule))
    needy: dict[str, dict[str, QueueTopology]] = defaultdict(dict)
    for tenant in {*catalog.tenants(), *targets}:
        for queue in queue_topologies(tenant, catalog, by_tenant[tenant], targets[tenant], (), idle_too=False):
            if queue.missing_workers:
                needy[tenant][queue.name] = queue
    return needy


def _short(
    needy: Mapping[str, dict[str, QueueTopology]], workers: Mapping[str, list[Worker]]
) -> dict[QueueId, QueueTopology]:
    for tenant, queues in needy.items():
        for worker in workers[tenant]:
            for name in queues.keys() & worker.queues:
                queues[name].workers.append(worker)
    return {(tenant, name): queue for tenant in needy for name, queue in needy[tenant].items() if queue.missing_workers}


def _raise(tx: Tx, tenant: str, queues: Mapping[str, QueueTopology]) -> None:
    for name in shortages.report(tx, tenant, queues.keys()):
        queue = queues[name]
        expected, ready = queue.settings.expected_workers, queue.counts["ready"]
        tx.emit(tenant, "worker.missing", name, expected=expected, workers=len(queue.workers), ready=ready)
