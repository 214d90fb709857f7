"""However a job finishes, the same things follow."""

import pytest

from jobgate.rules.times import SECOND, to_datetime
from jobgate.store.calls import operations
from jobgate.store.jobs.rows import load
from jobgate.store.maintenance import retention
from jobgate.wire.work import Ack, Fail


def settle(request, **fields):
    def finish(store, job_id):
        [job] = store.reserve()
        store.settle(job_id, request(lease_token=job.lease_token, **fields))

    return finish


def expire(store, job_id):
    store.pass_time(100)
    store.run_timers()


def lapse(store, job_id):
    store.reserve(lease=1)
    expire(store, job_id)


def operate(operation):
    return lambda store, job_id: store.write(
        lambda tx: operation(tx, [load(tx, store.tenant, [job_id], lock=True)[job_id]])
    )


WAYS = {
    "ack": (settle(Ack), "succeeded"),
    "fail": (settle(Fail, permanent=True), "failed"),
    "lapse": (lapse, "failed"),
    "expiry": (expire, "failed"),
    "cancel": (operate(operations.cancel), "cancelled"),
    "purge": (operate(operations.purge), "cancelled"),
}


@pytest.mark.parametrize("keep_seconds", [3600, 0])
@pytest.mark.parametrize("way", WAYS)
def test_it_is_counted_once_admits_its_groups_next_job_and_is_kept_as_its_queue_says(store, way, keep_seconds):
    finish, state = WAYS[way]
    store.configure(group_concurrency=1, keep_succeeded_seconds=keep_seconds)
    ending = {"group": "g", "max_attempts": 1, "expires_at": to_datetime(store.db.now() + 90 * SECOND)}
    first, _, _ = store.enqueue(ending, {"type": "next", "group": "g"}, {"type": "last", "group": "g"})
    with store.commits() as commits:
        finish(store, first.id)
    kept = way != "purge" and (state != "succeeded" or keep_seconds > 0)
    assert store.counts() == {("next", "ready"): 1, ("last", "blocked"): 1} | ({("t", state): 1} if kept else {})
    assert [job.state for job in store.jobs([first.id])] == [state] * kept
    activities = [effects.activity[store.tenant, "default"] for effects in commits]
    noted = {name: sum(getattr(one, name) for one in activities) for name in ("succeeded", "failed", "cancelled")}
    assert noted == dict.fromkeys(noted, 0) | {state: 1}
    assert any(store.tenant in effects.tenants_with_events for effects in commits) == (state == "failed")


def test_a_cancelled_job_is_pruned_after_an_hour_where_succeeded_ones_are_not_kept(store):
    store.configure(keep_succeeded_seconds=0)
    [job] = store.enqueue({})
    operate(operations.cancel)(store, job.id)
    for seconds, pruned in ((3000, 0), (601, 1)):
        store.pass_time(seconds)
        assert store.write(lambda tx: retention.prune_jobs(tx, store.tenant, [("default", "cancelled")])) == pruned
