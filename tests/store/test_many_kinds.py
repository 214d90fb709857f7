"""What a call reads of the counts, against the number of types that its queue holds."""

from functools import partial

import pytest

from jobgate.rules.catalog import Quotas
from jobgate.store.calls.hints import Hints
from jobgate.store.jobs import enqueue
from jobgate.store.maintenance import recount
from jobgate.store.records import catalog, counts
from tests.store.test_cost import ack, measured
from tests.support.store import Store

KINDS = 2000


@pytest.fixture
def store(server):
    with Store(server.new_database()) as store:
        store.enqueue(*({"type": f"t{n}"} for n in range(KINDS)))
        yield store


@pytest.mark.parametrize("owner", ["queue", "tenant"])
def test_an_enqueue_under_a_quota_reads_no_row_for_each_type(store, owner):
    if owner == "queue":
        store.configure(max_waiting=KINDS + 1)
    else:
        store.write(partial(catalog.put, tenant=store.tenant, name="", entry=Quotas(max_waiting=KINDS + 1)))
    work = partial(enqueue.enqueue, calls=[store.enqueue_call([{}])])
    [receipts], rows = measured(store, work, "tallies")
    assert len(receipts) == 1 and 0 < rows < KINDS / 20
    [refusal] = store.write(work)
    assert refusal.code == "quota_exceeded"


def test_a_look_into_a_queue_with_no_ready_job_reads_no_row_for_each_type(store):
    ack(store, store.reserve(KINDS)[1:])
    store.hints = Hints()
    watch = partial(counts.ready_in_watched, watched=[(store.tenant, "default")])
    for work in (store.reserve_work(), watch):
        found, rows = measured(store, work, "tallies")
        assert not found and 0 < rows < KINDS / 20
    store.enqueue({})
    [held] = store.read(watch).values()
    assert (+held.ready, held.reserved) == ({("t", 1): 1}, 1)


@pytest.mark.parametrize("which", ["queue = ''", "type = 't1'"])
def test_a_recount_corrects_a_queues_total_and_a_kind_each_by_itself(store, server, which):
    server.sql(f"UPDATE jobgate_tallies SET ready = ready + 5 WHERE tenant = 't' AND {which}", store.url)
    correct = partial(recount.recount, tenant=store.tenant)
    assert store.write(correct) > 0 and store.write(correct) == 0
    assert store.read(partial(counts.totals, tenant=store.tenant))["ready"] == sum(store.counts().values()) == KINDS
