"""The planner for groups, and the sliding window."""

import random
from collections import Counter

import pytest

from jobgate.rules.catalog import Queue, Rate
from jobgate.rules.jobs import groups, rates
from jobgate.rules.jobs.groups import Group
from jobgate.rules.jobs.job import JobStatus
from jobgate.rules.times import NEVER, SECOND

NOW = 1000 * SECOND
FIVE_A_MINUTE = Rate(5, 60)


def members(states, group="g", first=1):
    """One job for each letter: `b`locked, `r`eady or `d`elayed, and `B` for a blocked one that is not yet due."""
    names = {"b": "blocked", "r": "ready", "d": "delayed"}
    return [
        JobStatus(
            *(f"{group}{n:03}", "t", "q", "t", 1, names[letter.lower()], 0, NOW + (letter in "dB")),
            *(0, None, None, group, n, None, None),
        )
        for n, letter in enumerate(states, first)
    ]


def planned(settings, states, **group):
    """The positions that are admitted and blocked, and when to look again, given only what the planner asks for."""
    jobs = members(states)
    stored = Group(**Counter(job.state for job in jobs), **group)
    left = groups.spare_of(settings, stored, NOW)
    line = [job for job in jobs if job.state == "blocked"][: groups.blocked_to_read(left)]
    back = [job for job in reversed(jobs) if job.state != "blocked"][: groups.admitted_to_read(stored, left)]
    plan = groups.plan(left, line, back, NOW)
    return [*map(groups.position_of, plan.admit)], [*map(groups.position_of, plan.block)], plan.look_again_at


@pytest.mark.parametrize(
    ("settings", "states", "group", "admitted"),
    [
        (Queue(group_concurrency=1), "bbb", {}, [1]),
        (Queue(group_concurrency=1), "bbb", {"reserved": 1}, []),
        (Queue(group_concurrency=3), "dbbb", {"reserved": 1}, [2]),
        (Queue(group_concurrency=2), "Bbb", {}, [1, 2]),
        (Queue(group_ready=2), "rbbb", {"reserved": 50}, [2]),
        (Queue(group_ready=1, group_concurrency=5), "bBb", {}, [1, 2]),
        (Queue(group_rate_limit=Rate(100, 1)), "b" * 20, {}, list(range(1, 11))),
        (Queue(), "bbb", {}, [1, 2, 3]),
    ],
)
def test_jobs_are_admitted_from_the_front_while_there_is_a_place_and_room(settings, states, group, admitted):
    assert planned(settings, states, **group) == (admitted, [], NEVER)


@pytest.mark.parametrize("read", [2, 3, 4])
def test_without_a_cap_the_plan_is_the_same_however_much_of_the_line_was_read(read):
    spare = groups.spare_of(Queue(group_ready=2), Group(blocked=4), NOW)
    assert [job.group_position for job in groups.plan(spare, members("bbBb")[:read], (), NOW).admit] == [1, 2]


def test_a_rate_admits_what_is_left_of_it_and_says_when_that_grows():
    window = [(NOW - 61 * SECOND, 5), (NOW - 20 * SECOND, 2), (NOW - SECOND, 1)]
    assert planned(Queue(group_rate_limit=FIVE_A_MINUTE), "bbbb", handouts=window) == ([1, 2], [], NOW + 40 * SECOND)


def test_a_delay_blocks_the_ready_jobs_until_its_end_and_leaves_the_delayed_ones():
    assert planned(Queue(group_concurrency=4), "rdrb", delayed_until=NOW + 5) == ([], [3, 1], NOW + 5)


def test_a_group_that_has_no_place_needs_no_timer():
    assert planned(Queue(group_concurrency=1), "b", reserved=1, delayed_until=NOW + 5) == ([], [], NEVER)


def test_lowered_limits_block_from_the_back():
    assert planned(Queue(group_concurrency=2), "rdrdb", reserved=1) == ([], [4, 3, 2], NEVER)
    assert planned(Queue(group_ready=1), "rrrb") == ([], [3, 2], NEVER)


def test_a_job_that_comes_back_takes_the_room_of_a_later_one():
    settings, (back, later, last) = Queue(group_concurrency=3, group_ready=1), members("rrb")
    group = Group(ready=1, blocked=1, admitted_to=2)
    spare = groups.spare_of(settings, group, NOW)
    assert groups.admitted_to_read(group, spare, [back]) == 1
    assert groups.plan(spare, [back, last], [later], NOW) == ([back], [later], later, NEVER)


def turns(settings, sizes, wanted, takes=lambda job: True):
    """Each group has one ready job, which has been taken, and so many blocked ones."""
    stored = {name: Group(ready=1, blocked=size) for name, size in sizes.items()}
    lengths = groups.turns_to_read(settings, stored, wanted, NOW)
    lines = {name: members("b" * length, name) for name, length in lengths.items()}
    found = groups.further_turns(settings, stored, lines, Counter(sizes.keys()), takes, NOW)
    assert stored == {name: Group(ready=1, blocked=size) for name, size in sizes.items()}
    return "".join(job.group_key for job in found)[:wanted], sum(lengths.values())


def test_groups_take_turns_within_a_reserve_as_far_as_their_limits_allow():
    assert turns(Queue(group_ready=1), {"a": 9, "b": 2, "c": 1}, 8)[0] == "abcabaaa"
    assert turns(Queue(group_ready=1, group_concurrency=3), {"a": 9, "b": 9}, 8)[0] == "abab"
    assert turns(Queue(group_ready=1, group_rate_limit=FIVE_A_MINUTE), {"a": 9}, 8)[0] == "aaaa"
    assert turns(Queue(group_concurrency=1), {"a": 9}, 8) == ("", 0)
    assert turns(Queue(group_ready=1), {"a": 9, "b": 9}, 4, lambda job: job.id != "a002")[0] == "abbb"


def test_a_reserve_is_filled_from_a_bounded_read_however_uneven_the_groups_are():
    chance = random.Random(1)
    for _ in range(200):
        sizes = {chr(97 + n): chance.choice([0, 1, 3, 50, 100_000]) for n in range(chance.randint(1, 20))}
        wanted = chance.randint(1, 200)
        found, read = turns(Queue(group_ready=1), sizes, wanted)
        assert len(found) == min(wanted, sum(sizes.values())) and read <= 2 * wanted + 6 * len(sizes)


@pytest.mark.parametrize("rate", [Rate(7, 10), Rate(1000, 10)])
def test_a_window_stays_small_is_never_exceeded_and_costs_at_most_a_hundredth(rate):
    window, times = [], []
    for now in range(NOW, NOW + 50 * SECOND, 7000):
        if rates.allowance(window, rate, now).jobs:
            window = rates.with_handouts(window, rate, 1, now)
            times.append(now)
        assert len(window) < 250
    assert min(later - first for first, later in zip(times, times[rate.jobs :], strict=False)) >= 10 * SECOND
    assert len(times) >= 0.98 * 5 * rate.jobs
