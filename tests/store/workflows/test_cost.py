"""What workflows cost, in rows read and statements, and never in time."""

from functools import partial

import pytest

from jobgate.store.maintenance import retention
from jobgate.store.records import step_counts
from jobgate.store.workflows import members, resolver
from tests.store.test_cost import ack, measured
from tests.store.workflows.support import StoredWorkflow
from tests.support.store import Store

SIZE = 1000  # the most that one step is sent with


@pytest.fixture
def store(server):
    with Store(server.new_database()) as store:
        yield store


def test_no_work_on_a_large_workflow_reads_all_of_its_jobs(store, monkeypatch):
    monkeypatch.setattr(resolver, "BATCH", 10)
    flow = StoredWorkflow(store, a={"jobs": SIZE}, b={"after": ["a"], "jobs": SIZE})
    ack(store, store.reserve(SIZE))
    store.pass_time(10)
    store.enqueue({})
    ack(store, store.reserve())
    store.pass_time(7200)
    middle = flow.jobs[SIZE // 2][0]
    works = {
        "counts": lambda tx: step_counts.read(tx, store.tenant, [flow.id]),
        "results": lambda tx: members.listed(tx, store.tenant, flow.id, ("a", middle), False, 10),
        "starting": flow.resolve_work,
        "going on": flow.resolve_work,
        "pruning": partial(retention.prune_jobs, tenant=store.tenant, due=[("default", "succeeded")]),
    }
    for name, work in works.items():
        result, rows = measured(store, work)
        assert result and rows < SIZE / 2, name
    assert flow.counts() == {("a", "succeeded"): SIZE, ("b", "ready"): 20, ("b", "blocked"): SIZE - 20}
    assert store.counts()["t", "succeeded"] == SIZE


@pytest.mark.engines("postgresql")
def test_a_step_reads_only_its_own_jobs_in_a_table_that_was_analysed_full_of_another(store, server):
    large = StoredWorkflow(store, a={"open": True})
    for _ in range(10):
        last_page = store.write(large.add_page_work("a", SIZE))
    server.sql("VACUUM ANALYZE jobgate_jobs", store.url)
    flow = StoredWorkflow(store, a={})
    works = {
        "starting": lambda tx: members.next_of_each(tx, store.tenant, {(flow.id, "a"): ""}, 500),
        "going on": lambda tx: members.next_of_each(tx, store.tenant, {(large.id, "a"): last_page[0].id}, 5),
        "results": lambda tx: members.listed(tx, store.tenant, flow.id, ("a", ""), True, 10),
        "retrying": lambda tx: members.to_retry(tx, store.tenant, flow.id, "a", "", 10),
    }
    cost = {name: measured(store, work)[1] for name, work in works.items()}
    assert all(0 < rows < 10 for rows in cost.values()), cost


def test_many_workflows_share_statements_and_plain_jobs_run_none_of_them(store):
    def statements_to_move_on(count):
        ids = [StoredWorkflow(store, a={}, b={"after": ["a"], "jobs": 0}, c={"after": ["b"]}).id for _ in range(count)]
        ack(store, store.reserve(count))
        with store.statements() as sent:
            store.write(lambda tx: resolver.resolve(tx, store.tenant, ids))
        assert len(store.reserve(99)) == count
        return len(sent)

    assert statements_to_move_on(1) == statements_to_move_on(16)
    with store.statements() as sent:
        store.enqueue({})
        ack(store, store.reserve())
    assert not [statement for statement in sent if "jobgate_workflows" in statement or "step_counts" in statement]
