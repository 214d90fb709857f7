"""Raising an event once each time that a queue goes short of workers or shows a symptom, whichever gateway notices."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Queue
from jobgate.rules.cron import Outline
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.topology import symptoms
from jobgate.rules.topology.overview import QueueTopology, queue_topologies
from jobgate.rules.topology.presence import Worker
from jobgate.rules.topology.signs import NO_SIGNS, Signs
from jobgate.service import scheduling
from jobgate.service.duty import tenant_batches
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Work
from jobgate.store.jobs import oldest, signs
from jobgate.store.maintenance import alarms
from jobgate.store.records import counts, schedules, setbacks
from jobgate.store.transaction import Tx

_BATCH = 1000
_ROWS_PER_SECOND = 400  # a check costs about 0.3 s for 10,000 queues, so with very many the checks are further apart
# For each trouble, which is also the kind of its memo, the event that it raises.
EVENTS = {
    "worker_missing": "worker.missing",
    "jobs_failing": "queue.failing",
    "queue_behind": "queue.behind",
    "dead_letters": "queue.dead_letters",
}
_Alarm = tuple[str, QueueId]
_Facts = dict[str, Any]
_Queues = dict[str, dict[str, QueueTopology]]  # by tenant and name


class _Seen(NamedTuple):
    raised: set[_Alarm]
    unfinished: Sequence[Any]
    running: list[Outline]
    signs: Mapping[QueueId, Signs]
    as_of: int


class Watch:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._found_before: set[_Alarm] = set()
        self._held_up: HeldUp[str] = HeldUp()

    async def check(self) -> float:
        """Reports the queues that are in trouble, and forgets those that have recovered.

        A trouble must be there at two checks in a row, so that a restart or a first enqueue raises nothing.
        """
        db, reach = self._gateway.db, self._gateway.db.reach
        seen = await db.refresh_with(reach.narrowed(_read))
        queues = await asyncio.to_thread(_worth_a_look, db.catalog, seen)
        queues = {tenant: its for tenant, its in queues.items() if tenant not in reach.cut_off}
        workers = await self._gateway.presence.workers_by_tenant(list(queues)) if queues else {}
        found = await asyncio.to_thread(lambda: dict(_troubles(queues, workers, seen)))
        for kind, tenant, names in _batches((found.keys() & self._found_before) - seen.raised):
            facts = {name: found[kind, (tenant, name)] for name in names}
            await self._write(partial(_raise, kind=kind, tenant=tenant, facts=facts), tenant)
        for kind, tenant, names in _batches(seen.raised - found.keys()):
            await self._write(partial(alarms.clear, kind=kind, tenant=tenant, queues=names), tenant)
        self._found_before = set(found)
        rows = len(seen.unfinished) + len(seen.running)
        return max(self._gateway.settings.worker_timeout_seconds / 3, rows / _ROWS_PER_SECOND)

    async def _write(self, work: Work[None], tenant: str) -> None:
        if not self._held_up.passes_over(tenant):
            with self._held_up.trying(tenant):
                await self._gateway.db.write(work, (), waits_for_locks=False)


def _batches(some: set[_Alarm]) -> Iterator[tuple[str, str, list[str]]]:
    for kind in EVENTS:
        for tenant, names in tenant_batches((queue for its_kind, queue in some if its_kind == kind), _BATCH):
            yield kind, tenant, names


def _read(tx: Tx) -> _Seen:
    """Signs are read only for tenants with waiting jobs or failures, so that an idle gateway reads none."""
    noted, unfinished = setbacks.current(tx, other_kinds=EVENTS), counts.rows_of_all_tenants(tx, only_unfinished=True)
    now, occupied = tx.now(), {(row.tenant, row.queue) for row in unfinished}
    tenants = {row.tenant for row in unfinished if _may_wait(tx.catalog.queue(row.tenant, row.queue), row)}
    for (tenant, name), (failures, succeeded_at) in noted.failures.items():
        is_many = failures.lately(now).total() >= symptoms.MANY_FAILURES
        if is_many or ((tenant, name) in occupied and failures.streak(succeeded_at, now)):
            tenants.add(tenant)
    found = signs.read(tx, tenants, oldest.ready(tx, tenants), noted) if tenants else {}
    return _Seen(noted.others, unfinished, schedules.running(tx), found, tx.now())


def _may_wait(settings: Queue, counted: Any) -> bool:
    return bool(counted.ready or (counted.blocked and any(settings.group_settings)))


def _worth_a_look(catalog: Catalog, seen: _Seen) -> _Queues:
    """The queues that would be in trouble if they had no worker."""
    by_tenant, targets = counts.by_tenant(seen.unfinished), defaultdict(list)
    for schedule in seen.running:
        targets[schedule.tenant].append(scheduling.target(catalog, schedule))
    for (tenant, name), its in seen.signs.items():
        if its.failures and catalog.has_queue(tenant, name):  # even if they have left no job there
            by_tenant[tenant].queues.setdefault(name, {})
    chosen: _Queues = defaultdict(dict)
    for tenant in {*catalog.tenants(), *targets}:
        for queue in queue_topologies(tenant, catalog, by_tenant[tenant], targets[tenant], (), idle_too=False):
            queue.dead_letters = seen.signs.get((tenant, queue.name), NO_SIGNS).dead_letters
            if queue.missing_workers or _symptoms(tenant, queue, seen):
                chosen[tenant][queue.name] = queue
    return chosen


def _symptoms(tenant: str, queue: QueueTopology, seen: _Seen) -> list[symptoms.Symptom]:
    return symptoms.of_jobs(Caller(tenant, ""), queue, seen.signs.get((tenant, queue.name), NO_SIGNS), seen.as_of)


def _troubles(chosen: _Queues, workers: Mapping[str, list[Worker]], seen: _Seen) -> Iterator[tuple[_Alarm, _Facts]]:
    for tenant, queues in chosen.items():
        for worker in workers[tenant]:
            for name in queues.keys() & worker.queues:
                queues[name].workers.append(worker)
        for name, queue in queues.items():
            if queue.missing_workers:
                facts = {"expected": queue.settings.expected_workers, "workers": len(queue.workers)}
                yield ("worker_missing", (tenant, name)), facts | {"ready": queue.counts["ready"]}
            for symptom in _symptoms(tenant, queue, seen):
                yield (symptom.diagnostic.code, (tenant, name)), symptom.facts


def _raise(tx: Tx, kind: str, tenant: str, facts: Mapping[str, _Facts]) -> None:
    for name in alarms.report(tx, kind, tenant, facts.keys()):
        tx.emit(tenant, EVENTS[kind], name, **facts[name])
