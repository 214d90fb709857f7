"""A job's errors, which lie in the table of entries."""

import pytest
from sqlalchemy import select

from jobgate.store.calls import operations
from jobgate.store.jobs.rows import load
from jobgate.store.maintenance import retention
from jobgate.store.schema.tables import entries
from jobgate.wire.work import Ack, Fail


def numbers(store):
    query = select(entries.c.number).where(entries.c.tenant == store.tenant).order_by(entries.c.number)
    return store.read(lambda tx: tx.run(query).scalars().all())


def fail(store, error="boom"):
    [job] = store.reserve()
    store.settle(job.id, Fail(lease_token=job.lease_token, error=error, delay_seconds=0))


def test_a_job_that_succeeds_at_once_never_touches_the_table(store):
    store.configure(keep_succeeded_seconds=0)
    with store.statements() as sent:
        store.enqueue({})
        [job] = store.reserve()
        store.settle(job.id, Ack(lease_token=job.lease_token))
    assert sent and not [statement for statement in sent if "jobgate_entries" in statement]


def test_a_failure_reads_no_earlier_error_and_only_the_last_ten_stay(store):
    store.enqueue({"max_attempts": -1})
    with store.statements() as sent:
        for _ in range(13):
            fail(store, "a separator \x1f or two \x1e")
    assert {statement.split()[0] for statement in sent if "jobgate_entries" in statement} == {"INSERT", "DELETE"}
    assert numbers(store) == list(range(4, 14))


@pytest.mark.parametrize("way", ["not kept", "pruned", "purged"])
def test_they_go_with_their_job(store, way):
    store.configure(keep_succeeded_seconds=0 if way == "not kept" else 60)
    [receipt] = store.enqueue({})
    fail(store)
    assert numbers(store) == [1]
    if way == "purged":
        store.write(lambda tx: operations.purge(tx, list(load(tx, store.tenant, [receipt.id], lock=True).values())))
    else:
        store.settle(receipt.id, Ack(lease_token=store.reserve()[0].lease_token))
        store.pass_time(100)
        store.write(lambda tx: retention.prune_jobs(tx, store.tenant, [("default", "succeeded")]))
    assert numbers(store) == [] and store.counts() == {}
