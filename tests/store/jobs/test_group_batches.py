"""Several jobs from the head of an ordered group in one reserve, as SQS's receive asks for them."""

import random

import pytest

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Backoff, Queue, Rate
from jobgate.store.calls import moving, worker_calls
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.calls.settle import Lapse
from jobgate.store.jobs.rows import load
from jobgate.store.records import catalog
from jobgate.wire.work import Ack

ORDERED = {"group_concurrency": 1, "max_attempts": -1, "retry": Backoff(initial_seconds=0)}


def receive(store, *wanted, lease=3600, queue="default"):
    """A batch for each number, all in one transaction."""
    requests = [ReserveRequest(store.tenant, (queue,), None, n, lease, "w", "", in_batches=True) for n in wanted]
    calls = [worker_calls.WorkerCall(Caller(store.tenant, ""), (), request) for request in requests]
    return [outcome.grant.jobs for outcome in store.write(lambda tx: worker_calls.serve(tx, calls, store.hints))]


def send(store, groups, **fields):
    return [receipt.id for receipt in store.enqueue(*({"group": group} | fields for group in groups))]


def settle(store, action, jobs):
    store.write(store.settle_work(*((job.id, action(lease_token=job.lease_token)) for job in jobs)))


def ids(jobs):
    return [job.id for job in jobs]


@pytest.mark.parametrize("seed", range(3))
def test_a_group_keeps_its_order_under_batches_lapses_and_partial_deletes(store, seed):
    """The model is a list of ids for each group, and the hour until which each job in flight is hidden."""
    chance, lines, in_flight, hour = random.Random(seed), {name: [] for name in "abc"}, {}, 0
    store.configure(**ORDERED)

    def free_groups():
        return {name for name, line in lines.items() if line and in_flight.keys().isdisjoint(line)}

    for step in chance.choices(["send", "receive", "delete", "lapse", "wait"], [2, 3, 3, 2, 1], k=80):
        if step == "send":
            groups = chance.choices("aabc", k=chance.randint(1, 6))
            for group, job_id in zip(groups, send(store, groups), strict=True):
                lines[group].append(job_id)
        elif step == "receive":
            wanted, hours = chance.choices([1, 2, 3, 10], k=chance.randint(1, 3)), chance.randint(1, 2)
            for most, batch in zip(wanted, receive(store, *wanted, lease=hours * 3600 - 1800), strict=True):
                groups = list(dict.fromkeys(job.group_key for job in batch))
                assert free_groups() >= set(groups)
                assert ids(batch) == [job_id for group in groups for job_id in lines[group]][:most]
                in_flight |= {job.id: (job, hour + hours) for job in batch}
                assert len(batch) == most or not free_groups()
        elif step == "wait":
            store.pass_time(3600)
            store.run_timers()
            hour += 1
            in_flight = {job_id: held for job_id, held in in_flight.items() if held[1] > hour}
        else:
            chosen = chance.sample(list(in_flight), chance.randint(0, len(in_flight)))
            settle(store, Ack if step == "delete" else Lapse, jobs := [in_flight.pop(job_id)[0] for job_id in chosen])
            for job in jobs if step == "delete" else ():
                lines[job.group_key].remove(job.id)


@pytest.mark.parametrize(
    "limit",
    [{"concurrency": 3}, {"group_running": 3}, {"rate_limit": Rate(3, 3600)}, {"group_rate_limit": Rate(3, 3600)}],
    ids=str,
)
def test_a_batch_keeps_to_the_limits(store, limit):
    store.configure(**ORDERED | limit)
    sent = send(store, "a" * 8)
    first, second = receive(store, 10, 10)
    assert (ids(first), second) == (sent[:3], [])
    settle(store, Ack, first)
    assert ids(*receive(store, 10)) == (sent[3:6] if limit.keys() & {"concurrency", "group_running"} else [])


def test_two_batches_in_one_transaction_share_the_queues_concurrency(store):
    store.configure(**ORDERED, concurrency=3)
    send(store, "aabb")
    assert [len(batch) for batch in receive(store, 2, 2)] == [2, 1]


def test_a_batch_ends_before_a_job_that_is_not_due(store):
    store.configure(**ORDERED)
    due = send(store, "aa")
    send(store, "a", delay_seconds=600)
    send(store, "a")
    assert ids(*receive(store, 10)) == due


def test_what_does_not_fit_a_reply_goes_to_nobody_else(store):
    store.configure(**ORDERED)
    sent = [job_id for _ in range(9) for job_id in send(store, "a", payload=f'"{"x" * 1_000_000}"')]
    assert [ids(batch) for batch in receive(store, 10, 10)] == [sent[:8], []]


def test_a_batch_that_fails_for_good_keeps_its_order_among_the_dead_letters(store):
    store.configure(**ORDERED | {"max_attempts": 1, "dead_letter_queue": "dead"})
    store.write(lambda tx: catalog.put(tx, store.tenant, "dead", Queue(**ORDERED)))
    older = send(store, "a")
    settle(store, Lapse, *receive(store, 1))
    newer = send(store, "aa")
    back = moving.Move(Caller(store.tenant, ""), None)
    store.write(lambda tx: moving.move(tx, list(load(tx, store.tenant, older, lock=True).values()), back))
    settle(store, Lapse, receive(store, 10)[0][::-1])
    assert ids(*receive(store, 10, queue="dead")) == newer + older
