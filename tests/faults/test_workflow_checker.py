"""The check of workflows accepts a good history, and finds each kind of bad one."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.faults.workflows import Ran, Resumed, Retried, Submitted, WorkflowHistory, check

FAILS = {"split": [False], "rows": [False, True], "fed": [], "report": [False], "alert": [False], "last": [False]}
ENDED = {
    "split": ("succeeded", ["succeeded"]),
    "rows": ("failed", ["succeeded", "failed"]),
    "fed": ("succeeded", []),
    "report": ("skipped", ["cancelled"]),
    "alert": ("succeeded", ["succeeded"]),
    "last": ("succeeded", ["succeeded"]),
}


def ran(step, number, at):
    return Ran("w", step, number, f"{step}{number}", at, at + 1, at + 2)


def good():
    runs = [ran("split", 0, 10), ran("rows", 0, 20), ran("rows", 1, 30), ran("alert", 0, 40), ran("last", 0, 50)]
    steps = {step: {"state": state, "counts": Counter(jobs)} for step, (state, jobs) in ENDED.items()}
    rows = [("w", step, state) for step, (_, jobs) in ENDED.items() for state in jobs]
    listed = [{"id": "w", "state": "failed", "steps": steps}]
    return WorkflowHistory([Submitted("w", FAILS, closing=5), *runs], listed, rows, ["w"])


WRONG, TWICE, EARLY = "step decided wrongly or never", "step decided twice", "job run before its step"


@pytest.mark.parametrize(
    ("spoil", "kinds"),
    [
        (lambda history: None, []),
        (lambda history: history.listed[0].update(state="running"), [WRONG]),
        (lambda history: history.listed[0]["steps"]["rows"].update(state="succeeded"), [WRONG]),
        (lambda history: history.records.append(ran("report", 0, 35)), [WRONG]),
        (lambda history: history.records.pop(), [WRONG]),
        (lambda history: history.rows.append(("w", "rows", "succeeded")), [WRONG]),
        (lambda history: history.failures.clear(), [WRONG]),
        (lambda history: history.failures.append("w"), [TWICE]),
        (lambda history: history.records.append(ran("last", 0, 60)), [TWICE]),
        (lambda history: history.records.append(replace(ran("last", 0, 60), id="other", settled=None)), [TWICE]),
        (lambda history: setattr(history.records[4], "received", 25), [EARLY]),
        (lambda history: setattr(history.records[0], "closing", 45), [EARLY]),
        (lambda history: history.records.append(Retried("w", refused=1, revived=0)), []),
        (lambda history: history.records.append(Retried("w", refused=0, revived=1)), ["handled failure retried"]),
        (lambda history: history.records.append(ran("rows", 1, 60)), [TWICE]),
        (lambda history: history.records.extend([Resumed("w"), ran("rows", 1, 60)]), []),
        (lambda history: history.records.extend([Resumed("w"), ran("rows", 0, 60)]), [TWICE]),
        (lambda history: history.records.extend([Resumed("w"), ran("rows", 1, 60), ran("rows", 1, 70)]), [TWICE]),
    ],
)
def test_the_checker_finds_exactly_what_is_wrong(spoil, kinds):
    spoil(history := good())
    assert [kind for kind, found in check(history)[1].items() if found] == kinds
