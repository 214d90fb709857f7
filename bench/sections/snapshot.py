"""A minute of cycles while another connection holds an old snapshot, so that PostgreSQL can remove no dead row."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bench.peers import launch
from bench.report import Table, spread
from bench.rig import Rig
from bench.turns import Cycle, Turns, jobgate_on, run_cycle, warm_up_for
from bench.work import expect

# A new database's server and URL, and what runs one more cycle on it.
Prepared = tuple[Any, str, Callable[[], Cycle]]
System = Callable[[Rig, int], contextlib.AbstractContextManager[Prepared]]

_WITHOUT, _WITH = "no snapshot", "old snapshot"
_TAKE = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 'old snapshot'"
_HOLDERS = "SELECT pid FROM pg_stat_activity WHERE backend_xmin IS NOT NULL AND query LIKE 'BEGIN%old snapshot%'"


@contextlib.contextmanager
def _jobgate(rig: Rig, jobs: int) -> Iterator[Prepared]:
    with rig.deployment("postgresql") as deployment:
        driver = deployment.driver("mail")

        def cycle() -> Cycle:
            # The peer warms up before each cycle, and both must leave the rows of as many jobs behind.
            run_cycle(rig, deployment, driver, warm_up_for(jobs), mixed=True)
            return run_cycle(rig, deployment, driver, jobs, mixed=True)

        yield deployment.server, deployment.url, cycle


@contextlib.contextmanager
def _graphile(rig: Rig, jobs: int) -> Iterator[Prepared]:
    with rig.database("postgresql") as (server, url):
        yield server, url, partial(launch.graphile_in, rig, server, url, jobs, mixed=True)


def _turn(rig: Rig, system: System, jobs: int, seconds: float, held: bool) -> Cycle:
    """Cycles on one database until their timed parts fill the seconds, added up as one."""
    total = Cycle(0)
    with system(rig, jobs) as (server, url, cycle), contextlib.ExitStack() as holding:
        if held:
            holding.enter_context(server.open_transaction(url, _TAKE))
        while sum(total.seconds.values()) < seconds:
            total.add(cycle())
        expect("the number of old snapshots", len(server.sql(_HOLDERS, url)), int(held))
    return total


def measure(rig: Rig, _: str) -> Iterator[Table]:
    options = rig.options
    jobs, seconds = options.count(30_000), options.seconds(60)
    systems = {jobgate_on("postgresql"): _jobgate} | ({launch.GRAPHILE: _graphile} if options.peers else {})
    cases = {
        f"{name}, {case}": partial(_turn, rig, system, jobs, seconds, held=case == _WITH)
        for name, system in systems.items()
        for case in (_WITHOUT, _WITH)
    }
    turns = Turns(options.rounds, cases, alternate=True)
    yield turns.table(f"snapshot: {seconds:g} s of cycles of {jobs:,} mixed jobs")
    table = Table("snapshot: the share of its own rate that each keeps, round by round", "System", "Median (range)")
    for name in systems:
        if turns.ran(*(pair := (f"{name}, {_WITH}", f"{name}, {_WITHOUT}"))):
            table.add(name, spread(turns.ratios(*pair), "x"))
    yield table
    turns.check()
