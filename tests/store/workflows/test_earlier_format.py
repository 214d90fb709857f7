"""Workflows as the format 0003 stored them."""

from sqlalchemy import update

from jobgate.store.schema.tables import workflows
from jobgate.wire.work import Fail
from tests.store.workflows.support import StoredWorkflow

STEPS = (
    '{"ship":{"state":"failed"},"email":{"after":["ship"],"state":"skipped","error_code":"dependency_failed"},'
    '"refund":{"after":["email"],"when":"failed","state":"running"}}'
)


def test_a_handler_that_has_no_record_of_its_cause_still_holds_back_a_retry(store):
    flow = StoredWorkflow(store, ship={}, email={"after": ["ship"]}, refund={"after": ["email"], "when": "failed"})
    [job] = store.reserve()
    store.settle(job.id, Fail(lease_token=job.lease_token, permanent=True))
    flow.sweep()
    rewrite = update(workflows).where(workflows.c.tenant == store.tenant).values(steps=STEPS)
    assert store.write(lambda tx: tx.connection.execute(rewrite).rowcount) == 1
    assert not flow.operate("retry", job.id)
    assert flow.operate("retry", job.id, resume_handled=True)
    assert flow.read().steps["refund"].started_by == ["ship"]
