"""One round of every fault. scripts/faults is the same at length."""

import contextlib

import pytest

from tests.faults import sqs_actors
from tests.faults.checker import check
from tests.faults.faults import FAULTS, ROUND
from tests.faults.run import Run


@pytest.mark.timeout(600)
def test_every_promise_holds_through_every_fault(engine):
    with contextlib.closing(Run(engine, seed=7, jobs=2500, jobs_per_second=120)) as run:
        history = run.suffer(len(ROUND), rest_seconds=0.3)
        assert run.exceptions() == []
    verdict = check(history)
    assert verdict.broken() == {}
    assert {fault.name for fault in history.faults} == set(FAULTS)
    assert verdict.seen["jobs accepted"] >= 2500 and verdict.seen["workflows"] and verdict.seen["jobs moved"]
    assert {(queue, "succeeded") for queue in sqs_actors.LIMITS} <= set(history.stored.values())
    # A run in which the faults touched no job would prove nothing.
    assert verdict.seen["duplicated"] and verdict.seen["recovered"] and verdict.seen["calls of unknown outcome"]
    assert verdict.seen["retries of handled failures refused"]
    assert verdict.seen["most running of a group"]
    assert verdict.seen["payloads replaced"] and verdict.seen["most in a group's window"]
    assert verdict.seen["most reserved under a shared limit"] and verdict.seen["most units in a shared window"]
    assert all(verdict.seen[name] for name in ("ticks", "dead letters", "jobs expired", "keys held"))
    assert verdict.seen["checkpoints read back"] and verdict.seen["refused by a quota"]
    assert verdict.seen["signals before the release"] and verdict.seen["signals after the release"]
