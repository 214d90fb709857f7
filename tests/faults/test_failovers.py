"""One round of failovers on a synchronous standby. `scripts/faults patroni` is the same at length."""

import contextlib

import pytest

from tests.faults.checker import check
from tests.faults.failovers import FAULTS
from tests.faults.run import Run


@pytest.mark.timeout(600)
@pytest.mark.engines("postgresql")
def test_every_promise_holds_through_every_kind_of_failover(engine):
    with contextlib.closing(Run("standby", seed=7, jobs=1000, jobs_per_second=200)) as run:
        history = run.suffer(3, rest_seconds=0.3)
        assert not (faults := run.exceptions()), "\n".join(str(line["exception"]) for line in faults)
    verdict = check(history)
    assert verdict.broken() == {}
    assert {fault.name for fault in history.faults} == set(FAULTS) and run.failovers == 3
    assert verdict.seen["jobs accepted"] >= 1000 and verdict.seen["calls of unknown outcome"]
