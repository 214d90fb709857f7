"""The table of entries: what is written to it, and how it is kept small."""

import json
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from jobgate.rules.access import Caller
from jobgate.service.jobs import bulk
from jobgate.store.calls import operations
from jobgate.store.jobs.entries import errors
from jobgate.store.jobs.rows import load
from jobgate.store.maintenance import retention
from jobgate.store.schema.tables import entries
from jobgate.wire.operations import BulkPurge
from jobgate.wire.work import Ack, Fail, Release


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


def test_a_failure_reads_no_earlier_error_and_the_last_ten_outlast_the_cap(store):
    [receipt] = store.enqueue({"max_attempts": -1})
    with store.statements() as sent:
        for _ in range(13):
            fail(store, "a separator \x1f or two \x1e")
    assert {statement.split()[0] for statement in sent if "jobgate_entries" in statement} == {"INSERT", "UPDATE"}
    for _ in range(96):
        [job] = store.reserve()
        store.settle(job.id, Release(lease_token=job.lease_token))
    listed = store.read(lambda tx: errors(tx, store.tenant, load(tx, store.tenant, [receipt.id]).values()))
    assert [error.attempt for error in listed[receipt.id]] == list(range(4, 14))
    assert numbers(store) == [*range(1, 10), *range(10, 27, 2), *range(29, 219)]


def ack_with_logs(store, count, lines):
    store.enqueue(*[{}] * count)
    log = json.dumps([{"n": n + 1, "message": "m"} for n in range(lines)])
    acks = [(job.id, Ack(lease_token=job.lease_token, log=log)) for job in store.reserve(count)]
    with store.statements() as sent:
        store.write(store.settle_work(*acks))
    return sent


def test_acks_with_logs_write_each_row_once_and_many_take_as_many_statements_as_a_few(store):
    few, many = ack_with_logs(store, 2, 7), ack_with_logs(store, 32, 7)  # SQLite takes rows in powers of two
    assert len(few) == len(many)
    assert sum(statement.startswith("UPDATE jobgate_jobs") for statement in many) == 1


def test_retention_deletes_a_bounded_number_of_entries_at_once(store):
    store.configure(keep_succeeded_seconds=60)
    ack_with_logs(store, 21, 499)
    store.pass_time(100)
    for answer, left in ((retention.BATCH, 500), (1, 0)):
        assert store.write(lambda tx: retention.prune_jobs(tx, store.tenant, [("default", "succeeded")])) == answer
        assert len(numbers(store)) == left


@pytest.mark.engines("sqlite")
def test_a_purge_deletes_a_bounded_number_of_entries_at_once(store):
    ack_with_logs(store, 21, 499)
    gateway = SimpleNamespace(db=store.db, closing=False, is_busy=lambda: False)
    request = BulkPurge.model_validate({"filter": {"state": "succeeded"}, "all": True, "reason": "r"})
    with store.commits() as commits:
        store.run(bulk.purge(gateway, Caller(store.tenant, ""), request))
    assert [effects.left.total() for effects in commits] == [20, 1] and numbers(store) == []


def test_an_ack_with_a_log_leaves_no_entry_of_a_job_that_is_not_kept(store):
    store.configure(keep_succeeded_seconds=0)
    ack_with_logs(store, 2, 3)
    assert numbers(store) == [] and store.counts() == {}


@pytest.mark.parametrize("way", ["not kept", "pruned", "purged"])
def test_they_go_with_their_job(store, way):
    store.configure(keep_succeeded_seconds=0 if way == "not kept" else 60)
    [receipt] = store.enqueue({})
    fail(store)
    assert numbers(store) == [1, 2]
    if way == "purged":
        store.write(lambda tx: operations.purge(tx, list(load(tx, store.tenant, [receipt.id], lock=True).values())))
    else:
        store.settle(receipt.id, Ack(lease_token=store.reserve()[0].lease_token))
        store.pass_time(100)
        store.write(lambda tx: retention.prune_jobs(tx, store.tenant, [("default", "succeeded")]))
    assert numbers(store) == [] and store.counts() == {}
