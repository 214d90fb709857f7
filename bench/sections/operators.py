"""An operator's calls over a million stored jobs, and what they do to everyone else's."""

import asyncio
import json
import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

from bench import load
from bench.driver import Driver, Traffic
from bench.http import Client, Reply
from bench.report import Table, Targets, figure, latencies, p99, spread
from bench.rig import LABELS, Deployment, Rig
from bench.seeding import Stock, seed
from bench.work import expect

_READS = {
    "Topology": "/v1/topology",
    "Topology with `fresh=true`": "/v1/topology?fresh=true",
    "The first page of failed jobs": "/v1/jobs?state=failed",
}
_DASHBOARDS = 5


class _Bulk(NamedTuple):
    seconds: float
    p99_before: float
    p99_during: float
    replies: list[Reply]


async def _read(client: Client, path: str, count: int) -> list[float]:
    return [(await client.send(client.request(path))).ms for _ in range(count)]


async def _reserves_beside(dashboards: int, client: Client, driver: Driver, count: int) -> list[float]:
    await driver.fill(driver.enqueues(count))
    reserves = asyncio.create_task(driver.time_reserves(count))
    if dashboards:
        await load.paced(partial(client.send, client.request("/v1/topology")), dashboards, reserves)
    return await reserves


async def _follow(client: Client, verb: str, body: dict[str, object]) -> tuple[int, float]:
    """Follows a bulk call's cursor to its end. Returns the jobs affected and the seconds taken."""
    affected, started = 0, time.perf_counter()
    while True:
        reply = await client.send(client.request(f"/v1/jobs/{verb}", json.dumps(body).encode()))
        page = json.loads(reply.body)
        affected += page["affected"]
        if not page["next_cursor"]:
            return affected, time.perf_counter() - started
        body = body | {"cursor": page["next_cursor"]}


def _bulk(rig: Rig, deployment: Deployment, verb: str, queue: str, jobs: int, rate: int) -> _Bulk:
    traffic, client = Traffic(deployment.driver("everyday")), deployment.client()
    body = {"filter": {"queue": queue}} | ({"reason": "A benchmark"} if verb == "purge" else {})

    async def beside_traffic() -> tuple[list[Reply], int, float]:
        following = asyncio.create_task(_follow(client, verb, body))
        return await load.paced(traffic.call, rate, following), *await following

    before = rig.run(load.paced(traffic.call, rate, rig.options.seconds(20)))
    during, affected, seconds = rig.run(beside_traffic())
    rig.run(traffic.finish())
    expect(f"the jobs that the {verb} affected", affected, jobs)
    # Seeded jobs have revision 0, and every write adds 1.
    left = deployment.sql(f"SELECT state, revision, count(*) FROM jobgate_jobs WHERE queue = '{queue}' GROUP BY 1, 2")
    expect(f"the states and revisions after the {verb}", left, [("ready", 1, jobs)] if verb == "retry" else [])
    return _Bulk(seconds, p99([reply.ms for reply in before]), p99([reply.ms for reply in during]), during)


def _add_bulk(table: Targets, title: str, rounds: list[_Bulk]) -> None:
    seconds, before, during, replies = zip(*rounds, strict=True)
    table.add(title, figure(median(seconds), " s"))
    # A shared disk stalls commits now and then, with or without a bulk call, so like is set against like, both ways.
    table.add("p99 of other calls: during; before", f"{spread(during)}; {spread(before)} ms")
    for name, pick in (("Their medians", median), ("Their lowest", min)):
        table.ratio(name, pick(during), pick(before), "at most", 2, " ms")
    failed = sum(not reply.ok for some in replies for reply in some)
    table.hold("Other calls that failed", failed, "exactly", 0, detail=f"of {sum(map(len, replies)):,}")


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    options = rig.options
    failed = options.count(100_000)
    queues = {verb: [f"{verb}{n}" for n in range(options.rounds)] for verb in ("retry", "purge")}
    stocks = [Stock(queue, "failed", failed) for some in queues.values() for queue in some]
    stocks.append(Stock("mail", "succeeded", max(failed, options.count(1_000_000) - failed * len(stocks))))
    with rig.deployment(engine) as deployment:
        # The failures are the oldest, so a listing of the newest first cannot come on them by luck.
        seed(deployment, *stocks)
        client, driver = deployment.client(), deployment.driver("mail")
        table = Targets(f"operators: reads with {sum(s.jobs for s in stocks):,} jobs stored, on {LABELS[engine]}")
        for name, path in _READS.items():
            times = rig.run(_read(client, path, 10 * options.rounds))
            table.hold(name, median(times), "under", 200, " ms", f"worst {figure(max(times))}")
        table.add("Failures grouped by cause", latencies(rig.run(_read(client, "/v1/failures", options.rounds))))
        reserves: dict[int, list[float]] = {0: [], _DASHBOARDS: []}
        for _ in range(options.rounds):
            for dashboards, times in reserves.items():
                times += rig.run(_reserves_beside(dashboards, client, driver, options.count(250, 20)))
        table.add("Reserves alone", latencies(reserves[0]))
        table.add(f"Reserves while {_DASHBOARDS} dashboards poll", latencies(reserves[_DASHBOARDS]))
        table.ratio("Their medians", median(reserves[_DASHBOARDS]), median(reserves[0]), "at most", 1.1, " ms")
        yield table
        rate = min(100, options.count(100, 5))
        table = Targets(f"operators: bulk calls beside {rate} other calls a second, on {LABELS[engine]}")
        for verb, some in queues.items():
            rounds = [_bulk(rig, deployment, verb, queue, failed, rate) for queue in some]
            _add_bulk(table, f"{verb.capitalize()} of {failed:,} failed jobs, each touched once", rounds)
        yield table
