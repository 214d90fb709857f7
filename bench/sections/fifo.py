"""One group of a FIFO queue, which one consumer receives in tens."""

from collections.abc import Iterator
from functools import partial

from bench.comparison import compare
from bench.report import Table
from bench.rig import LABELS, Rig
from bench.sections.sqs import SqsDriver, sqs_cycle
from bench.turns import Cycle, Turns, warm_up_for


def _turn(rig: Rig, engine: str, jobs: int) -> Cycle:
    with rig.deployment(engine) as deployment:
        driver = SqsDriver(deployment, "mail.fifo")
        rig.run(driver.create_queue())
        sqs_cycle(rig, deployment, driver, warm_up_for(jobs), callers=1)
        return sqs_cycle(rig, deployment, driver, jobs, callers=1)


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    jobs = rig.options.count(5_000)
    title = f"fifo: {jobs:,} messages of one group, received in tens, on {LABELS[engine]}"
    turn = partial(_turn, rig, engine, jobs)
    if rig.options.against:
        yield from compare(rig, title, turn)
        return
    turns = Turns(rig.options.rounds, {"SQS's protocol": turn})
    yield turns.table(title)
    turns.check()
