"""Many schedules that fall due in the same second."""

import time
from collections.abc import Iterator
from statistics import median

from bench.report import Table, Targets, figure
from bench.rig import LABELS, Deployment, Rig
from bench.seeding import SERIES
from bench.work import expect
from tests.support.processes import eventually

_COPIED = "cron, timezone, missed, job, revision, next_run_at, planned_at, paused, job_type, job_version, job_queue"
_JOINED = {"postgresql": "'{}' || ({})", "sqlite": "'{}' || ({})", "mysql": "concat('{}', {})"}
_LEAD_SECONDS = 4


def _seconds_to_tick(deployment: Deployment, count: int, tenants: int) -> float:
    """Saves one schedule through the API, copies it by SQL, and waits for every job."""

    def jobs() -> int:
        return int(deployment.sql("SELECT coalesce(sum(ready), 0) FROM jobgate_tallies WHERE queue = ''")[0][0])

    before, due = jobs(), int(time.time()) + _LEAD_SECONDS
    cron = time.strftime("%S %M %H * * *", time.gmtime(due))
    deployment.admin("PUT", "/v1/schedules/first", {"cron": cron, "missed": "skip", "job": {"type": "tick"}})
    joined, series = _JOINED[deployment.engine], SERIES[deployment.engine].format(count - 1)
    tenant = joined.format("tenant", f"n % {tenants}") if tenants > 1 else "tenant"
    deployment.sql(
        f"INSERT INTO jobgate_schedules (tenant, name, {_COPIED}) "
        f"SELECT {tenant}, {joined.format('copy', 'n')}, {_COPIED} FROM jobgate_schedules, {series}"
    )
    expect("the schedules stored ahead of their tick", time.time() < due, True)
    eventually(lambda: jobs() - before >= count, seconds=120, every=0.05)
    taken = time.time() - due
    deployment.sql("DELETE FROM jobgate_schedules")
    expect("the jobs made", jobs() - before, count)
    return taken


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    count = rig.options.count(5000)
    targets = Targets(f"schedules: {count:,} due together, on {LABELS[engine]}")
    with rig.deployment(engine) as deployment:
        for name, tenants in (("one tenant", 1), (f"{count // 5:,} tenants", count // 5)):
            times = [_seconds_to_tick(deployment, count, tenants) for _ in range(rig.options.rounds)]
            targets.hold(
                f"Until the last job, in {name}", median(times), "under", 5, " s", f"at worst {figure(max(times))}"
            )
    yield targets
