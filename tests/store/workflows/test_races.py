"""The moments at which other queues have lost a callback, or run it twice."""

import asyncio

import pytest
from sqlalchemy.util import await_

from jobgate.rules.workflows import decisions
from jobgate.service.workflows import views_of
from jobgate.store.workflows import resolver, rows
from jobgate.wire.work import Fail
from tests.store.workflows.support import StoredWorkflow
from tests.support.store import Store

on_servers = pytest.mark.engines("postgresql", "mysql")  # SQLite has one writer at a time


def around(store, outer, inner):
    """`outer` does its work; `inner` then runs and commits on another connection; and only then does `outer` commit."""

    def work(tx):
        result = outer(tx)
        await_(store.db.write(inner, store.tenant))
        return result

    return store.write(work)


@on_servers
def test_last_acks_that_cannot_see_each_other_need_no_lock_and_start_the_next_step(store):
    flow = StoredWorkflow(store, a={"jobs": 2}, b={"after": ["a"]})
    around(store, *(flow.ack_work(job.id, job.lease_token) for job in store.reserve(2)))
    flow.sweep()
    assert flow.counts() == {("a", "succeeded"): 2, ("b", "ready"): 1}


@on_servers
def test_an_ack_that_commits_while_the_resolver_decides_does_not_wait_and_keeps_its_mark(store):
    flow = StoredWorkflow(store, a={"jobs": 2}, b={"after": ["a"]})
    first, last = (flow.ack_work(job.id, job.lease_token) for job in store.reserve(2))
    store.write(first)
    around(store, flow.resolve_work, last)
    assert flow.states()["a"] == "running"
    flow.sweep()
    assert flow.states() == {"a": "succeeded", "b": "running"}


def test_a_gateway_that_dies_between_the_ack_and_the_decision_leaves_it_to_another(sqlite_url, start_gateway):
    with Store(sqlite_url) as store:
        flow = StoredWorkflow(store, a={}, b={"after": ["a"]})
        [job] = store.reserve()
        store.write(flow.ack_work(job.id, job.lease_token))
        assert flow.states() == {"a": "running", "b": "blocked"}
    assert start_gateway(store.url).api(store.tenant).reserve_one(wait_seconds=30)["workflow"]["step"] == "b"


def test_a_step_does_not_end_while_a_retry_is_pending(store):
    flow = StoredWorkflow(store, a={}, b={"after": ["a"], "when": "finished"})
    [job] = store.reserve()
    store.settle(job.id, Fail(lease_token=job.lease_token, delay_seconds=60))
    store.write(flow.resolve_work)
    assert flow.counts() == {("a", "delayed"): 1, ("b", "blocked"): 1}


def test_a_member_that_times_out_is_counted(store):
    store.configure(timeout_seconds=10, max_attempts=1)
    flow = StoredWorkflow(store, a={}, b={"after": ["a"]})
    store.reserve()
    store.pass_time(11)
    store.run_timers()
    flow.sweep()
    assert flow.states() == {"a": "failed", "b": "skipped"}


def test_a_page_that_races_the_close_is_in_the_step_or_refused(store):
    def close(tx):
        [workflow] = rows.lock(tx, store.tenant, [flow.id]).values()
        decisions.close("a", workflow.steps["a"])
        resolver.advance(tx, store.tenant, [workflow])

    async def race(works):
        outcomes = await asyncio.gather(*(store.db.write(work, store.tenant) for work in works))
        return next(filter(None, outcomes))

    for order in (1, -1) * 5:
        flow = StoredWorkflow(store, a={"jobs": 0, "open": True})
        outcome = store.run(race([flow.add_page_work("a", 1), close][::order]))
        expected = ("running", {("a", "ready"): 1}) if isinstance(outcome, list) else ("succeeded", {})
        assert (flow.read().state, flow.counts()) == expected


def test_a_retry_in_the_middle_of_a_skip_brings_every_job_back(store, monkeypatch):
    monkeypatch.setattr(resolver, "BATCH", 3)
    flow = StoredWorkflow(store, a={}, b={"after": ["a"], "jobs": 7})
    [job] = store.reserve()
    store.settle(job.id, Fail(lease_token=job.lease_token, permanent=True))
    store.write(flow.resolve_work)
    assert flow.counts() == {("a", "failed"): 1, ("b", "cancelled"): 3, ("b", "blocked"): 4}
    assert flow.operate("retry", job.id)
    [job] = store.reserve()
    store.write(flow.ack_work(job.id, job.lease_token))
    flow.sweep()
    assert flow.counts() == {("a", "succeeded"): 1, ("b", "ready"): 7}


def test_a_skipped_job_that_an_operator_has_retried_and_cancelled_stays_cancelled(store):
    flow = StoredWorkflow(store, a={}, b={"after": ["a"]})
    (first, _), (second, _) = flow.jobs
    flow.operate("cancel", first)
    flow.sweep()
    assert flow.operate("retry", first) and flow.operate("retry", second) and flow.operate("cancel", second)
    flow.sweep()
    assert flow.counts() == {("a", "ready"): 1, ("b", "cancelled"): 1}


def test_a_retry_opens_a_step_again_that_was_never_closed(store):
    flow = StoredWorkflow(store, a={"jobs": 0, "open": True}, b={"after": ["a"]})
    store.pass_time(80_000)
    store.write(flow.add_page_work("a", 0))
    store.pass_time(80_000)
    flow.sweep()
    assert flow.states()["a"] == "running"
    store.pass_time(7000)
    flow.sweep()
    assert flow.states() == {"a": "failed", "b": "skipped"}
    flow.change(lambda workflow: decisions.reopen_unclosed(workflow, store.db.now()))
    assert flow.read().steps["a"].is_open and flow.counts() == {("b", "blocked"): 1}


def test_a_workflow_that_is_deleted_after_its_row_was_read_is_not_shown_without_its_counts(store):
    flow = StoredWorkflow(store, a={})
    [job] = store.reserve()
    store.write(flow.ack_work(job.id, job.lease_token))
    flow.sweep()
    as_read = flow.read()
    [shown] = store.read(lambda tx: views_of(tx, store.tenant, [as_read]))
    assert shown["steps"]["a"]["counts"]["succeeded"] == 1
    store.pass_time(2 * 86400)
    flow.sweep()
    assert flow.read() is None and store.read(lambda tx: views_of(tx, store.tenant, [as_read])) == []
