"""Each setting that Jobgate relies on is pinned, or checked at start."""

import os
import signal
import subprocess
import sys

import pytest

from jobgate.rules.errors import StartupError
from jobgate.store.dialects.server_checks import check_sqlite_for_processes
from jobgate.wire.work import Ack
from tests.support.api import ROOT
from tests.support.processes import MissingProgram, free_port
from tests.support.servers import HOSTILE, MariaDB
from tests.support.store import Store

POSTGRESQL, MYSQL = pytest.mark.engines("postgresql"), pytest.mark.engines("mysql")
GALERA = "/usr/lib/galera/libgalera_smm.so"
FREEZES_IN_A_WRITE = """
import os, signal, sys
from tests.support.store import Store
store = Store(sys.argv[1], server_timeout=2)
store.run(store.db.write(lambda tx: os.kill(os.getpid(), signal.SIGSTOP), store.tenant, exclusive=True))
"""


@POSTGRESQL
def test_a_write_has_its_own_isolation_durability_and_time_limit_whatever_the_databases_defaults(server, caplog):
    url = server.new_database()
    for setting in ("default_transaction_isolation = 'repeatable read'", "synchronous_commit = off"):
        server.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
    server.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET statement_timeout = '30s'")
    with Store(url) as store:
        names = ("transaction_isolation", "synchronous_commit", "statement_timeout")
        shown = store.write(lambda tx: [tx.connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names])
    assert shown == ["read committed", "on", "0"] and "statement_timeout is 30000 ms" in caplog.text


@MYSQL
def test_jobs_go_through_on_hostile_defaults_and_what_cannot_be_set_is_named(engine, caplog):
    with MariaDB(*HOSTILE["mysql"], "log-bin=binlog", "binlog-format=STATEMENT") as server:
        url = server.new_database()
        with pytest.raises(StartupError, match="binlog_format is STATEMENT"):
            Store(url)
        server.sql("SET GLOBAL binlog_format = ROW, GLOBAL sql_select_limit = 1")
        with Store(url) as store:
            store.enqueue({}, {}, {})
            for job in store.reserve(3):
                store.settle(job.id, Ack(lease_token=job.lease_token))
            assert store.counts() == {("t", "succeeded"): 3}
        assert "sync_binlog is not 1" in caplog.text
        server.stop()
        server.settings += ("version=8.0.11-TiDB-v8.5.0",)
        server.start()
        with pytest.raises(StartupError, match="The server is TiDB"):
            Store(url)


@POSTGRESQL
def test_a_server_that_only_speaks_postgresqls_protocol_is_refused(server):
    url = server.new_database()
    server.sql("CREATE FUNCTION version() RETURNS text LANGUAGE sql AS $$SELECT 'CockroachDB CCL v24.1.0'$$", url)
    with pytest.raises(StartupError, match="The server is CockroachDB"):
        Store(url + "?options=-csearch_path%3Dpublic,pg_catalog")


@MYSQL
def test_galera_gets_a_warning_to_use_one_writer(engine, caplog):
    if not os.path.exists(GALERA):
        raise MissingProgram("Galera is missing: sudo apt-get install galera-4")
    server = MariaDB()
    server.initialise()
    server.initialise = lambda: None
    server.settings = (
        *("wsrep-on=ON", f"wsrep-provider={GALERA}", "wsrep-cluster-address=gcomm://", "binlog-format=ROW"),
        f"wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{free_port()};gcache.size=8M",
        "wsrep-node-address=127.0.0.1",
    )
    with server, Store(server.new_database()):
        assert "one writer" in caplog.text


@MYSQL
def test_the_locks_of_a_gateway_that_freezes_in_a_transaction_are_freed(store):
    with subprocess.Popen([sys.executable, "-c", FREEZES_IN_A_WRITE, store.url], cwd=ROOT) as frozen:
        try:
            assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
            with Store(store.url) as other:
                assert other.enqueue({})[0].state == "ready"
        finally:
            frozen.send_signal(signal.SIGKILL)


@pytest.mark.parametrize(
    ("version", "warns"), [((3, 41, 1), True), ((3, 51, 2), True), ((3, 50, 7), False), ((3, 51, 3), False)]
)
def test_several_processes_on_a_sqlite_that_can_corrupt_its_log_get_a_warning(caplog, version, warns):
    check_sqlite_for_processes(version)
    assert ("corrupt" in caplog.text) == warns
