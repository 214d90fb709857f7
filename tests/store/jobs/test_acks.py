"""The ack that takes one statement, against the ack that reads its job first."""

from collections import Counter

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from jobgate.rules.access import Caller
from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import DOCUMENTS
from jobgate.store.calls import worker_calls
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.jobs import search
from jobgate.wire.work import Ack

# A narrowed key's acks are never made in one statement.
both_ways = pytest.mark.parametrize("queues", [None, ("*",)], ids=["in one statement", "read first"])


def stored(store, job_id):
    return store.read(lambda tx: search.read(tx, store.tenant, [job_id], DOCUMENTS))[0]


def ack(store, jobs, queues=None, result=None):
    """Returns the transaction's effects, and the verbs of its statements."""
    acks = [(job.id, Ack(lease_token=job.lease_token, result=result)) for job in jobs]
    verbs = []

    def work(tx):
        event.listen(tx.connection, "before_cursor_execute", lambda _, __, sql, *rest: verbs.append(sql.split()[0]))
        worker_calls.serve(tx, [worker_calls.WorkerCall(Caller(store.tenant, "", queues=queues), acks)], store.hints)
        return tx.effects, list(verbs)

    return store.write(work)


@both_ways
@pytest.mark.parametrize("result", [None, '{"sent": 1.0}'])
def test_it_leaves_the_row_as_the_rule_would(store, result, queues):
    store.enqueue({"unique_key": "u", "payload": "[1]", "metadata": '{"a":1}'})
    [job] = store.reserve()
    expected = stored(store, job.id)
    ack(store, [job], queues, result)
    found = stored(store, job.id)
    transitions.ack(expected, job.lease_token, result, found.finished_at)
    assert found == replace(expected, revision=expected.revision + 1) and found.finished_at >= found.leased_at


@both_ways
@pytest.mark.parametrize("keep_seconds", [3600, 0])
def test_it_moves_the_counts_and_the_statistics_once_however_often_it_is_sent(store, queues, keep_seconds):
    store.configure(keep_succeeded_seconds=keep_seconds)
    store.enqueue({"type": "a"}, {"type": "a"}, {"type": "b"}, {"type": "b"}, {"type": "b"})
    jobs = store.reserve(4)[:3]
    store.pass_time(30)
    (first, _), (again, _) = ack(store, jobs, queues), ack(store, jobs, queues)
    kept = Counter({("a", "succeeded"): 2, ("b", "succeeded"): 1} if keep_seconds else {})
    assert store.counts() == kept + Counter({("b", "reserved"): 1, ("b", "ready"): 1})
    assert len(store.jobs([job.id for job in jobs])) == kept.total()
    activity = first.activity[store.tenant, "default"]
    assert (activity.succeeded, activity.retried, len(activity.runs)) == (3, 0, 3)
    assert min(activity.runs) > 29_000_000 and not again.activity


@pytest.mark.engines("sqlite", "postgresql")  # MySQL has no UPDATE ... RETURNING
def test_the_usual_acks_take_one_statement(store):
    store.enqueue(*[{}] * 20)
    jobs = store.reserve(20)
    assert ack(store, jobs[:10])[1] == ["UPDATE"]
    assert ack(store, jobs[10:], queues=("*",))[1][:2] == ["SELECT", "UPDATE"]


@pytest.mark.engines("sqlite", "postgresql")
def test_a_job_that_is_not_kept_is_only_deleted(store):
    store.configure(keep_succeeded_seconds=0)
    store.enqueue(*[{}] * 20)
    assert ack(store, store.reserve(20))[1] == ["DELETE"]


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


def test_a_narrowed_key_acks_in_its_own_queues_and_changes_nothing_in_another(store):
    store.enqueue({}, {})
    jobs = store.reserve(2)
    calls = [
        worker_calls.WorkerCall(Caller(store.tenant, "", queues=(glob,)), [(job.id, Ack(lease_token=job.lease_token))])
        for glob, job in zip(("def*", "other"), jobs, strict=True)
    ]
    allowed, refused = store.write(lambda tx: worker_calls.serve(tx, calls, store.hints))
    assert (allowed.settled[0].state, refused.settled[0].code) == ("succeeded", "forbidden")
    assert [stored(store, job.id).state for job in jobs] == ["succeeded", "reserved"]
    assert store.counts() == {("t", "succeeded"): 1, ("t", "reserved"): 1}
