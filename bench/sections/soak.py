"""Ten minutes at half the top rate, with retention pruning: whether rate, memory and the table level off."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from statistics import mean
from typing import NamedTuple

from bench import load
from bench.driver import Driver
from bench.machine import megabytes
from bench.report import Table, Targets, figure, note
from bench.rig import LABELS, Deployment, Rig
from bench.turns import jobgate_turn
from bench.work import BATCH

_SAMPLES = 20
_BYTES = {
    "postgresql": "SELECT pg_total_relation_size('jobgate_jobs')",
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "mysql": "SELECT file_size FROM information_schema.innodb_sys_tablespaces "
    "WHERE name = concat(database(), '/jobgate_jobs')",
}


class _Sample(NamedTuple):
    rate: float
    memory: float
    size: float
    stored: int


async def _soak(deployment: Deployment, driver: Driver, workers: int, rate: float, seconds: float) -> list[_Sample]:
    [request], samples = driver.enqueues(BATCH), []
    async with asyncio.TaskGroup() as group:
        producing = group.create_task(load.paced(partial(_offer, driver, request), rate / BATCH, seconds))
        group.create_task(driver.drain(workers, more_to_come=lambda: not producing.done()))
        started = last = time.perf_counter()
        completed = 0
        for n in range(1, _SAMPLES + 1):
            await asyncio.sleep(max(0.001, started + seconds * n / _SAMPLES - time.perf_counter()))
            now = time.perf_counter()
            done = (driver.ledger.completed - completed) / (now - last)
            last, completed = now, driver.ledger.completed
            [(size,)] = await asyncio.to_thread(deployment.sql, _BYTES[deployment.engine])
            stored = sum((await asyncio.to_thread(deployment.counts, driver.queue)).values())
            samples.append(_Sample(done, megabytes(deployment.pid), size / 1e6, stored))
            note(f"soak {n} of {_SAMPLES}: {', '.join(map(figure, samples[-1]))}")
    driver.ledger.check()
    return samples


async def _offer(driver: Driver, request: bytes) -> None:
    """The reply is not kept. A refusal shows as a lower rate."""
    await driver.offer(request)


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    options = rig.options
    seconds, keep = options.seconds(600, 10), options.seconds(30)
    rate = jobgate_turn(rig, engine, options.count(30_000)).rate() / 2
    with rig.deployment(engine) as deployment:
        driver = deployment.driver("mail", keep_succeeded_seconds=keep)
        samples = rig.run(_soak(deployment, driver, options.workers, rate, seconds), seconds + 240)
    title = f"soak: {figure(rate)} jobs/s for {seconds:g} s, each kept {keep:g} s, on {LABELS[engine]}"
    table = Table(title, "Second", "Jobs/s", "Gateway MB", "Table and indexes MB", "Jobs stored")
    for n, sample in enumerate(samples, 1):
        table.add(f"{seconds * n / _SAMPLES:g}", *map(figure, sample))
    yield table
    quarter = _SAMPLES // 4
    third, last = (
        _Sample(*map(mean, zip(*part, strict=True))) for part in (samples[-2 * quarter : -quarter], samples[-quarter:])
    )
    targets = Targets("soak: the last quarter")
    targets.ratio("Rate, against that offered", last.rate, rate, "at least", 0.95, " jobs/s")
    targets.ratio("Memory, against the third quarter", last.memory, third.memory, "at most", 1.1, " MB")
    targets.ratio("Table size, against the third quarter", last.size, third.size, "at most", 1.1, " MB")
    yield targets
