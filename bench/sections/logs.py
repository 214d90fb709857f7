"""The cycle with log lines on each ack, beside the plain one."""

from collections.abc import Iterator
from functools import partial

from bench.report import Table, spread
from bench.rig import LABELS, Rig
from bench.turns import Cycle, Turns, run_cycle, warm_up_for

_LINES = {"plain": 0, "five lines on each ack": 5}


def _turn(rig: Rig, engine: str, jobs: int, lines: int) -> Cycle:
    with rig.deployment(engine) as deployment:
        driver = deployment.driver("mail")
        if lines:
            driver.with_acks = {"log": [{"n": n, "message": f"Sent page {n} of {lines}"} for n in range(1, lines + 1)]}
        run_cycle(rig, deployment, driver, warm_up_for(jobs))
        return run_cycle(rig, deployment, driver, jobs)


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    jobs = rig.options.count(30_000)
    systems = {name: partial(_turn, rig, engine, jobs, lines) for name, lines in _LINES.items()}
    turns = Turns(rig.options.rounds, systems, alternate=True)
    yield turns.table(f"logs: {jobs:,} jobs on {LABELS[engine]}")
    turns.check()
    table = Table("logs: the rate with five lines", "To", "Median (range)")
    table.add("the plain rate", spread(turns.ratios(*reversed(_LINES)), "x"))
    yield table
