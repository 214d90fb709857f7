"""What a shared limit costs beside a queue's own, and what a million groups with settings cost a gateway."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

from bench.machine import megabytes
from bench.report import Table, Targets
from bench.rig import LABELS, Deployment, Rig
from bench.seeding import SERIES
from bench.turns import Turns, run_cycle, warm_up_for
from bench.work import expect
from jobgate.store.schema import tables

_MOST = 1_000_000
_OWN, _SHARED = "The queue's own limits", "A limit shared with another queue"
_SETTINGS: dict[str, dict[str, object]] = {
    _OWN: {"concurrency": _MOST, "rate_limit": {"jobs": _MOST, "per_seconds": 1}},
    _SHARED: {"limits": ["vendor"]},
}


def _copy_settings(deployment: Deployment, groups: int) -> None:
    """Gives one group its settings through the API, and copies its row by SQL."""
    deployment.admin("PUT", "/v1/queues/mail/groups/0", {"group_running": 20})
    quote, text = ("`", "CHAR") if deployment.engine == "mysql" else ('"', "TEXT")
    copied = ", ".join(quote + column.name + quote for column in tables.groups.c if column.name != "name")
    deployment.sql(
        f"INSERT INTO jobgate_groups (name, {copied}) SELECT CAST(n AS {text}), {copied} "
        f"FROM jobgate_groups, {SERIES[deployment.engine].format(groups - 1)}"
    )
    last = deployment.admin("GET", f"/v1/queues/mail/groups/{groups - 1}")
    expect("the last group's own group_running", last["group_running"], 20)


def _restart(deployment: Deployment, idle_seconds: float) -> tuple[float, float]:
    """The seconds until the gateway is ready, and its peak memory once its background duties have had a turn."""
    deployment.gateway.kill()
    began = time.perf_counter()
    deployment.gateway.start()
    seconds = time.perf_counter() - began
    deployment.admin("GET", "/v1/topology")
    deployment.admin("GET", "/v1/queues/mail/groups", order="waiting")
    time.sleep(idle_seconds)
    return seconds, megabytes(deployment.pid, peak=True)


def _many_settings(rig: Rig, engine: str) -> Targets:
    groups, idle = rig.options.count(1_000_000), rig.options.seconds(10)
    with rig.deployment(engine) as full, rig.deployment(engine) as empty:
        for deployment in (full, empty):
            deployment.admin("PATCH", "/v1/queues/mail", {"group_running": 1})
        _copy_settings(full, groups)
        rounds = [(*_restart(full, idle), *_restart(empty, idle)) for _ in range(rig.options.rounds)]
    start, memory, usual_start, usual_memory = map(median, zip(*rounds, strict=True))
    targets = Targets(f"limits: a gateway with {groups:,} groups' settings against one with none, on {LABELS[engine]}")
    targets.ratio("Time to start", start, usual_start, "at most", 1.1, " s")
    targets.ratio("Peak memory", memory, usual_memory, "at most", 1.1, " MB")
    return targets


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    jobs, limit = rig.options.count(30_000), {"concurrency": _MOST, "rate_limit": {"units": _MOST, "per_seconds": 1}}
    with ExitStack() as stack:
        cases = {}
        for name, settings in _SETTINGS.items():
            deployment = stack.enter_context(rig.deployment(engine))
            deployment.admin("PUT", "/v1/limits/vendor", limit)
            deployment.admin("PATCH", "/v1/queues/other", settings)
            cycle = partial(run_cycle, rig, deployment, deployment.driver("mail", **settings))
            cycle(warm_up_for(jobs))
            cases[name] = partial(cycle, jobs)
        turns = Turns(rig.options.rounds, cases)
    yield turns.table(f"limits: cycles of {jobs:,} jobs, on {LABELS[engine]}")
    targets = Targets("limits: ratio to a queue's own")
    if turns.ran(_SHARED, _OWN):
        targets.ratio(_SHARED, turns.rate(_SHARED), turns.rate(_OWN), "at least", 0.9, " jobs/s")
    yield targets
    turns.check()
    yield _many_settings(rig, engine)
