"""Reserves when the planner's statistics are stale, and when an old snapshot keeps dead rows in the indexes."""

from collections.abc import Iterator
from statistics import median

from bench.report import Table, Targets, figure, latencies
from bench.rig import LABELS, Rig
from bench.turns import run_cycle

_FIRST = 20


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
        with deployment.server.old_snapshot(deployment.url):
            rate = run_cycle(rig, deployment, driver, passing).rate()
            after = rig.run(driver.probe(samples * options.rounds))
    name = f"Median after {passing:,} jobs pass under an old snapshot"
    targets.ratio(name, median(after), median(usual), "at most", 2, " ms")
    targets.add("All of those reserves", latencies(after))
    targets.add("The cycle under that snapshot", figure(rate, " jobs/s"))
    yield targets
