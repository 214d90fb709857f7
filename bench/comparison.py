"""The working tree against other revisions, in paired rounds."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from bench.report import Table, figure, spread
from bench.revisions import WORKING_TREE
from bench.rig import Rig
from bench.turns import Cycle, Turns


def compare(rig: Rig, title: str, turn: Callable[[], Cycle], **peers: Callable[[], Cycle]) -> Iterator[Table]:
    def turn_of(revision: str) -> Cycle:
        with rig.serving(revision):
            return turn()

    turns = Turns(rig.options.rounds, {name: partial(turn_of, name) for name in rig.revisions} | peers, alternate=True)
    yield turns.table(title)
    table = Table(
        f"{title}: the working tree's rate to each other's", "Compared with", "Median (range)", "Fill", "Drain"
    )
    for name in turns.cycles:
        if name != WORKING_TREE and turns.ran(WORKING_TREE):
            phases = (figure(median(turns.ratios(WORKING_TREE, name, phase)), "x") for phase in ("fill", "drain"))
            table.add(name, spread(turns.ratios(WORKING_TREE, name), "x"), *phases)
    yield table
    turns.check()
