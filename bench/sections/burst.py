"""Reserves when the planner's statistics are stale, and when an old snapshot keeps dead rows in the indexes."""

import contextlib
import sqlite3
from collections.abc import Iterator
from statistics import median

import asyncmy
import asyncpg

from bench.report import Table, Targets, figure, latencies
from bench.rig import LABELS, Deployment, Rig
from bench.turns import run_cycle

_READ = "SELECT count(*) FROM jobgate_jobs"
_FIRST = 20


@contextlib.contextmanager
def _old_snapshot(rig: Rig, deployment: Deployment) -> Iterator[None]:
    url = deployment.url
    with contextlib.ExitStack() as stack:
        if deployment.engine == "postgresql":
            connection = rig.run(asyncpg.connect(url))
            stack.callback(lambda: rig.run(connection.close()))
            rig.run(connection.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {_READ}"))
        elif deployment.engine == "mysql":
            place = {"host": "127.0.0.1", "port": deployment.server.port, "database": url.rpartition("/")[2]}
            connection = rig.run(asyncmy.connect(user="root", autocommit=False, **place))
            stack.callback(lambda: rig.run(connection.ensure_closed()))
            rig.run(connection.query(_READ))
        else:
            connection = stack.enter_context(contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))))
            connection.execute("BEGIN")
            connection.execute(_READ).fetchall()
        yield


def _after_burst(rig: Rig, engine: str, jobs: int, samples: int) -> tuple[list[float], list[float]]:
    with rig.deployment(engine) as deployment:
        driver = deployment.driver("mail", keep_succeeded_seconds=0)  # so that the usual reserves leave it empty
        usual = rig.run(driver.probe(samples))
        deployment.sql("ANALYZE TABLE jobgate_jobs" if engine == "mysql" else "ANALYZE jobgate_jobs")
        rig.run(driver.fill(driver.enqueues(jobs), rig.options.producers))
        return usual, rig.run(driver.time_reserves(_FIRST))


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    options = rig.options
    burst, passing, samples = options.count(200_000), options.count(300_000), options.count(200, 20)
    targets = Targets(f"burst: reserves against the usual latency, on {LABELS[engine]}")
    rounds = [_after_burst(rig, engine, burst, samples) for _ in range(options.rounds)]
    usual, after = ([ms for times in side for ms in times] for side in zip(*rounds, strict=True))
    name = f"Median of the first {_FIRST} after {burst:,} jobs enter an empty table"
    targets.ratio(name, median(after), median(usual), "at most", 2, " ms")
    targets.add("The very first of them", figure(median(times[0] for _, times in rounds), " ms"))

    with rig.deployment(engine) as deployment:
        driver = deployment.driver("mail")
        usual = rig.run(driver.probe(samples * options.rounds))
        with _old_snapshot(rig, deployment):
            rate = run_cycle(rig, deployment, driver, passing).rate()
            after = rig.run(driver.probe(samples * options.rounds))
    name = f"Median after {passing:,} jobs pass under an old snapshot"
    targets.ratio(name, median(after), median(usual), "at most", 2, " ms")
    targets.add("All of those reserves", latencies(after))
    targets.add("The cycle under that snapshot", figure(rate, " jobs/s"))
    yield targets
