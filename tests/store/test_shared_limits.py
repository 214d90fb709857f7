"""Limits that queues share, under a clock that the test moves."""

import asyncio

import pytest

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Limit, Queue, Rate
from jobgate.rules.errors import Problem
from jobgate.store.calls import worker_calls
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.records import catalog, limits
from jobgate.wire.work import Ack, Extend

HOUR = 3600


def share(store, concurrency=None, units=None, name="vendor", **settings):
    def write(tx):
        catalog.put(tx, store.tenant, name, Limit(concurrency, units and Rate(units, HOUR)))
        for queue in "ab":
            catalog.put(tx, store.tenant, queue, Queue(limits=(name,), **settings))

    store.write(write)


def fill(store, queue, *costs, **fields):
    store.enqueue(*({"queue": queue, "cost": cost} | fields for cost in costs))


def reserving(store, queues, most=100, acks=(), accepts=None, lease=9 * HOUR):
    request = ReserveRequest(store.tenant, tuple(queues), accepts, most, lease, "w", "")
    settlements = [(job.id, Ack(lease_token=job.lease_token)) for job in acks]
    call = worker_calls.WorkerCall(Caller(store.tenant, ""), settlements, request)
    return lambda tx: worker_calls.serve(tx, [call], store.hints)[0].grant.jobs


def take(store, *arguments, **options):
    return store.write(reserving(store, *arguments, **options))


def costs(jobs):
    return [job.cost or 1 for job in jobs]


def woken(store, queue):
    return sum(each.jobs for each in store.read(lambda tx: limits.worth_waking(tx, [(store.tenant, queue)])).values())


def test_one_poll_of_two_queues_is_held_to_their_limit(store):
    share(store, concurrency=3)
    fill(store, "a", 1, 1)
    fill(store, "b", 1, 1)
    assert [job.queue for job in take(store, "ab")] == ["a", "a", "b"]


def test_queues_take_turns_though_one_asks_first_each_time(store):
    share(store, concurrency=1)
    fill(store, "a", *[1] * 5)
    fill(store, "b", *[1] * 5)
    held = take(store, "a")
    assert woken(store, "b") and not take(store, "b")  # it is woken once, to join the line
    assert not woken(store, "b")
    for freeing, waiting in ("ab", "ba", "ab"):
        assert not take(store, freeing, acks=held)
        assert (woken(store, freeing), woken(store, waiting)) == (0, 1)
        assert len(held := take(store, waiting)) == 1


def test_a_queue_whose_workers_have_gone_loses_its_turn(store):
    share(store, concurrency=1)
    fill(store, "a", 1, 1)
    fill(store, "b", 1)
    held = take(store, "a")
    assert not take(store, "b") and not take(store, "a", acks=held)
    store.pass_time(4)
    assert woken(store, "a") and take(store, "a")


def test_a_queue_with_two_full_limits_keeps_its_turn_at_one_until_the_other_has_room(store):
    def write(tx):
        for queue, names in {"a": "x", "b": "y", "c": "xy"}.items():
            catalog.put(tx, store.tenant, names[0], Limit(1))
            catalog.put(tx, store.tenant, queue, Queue(limits=tuple(names)))

    store.write(write)
    for queue in "abc":
        fill(store, queue, 1, 1)
    first, second = take(store, "a"), take(store, "b")
    assert not take(store, "c") and not take(store, "a", acks=first)
    for _ in range(4):
        store.pass_time(1.01)
        assert woken(store, "c") and not take(store, "c") and not take(store, "a")
    assert not take(store, "b", acks=second) and take(store, "c")


@pytest.mark.parametrize("cheap_queue", "ab")
def test_a_costly_job_is_not_overtaken_by_another_queue_or_another_type(store, cheap_queue):
    share(store, units=10)
    fill(store, cheap_queue, *[1] * 20, type="cheap")
    fill(store, "a", 9, type="costly")
    cheap, costly = (frozenset({(name, 1)}) for name in ("cheap", "costly"))
    assert len(take(store, cheap_queue, 5, accepts=cheap)) == 5
    assert not take(store, "a", accepts=costly) and not take(store, cheap_queue, accepts=cheap)
    store.pass_time(HOUR + 1)
    assert costs(take(store, cheap_queue, accepts=cheap)) == [1]
    assert costs(take(store, "a", accepts=costly)) == [9]


def test_a_job_that_no_longer_fits_goes_alone_in_an_empty_window(store):
    share(store, units=10, group_ready=1)
    fill(store, "a", 1, 8, 1, group="g")
    share(store, units=5, group_ready=1)
    for cost in (1, 8, 1):
        assert costs(take(store, "a")) == [cost] and not take(store, "a")
        store.pass_time(HOUR + 1)


def test_a_late_extension_needs_a_place(store):
    share(store, concurrency=1)
    fill(store, "a", 1)
    fill(store, "b", 1)
    [lapsed] = take(store, "a", lease=60)
    store.pass_time(61)
    store.run_timers()
    [other] = take(store, "b")
    assert isinstance(store.settle(lapsed.id, Extend(lease_token=lapsed.lease_token)), Problem)
    store.settle(other.id, Ack(lease_token=other.lease_token))
    assert store.settle(lapsed.id, Extend(lease_token=lapsed.lease_token)).state == "reserved"


def test_racing_reserves_exceed_no_limit_in_whichever_order_their_queues_name_them(store):
    share(store, concurrency=7, name="x")
    share(store, units=10, name="y")
    for queue, names in (("a", ("x", "y")), ("b", ("y", "x"))):
        store.write(lambda tx, q=queue, n=names: catalog.put(tx, store.tenant, q, Queue(limits=n)))
        fill(store, queue, *[2] * 10)

    async def race():
        return await asyncio.gather(*(store.db.write(reserving(store, q, 1), store.tenant) for q in "ab" * 8))

    assert sum(map(len, store.run(race()))) == 5


@pytest.mark.parametrize(("concurrency", "units"), [(9, None), (None, 9), (9, 9)])
def test_a_shared_limit_takes_no_more_statements_than_a_queues_own(store, concurrency, units):
    share(store, concurrency, units)
    store.configure(concurrency=concurrency, rate_limit=units and Rate(units, HOUR))
    sent = {}
    for queue in ("default", "a"):
        fill(store, queue, 1, 1, 1)
        with store.statements() as sent[queue]:
            assert len(take(store, [queue], 2)) == 2
    assert len(sent["a"]) <= len(sent["default"])
