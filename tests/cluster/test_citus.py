"""`jobgate db distribute`. All but the first test need JOBGATE_TEST_CITUS; see docs/scaling-out.md."""

import shutil
import time
from functools import partial

import pytest

from jobgate.store.db import migrate
from jobgate.store.jobs import idempotency
from jobgate.store.schema import tables
from tests.support.api import in_background
from tests.support.citus import BINARIES, Citus, distribute
from tests.support.processes import eventually
from tests.support.store import Store

_SHARDED = "SELECT logicalrelid::text, colocationid FROM pg_dist_partition"
_LATER = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "later", "{last}"


def upgrade():
    op.add_column("jobgate_jobs", sa.Column("region", sa.Text))
    op.create_index("jobgate_jobs_by_region", "jobgate_jobs", ["tenant", "region"])
    op.execute("UPDATE jobgate_jobs SET region = 'north'")
    op.execute("CREATE FUNCTION jobgate_one() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    op.create_table("jobgate_notes", sa.Column("tenant", sa.Text(collation="C"), primary_key=True))
"""


@pytest.fixture
def citus(shared):
    if not BINARIES:
        pytest.skip("JOBGATE_TEST_CITUS is not set")
    return shared("Citus", Citus)


@pytest.mark.engines("sqlite", "postgresql")
def test_a_database_without_citus_is_refused_with_the_reason(server):
    if isinstance(server, Citus):
        pytest.skip("this server has Citus")
    done = distribute(server.new_database())
    assert done.returncode == 1 and "does not have Citus" in done.stderr


def test_a_database_in_use_is_sharded_with_all_that_it_holds(citus, start_gateway):
    url = citus.undistributed_database()
    gateway = start_gateway(url)
    apis = [gateway.api(f"tenant{n}") for n in range(8)]
    unique = [api.enqueue(queue="unique", unique_key="u") for api in apis]
    keyed = [api.enqueue(idempotency_key="k") for api in apis]
    held = [api.reserve_one(lease_seconds=600) for api in apis]

    first, again = distribute(url, "--shards", "4"), distribute(url)
    assert "Sharded" in first.stdout and "sharded already" in again.stdout, first.stderr + again.stderr
    sharded = dict(citus.sql(_SHARDED, url))
    of_tenants = {name for name, table in tables.metadata.tables.items() if "tenant" in table.c}
    assert set(sharded) == of_tenants - {tables.catalog.name} and len(set(sharded.values())) == 1
    assert {citus.worker_of(api.tenant, url) for api in apis} == set(citus.workers)

    assert [api.enqueue(queue="unique", unique_key="u") for api in apis] == unique
    assert [api.enqueue(idempotency_key="k") for api in apis] == keyed
    citus.move(apis[0].tenant, url)
    for api, job in zip(apis, held, strict=True):
        assert api.settle("ack", job)["state"] == "succeeded"
        assert (api.counts(), api.counts("unique")) == ({"succeeded": 1}, {"ready": 1})


def test_a_write_that_loses_the_race_for_a_key_on_a_shard_is_run_again(citus):
    tries = []

    def record(tx):
        tries.append(tx)
        if not tx.lock_on_read:
            idempotency.insert(tx, {("t", "key"): idempotency.Record("", "", [])})

    with Store(citus.new_database()) as store:
        store.write(record)
        store.write(record)
    assert len(tries) == 3


def test_a_later_migration_runs_on_a_sharded_database_and_its_new_table_is_sharded(citus, tmp_path, monkeypatch):
    url, config = citus.new_database(), migrate.alembic_config()
    with Store(url) as store:
        store.enqueue({})
    [(last,)] = citus.sql(f"SELECT version_num FROM {migrate.VERSION_TABLE}", url)
    shutil.copytree(config.get_main_option("script_location"), tmp_path / "migrations")
    (tmp_path / "migrations/versions/later.py").write_text(_LATER.format(last=last))
    config.set_main_option("script_location", str(tmp_path / "migrations"))
    monkeypatch.setattr(migrate, "alembic_config", lambda: config)
    monkeypatch.setattr("jobgate.store.db.database.FORMAT", "later")
    with Store(url) as store:
        assert len(store.reserve()) == 1
    assert citus.sql("SELECT region FROM jobgate_jobs", url) == [("north",)]
    sharded = dict(citus.sql(_SHARDED, url))
    assert sharded["jobgate_notes"] == sharded["jobgate_jobs"]


@pytest.mark.parametrize("down", [0, 1])  # one of them also has the rows that belong to no tenant
def test_while_a_node_is_down_the_other_tenants_go_on_and_then_its_own_catch_up(citus, start_gateway, down):
    url, node = citus.new_database(), citus.workers[down]
    gateway = start_gateway(url)
    apis = {citus.worker_of(tenant, url): gateway.api(tenant) for tenant in (f"tenant{n}" for n in range(8))}
    cut_off, live = apis.pop(node), apis.popitem()[1]
    for api in (cut_off, live):
        api.enqueue(queue="leased")
    delayed = cut_off.enqueue(queue="later", delay_seconds=6)
    held, leased_at = cut_off.reserve_one("leased", lease_seconds=6), time.monotonic()
    node.kill()
    try:
        calls = [
            (api, in_background(partial(api.send, "POST", "/v1/jobs", {"type": "t"}))) for api in (cut_off, live) * 20
        ]
        assert {(api, call.result().status_code) for api, call in calls} == {(cut_off, 503), (live, 201)}
        assert (
            "Citus node" in cut_off.refused("database_unavailable", "POST", "/v1/reserve", {"queues": ["x"]})["detail"]
        )
        eventually(lambda: "A Citus node is down" in gateway.log())
        _goes_on(citus, url, live)
        for path in ("/v1/queues", "/v1/types", "/v1/topology"):
            live.get(path)
            cut_off.refused("database_unavailable", "GET", path)
        start_gateway(url).stop()  # another can start, and says that it is ready
        metrics = live.send("GET", "/metrics").text
        assert any(line.startswith("jobgate_queue_jobs{") and live.tenant in line for line in metrics.splitlines())
        eventually(lambda: time.monotonic() > leased_at + 6)
    finally:
        node.start()

    eventually(lambda: cut_off.send("GET", f"/v1/jobs/{delayed}").json().get("state") == "ready")
    assert cut_off.state(held["id"]) == "reserved"  # leases are looked at before delays
    assert cut_off.wait_for(held["id"], "ready")["attempt"] == 1
    assert "A background duty failed" not in gateway.log()


def _goes_on(citus, url, api):
    def stored(table, condition):
        return citus.sql(f"SELECT 1 FROM jobgate_{table} WHERE tenant = '{api.tenant}' AND {condition}", url)

    lapsing = api.reserve_one("leased", lease_seconds=1, worker_id="here")
    api.put("/v1/types/t", {"sensitive": True})
    api.configure("brief", keep_succeeded_seconds=1)
    pruned = api.enqueue(queue="brief", delay_seconds=0.2)
    api.settle("ack", api.reserve_one("brief", wait_seconds=15))
    api.put("/v1/schedules/often", {"cron": "* * * * * *", "job": {"type": "t", "queue": "ticks"}})
    left_open = api.post("/v1/workflows", {"steps": {"only": {"open": True, "open_seconds": 1}}})["id"]
    assert api.get(f"/v1/workflows/{left_open}", wait_seconds=15)["state"] == "failed"
    api.reserve_one("ticks", wait_seconds=15)
    api.wait_for(lapsing["id"], "ready")
    eventually(lambda: not stored("jobs", f"id = '{pruned}'"))
    eventually(lambda: stored("workers", "worker_id = 'here'") and stored("stats", "queue = 'brief'"))
