"""The pool, when the primary changes, a NAT forgets, or the server has few connections to give."""

import asyncio
import socket
import uuid

import httpx
import pytest
from sqlalchemy.util import await_

from jobgate.rules.errors import Unavailable
from tests.support.proxy import Proxy
from tests.support.replication import MariaDBPair, StandbyPair
from tests.support.store import Store

pytestmark = pytest.mark.engines("postgresql", "mysql")


def burst(store, calls):
    """Reads that overlap, so that each wants a connection of its own."""

    def slow(tx):
        tx.connection.exec_driver_sql("SELECT 1")
        await_(asyncio.sleep(0.05))
        return True

    async def all_at_once():
        return await asyncio.gather(*(store.db.read(slow) for _ in range(calls)))

    return store.run(all_at_once())


def test_a_host_that_accepts_and_says_nothing_does_not_hide_the_next(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = server.new_database().replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        with Store(url) as store:
            assert store.enqueue({})[0].state == "ready"


def test_no_call_fails_after_a_nat_has_forgotten_the_idle_connections(server, monkeypatch):
    url = server.new_database()
    port = httpx.URL(url).port
    with Proxy(port) as nat, Store(url.replace(f":{port}", f":{nat.port}")) as store:
        burst(store, 5)
        nat.forget()
        monkeypatch.setattr("jobgate.connecting.pool._TRUSTED_IDLE_SECONDS", 0)
        assert burst(store, 12) == [True] * 12


def test_calls_wait_for_a_connection_when_the_server_allows_fewer_than_the_pool_holds(engine, server):
    url, user = server.new_database(), "u" + uuid.uuid4().hex[:12]
    database = url.rpartition("/")[2]
    if engine == "postgresql":
        server.sql(f"CREATE ROLE {user} LOGIN CONNECTION LIMIT 2")
        server.sql(f"ALTER DATABASE {database} OWNER TO {user}")
    else:
        server.sql(f"CREATE USER {user}@'127.0.0.1' WITH MAX_USER_CONNECTIONS 2")
        server.sql(f"GRANT ALL ON {database}.* TO {user}@'127.0.0.1'")
    with Store(str(httpx.URL(url).copy_with(username=user))) as store:
        assert burst(store, 20) == [True] * 20


@pytest.mark.engines("postgresql")
def test_a_lost_connection_does_not_hide_a_live_one_while_the_server_is_full(server):
    url, user = server.new_database(), "u" + uuid.uuid4().hex[:12]
    server.sql(f"CREATE ROLE {user} LOGIN")
    server.sql(f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO {user}")
    with Store(str(httpx.URL(url).copy_with(username=user))) as store:
        burst(store, 2)
        server.sql(f"ALTER ROLE {user} CONNECTION LIMIT 1")
        store.read(lambda tx: tx.connection.invalidate())
        assert burst(store, 1) == [True]


@pytest.mark.engines("postgresql")
def test_writes_follow_the_address_when_the_old_primary_is_read_only_with_its_connections_open(engine):
    with StandbyPair(synchronous=False) as pair, Proxy(pair.primary.port) as address:
        old, url = pair.primary, pair.primary.new_database()
        with Store(url.replace(f":{old.port}", f":{address.port}")) as store:
            burst(store, 5)
            old.sql("ALTER SYSTEM SET default_transaction_read_only = on")
            old.sql("SELECT pg_reload_conf()")
            pair.let_the_standby_catch_up()
            pair.replace_primary()
            address.target_port = pair.primary.port
            [receipt] = store.enqueue({})
        assert pair.sql("SELECT id FROM jobgate_jobs", url) == [(receipt.id,)]


@pytest.mark.engines("mysql")
def test_writes_follow_a_switchover_of_mariadb_even_for_a_user_who_may_write_to_a_replica(engine):
    with MariaDBPair() as pair, Proxy(pair.primary.port) as address:
        listed = pair.new_database()
        behind_an_address = f"mysql://root@127.0.0.1:{address.port}/{listed.rpartition('/')[2]}"
        with Store(listed) as ordinary, Store(behind_an_address) as privileged:
            burst(ordinary, 5), burst(privileged, 5)
            pair.switch_over()
            with pytest.raises(Unavailable, match="read-only"):
                privileged.enqueue({})
            address.target_port = pair.primary.port
            ids = [(store.enqueue({})[0].id,) for store in (ordinary, privileged)]
        assert sorted(pair.sql("SELECT id FROM jobgate_jobs", listed)) == sorted(ids)


@pytest.mark.engines("postgresql")
def test_a_change_of_the_catalog_that_a_failover_undid_is_forgotten_though_its_revision_stays(server, monkeypatch):
    monkeypatch.setattr("jobgate.connecting.pool._TRUSTED_IDLE_SECONDS", 600)  # a gateway is never idle
    with Store(server.new_database()) as store:
        store.configure(max_attempts=77)
        server.sql("UPDATE jobgate_catalog SET document = replace(document, '77', '3') WHERE tenant = 't'", store.url)
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        server.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}", store.url)
        store.read(lambda tx: tx.connection.exec_driver_sql("SELECT 1"))
        assert store.run(store.db.refresh()).queue("t", "default").max_attempts == 3
