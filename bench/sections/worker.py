"""One process of the Python library's worker, against the raw driver, each draining a full queue."""

import itertools
import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from bench.report import Table, Targets
from bench.rig import LABELS, Deployment, Rig
from bench.turns import Cycle, Turns, parties, run_cycle, warm_up_for
from bench.work import expect
from tests.support.gateway import environment

_RAW = "The raw driver"
_WORKERS = {"`jobgate work`, async handler": "with_async", "`jobgate work`, sync handler": "with_sync"}


def _work(deployment: Deployment, queue: str, worker: str) -> float:
    """Returns the processor time that it took, its start-up included."""
    command = [sys.executable, "-m", "jobgate", "work", f"bench.handlers:{worker}", "--queue", queue]
    access = environment(url=deployment.gateway.url, key=deployment.key)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([*command, "--stop-when-empty"], env=access, capture_output=True, text=True, timeout=240)
    if done.returncode:
        raise RuntimeError(f"jobgate work exited with {done.returncode}: {done.stderr[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _turn(rig: Rig, deployment: Deployment, queues: Iterator[str], jobs: int, worker: str | None) -> Cycle:
    driver, cycle = deployment.driver(next(queues)), Cycle(jobs, **parties(deployment))
    rig.run(driver.fill(driver.enqueues(jobs), rig.options.producers))
    with cycle.phase("drain"):
        if worker:
            cycle.cpu["driver"] += _work(deployment, driver.queue, worker)
        else:
            rig.run(driver.drain(rig.options.workers))
    [(once, micros)] = deployment.sql(
        "SELECT count(*), max(finished_at) - min(leased_at) FROM jobgate_jobs "
        f"WHERE queue = '{driver.queue}' AND state = 'succeeded' AND attempt = 1"
    )
    expect("the jobs that succeeded at their first attempt", once, jobs)
    cycle.seconds["drain"] = micros / 1e6  # from the first hand-out to the last ack, which leaves out start-up
    return cycle


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    jobs, queues = rig.options.count(15_000), (f"mail-{n}" for n in itertools.count())
    with rig.deployment(engine) as deployment:
        run_cycle(rig, deployment, deployment.driver("warm-up"), warm_up_for(jobs))
        turn = partial(_turn, rig, deployment, queues, jobs)
        turns = Turns(rig.options.rounds, {name: partial(turn, w) for name, w in {_RAW: None, **_WORKERS}.items()})
    yield turns.table(f"worker: draining {jobs:,} jobs, on {LABELS[engine]}")
    targets = Targets("worker: ratios to the raw driver")
    for name in _WORKERS:
        if turns.ran(name, _RAW):
            targets.ratio(name, turns.rate(name), turns.rate(_RAW), "at least", 0.5, " jobs/s")
    yield targets
    turns.check()
