"""Durable jobs against the clock, in forced races, and in rows read."""

from datetime import UTC, datetime
from functools import partial

import pytest

from jobgate.store.calls import durable
from jobgate.store.jobs import oldest, rows
from jobgate.store.maintenance import timers
from jobgate.wire.work import Extend, Fail, Release
from tests.store.test_cost import measured
from tests.store.test_races import overtaken
from tests.support.store import Store

DAY, SLEEPERS = 86_400, 1000
on_servers = pytest.mark.engines("postgresql", "mysql")  # SQLite has one writer at a time


def wait(job, **fields):
    return job.id, Release(lease_token=job.lease_token, until_signal="approval", delay_seconds=DAY, **fields)


def checkpoint(job, **values):
    return job.id, Extend(lease_token=job.lease_token, checkpoints=values)


def signalling(store, job, value="1"):
    return lambda tx: durable.signal(tx, rows.load(tx, store.tenant, [job.id])[job.id], "approval", value, "key")


def running(store, **fields):
    store.enqueue(fields)
    return store.reserve()[0]


@on_servers
@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("signal_is_slow", [True, False])
def test_a_signal_in_the_middle_of_a_release_wakes_the_job(store, monkeypatch, signal_is_slow, group):
    store.configure(group_concurrency=1)
    job = running(store, group=group)
    works = [store.settle_work(wait(job)), signalling(store, job)]
    overtaken(store, monkeypatch, *(reversed(works) if signal_is_slow else works))
    assert [again.saved for again in store.reserve()] == [{"signal": {"approval": "1"}}]


@on_servers
@pytest.mark.parametrize("signal_is_slow", [True, False])
def test_a_signal_at_the_moment_of_its_time_out_is_kept_and_the_job_runs_once(store, monkeypatch, signal_is_slow):
    store.settle(*wait(job := running(store)))
    store.pass_time(DAY + 1)
    works = [lambda tx: store.advance(tx, "delayed"), signalling(store, job)]
    overtaken(store, monkeypatch, *(reversed(works) if signal_is_slow else works))
    assert [again.saved for again in store.reserve(2)] == [{"signal": {"approval": "1"}}]
    assert store.counts() == {("t", "reserved"): 1}


@on_servers
def test_of_two_signals_at_once_the_first_to_commit_stands(store, monkeypatch):
    job = running(store)
    assert overtaken(store, monkeypatch, signalling(store, job, "1"), signalling(store, job, "2")) == (False, True)
    store.settle(*wait(job))
    assert store.reserve()[0].saved == {"signal": {"approval": "2"}}


@on_servers
def test_a_checkpoint_that_is_overtaken_by_the_next_holder_is_refused(store, monkeypatch):
    job = running(store)
    store.pass_time(61)
    store.run_timers()
    [outcome], [new] = overtaken(store, monkeypatch, store.settle_work(checkpoint(job, a="1")), store.reserve_work())
    store.settle(new.id, Release(lease_token=new.lease_token))
    assert outcome.code == "lease_lost" and store.reserve()[0].saved is None


def test_a_signal_after_the_time_out_does_not_cut_short_a_later_delay(store):
    store.settle(*wait(job := running(store)))
    store.pass_time(DAY + 1)
    store.run_timers()
    [job] = store.reserve()
    assert (job.attempt, job.saved) == (1, None)
    store.settle(job.id, Fail(lease_token=job.lease_token, delay_seconds=60))
    assert store.write(signalling(store, job)) and store.counts() == {("t", "delayed"): 1}


def test_an_old_holder_saves_nothing(store):
    old = running(store)
    store.settle(*checkpoint(old, draft="1"))
    store.pass_time(61)
    store.run_timers()
    [new] = store.reserve()
    store.settle(*checkpoint(new, draft="2"))
    for verb in (Extend, Fail, Release):
        late = verb(lease_token=old.lease_token, checkpoints={"draft": "3", "more": "3"})
        assert store.settle(old.id, late).code == "lease_lost"
    store.settle(new.id, Release(lease_token=new.lease_token))
    assert store.reserve()[0].saved == {"checkpoint": {"draft": "2"}}


@pytest.mark.engines("sqlite")
def test_a_time_limit_counts_each_run_and_a_wait_ends_at_the_expiry(store):
    now = store.db.now() / 1e6
    job = running(store, timeout_seconds=10, max_attempts=1, expires_at=datetime.fromtimestamp(now + 1.5 * DAY, UTC))
    store.settle(*wait(job, checkpoints={"draft": "1"}))
    store.pass_time(DAY + 1)
    store.run_timers()
    [job] = store.reserve()
    assert job.times_out_at - job.leased_at == 10_000_000
    store.settle(*wait(job))
    store.pass_time(DAY / 2)
    store.run_timers()
    assert [(found.state, found.error_code) for found in store.jobs([job.id])] == [("failed", "expired")]


def test_a_signal_wakes_a_sleeper_that_its_group_has_blocked(store):
    store.configure(group_concurrency=2)
    store.enqueue({"group": "g"}, {"group": "g"})
    first, second = store.reserve(2)
    store.configure(group_concurrency=1)
    assert store.settle(*wait(second)).state == "blocked"
    store.write(signalling(store, second))
    assert store.reserve() == []
    store.settle(first.id, Fail(lease_token=first.lease_token, permanent=True))
    assert [job.id for job in store.reserve()] == [second.id]


def test_a_checkpoint_and_a_wait_cost_the_same_whatever_is_saved(store):
    def cost(count):
        job = running(store)
        store.settle(*checkpoint(job, cursor="0", **{f"step {n}": "1" for n in range(count)}))
        work = store.settle_work(checkpoint(job, cursor="1", new="1"), wait(job))
        with store.statements() as sent:
            outcomes, read = measured(store, work, "entries")
        assert outcomes[1].state == "delayed"
        return len(sent), read

    _, (statements, read), (more_statements, more_read) = cost(1), cost(1), cost(990)
    assert more_statements == statements and 0 < more_read < read + 20


def test_neither_a_reserve_nor_an_idle_gateway_reads_the_jobs_that_wait(server):
    with Store(server.new_database()) as store:
        store.enqueue(*[{}] * SLEEPERS)
        store.write(store.settle_work(*map(wait, store.reserve(SLEEPERS))))
        store.enqueue({}, {})
        looks = [timers.upcoming, partial(timers.due, state="delayed"), partial(oldest.ready, tenants=[store.tenant])]
        for work in (*looks, store.reserve_work()):
            store.write(work)  # passes once over what is dead
            assert measured(store, work)[1] < SLEEPERS / 10
        assert store.counts() == {("t", "delayed"): SLEEPERS, ("t", "reserved"): 2}
