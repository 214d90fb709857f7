"""What groups cost: those in use, and one with a long line of blocked jobs."""

from collections.abc import Iterator
from functools import partial

from bench.report import Table, Targets
from bench.rig import LABELS, Rig
from bench.seeding import Stock, seed
from bench.turns import Turns, run_cycle, warm_up_for


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    options = rig.options
    jobs, groups, blocked = options.count(30_000), options.count(10_000, 70), options.count(100_000)
    plain, grouped, beside = "Ungrouped", f"In {groups:,} groups", f"Ungrouped, beside {blocked:,} blocked jobs"
    with rig.deployment(engine) as first, rig.deployment(engine) as second, rig.deployment(engine) as third:
        cases = {}
        for name, deployment in {plain: first, grouped: second, beside: third}.items():
            driver = deployment.driver("mail", group_concurrency=None if name == plain else 1)
            if name == beside:  # the group's first job is delayed, so the rest stay blocked
                seed(deployment, Stock("mail", "delayed", 1, group="g"), Stock("mail", "blocked", blocked, group="g"))
            cycle = partial(run_cycle, rig, deployment, driver, groups=groups if name == grouped else 0)
            cycle(warm_up_for(jobs))
            cases[name] = partial(cycle, jobs)
        turns = Turns(options.rounds, cases)
    yield turns.table(f"groups: cycles of {jobs:,} jobs, on {LABELS[engine]}")
    targets = Targets("groups: ratios to the ungrouped cycle")
    for name, target in ((beside, 0.9), (grouped, 1 / 3)):
        if turns.ran(name, plain):
            targets.ratio(name, turns.rate(name), turns.rate(plain), "at least", target, " jobs/s")
    yield targets
    turns.check()
