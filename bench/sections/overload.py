"""More than the gateway can take: twice its rate of enqueues, and many of the largest bodies at once."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from functools import partial
from statistics import median

from bench import load
from bench.driver import Driver
from bench.http import Reply
from bench.machine import megabytes
from bench.report import Table, Targets, figure, latencies
from bench.rig import LABELS, Deployment, Rig
from bench.work import BATCH

_ACKS_A_SECOND, _MOST_ACKS = 20, 1000
_MIB = 2**20


async def _beside_acks(worker: Driver, flood: Awaitable[list[Reply]]) -> tuple[list[Reply], list[Reply]]:
    await worker.fill(worker.enqueues(_MOST_ACKS))
    held = await worker.reserve(max_jobs=_MOST_ACKS, lease_seconds=600)

    async def ack() -> Reply | None:
        return await worker.ack(held.pop()) if held else None

    flooding = asyncio.ensure_future(flood)
    acks = await load.paced(ack, _ACKS_A_SECOND, flooding)
    return await flooding, [reply for reply in acks if reply]


def _suffer(rig: Rig, deployment: Deployment, driver: Driver, flood: Awaitable[list[Reply]], table: Targets) -> int:
    """Returns how many calls the flood made."""
    replies, acks = rig.run(_beside_acks(deployment.driver("acks"), flood))
    peak = megabytes(deployment.pid, peak=True)
    rig.run(driver.drain(rig.options.workers))
    accepted = [reply.ms for reply in replies if reply.ok]
    refused = [reply.ms for reply in replies if reply.status == 503 and b'"overloaded"' in reply.body]
    others = sorted({reply.status for reply in replies if not reply.ok and b'"overloaded"' not in reply.body})
    for name, times in (("Accepted", accepted), ("Answered `overloaded`", refused)):
        table.add(name, f"{len(times) / len(replies):.1%} of {len(replies):,} calls; {latencies(times)}")
    if refused:
        table.hold("Median `overloaded` reply", median(refused), "under", 250, " ms")
    detail = f"statuses {others}, where 0 is no reply" if others else ""
    table.hold("Other outcomes", len(replies) - len(accepted) - len(refused), "exactly", 0, detail=detail)
    detail = f"of {len(acks)}; {latencies([reply.ms for reply in acks])}"
    table.hold("Acks that failed meanwhile", sum(not reply.ok for reply in acks), "exactly", 0, detail=detail)
    table.hold("The gateway's peak memory", peak, "under", 1000, " MB")
    table.hold("Accepted jobs lost", driver.ledger.lost, "exactly", 0, detail=f"of {driver.ledger.accepted:,}")
    table.hold("Jobs delivered twice, or though not accepted", driver.ledger.surplus, "exactly", 0)
    return len(replies)


def _twice_the_rate(rig: Rig, engine: str, batch: int, callers: int, calls: int) -> Table:
    seconds = rig.options.seconds(5)
    kind = "single enqueues" if batch == 1 else f"batches of {batch}"
    table = Targets(f"overload: {kind} at twice the capacity for {seconds:g} s, on {LABELS[engine]}")
    with rig.deployment(engine) as deployment:
        gauge, driver = deployment.driver("gauge"), deployment.driver("mail")
        requests = gauge.enqueues(batch, batch) * calls
        rig.run(gauge.fill(requests[: calls // 5], callers))
        started = time.perf_counter()
        rig.run(gauge.fill(requests, callers))
        capacity = calls / (time.perf_counter() - started)
        table.add("Capacity", f"{figure(capacity)} calls/s from {callers} callers")
        [request] = driver.enqueues(batch, batch)
        flood = load.paced(partial(driver.offer, request), 2 * capacity, seconds)
        made = _suffer(rig, deployment, driver, flood, table)
        offered = figure(made / seconds / capacity)
        table.add("Offered", f"{offered}x the capacity, with at most {load.MOST_IN_FLIGHT:,} calls in flight")
    return table


def _large_bodies(rig: Rig, engine: str) -> Table:
    clients = rig.options.count(200, 10)
    table = Targets(f"overload: {clients} clients each send two bodies of 16 MiB, on {LABELS[engine]}")
    with rig.deployment(engine) as deployment:
        driver = deployment.driver("mail")
        [request] = driver.enqueues(16, batch=16, size=_MIB - 256)

        async def client() -> list[Reply]:
            first = await driver.offer(request)
            await asyncio.sleep(1)
            return [first, await driver.offer(request)]

        async def flood() -> list[Reply]:
            return [reply for replies in await load.together(clients, client) for reply in replies]

        _suffer(rig, deployment, driver, flood(), table)
    return table


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    yield _twice_the_rate(rig, engine, BATCH, callers=16, calls=rig.options.count(400, 20))
    yield _twice_the_rate(rig, engine, 1, callers=64, calls=rig.options.count(8000))
    yield _large_bodies(rig, engine)
