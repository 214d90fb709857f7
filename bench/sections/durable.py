"""What waiting jobs cost, how soon a signal reaches a worker, and what a checkpoint costs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import msgspec

from bench.driver import Driver, Held
from bench.http import Reply
from bench.machine import cpu_seconds
from bench.report import Table, Targets, figure, p99
from bench.rig import LABELS, Deployment, Rig
from bench.seeding import Stock, seed
from bench.work import expect

_SIGNAL = "approval"
_FULL = {f"step {n}": "x" * 4000 for n in range(990)}


async def _post(driver: Driver, job: Held, action: str, **fields: object) -> Reply:
    body = fields if action.startswith("signals") else {"lease_token": job.lease_token, **fields}
    return await driver.client.send(driver.client.request(f"/v1/jobs/{job.id}/{action}", msgspec.json.encode(body)))


async def _new_job(driver: Driver) -> Held:
    await driver.fill(driver.enqueues(1, batch=1))
    [job] = await driver.reserve(lease_seconds=600)
    return job


async def _time_signals(driver: Driver, count: int) -> list[float]:
    """Milliseconds from sending a signal until a parked worker has the job."""
    times = []
    for _ in range(count):
        job = await _new_job(driver)
        await _post(driver, job, "release", until_signal=_SIGNAL, delay_seconds=3600)
        poll = asyncio.create_task(driver.reserve(wait_seconds=20))
        await asyncio.sleep(0.05)
        sent = time.perf_counter()
        signal = asyncio.create_task(_post(driver, job, f"signals/{_SIGNAL}"))
        [woken] = await poll
        times.append((time.perf_counter() - sent) * 1000)
        await signal
        expect("the job that woke", woken.id, job.id)
        await driver.ack(woken)
    return times


async def _time_checkpoints(driver: Driver, count: int) -> tuple[list[float], list[float]]:
    """Milliseconds for a checkpoint of a job that has saved much, and of one that has saved nothing else."""
    full, empty = await _new_job(driver), await _new_job(driver)
    await _post(driver, full, "extend", checkpoints=_FULL)
    times = [
        (await _post(driver, job, "extend", checkpoints={"cursor": n})).ms
        for n in range(count)
        for job in (full, empty)
    ]
    for job in (full, empty):
        await driver.ack(job)
    return times[::2], times[1::2]


def _idle_share(deployment: Deployment, seconds: float) -> float:
    before = cpu_seconds(deployment.pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(deployment.pid) - before) / seconds


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    options = rig.options
    many, samples = options.count(1_000_000, 2000), options.count(100, 10)
    targets = Targets(f"durable: {many:,} jobs that wait for a signal, on {LABELS[engine]}")
    with rig.deployment(engine) as empty, rig.deployment(engine) as full:
        seed(full, Stock("mail", "delayed", many, waiting_for=_SIGNAL))
        reserves: dict[Deployment, list[float]] = defaultdict(list)
        for side in (full, empty):
            rig.run(side.driver("warm-up").probe(samples))
        for side in (full, empty) * options.rounds:
            reserves[side] += rig.run(side.driver("mail").probe(samples))
        ours, base = (median(reserves[side]) for side in (full, empty))
        targets.ratio("A reserve from their queue, against an empty one", ours, base, "at most", 1.5, " ms")
        ours, base = (_idle_share(side, options.seconds(10)) for side in (full, empty))
        targets.hold("The idle gateway's share of a core", ours, "under", 5, "%", f"{figure(base, '%')} with no jobs")
        driver = full.driver("mail")
        wakes = rig.run(_time_signals(driver, samples))
        usual = f"median {figure(median(wakes))}"
        targets.hold("From a signal to a parked worker, p99", p99(wakes), "under", 50, " ms", usual)
        ours, base = map(median, rig.run(_time_checkpoints(driver, samples)))
        targets.ratio("A checkpoint beside 990 others, against one alone", ours, base, "at most", 1.5, " ms")
    yield targets
