"""`jobgate db recount`, after a workflow's rows were changed by hand."""

from sqlalchemy import delete, update

from jobgate.store.maintenance import recount
from jobgate.store.schema.tables import jobs, step_counts
from tests.store.workflows.support import StoredWorkflow


def by_hand(store, statement, job_id):
    store.write(lambda tx: tx.run(statement.where(jobs.c.tenant == store.tenant, jobs.c.id == job_id)))


def recounted(store):
    return store.write(lambda tx: recount.recount(tx, store.tenant))


def test_a_deleted_job_counts_as_cancelled_and_its_step_ends(store, monkeypatch):
    monkeypatch.setattr(recount, "BATCH", 2)
    flows = [StoredWorkflow(store, a={}, b={"after": ["a"], "when": "failed"}) for _ in range(3)]
    for flow in flows:
        by_hand(store, delete(jobs), flow.jobs[0][0])
    assert [recounted(store), recounted(store)] == [7, 0]
    for flow in flows:
        flow.sweep()
        assert flow.counts() == {("a", "cancelled"): 1, ("b", "ready"): 1}


def test_purged_jobs_stay_counted_and_a_changed_one_moves(store):
    flow = StoredWorkflow(store, a={"jobs": 3})
    [done] = store.reserve()
    store.write(flow.ack_work(done.id, done.lease_token))
    unwanted, changed = (job_id for job_id, _ in flow.jobs if job_id != done.id)
    assert flow.operate("purge", done.id) and flow.operate("purge", unwanted)
    assert recounted(store) == 0
    by_hand(store, update(jobs).values(state="failed", finished_at=1), changed)
    recounted(store)
    flow.sweep()
    assert flow.read().state == "failed"
    assert flow.counts() == {("a", "succeeded"): 1, ("a", "cancelled"): 1, ("a", "failed"): 1}


def test_counts_that_were_lost_are_made_again(store):
    flow = StoredWorkflow(store, a={"jobs": 2}, b={"after": ["a"]})
    store.write(lambda tx: tx.run(delete(step_counts).where(step_counts.c.tenant == store.tenant)))
    assert recounted(store) == 2
    assert flow.counts() == {("a", "ready"): 2, ("b", "blocked"): 1}
