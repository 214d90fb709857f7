"""A bulk call checks its whole filter again once it holds the jobs."""

import pytest

from jobgate.rules.access import Caller
from jobgate.rules.jobs.job import WAITING
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import bulk
from jobgate.settings import Settings
from jobgate.store.calls import operations
from jobgate.store.jobs import enqueue
from jobgate.wire.operations import BulkRequest


@pytest.mark.parametrize("lock", [True, False])
@pytest.mark.parametrize("conditions", [{"tag": "old"}, {"metadata": {"batch": "old"}}])
def test_a_job_that_a_repeat_has_taken_out_of_the_filter_is_spared(store, conditions, lock):
    def debounced(key, word):
        return {"unique_key": key, "on_duplicate": "replace", "metadata": f'{{"tags":["{word}"],"batch":"{word}"}}'}

    replaced, untouched = store.enqueue(debounced("a", "old"), debounced("b", "old"))

    async def repeat_after_the_search(ids):
        assert ids == [replaced.id, untouched.id]
        call = store.enqueue_call([debounced("a", "new")])
        await store.db.write(lambda tx: enqueue.enqueue(tx, [call]), store.tenant)
        return operations.cancel

    operation = bulk.Operation("jobs.cancelled", WAITING, WAITING, repeat_after_the_search, lock=lock)
    gateway = Gateway(Settings())  # it is never started, and works on the store's database
    gateway.db = store.db
    reply = store.run(bulk.run(gateway, Caller(store.tenant, ""), BulkRequest(filter=conditions), operation))
    assert reply["affected"] == 1
    assert [job.state for job in store.jobs([replaced.id, untouched.id])] == ["ready", "cancelled"]
