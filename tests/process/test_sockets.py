"""What shows only on a real socket."""

import contextlib
import json
import socket
import time

import pytest

from tests.support.api import in_background
from tests.support.gateway import ROOT_KEY, Gateway
from tests.support.servers import SQLite, eventually

KEY = f"Authorization: Bearer {ROOT_KEY}\r\n".encode()
HALF_A_HEAD = b"POST /v1/jobs HTTP/1.1\r\nHost: loc"
HALF_A_BODY = b"POST /v1/jobs HTTP/1.1\r\n" + KEY + b'Content-Length: 99\r\n\r\n{"type":'


@pytest.fixture
def impatient(shared):
    return shared("impatient", lambda: Gateway(shared("sqlite", SQLite).new_database(), read_timeout_seconds=1))


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), timeout=30)


def reply_on(connection):
    stream = connection.makefile("rb")
    status = int(stream.readline().split()[1])
    headers = dict(line.strip().split(b": ", 1) for line in iter(stream.readline, b"\r\n"))
    return status, json.loads(stream.read(int(headers[b"content-length"])))


def was_closed(connection):
    with contextlib.suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_a_connection_works_after_65_idle_seconds(impatient):
    with connect(impatient) as connection:
        for pause in (0, 65):
            time.sleep(pause)
            connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert reply_on(connection) == (200, {"status": "ok"})


@pytest.mark.parametrize("size", [70_000, 50_000_000])
def test_a_huge_header_is_refused(impatient, size):
    with connect(impatient) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Big: " + b"x" * size + b"\r\n\r\n")
        status, problem = reply_on(connection)
    assert (status, problem["code"]) == (413, "too_large")


def test_what_is_not_http_gets_a_problem(impatient):
    with connect(impatient) as connection:
        connection.sendall(b"\x16\x03\x01 hello\r\n\r\n")
        status, problem = reply_on(connection)
    assert (status, problem["code"]) == (400, "malformed_http")


@pytest.mark.parametrize("sent", [HALF_A_HEAD, HALF_A_BODY], ids=["head", "body"])
def test_a_client_that_stalls_in_a_request_is_dropped_and_a_parked_poll_is_not(impatient, sent):
    api = impatient.api()
    poll = api.park()
    with connect(impatient) as connection:
        connection.sendall(sent)
        assert was_closed(connection)
    api.enqueue()
    assert len(poll.result()) == 1


def test_a_request_that_offers_http2_as_javas_client_does_keeps_its_body(impatient):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
    with connect(impatient) as connection:
        connection.sendall(b"POST /v1/jobs HTTP/1.1\r\n" + KEY + offer + b'Content-Length: 12\r\n\r\n{"type":"t"}')
        assert reply_on(connection)[0] == 201


def test_large_uploads_are_turned_away_together_while_small_calls_get_through(start_gateway, sqlite_url):
    gateway = start_gateway(sqlite_url, read_timeout_seconds=120)
    api, large = gateway.api(), {"type": "t", "payload": "x" * 500_000}
    with contextlib.ExitStack() as uploads:
        for _ in range(6):
            head = b"POST /v1/jobs HTTP/1.1\r\n" + KEY + b"Content-Length: 16777216\r\n\r\n"
            uploads.enter_context(connect(gateway)).sendall(head)
        reply = eventually(lambda: (r := api.send("POST", "/v1/jobs", large)).status_code == 503 and r)
        assert (reply.json()["code"], reply.json()["retryable"], reply.headers["retry-after"]) == (
            "overloaded",
            True,
            "1",
        )
        api.enqueue(queue="small")
        assert api.settle("ack", api.reserve_one("small"))["state"] == "succeeded"
    eventually(lambda: api.send("POST", "/v1/jobs", large).is_success)


def test_200_parked_polls_hold_no_connection_of_a_pool_of_5(server, start_gateway):
    api = start_gateway(server.new_database(), database_pool_size=5).api()
    polls = [in_background(lambda n=n: api.reserve("idle", wait_seconds=60, worker_id=n)) for n in range(1, 201)]
    eventually(lambda: len(api.worker_ids()) == 200, seconds=50)
    api.enqueue()
    assert api.settle("ack", api.reserve_one())["state"] == "succeeded"
    assert not any(poll.done() for poll in polls)
    ids = api.enqueue_many([{"queue": "idle"}] * 200)
    assert sorted(job["id"] for poll in polls for job in poll.result()) == sorted(ids)


def test_sigterm_ends_parked_polls_empty_turns_new_calls_away_and_keeps_leases(start_gateway, sqlite_url):
    gateway = start_gateway(sqlite_url, read_timeout_seconds=600)
    api = gateway.api()
    api.enqueue()
    job = api.reserve_one()
    polls = [api.park(wait_seconds=60) for _ in range(20)]
    with connect(gateway) as head, connect(gateway) as body, connect(gateway) as late:
        head.sendall(HALF_A_HEAD)
        body.sendall(HALF_A_BODY)
        gateway.process.terminate()
        assert polls[0].result(30) == []
        late.sendall(b"GET /v1/queues HTTP/1.1\r\n" + KEY + b"\r\n")
        assert reply_on(late)[1]["code"] == "shutting_down"
        assert gateway.process.wait(30) == 0
    assert [poll.result(0.1) for poll in polls] == [[]] * 20
    assert not [line for line in gateway.log_lines() if line["level"] == "error"]
    gateway.start()
    assert api.settle("ack", job)["state"] == "succeeded"
