"""The checks of timed jobs and of growth accept a good run, and find each kind of bad one."""

import pytest

from tests.faults.growth import still_growing
from tests.faults.timed import DEAD, DOOMED, EXPIRING, FULL, ONCE, TICKS, Got, Made, Refused, TimedHistory, check


def good():
    records = [
        *(Got(f"t{second}", TICKS, None, second) for second in (1, 2, 3)),
        *(Made("d", DOOMED, 7, 1, 2), Got("d", DEAD, 7), Made("e", EXPIRING, 7, 1, 2)),
        *(Made("f", FULL, 1, 1, 1.1), Made("g", FULL, 2, 2, 2.1), Refused(3), Made("h", FULL, 4, 3, 3.1)),
        *(Made("o", ONCE, 7, 1, 1.1), Made("o", ONCE, 8, 2, 2.1), Made("p", ONCE, 9, 3, 3.1)),
    ]
    stored = {"d": (DEAD, "succeeded"), "e": (EXPIRING, "failed"), "o": (ONCE, "succeeded"), "p": (ONCE, "succeeded")}
    return TimedHistory(records, stored | dict.fromkeys("fgh", (FULL, "succeeded")))


@pytest.mark.parametrize(
    ("spoil", "kinds"),
    [
        (lambda history: None, []),
        (lambda history: history.records.pop(1), ["tick made twice or never"]),
        (lambda history: history.records.append(Got("again", TICKS, None, 2)), ["tick made twice or never"]),
        (lambda history: history.stored.update(d=(DOOMED, "failed")), ["dead letter lost"]),
        (lambda history: setattr(history.records[4], "payload", None), ["dead letter lost"]),
        (lambda history: history.stored.update(e=(EXPIRING, "ready")), ["expiry missed"]),
        (lambda history: setattr(history.records[-1], "answered", 2.9), ["held key ignored"]),
        (lambda history: history.stored.pop("g"), ["quota misjudged"]),
        (lambda history: history.records.append(Got("kept", FULL, 3)), ["quota misjudged"]),
        (lambda history: setattr(history.records[9], "answered", 2.9), ["quota misjudged"]),
    ],
)
def test_the_checker_finds_exactly_what_is_wrong(spoil, kinds):
    spoil(history := good())
    assert [kind for kind, found in check(history)[1].items() if found] == kinds


def test_steady_growth_is_found_and_a_table_that_has_filled_is_not():
    steady = [100 * n for n in range(40)]
    found = still_growing({("leaks", "rows"): steady, ("fills", "rows"): [min(size, 900) for size in steady]})
    assert found == ["leaks: 2,450 and then 3,450 rows"]
