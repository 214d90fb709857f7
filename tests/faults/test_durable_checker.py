"""The check of durable jobs accepts a good history, and finds each kind of bad one."""

import pytest

from tests.faults.durable import SIGNAL, DurableHistory, Held, Saved, Signalled, check

LOST, SIGNAL_LOST = "committed checkpoint lost", "signal lost or changed"


def good():
    records = [
        Held("j", 10, {}, {}),
        Saved("j", "draft", "one", 11),
        Saved("j", "asked", "one", 12),
        Signalled("j", "first", 13),
        Held("j", 14, {"draft": "one", "asked": "one"}, {SIGNAL: "first"}),
    ]
    return DurableHistory(records, {"j": "succeeded"})


@pytest.mark.parametrize(
    ("spoil", "kinds"),
    [
        (lambda history: None, []),
        (lambda history: history.records[4].checkpoints.pop("draft"), [LOST]),
        (lambda history: history.records[4].checkpoints.update(draft="two"), [LOST]),
        (lambda history: history.records.append(Saved("j", "draft", "old", 13, accepted=False)), []),
        (lambda history: setattr(history.records[1], "accepted", False), ["refused checkpoint kept"]),
        (lambda history: history.records[4].signals.update({SIGNAL: "second"}), [SIGNAL_LOST]),
        (lambda history: history.records[4].signals.clear(), [SIGNAL_LOST, "woken without a signal"]),
        (lambda history: history.states.update(j="delayed"), ["signalled job left asleep"]),
    ],
)
def test_the_checker_finds_exactly_what_is_wrong(spoil, kinds):
    spoil(history := good())
    assert [kind for kind, found in check(history)[1].items() if found] == kinds
