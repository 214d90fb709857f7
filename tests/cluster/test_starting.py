"""Starting many gateways on one database, and migrating it."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.store.db.test_migrating import upgrade
from tests.support.cluster import hands_over
from tests.support.gateway import Gateway, environment
from tests.support.processes import alive, eventually


def jobgate(url, *arguments):
    command = [sys.executable, "-m", "jobgate", *arguments]
    return subprocess.run(command, env=environment(database_url=url), capture_output=True, text=True, timeout=120)


def logged(gateway, event):
    return sum(line["event"] == event for line in gateway.log_lines())


def test_of_four_gateways_that_start_at_once_one_migrates_and_all_become_ready(server):
    url = server.new_database()
    with contextlib.ExitStack() as stack:
        gateways = [stack.enter_context(contextlib.closing(Gateway(url))).launch() for _ in range(4)]
        apis = [gateway.wait_until_ready().api("shop") for gateway in gateways]
        assert sum(logged(gateway, "Migrated the database") for gateway in gateways) == 1
        hands_over(apis[0], apis[3])


@pytest.mark.engines("postgresql")
def test_no_migrate_refuses_until_db_upgrade_has_run(server, start_gateway):
    url = server.new_database()
    refused = jobgate(url, "serve", "--no-migrate", "--port", "0")
    assert refused.returncode == 1 and "Run `jobgate db upgrade` first" in refused.stderr
    assert server.sql("SELECT * FROM pg_tables WHERE tablename LIKE 'jobgate%'", url) == []
    upgraded = jobgate(url, "db", "upgrade")
    assert (upgraded.returncode, upgraded.stdout) == (0, "The schema is up to date.\n")
    api = start_gateway(url, "--no-migrate").api()
    job_id = api.enqueue()
    again = jobgate(url, "db", "upgrade")
    assert again.returncode == 0 and "Migrated" not in again.stderr
    assert api.reserve_one()["id"] == job_id


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("command", [("serve", "--port", "0"), ("db", "upgrade")], ids=" ".join)
def test_an_unknown_schema_is_refused_with_the_reason_and_left_alone(server, command):
    url = server.new_database()
    server.sql("CREATE TABLE jobgate_schema_version AS SELECT '9999' AS version_num", url)
    refused = jobgate(url, *command)
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1
    assert "'9999', which this Jobgate does not know" in refused.stderr
    assert server.sql("SELECT name FROM sqlite_master", url) == [("jobgate_schema_version",)]


@pytest.mark.engines("mysql")
def test_a_migration_that_was_cut_short_on_mysql_goes_on(server, start_gateway):
    """MySQL commits each table by itself, so a crash leaves some tables and no version."""
    url = server.new_database()
    upgrade(url, "0001")
    for statement in ("DELETE FROM jobgate_schema_version", "DROP TABLE jobgate_marks"):
        server.sql(statement, url)
    api = start_gateway(url).api()
    hands_over(api, api)


def serving_children(gateway):
    pid = gateway.process.pid
    children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return {child for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()}


def test_processes_share_a_port_a_killed_one_is_replaced_and_sigterm_stops_all(sqlite_url, start_gateway):
    gateway = start_gateway(sqlite_url, "--processes", "2")
    eventually(lambda: logged(gateway, "Jobgate is ready") == 2, seconds=90)
    api = gateway.api()
    job_id = api.enqueue()
    killed, survivor = serving_children(gateway)
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: logged(gateway, "Jobgate is ready") == 3, seconds=90)
    children = serving_children(gateway)
    assert len(children) == 2 and survivor in children and killed not in children
    assert api.reserve_one()["id"] == job_id

    polls = [api.park() for _ in range(4)]
    assert gateway.stop() == 0
    assert [poll.result() for poll in polls] == [[]] * 4
    assert not any(map(alive, children))


def test_processes_do_not_outlive_a_killed_supervisor(sqlite_url, start_gateway):
    gateway = start_gateway(sqlite_url, "--processes", "2")
    children = serving_children(gateway)
    gateway.kill()
    assert len(children) == 2
    eventually(lambda: not any(map(alive, children)), seconds=90)
