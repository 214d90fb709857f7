"""After an outage, a holder gets as long as it lasted, up to the length of its lease."""

from types import SimpleNamespace

import pytest

from jobgate.rules.jobs.outages import Outage, make_up_for
from jobgate.rules.times import SECOND
from jobgate.store.db.clock import ClockWatch
from jobgate.store.maintenance import timers
from tests.support.store import Store


@pytest.fixture
def store(engine, server, shared):
    """Outages are the whole database's, so other tests must not share it."""
    return shared(f"store with outages on {engine}", lambda: Store(server.new_database()))


def run_for(store, seconds):
    for _ in range(seconds):
        store.pass_time(1)
        store.write(timers.note_the_time)
    store.run_timers()


@pytest.mark.parametrize(("lease", "outage"), [(20, 600), (20, 19)])
def test_a_lease_is_reclaimed_only_once_its_holder_has_had_the_time_back(store, lease, outage):
    [receipt] = store.enqueue({"max_attempts": 1})
    store.write(timers.note_the_time)
    store.reserve(lease=lease)
    store.pass_time(outage)
    store.run_timers()  # before any gateway has noted the outage
    run_for(store, 2)
    store.pass_time(3)  # a second outage, which must not make it forget the first
    store.run_timers()
    assert store.jobs([receipt.id])[0].state == "reserved"
    for _ in range(100):  # a busy machine adds outages of its own
        if store.jobs([receipt.id])[0].state == "failed":
            return
        run_for(store, 3)
    pytest.fail("the lease was never reclaimed")


@pytest.mark.parametrize(("idle", "lease", "outage"), [(600, 60, 11), (0, 60, 600), (0, 5, 600)])
def test_neither_an_outage_nor_an_idle_spell_moves_a_time_limit(store, idle, lease, outage):
    [receipt] = store.enqueue({"timeout_seconds": 10, "max_attempts": 1})
    store.write(timers.note_the_time)
    store.pass_time(idle)  # with nothing reserved, no gateway notes the time
    store.reserve(lease=lease)
    store.pass_time(outage)
    store.run_timers()
    [job] = store.jobs([receipt.id])
    assert (job.state, job.error_code) == ("failed", "timed_out")


@pytest.mark.parametrize(
    ("renewed", "outage", "due"),
    [
        (0, (5, 605), 615),  # its own length at most
        (0, (5, 9), 13),
        (0, (1, 4), 10),  # it has longer anyway
        (0, (11, 600), 10),  # it had run out before
        (599, (0, 600), 609),  # nothing was reserved in that gap, so it was no outage
    ],
)
def test_what_a_lease_of_ten_seconds_is_owed(renewed, outage, due):
    job = SimpleNamespace(state="reserved", lease_length=10 * SECOND, due_at=(renewed + 10) * SECOND)
    job.times_out_at = None
    for _ in range(2):
        make_up_for(job, [Outage(*(moment * SECOND for moment in outage))])
        assert job.due_at == due * SECOND


def test_a_slow_reply_is_not_taken_for_a_jump_of_the_clock():
    watch = ClockWatch()
    for asked, reading, answered in ((0, 100, 0), (1, 101, 30), (31, 160, 60), (61, 161, 61)):
        watch.observe(asked * SECOND, reading * SECOND, answered * SECOND)
    assert watch.recent_step(61 * SECOND) is None
    watch.observe(62 * SECOND, 152 * SECOND, 62 * SECOND)
    assert watch.recent_step(3600 * SECOND).by == -10 * SECOND and watch.recent_step(3700 * SECOND) is None
