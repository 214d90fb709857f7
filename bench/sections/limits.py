"""What a shared limit costs beside a queue's own. Neither is ever reached."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from bench.report import Table, Targets
from bench.rig import LABELS, Rig
from bench.turns import Turns, run_cycle, warm_up_for

_MOST = 1_000_000
_OWN, _SHARED = "The queue's own limits", "A limit shared with another queue"
_SETTINGS: dict[str, dict[str, object]] = {
    _OWN: {"concurrency": _MOST, "rate_limit": {"jobs": _MOST, "per_seconds": 1}},
    _SHARED: {"limits": ["vendor"]},
}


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
