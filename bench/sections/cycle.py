"""The cycle in batches, with mixed jobs and with identical ones, on each engine, beside the peers and the ceiling."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.comparison import compare
from bench.peers import launch
from bench.report import Table, spread
from bench.rig import LABELS, Rig
from bench.turns import Cycle, Turns, jobgate_on, jobgate_turn
from bench.work import BATCH

_MIXED, _IDENTICAL, _UNKEPT = "mixed", "identical", "identical, keeping none"
_LOADS = {_MIXED: {"mixed": True}, _IDENTICAL: {}, _UNKEPT: {"keep_succeeded_seconds": 0}}
_OURS = jobgate_on("postgresql")
_RATIOS = (
    *(((_OURS, load), (peer, load)) for load in (_MIXED, _IDENTICAL) for peer in launch.BATCHING),
    ((_OURS, _UNKEPT), (launch.GRAPHILE, _IDENTICAL)),
    ((_OURS, _UNKEPT), (_OURS, _IDENTICAL)),
    ((_OURS, _MIXED), (_OURS, _IDENTICAL)),
    ((_OURS, _IDENTICAL), (launch.BARE_SQL, _IDENTICAL)),
)


def _systems(rig: Rig, engines: list[str], jobs: int) -> Iterator[tuple[tuple[str, str], Callable[[], Cycle]]]:
    for load, given in _LOADS.items():
        for engine in engines:
            yield (jobgate_on(engine), load), partial(jobgate_turn, rig, engine, jobs, **given)
        if rig.options.peers and load != _UNKEPT:  # they keep none in any case
            for peer, turn in launch.BATCHING.items():
                yield (peer, load), partial(turn, rig, jobs, **given)
    if "postgresql" in engines:
        yield (launch.BARE_SQL, _IDENTICAL), partial(launch.bare_sql, rig, jobs)


def measure(rig: Rig, _: str) -> Iterator[Table]:
    options = rig.options
    jobs, engines = options.count(30_000), options.engines or list(LABELS)
    title = f"cycle: {jobs:,} jobs in batches of {BATCH}, {options.producers} producers, {options.workers} workers"
    if options.against:
        for engine in engines:
            for load, given in _LOADS.items():
                turn = partial(jobgate_turn, rig, engine, jobs, **given)
                with_peers = options.peers and engine == "postgresql" and load != _UNKEPT
                peers = {name: partial(peer, rig, jobs, **given) for name, peer in launch.BATCHING.items()}
                yield from compare(rig, f"{title}, {load}, on {LABELS[engine]}", turn, **peers if with_peers else {})
        return
    turns = Turns(
        options.rounds, {", ".join(name): turn for name, turn in _systems(rig, engines, jobs)}, alternate=True
    )
    yield turns.table(title)
    table = Table("cycle: ratios of rates, round by round", "Rate of", "To that of", "Median (range)")
    for pair in _RATIOS:
        if turns.ran(*(names := [", ".join(name) for name in pair])):
            table.add(*names, spread(turns.ratios(*names), "x"))
    yield table
    turns.check()
