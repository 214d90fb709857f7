"""The duties that move workflows on."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from jobgate.service.maintenance import held_up
from jobgate.service.maintenance.resolving import Resolving
from tests.store.workflows.support import StoredWorkflow
from tests.support.store import Store


@pytest.fixture(autouse=True)
def turns_come_at_once(monkeypatch):
    monkeypatch.setattr(held_up, "time", SimpleNamespace(monotonic=itertools.count(step=31).__next__))


@pytest.mark.engines("postgresql", "mysql")  # SQLite has no lock on a row
def test_one_tenants_locked_workflow_does_not_hold_up_anothers(server):
    with Store(server.new_database(), server_timeout=600) as store:
        flows = []
        for store.tenant in ("a-troubled", "b-quiet"):
            flows.append(flow := StoredWorkflow(store, a={}))
            [job] = store.reserve()
            store.write(flow.ack_work(job.id, job.lease_token))
        troubled, quiet = flows
        resolving = Resolving(store.db)
        lock = f"SELECT id FROM jobgate_workflows WHERE tenant = 'a-troubled' AND id = '{troubled.id}' FOR UPDATE"
        with server.open_transaction(store.url, lock):
            store.run(asyncio.wait_for(resolving._sweep(), 30))
        assert (troubled.read().state, quiet.read().state) == ("running", "succeeded")
        store.run(resolving._sweep())
        assert troubled.read().state == "succeeded"


@pytest.mark.engines("postgresql", "mysql")
@pytest.mark.parametrize(("table", "sweeps"), [("workflows", 1), ("jobs", 25)])
def test_a_locked_row_of_one_workflow_does_not_hold_up_the_tenants_others(server, table, sweeps):
    with Store(server.new_database(), server_timeout=600) as store:
        store.tenant, flows = "one", []
        for _ in range(2):
            flows.append(flow := StoredWorkflow(store, a={}, b={"after": ["a"]}))
            [job] = store.reserve()
            store.write(flow.ack_work(job.id, job.lease_token))
        locked, free = flows
        resolving = Resolving(store.db)
        row = locked.id if table == "workflows" else locked.jobs[-1][0]
        lock = f"SELECT id FROM jobgate_{table} WHERE tenant = 'one' AND id = '{row}' FOR UPDATE"
        with server.open_transaction(store.url, lock):
            for _ in range(sweeps):
                if free.states()["b"] == "blocked":
                    store.run(asyncio.wait_for(resolving._sweep(), 30))
        assert (locked.states()["b"], free.states()["b"]) == ("blocked", "running")
        store.run(resolving._sweep())
        assert locked.states()["b"] == "running"
