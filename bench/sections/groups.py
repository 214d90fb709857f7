"""What groups cost: those in use under each setting, and one with a long line of blocked jobs."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from bench.report import Table, Targets
from bench.rig import LABELS, Rig
from bench.seeding import Stock, seed
from bench.turns import Turns, run_cycle, warm_up_for


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    options = rig.options
    jobs, groups, blocked = options.count(30_000), options.count(10_000, 70), options.count(100_000)
    plain, grouped, beside = "Ungrouped", f"In {groups:,} groups", f"Ungrouped, beside {blocked:,} blocked jobs"
    plans = f"In {groups:,} groups with their own group_running"
    customers = options.count(200, 20)
    # Each case's settings and its number of groups. The rate is never reached, so that its cost is what is measured.
    setups: dict[str, tuple[dict[str, object], int]] = {
        plain: ({}, 0),
        grouped: ({"group_concurrency": 1}, groups),
        plans: ({"group_running": 1}, groups),
        f"In {customers} groups with group_rate_limit": (
            {"group_rate_limit": {"jobs": 10_000, "per_seconds": 1}},
            customers,
        ),
        f"In {customers} groups with group_ready": ({"group_ready": 5}, customers),
        beside: ({"group_concurrency": 1}, 0),
    }
    with ExitStack() as stack:
        cases = {}
        for name, (settings, in_groups) in setups.items():
            deployment = stack.enter_context(rig.deployment(engine))
            driver = deployment.driver("mail", **settings)
            if name == beside:  # the group's first job is delayed, so the rest stay blocked
                seed(deployment, Stock("mail", "delayed", 1, group="g"), Stock("mail", "blocked", blocked, group="g"))
            if name == plans:  # half are on a small plan, and half on a large one
                for n in range(groups):
                    deployment.admin("PUT", f"/v1/queues/mail/groups/g{n}", {"group_running": 20 if n % 2 else 2})
            cycle = partial(run_cycle, rig, deployment, driver, groups=in_groups)
            cycle(warm_up_for(jobs))
            cases[name] = partial(cycle, jobs)
        turns = Turns(options.rounds, cases)
    yield turns.table(f"groups: cycles of {jobs:,} jobs, on {LABELS[engine]}")
    targets = Targets("groups: ratios to the ungrouped cycle")
    for name, target in ((beside, 0.9), *((name, 0.5) for name, (_, in_groups) in setups.items() if in_groups)):
        if turns.ran(name, plain):
            targets.ratio(name, turns.rate(name), turns.rate(plain), "at least", target, " jobs/s")
    yield targets
    turns.check()
