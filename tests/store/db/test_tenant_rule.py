"""What lets Citus shard the database, held on plain PostgreSQL. See also tests/support/tenant_rule.py."""

import pytest
from sqlalchemy import delete, select

from jobgate.store.schema import tables
from jobgate.wire.work import Ack, Fail
from tests.support import tenant_rule
from tests.support.store import Store


@pytest.mark.parametrize(
    ("statement", "broken"),
    [
        ("UPDATE jobgate_jobs SET state = $1 WHERE id = $2", True),
        ("UPDATE jobgate_jobs SET state = $1 WHERE tenant = $2::TEXT AND id = $3", False),
        ("DELETE FROM jobgate_stats WHERE jobgate_stats.tenant = ANY($1)", True),
        ("SELECT jobgate_jobs.id, jobgate_jobs.tenant\nFROM jobgate_jobs FOR UPDATE SKIP LOCKED", True),
        ("SELECT id FROM jobgate_jobs", False),
        ("SELECT id FROM jobgate_locks FOR UPDATE", False),
        ("INSERT INTO jobgate_events (tenant) VALUES ($1) ON CONFLICT DO UPDATE SET at = jobgate_events.at", False),
        ("INSERT INTO jobgate_events (tenant) SELECT tenant FROM jobgate_jobs", True),
        ("DELETE FROM jobgate_jobs USING jobgate_memos WHERE jobgate_jobs.tenant = $1", True),
        ("DELETE FROM jobgate_jobs j USING jobgate_memos m WHERE j.tenant = $1 AND m.tenant = j.tenant", False),
    ],
)
def test_the_check_tells_statements_apart(statement, broken):
    assert tenant_rule.breaks_the_rule(statement) is broken


@pytest.mark.engines("postgresql")
def test_a_cycle_keeps_the_rule_and_a_statement_that_does_not_is_caught(server):
    if not tenant_rule.is_kept_by(server):
        pytest.skip("this server keeps no statements")
    with Store(server.new_database()) as store:
        with tenant_rule.held(server, store.url):
            store.configure(group_concurrency=1, keep_succeeded_seconds=0)
            store.enqueue({"group": "g"}, {"group": "g"}, {"unique_key": "u"}, {"delay_seconds": 5})
            first, second = store.reserve(2)
            store.settle(first.id, Ack(lease_token=first.lease_token))
            store.settle(second.id, Fail(lease_token=second.lease_token, permanent=True))
            store.pass_time(10)
            store.run_timers()
        assert {text.split()[0] for text in tenant_rule.statements(server, store.url)} >= {"INSERT", "UPDATE", "DELETE"}
        for careless in (delete(tables.events), select(tables.jobs.c.id).with_for_update()):
            with pytest.raises(AssertionError, match="name no tenant"), tenant_rule.held(server, store.url):
                store.write(lambda tx: tx.run(careless).close())  # noqa: B023


def test_every_key_holds_the_tenant():
    """The two keys of the jobs get it from `jobgate db distribute`."""
    of_tenants = [table for table in tables.metadata.tables.values() if "tenant" in table.c]
    keys = {f"{table.name}_pkey": table.primary_key for table in of_tenants}
    keys |= {index.name: index for table in of_tenants for index in table.indexes if index.unique}
    assert {name for name, key in keys.items() if "tenant" not in key.columns} == {
        "jobgate_jobs_pkey",
        "jobgate_jobs_unique",
    }
    shared = set(tables.metadata.tables.values()) - set(of_tenants)
    assert shared == {tables.locks, tables.revision}


def test_a_write_may_change_only_the_tenants_that_it_names(store):
    store.configure()
    store.enqueue({})
    with pytest.raises(RuntimeError, match="was not named"):
        store.run(store.db.write(store.reserve_work(), "another"))
    assert store.counts() == {("t", "ready"): 1}
