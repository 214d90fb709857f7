"""Races forced in both orders, on separate connections."""

import asyncio
from functools import partial

import pytest
from sqlalchemy.util import await_

from jobgate.rules.errors import Problem
from jobgate.service.group_commit import Bounds, GroupCommit, Parallelism
from jobgate.store.jobs import enqueue, rows
from jobgate.store.records import counts
from jobgate.store.records.locks import lock_queues
from jobgate.wire.work import Ack, Extend, Fail


def overtaken(store, monkeypatch, slow, quick):
    """`slow` reads its jobs; `quick` then runs and commits; and only then does `slow` write."""
    read, results = rows.read, []

    def read_and_wait(*arguments):
        found = read(*arguments)
        if found:
            monkeypatch.setattr(rows, "read", read)
            results.append(await_(store.db.write(quick, store.tenant)))
        return found

    monkeypatch.setattr(rows, "read", read_and_wait)
    return store.write(slow), results[0]


@pytest.mark.engines("postgresql", "mysql")  # SQLite has one writer at a time
@pytest.mark.parametrize("reclaimer_is_slow", [True, False])
@pytest.mark.parametrize(("verb", "state"), [(Ack, "succeeded"), (Extend, "reserved")])
def test_a_settlement_at_the_moment_of_a_reclaim_stands(store, monkeypatch, verb, state, reclaimer_is_slow):
    store.configure(group_concurrency=1)
    store.enqueue({"group": "g"})
    [job] = store.reserve(lease=60)
    store.pass_time(61)
    # An ack reads its job, and so can be overtaken, only if something else in its transaction is about that job too.
    settling = [(job.id, verb(lease_token=job.lease_token)), (job.id, Extend(lease_token="wrong"))]
    works = [store.settle_work(*settling[: 1 if reclaimer_is_slow else 2]), lambda tx: store.advance(tx, "reserved")]
    overtaken(store, monkeypatch, *(reversed(works) if reclaimer_is_slow else works))
    store.pass_time(30)
    store.run_timers()
    assert [stored.state for stored in store.jobs([job.id])] == [state]
    assert store.reserve() == []
    found = store.read(lambda tx: counts.of_tenant(tx, store.tenant)).total()
    assert {name: count for name, count in found.items() if count} == {state: 1}


@pytest.mark.engines("postgresql", "mysql")
def test_a_failure_that_is_overtaken_by_a_reclaim_in_a_full_group_is_refused(store, monkeypatch):
    store.configure(group_concurrency=2)
    store.enqueue({"group": "g"}, {"group": "g"})
    job, _ = store.reserve(2, lease=60)
    store.configure(group_concurrency=1)
    store.pass_time(61)
    failure = store.settle_work((job.id, Fail(lease_token=job.lease_token)))
    [outcome], _ = overtaken(store, monkeypatch, failure, lambda tx: store.advance(tx, "reserved"))
    assert outcome.code == "lease_lost" and store.counts() == {("t", "ready"): 1, ("t", "blocked"): 1}


@pytest.mark.engines("postgresql", "mysql")
def test_transactions_that_come_to_two_queues_in_opposite_orders_do_not_deadlock(store):
    holding, tries = [], []

    def work(first, second, tx):
        tries.append(first)
        lock_queues(tx, [(store.tenant, first)])
        holding.append(first)
        while len(holding) < 2:
            await_(asyncio.sleep(0.01))
        lock_queues(tx, [(store.tenant, second)])

    async def both():
        writes = (store.db.write(partial(work, *order), store.tenant, waits_for_locks=False) for order in ("ab", "ba"))
        await asyncio.gather(*writes)

    store.tenant = "fixed"  # whose two queues have different locks
    store.run(both())
    assert len(tries) == 3


@pytest.mark.engines("postgresql", "mysql")
def test_a_late_ack_that_is_overtaken_by_a_redelivery_is_refused(store, monkeypatch):
    store.enqueue({})
    [job] = store.reserve(lease=60)
    store.pass_time(61)
    store.run_timers()
    ack = store.settle_work((job.id, Ack(lease_token=job.lease_token)), (job.id, Extend(lease_token="wrong")))
    [outcome, _], [again] = overtaken(store, monkeypatch, ack, store.reserve_work())
    assert (outcome.code, again.attempt) == ("lease_lost", 2)


@pytest.mark.engines("postgresql", "mysql")
def test_a_reserve_of_several_kinds_that_keeps_losing_looks_no_further_each_time(store, monkeypatch):
    accepts = frozenset({("a", 1), ("b", 1)})
    store.enqueue({"type": "unwanted"})
    ids = [receipt.id for receipt in store.enqueue(*[{"type": "a"}, {"type": "b"}] * 60)]
    peek, limits, rivals = store.db.dialect.for_each, [], []

    def peek_and_lose(connection, query, keys, shared):
        found = peek(connection, query, keys, shared)
        if "type" not in keys:  # the counts
            return found
        limits.append(shared["limit"])
        if len(limits) <= 10:
            with monkeypatch.context() as plain:
                plain.setattr(store.db.dialect, "for_each", peek)
                rivals.extend(await_(store.db.write(store.reserve_work(10, accepts=accepts), store.tenant)))
        return found

    monkeypatch.setattr(store.db.dialect, "for_each", peek_and_lose)
    mine = store.reserve(10, accepts=accepts)
    assert [job.id for job in rivals + mine] == ids[:110]
    assert limits == [10] + [11] * 10


@pytest.mark.engines("postgresql", "mysql")
def test_a_reserve_of_several_kinds_passes_over_held_jobs_of_every_priority(store):
    accepts = frozenset({("a", 1), ("b", 1)})
    store.enqueue({"type": "unwanted"})
    ids = [receipt.id for receipt in store.enqueue(*({"type": "ab"[n % 2], "priority": -(n // 4)} for n in range(20)))]

    def hold_and_let_another_reserve(tx):
        return store.reserve_work(11, accepts=accepts)(tx), await_(
            store.db.write(store.reserve_work(3, 60, accepts), store.tenant)
        )

    held, other = store.write(hold_and_let_another_reserve)
    assert [job.id for job in held + other] == ids[:14]


def test_calls_share_a_transaction_and_one_that_the_database_refuses_fails_alone(store):
    store.configure()
    good, bad = store.enqueue_call([{}]), store.enqueue_call([{}])
    bad.call.jobs[0].version = None
    batches = []

    async def together(*calls):
        commits = GroupCommit(store.db, enqueue.enqueue, Parallelism(1, 1), Bounds(100, 100, 100))
        commits.on_batch = batches.append
        return await asyncio.gather(*(commits.submit(store.tenant, s, 1) for s in calls), return_exceptions=True)

    assert len(store.run(together(good, good, good))) == 3 and batches == [3]
    assert [type(outcome) for outcome in store.run(together(good, bad, good))] == [list, RuntimeError, list]
    assert len(store.reserve(99)) == 5


def test_a_call_that_is_repeated_within_one_transaction_gets_the_first_ones_jobs(store):
    store.configure()
    call = store.enqueue_call([{"payload": "1"}, {"payload": "2"}, {"delay_seconds": 3600}], key="k")
    first, again = store.write(lambda tx: enqueue.enqueue(tx, [call, call]))
    assert [job.state for job in first] == ["ready", "ready", "delayed"]
    assert [(job.id, job.state, job.duplicate) for job in again] == [(job.id, job.state, True) for job in first]
    assert len(store.reserve(99)) == 2


@pytest.mark.engines("sqlite")
def test_a_full_group_commit_turns_calls_away_and_finishes_those_it_took(store):
    async def flood():
        commits = GroupCommit(store.db, enqueue.enqueue, Parallelism(1, 1), Bounds(calls=3, jobs=100, size=100))
        taken = [commits.submit(store.tenant, store.enqueue_call([{}]), 1) for _ in range(3)]
        with pytest.raises(Problem, match="Nothing was done") as refusal:
            commits.submit(store.tenant, store.enqueue_call([{}]), 1)
        await asyncio.gather(*taken)
        return refusal.value.code

    assert store.run(flood()) == "overloaded"
    assert len(store.reserve(99)) == 3


def test_an_idempotency_key_is_free_again_after_a_day(store):
    [first] = store.enqueue({"idempotency_key": "k"})
    store.pass_time(24 * 3600 - 60)
    assert store.enqueue({"idempotency_key": "k"})[0].id == first.id
    store.pass_time(120)
    assert not store.enqueue({"idempotency_key": "k", "payload": "2"})[0].duplicate


def test_a_job_that_lands_behind_the_hint_is_still_handed_out(store):
    """The other gateway's part is played by not telling this one's positions."""
    [early] = store.enqueue({"delay_seconds": 10})
    store.pass_time(20)
    store.enqueue({})
    store.reserve()
    store.db.on_commit.remove(store.hints.note_commit)
    store.run_timers()
    store.db.on_commit.append(store.hints.note_commit)
    assert [job.id for job in store.reserve()] == [early.id]


@pytest.mark.parametrize("where", ["on_commit", "on_catalog", "on_batch", "release"])
def test_a_fault_after_the_commit_fails_no_call_and_stores_no_job_twice(store, monkeypatch, where):
    faults, release = [], store.db.dialect.release

    def fault(*_):
        faults.append(where)
        raise RuntimeError("after the commit")

    async def together():
        commits = GroupCommit(store.db, enqueue.enqueue, Parallelism(1, 1), Bounds(100, 100, 100))
        if where == "on_batch":
            commits.on_batch = fault
        return await asyncio.wait_for(
            asyncio.gather(*(commits.submit(store.tenant, store.enqueue_call([{}]), 1) for _ in "abc")), 30
        )

    with monkeypatch.context() as patched:
        if where == "release":
            patched.setattr(store.db.dialect, "release", lambda connection: fault(release(connection)))
        elif where != "on_batch":
            patched.setattr(store.db, where, [fault])  # the first job of a queue changes the catalog
        answers = store.run(together())
    assert faults and [job.id for job in store.reserve(99)] == [receipt.id for [receipt] in answers]
