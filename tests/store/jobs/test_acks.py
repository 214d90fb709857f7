"""The ack, which is one statement for every kind of job and key."""

import gc
import weakref
from collections import Counter

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from jobgate.rules.access import Caller
from jobgate.rules.catalog import JobType, Queue
from jobgate.rules.jobs.job import DOCUMENTS
from jobgate.store.calls import settle, worker_calls
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.jobs import rows
from jobgate.store.records import catalog
from jobgate.wire.work import Ack, Extend, Fail
from tests.store.workflows.support import StoredWorkflow

any_key = pytest.mark.parametrize("queues", [None, ("*",)], ids=["any queue", "narrowed"])


def stored(store, job_id):
    return store.read(lambda tx: rows.read(tx, store.tenant, [job_id], DOCUMENTS))[0]


def ack(store, jobs, queues=None, result=None):
    """Returns the transaction's effects, and the verbs of its statements on jobs."""
    acks = [(job.id, Ack(lease_token=job.lease_token, result=result)) for job in jobs]
    verbs = []

    def note(connection, cursor, sql, *_):
        if "jobgate_jobs" in sql:
            verbs.append(sql.split()[0])

    def work(tx):
        event.listen(tx.connection, "before_cursor_execute", note)
        worker_calls.serve(tx, [worker_calls.WorkerCall(Caller(store.tenant, "", queues=queues), acks)], store.hints)
        return tx.effects, list(verbs)

    return store.write(work)


@any_key
@pytest.mark.parametrize("late", [False, True], ids=["in time", "late"])
@pytest.mark.parametrize("result", [None, '{"sent": 1.0}'])
def test_it_finishes_the_job_and_changes_nothing_else(store, result, queues, late):
    store.configure(group_concurrency=1)
    store.enqueue({"unique_key": "u", "group": "g", "payload": "[1]", "metadata": '{"a":1}'})
    [job] = store.reserve()
    store.pass_time(100 * late)
    store.run_timers()
    before = stored(store, job.id)
    ack(store, [job], queues, result)
    found = stored(store, job.id)
    ended = {"state": "succeeded", "lease_ended_by": "ack", "result": result, "finished_at": found.finished_at}
    given_up = {"due_at": None, "unique_lock": None, "group_position": None}
    assert found == replace(before, revision=before.revision + 1, **ended, **given_up)
    assert found.finished_at >= found.leased_at and store.counts() == {("t", "succeeded"): 1}


@any_key
@pytest.mark.parametrize("keep_seconds", [3600, 0])
def test_it_moves_the_counts_and_the_statistics_once_however_often_it_is_sent(store, queues, keep_seconds):
    store.configure(keep_succeeded_seconds=keep_seconds)
    store.enqueue({"type": "a"}, {"type": "a"}, {"type": "b"}, {"type": "b"}, {"type": "b"})
    jobs = store.reserve(4)[:3]
    store.pass_time(30)
    (first, _), (again, _) = ack(store, jobs * 2, queues), ack(store, jobs, queues)
    kept = Counter({("a", "succeeded"): 2, ("b", "succeeded"): 1} if keep_seconds else {})
    assert store.counts() == kept + Counter({("b", "reserved"): 1, ("b", "ready"): 1})
    assert len(store.jobs([job.id for job in jobs])) == kept.total()
    activity = first.activity[store.tenant, "default"]
    assert (activity.succeeded, activity.retried, len(activity.runs)) == (3, 0, 3)
    assert min(activity.runs) > 29_000_000 and not again.activity


@any_key
def test_every_kind_of_job_takes_the_same_one_statement(store, engine, queues):
    store.configure(group_concurrency=1)
    store.write(lambda tx: catalog.put(tx, store.tenant, "secret", JobType(sensitive=True)))
    store.write(lambda tx: catalog.put(tx, store.tenant, "unkept", Queue(keep_succeeded_seconds=0)))
    store.enqueue({"unique_key": "u"}, {"group": "g"}, {"type": "secret", "payload": "1"})
    StoredWorkflow(store, a={})
    jobs = store.reserve(9)
    assert len(jobs) == 4
    assert ack(store, jobs, queues)[1] == (["SELECT", "UPDATE"] if engine == "mysql" else ["UPDATE"])
    assert store.counts() == {("t", "succeeded"): 3, ("secret", "succeeded"): 1}


def test_it_erases_a_payload_whose_type_was_marked_sensitive_a_moment_before(store):
    store.enqueue({"type": "secret", "payload": "1234"}, {"payload": "5678"})
    jobs = store.reserve(2)
    store.write(lambda tx: catalog.put(tx, store.tenant, "secret", JobType(sensitive=True)))
    ack(store, jobs)
    assert [stored(store, job.id).payload for job in jobs] == ["null", "5678"]


def test_only_a_job_that_is_not_kept_is_deleted_and_only_with_its_own_token(store):
    store.configure(keep_succeeded_seconds=0)
    store.enqueue({}, {}, {}, {"queue": "kept"})
    reserve = ReserveRequest(store.tenant, ("default", "kept"), None, 4, 60, "w", "")
    call = worker_calls.WorkerCall(Caller(store.tenant, ""), (), reserve)
    first, second, *others = store.write(lambda tx: worker_calls.serve(tx, [call], store.hints))[0].grant.jobs
    first.lease_token, second.lease_token = second.lease_token, first.lease_token
    ack(store, [first, second, *others])
    assert store.counts() == {("t", "reserved"): 2, ("t", "succeeded"): 1}
    assert [job.queue for job in store.jobs([job.id for job in others])] == ["kept"]


@pytest.mark.parametrize("most_queues", [200, 0], ids=["listed", "too many to list"])
def test_a_narrowed_key_acks_in_its_own_queues_and_changes_nothing_in_another(store, monkeypatch, most_queues):
    monkeypatch.setattr(settle, "_MOST_QUEUES", most_queues)
    store.enqueue({}, {}, {"queue": "other"})
    jobs = store.reserve(2)
    calls = [
        worker_calls.WorkerCall(Caller(store.tenant, "", queues=(glob,)), [(job.id, Ack(lease_token=job.lease_token))])
        for glob, job in zip(("def*", "other"), jobs, strict=True)
    ]
    allowed, refused = store.write(lambda tx: worker_calls.serve(tx, calls, store.hints))
    assert (allowed.settled[0].state, refused.settled[0].code) == ("succeeded", "forbidden")
    assert [stored(store, job.id).state for job in jobs] == ["succeeded", "reserved"]
    assert store.counts() == {("t", "succeeded"): 1, ("t", "reserved"): 1, ("t", "ready"): 1}


def test_very_many_settlements_of_one_job_take_effect_in_order_in_a_few_statements(store):
    store.enqueue({})
    [job] = store.reserve()
    right, wrong = {"lease_token": job.lease_token}, {"lease_token": "wrong"}
    actions = [Ack(**wrong), Extend(**right)] * 200 + [Ack(**right), Fail(**right), Ack(**wrong)] * 200
    with store.statements() as sent:
        settled = store.write(store.settle_work(*((job.id, action) for action in actions)))
    expected = ["lease_lost", "reserved"] * 200 + ["succeeded", "lease_lost", "lease_lost"] * 200
    assert [getattr(outcome, "code", None) or outcome.state for outcome in settled] == expected
    assert len(sent) < 15


def test_a_refused_settlement_is_not_kept_in_memory(store):
    """The refusal's traceback holds the whole transaction."""
    store.enqueue({})
    [job] = store.reserve()
    refusal = weakref.ref(store.settle(job.id, Ack(lease_token="0" * 32)))
    store.enqueue({})  # so that nothing still points at the last transaction
    gc.collect()
    assert refusal() is None
