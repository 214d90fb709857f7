"""Start-up: database URLs as hosts print them, and settings that are wrong."""

import socket

import pytest

from tests.support.forking import Forked
from tests.support.gateway import environment
from tests.support.processes import free_port
from tests.support.servers import MariaDB
from tests.support.sqs import SqsKey, SqsQueue
from tests.support.store import Store


def refusal(tmp_path, *arguments, **settings):
    log = tmp_path / "refusal.log"
    log.write_text("")
    process = Forked(["serve", "--port", "0", *arguments], environment(**settings), log, cwd=tmp_path)
    try:
        assert process.wait(60) == 1
    finally:
        process.kill()
    [line] = [line for line in log.read_text().splitlines() if not line.startswith("{")]
    return line


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_payload_bytes", "9000000"),
        ("worker_timeout_seconds", "soon"),
        ("root_key", "hunter2"),
        ("redis_url", "hunter2@localhost"),
        ("alert_webhook_url", "hunter2"),
        ("database_url", "oracle://me:hunter2@localhost/x"),
        ("database_url", "postgres://me:hunter2/#@localhost/x"),
        ("database_url", "sqlite:///no/such/folder/x.db"),
        ("database_url", f"postgres://me:hunter2@127.0.0.1:{free_port()}/x"),
        ("databse_url", "hunter2"),
    ],
    ids=range(10),
)
def test_a_wrong_setting_stops_start_up_with_one_line_that_names_it_and_no_secret(tmp_path, name, value):
    line = refusal(tmp_path, **{name: value})
    assert f"JOBGATE_{name.upper()}" in line and "hunter2" not in line


def test_a_wrong_redis_url_stops_several_processes_too(tmp_path):
    assert "JOBGATE_REDIS_URL" in refusal(tmp_path, "--processes", "2", redis_url="localhost")


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}" in refusal(tmp_path, "--port", port)


@pytest.mark.engines("postgresql", "mysql")
def test_a_url_may_name_any_driver(engine, server):
    address = server.new_database().partition("://")[2]
    schemes = {"postgresql": ["postgres", "postgresql+psycopg"], "mysql": ["mysql+pymysql", "mariadb"]}[engine]
    for scheme in schemes:
        with Store(f"{scheme}://{address}") as store:
            assert store.enqueue({})[0].state == "ready"


@pytest.mark.engines("mysql")
def test_mysql_checks_the_payload_limit_against_its_packet_size(engine, tmp_path, start_gateway):
    with MariaDB("max-allowed-packet=5M") as server:
        assert "max_allowed_packet" in refusal(tmp_path, database_url=server.new_database(), max_payload_bytes=8 << 20)
        assert f"Raise it to {6 << 20}" in refusal(tmp_path, database_url=server.new_database())
        server.sql(f"SET GLOBAL max_allowed_packet = {6 << 20}")
        queue = SqsQueue(SqsKey(start_gateway(server.new_database()).api(), "admin").client(), "mail")
        queue.send(quotes := '"' * (1 << 20))
        assert queue.receive_one()["Body"] == quotes
