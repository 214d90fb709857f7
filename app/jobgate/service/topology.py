"""Topology: who feeds and who works each queue.

First comes the whole picture, for one tenant's reply or for the metrics of all. Then come the calls that fill it in:
producers declare themselves, so that it is known which queues need workers, and workers send heartbeats and goodbyes.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Producer
from jobgate.rules.cron import Outline
from jobgate.rules.cursors import page
from jobgate.rules.errors import Problem, no_such
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import rfc3339, rfc3339_or_none
from jobgate.rules.topology import diagnostics, symptoms
from jobgate.rules.topology.inventory import types_known_to
from jobgate.rules.topology.overview import LongRunning, QueueTopology, queue_topologies, systemd_unit
from jobgate.rules.topology.presence import Worker, workers_of
from jobgate.rules.topology.signs import NO_SIGNS, Signs
from jobgate.service import audit, scheduling, views
from jobgate.service.count_cache import RecentCounts
from jobgate.service.gateway import Gateway
from jobgate.service.jobs.working import reserve_request
from jobgate.service.waiting.waiters import Peer
from jobgate.store.jobs import oldest, search, signs
from jobgate.store.records import catalog, counts, group_rows, schedules
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.topology import NewProducer
from jobgate.wire.work import Heartbeat

_OfAllTenants = tuple[
    list[str],
    list[Outline],
    Sequence[Any],
    dict[QueueId, int],
    dict[QueueId, LongRunning],
    dict[QueueId, Signs],
    dict[QueueId, int],
    int,
]


class TenantTopology(NamedTuple):
    queues: list[QueueTopology]
    workers: list[Worker]
    recent: RecentCounts


async def _gather(gateway: Gateway, tenant: str, fresh: bool) -> TenantTopology:
    stored = await gateway.db.refresh_with(lambda tx: schedules.of_tenant(tx, tenant))
    workers = await (gateway.presence.workers if fresh else gateway.presence.workers_lately)(tenant)
    arrange = partial(_arrange, tenant, gateway.db.catalog, stored, workers)
    found = await asyncio.to_thread(arrange, await gateway.counts.of(tenant, fresh))
    if not fresh and any(queue.workers and queue.exists and not queue.declared for queue in found.queues):
        # Its first job may be newer than the counts.
        return await asyncio.to_thread(arrange, await gateway.counts.of(tenant, fresh=True))
    return found


def _arrange(
    tenant: str, known: Catalog, stored: list[Outline], workers: list[Worker], recent: RecentCounts
) -> TenantTopology:
    targets = [scheduling.target(known, schedule) for schedule in stored]
    queues = queue_topologies(tenant, known, recent.tenant_counts, targets, workers)
    for queue in queues:
        queue.long_running = recent.long_running.get(queue.name)
        queue.dead_letters = recent.signs.get(queue.name, NO_SIGNS).dead_letters
    return TenantTopology(queues, workers, recent)


async def of_all_tenants(gateway: Gateway) -> dict[str, TenantTopology]:
    """In the same few statements however many tenants there are. Those whose Citus node is down are left out."""
    reach = gateway.db.reach

    def read(tx: Tx) -> _OfAllTenants:
        tenants = [tenant for tenant in tx.catalog.tenants() if tenant not in reach.cut_off]
        since, hung = oldest.ready(tx, tenants), search.long_running(tx, tenants)
        seen, allowed = signs.read(tx, tenants, since), group_rows.next_minute(tx, tenants)
        return tenants, schedules.running(tx), counts.rows_of_all_tenants(tx), since, hung, seen, allowed, tx.now()

    tenants, running, rows, oldest_ready, long_running, seen, allowed, as_of = await gateway.db.refresh_with(
        reach.narrowed(read)
    )
    known, workers = gateway.db.catalog, await gateway.presence.workers_by_tenant(tenants)

    def arrange() -> dict[str, TenantTopology]:
        stored, by_tenant = defaultdict(list), counts.by_tenant(rows)
        for schedule in running:
            stored[schedule.tenant].append(schedule)
        recent = {tenant: RecentCounts(as_of, by_tenant[tenant], {}, {}, {}, {}) for tenant in tenants}
        for (tenant, queue), since in oldest_ready.items():
            recent[tenant].oldest_ready[queue] = since
        for (tenant, queue), hung in long_running.items():
            recent[tenant].long_running[queue] = hung
        for (tenant, queue), its in seen.items():
            recent[tenant].signs[queue] = its
        for (tenant, queue), jobs in allowed.items():
            recent[tenant].next_minute[queue] = jobs
        return {tenant: _arrange(tenant, known, stored[tenant], workers[tenant], recent[tenant]) for tenant in tenants}

    return await asyncio.to_thread(arrange)


async def topology(gateway: Gateway, caller: Caller, fresh: bool) -> Raw:
    """The reply, as JSON. All that grows with the tenant is done in a thread, so that other calls go on."""

    async def compute() -> tuple[Raw, int]:
        found = await _gather(gateway, caller.tenant, fresh)
        reply = await asyncio.to_thread(lambda: Raw(msgspec.json.encode(_describe(gateway, caller, found))))
        return reply, len(found.queues) + len(found.workers)

    if fresh:
        with contextlib.suppress(Problem):  # a database that takes no writes can still be looked at
            await gateway.stats.flush()
        return (await compute())[0]
    return await gateway.topologies.get((caller.tenant, caller.queues, gateway.db.catalog.revision), compute)


def _describe(gateway: Gateway, caller: Caller, tenant: TenantTopology) -> views.View:
    queues, workers, recent = tenant
    queues = [queue for queue in queues if caller.sees(queue.name)]
    redis = gateway.redis
    known_types = () if caller.queues is None else types_known_to(caller, gateway.db.catalog, recent.tenant_counts)
    found = diagnostics.diagnose(caller, gateway.db.catalog, queues, workers, redis.degraded_since)
    found += symptoms.diagnose(caller, queues, recent.signs, recent.as_of)
    found += diagnostics.of_the_clock(gateway.db.recent_clock_step())
    return {
        "tenant": caller.tenant,
        "as_of": rfc3339(recent.as_of),
        "ok": all(diagnostic.severity != "error" for diagnostic in found),
        "expected_workers": sum(queue.settings.expected_workers for queue in queues if queue.needs_workers),
        "transport": {
            "selected": "redis" if redis.configured else "sql",
            "active": "redis" if redis.active else "sql",
            "fallback": "sql" if redis.configured else None,
            "database": gateway.db.dialect.name,
            "degraded_since": rfc3339_or_none(redis.degraded_since),
        },
        "queues": [_queue(caller, queue, recent, known_types) for queue in queues],
        "diagnostics": [diagnostic._asdict() for diagnostic in found],
    }


def _queue(caller: Caller, queue: QueueTopology, recent: RecentCounts, known_types: Container[str]) -> views.View:
    seen = recent.signs.get(queue.name, NO_SIGNS)
    return views.queue_load(queue.name, queue.settings, recent) | {
        "failure_rate": seen.failure_rate,
        "longest_wait_seconds": seen.longest_wait_seconds(recent.as_of),
        "max_wait_seconds": queue.settings.max_wait_seconds,
        "exists": queue.exists,
        "needs_workers": queue.needs_workers,
        "producers": [views.named(name, producer) for name, producer in queue.producers.items()],
        "schedules": [target.name for target in queue.schedules],
        "workers": [views.worker(worker, caller, known_types) for worker in queue.workers],
        "slots": [
            {"worker_id": worker_id, "systemd_unit": systemd_unit(worker_id), "active": filled}
            for worker_id, filled in queue.slots(caller.tenant)
        ],
    }


async def put_producer(gateway: Gateway, caller: Caller, name: str, request: NewProducer) -> views.View:
    return views.named(name, await gateway.db.write(lambda tx: save_producer(tx, caller, name, request), caller.tenant))


def save_producer(tx: Tx, caller: Caller, name: str, request: NewProducer) -> Producer:
    caller.check_queue(request.queue)
    producer = Producer(request.queue, request.types, request.active, request.link)
    old = tx.catalog.all(caller.tenant, Producer).get(name)
    if old is not None:
        caller.check_job_queue(old.queue)
    if old != producer:  # producers declare themselves at every start
        catalog.put(tx, caller.tenant, name, producer)
        audit.record(tx, caller, "producer.changed", producer.queue, producer=name)
    return producer


async def delete_producer(gateway: Gateway, caller: Caller, name: str) -> None:
    await gateway.db.write(lambda tx: remove_producer(tx, caller, name), caller.tenant, exclusive=True)


def remove_producer(tx: Tx, caller: Caller, name: str) -> None:
    if (old := tx.catalog.all(caller.tenant, Producer).get(name)) is None:
        raise no_such("producer", name)
    caller.check_job_queue(old.queue)
    catalog.remove(tx, caller.tenant, Producer, name)
    audit.record(tx, caller, "producer.deleted", old.queue, producer=name)


async def list_producers(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    producers = (await gateway.db.refresh()).all(caller.tenant, Producer)
    names, cursor = page((name for name, producer in producers.items() if caller.sees(producer.queue)), str, paging)
    return {"producers": [views.named(name, producers[name]) for name in names], "next_cursor": cursor}


async def _check_is_callers(gateway: Gateway, caller: Caller, worker_id: str, instance: str | None) -> None:
    """A narrowed key may not speak for a worker on a queue beyond it. None stands for every instance."""
    if caller.queues is not None:
        for worker in await gateway.presence.workers(caller.tenant):
            if worker.id == worker_id and instance in (None, worker.instance):
                for queue in worker.queues:
                    caller.check_job_queue(queue)


async def heartbeat(gateway: Gateway, caller: Caller, worker_id: str, body: Heartbeat, peer: Peer) -> views.View:
    request = reserve_request(caller, body, worker_id, 0, None, peer)
    if not gateway.presence.knows(request):
        await _check_is_callers(gateway, caller, worker_id, request.instance)
    seen = gateway.presence.arrive(request, named=True)
    gateway.presence.depart(seen)
    await gateway.presence.store_now(seen)
    held = await gateway.presence.leases(caller.tenant)
    return views.worker(workers_of([replace(seen.heartbeat, gone_at=0)], held, 0)[0], caller)


async def goodbye(gateway: Gateway, caller: Caller, worker_id: str, instance: str | None) -> None:
    await _check_is_callers(gateway, caller, worker_id, instance)
    await gateway.presence.goodbye(caller.tenant, worker_id, instance)


async def list_workers(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    every = await gateway.presence.workers(caller.tenant)
    visible = (worker for worker in every if any(map(caller.sees, worker.queues)))
    shown, cursor = page(visible, lambda worker: f"{worker.id}\n{worker.instance}", paging)
    known: set[str] = set()
    if caller.queues is not None:
        known = types_known_to(caller, gateway.db.catalog, (await gateway.counts.of(caller.tenant)).tenant_counts)
    return {"workers": [views.worker(worker, caller, known) for worker in shown], "next_cursor": cursor}
