"""HTTP/1.1 itself, as clients and proxies speak it."""

import contextlib
import socket
import time
import urllib.error
import urllib.request
import uuid

import pytest

from jobgate.server.protocol import MAX_HEAD_BYTES
from tests.support.gateway import ROOT_KEY, Gateway
from tests.support.processes import eventually
from tests.support.servers import SQLite
from tests.support.sockets import KEY, Wire, post

HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"
HEALTHY = (200, {"status": "ok"})
CHUNKED = b"POST /v1/jobs HTTP/1.1\r\n" + KEY + b'Transfer-Encoding: chunked\r\n\r\n5\r\n{"typ\r\n7\r\ne":"t"}\r\n0\r\n'


@pytest.fixture
def gateway(shared, shared_here):
    return shared_here("http", lambda: Gateway(shared("sqlite", SQLite).new_database()))


@pytest.fixture
def wire(gateway):
    with Wire(gateway) as wire:
        yield wire


def test_pipelined_requests_are_carried_out_and_answered_in_order(wire):
    queue = uuid.uuid4().hex
    enqueues = [post("/v1/jobs", {"type": "t", "queue": queue, "payload": [n, "x" * 40_000]}) for n in range(5)]
    wait = post("/v1/reserve", {"queues": [queue], "wait_seconds": 0.2})
    wire.sendall(b"".join([wait, *enqueues, post("/v1/reserve", {"queues": [queue], "max_jobs": 9}), HEALTH]))
    assert wire.reply() == (200, {"jobs": []})
    assert [wire.reply()[0] for _ in enqueues] == [201] * 5
    assert [job["payload"][0] for job in wire.reply()[1]["jobs"]] == [0, 1, 2, 3, 4]
    assert wire.reply() == HEALTHY


def test_a_client_that_reads_no_replies_is_served_no_further_until_it_does(gateway, wire):
    queue, count = uuid.uuid4().hex, 40
    api = gateway.api("default")
    for _ in range(count):
        api.enqueue(queue=queue, payload="x" * 1_000_000)
    wire.sendall(post("/v1/reserve", {"queues": [queue]}) * count)
    seen = []
    eventually(lambda: seen.append(api.counts(queue).get("reserved")) or (seen[-1] and seen[-5:] == [seen[-1]] * 5))
    assert seen[-1] < count
    assert len({wire.reply()[1]["jobs"][0]["id"] for _ in range(count)}) == count


def test_a_request_may_arrive_a_byte_at_a_time(wire):
    for byte in post("/v1/jobs?dry_run=true", {"type": "t"}):
        wire.sendall(bytes([byte]))
    assert wire.reply() == (200, {"valid": True})


def test_a_chunked_body_is_read_and_its_trailer_is_not_taken_for_headers(wire):
    wire.sendall(CHUNKED + b"Jobgate-Tenant: not a name\r\n\r\n" + HEALTH)
    assert [wire.reply()[0], wire.reply()[0]] == [201, 200]


@pytest.mark.parametrize("size", [70_000, 50_000_000])
@pytest.mark.parametrize("start", [b"GET /healthz HTTP/1.1\r\nX-Big: ", b"GET /healthz?"], ids=["header", "address"])
def test_a_huge_head_is_refused(wire, start, size):
    with contextlib.suppress(ConnectionError):
        wire.sendall(start + b"x" * size + (b" HTTP/1.1" if start.endswith(b"?") else b"") + b"\r\n\r\n")
    status, problem = wire.reply()
    assert (status, problem["code"]) == (413, "too_large")


def test_a_huge_trailer_is_refused(wire):
    with contextlib.suppress(ConnectionError):
        wire.sendall(CHUNKED + b"X-Big: " + b"x" * 50_000_000)
    assert wire.reply()[1]["code"] == "too_large"


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 hello\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        b"GET /caf\xc3\xa9 HTTP/1.1\r\n\r\n",
        b"POST /v1/jobs HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n{} ",
        b"POST /v1/jobs HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ],
)
def test_what_is_not_http_gets_a_problem(wire, sent):
    wire.sendall(sent)
    status, problem = wire.reply()
    assert (status, problem["code"]) == (400, "malformed_http") and wire.was_closed()


def test_a_request_that_offers_http2_as_javas_client_does_keeps_its_body(wire):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
    wire.sendall(post("/v1/jobs", {"type": "t"}, KEY + offer) + HEALTH)
    assert [wire.reply()[0], wire.reply()[0]] == [201, 200]


def test_a_reply_to_head_has_no_body(wire):
    wire.sendall(HEALTH.replace(b"GET", b"HEAD") + HEALTH)
    status, headers = wire.head()
    assert (status, headers[b"content-length"]) == (200, b"15") and headers[b"date"].endswith(b" GMT")
    assert wire.reply() == HEALTHY


@pytest.mark.parametrize("ending", [b"HTTP/1.0\r\n\r\n", b"HTTP/1.1\r\nConnection: close\r\n\r\n" + HEALTH])
def test_a_last_request_is_answered_and_its_connection_closed(wire, ending):
    wire.sendall(b"GET /healthz " + ending)
    assert wire.reply() == HEALTHY and wire.was_closed()


def test_a_client_that_asks_first_is_told_to_continue_only_if_it_may(gateway, wire):
    head, _, body = post("/v1/jobs", {"type": "t"}, KEY + b"Expect: 100-continue\r\n").partition(b"\r\n\r\n")
    wire.sendall(head + b"\r\n\r\n")
    assert wire.head() == (100, {})
    wire.sendall(body)
    assert wire.reply()[0] == 201
    wire.sendall(head.replace(KEY, b"") + b"\r\n\r\n")
    assert wire.reply()[0] == 401 and wire.was_closed()


def test_a_connection_goes_on_after_a_large_body_that_was_refused_unread(wire):
    wire.sendall(post("/v1/jobs", {"type": "t", "payload": "x" * 5_000_000}, headers=b"") + HEALTH)
    assert [wire.reply()[0], wire.reply()[0]] == [401, 200]


def test_a_file_of_the_dashboard_is_not_sent_again_and_no_other_file_at_all(wire):
    wire.sendall(b"GET /ui/app.js HTTP/1.1\r\n\r\n")
    _, headers = wire.head()
    wire.stream.read(int(headers[b"content-length"]))
    wire.sendall(b"GET /ui/app.js HTTP/1.1\r\nIf-None-Match: W/%b\r\n\r\n" % headers[b"etag"])
    assert wire.head()[0] == 304
    for path in (b"/ui/../__init__.py", b"/ui/%2e%2e/__init__.py", b"/ui/%00", b"/ui/views"):
        wire.sendall(b"GET %b HTTP/1.1\r\n\r\n" % path)
        assert wire.reply()[0] == 404


def test_the_redirect_to_the_dashboard_is_relative_and_keeps_the_query(wire):
    for path, location in ((b"/", b"ui/"), (b"/ui?tenant=shop", b"ui/?tenant=shop")):
        wire.sendall(b"GET %b HTTP/1.1\r\n\r\n" % path)
        status, headers = wire.head()
        assert (status, headers[b"location"]) == (307, location)


def test_a_job_that_was_stored_is_answered_though_garbage_follows_it(wire):
    wire.sendall(post("/v1/jobs", {"type": "t"}) + b"\x00garbage\r\n\r\n")
    assert wire.reply()[0] == 201 and wire.was_closed()


def test_the_limit_on_a_head_is_for_each_request(wire):
    for size, status in [(MAX_HEAD_BYTES - 100, 200)] * 3 + [(MAX_HEAD_BYTES + 100, 413)]:
        wire.sendall(b"GET /healthz HTTP/1.1\r\n%b\r\n" % (b"X-A: bcd\r\n" * (size // 10)))
        assert wire.reply()[0] == status


def test_a_key_that_is_revoked_while_its_body_is_on_the_way_does_nothing(gateway, wire):
    api = gateway.api()
    made = api.post("/v1/keys", {"name": "leaked", "scopes": ["admin"]})
    headers = b"Authorization: Bearer %b\r\nExpect: 100-continue\r\n" % made["key"].encode()
    head, _, body = post("/v1/keys", {"name": "next", "scopes": ["admin"]}, headers).partition(b"\r\n\r\n")
    wire.sendall(head + b"\r\n\r\n")
    assert wire.head()[0] == 100
    api.delete(f"/v1/keys/{made['id']}")
    wire.sendall(body)
    assert wire.reply()[0] == 401 and api.get("/v1/keys")["keys"] == []


def test_a_reserve_that_half_closes_gets_a_job_that_is_its_own_or_leaves_it_untouched(gateway):
    api = gateway.api("default")
    for step in range(60):
        queue = uuid.uuid4().hex
        job_id = api.enqueue(queue=queue)
        with Wire(gateway) as wire:
            wire.sendall(post("/v1/reserve", {"queues": [queue], "lease_seconds": 600}))
            time.sleep(step / 20_000)
            wire.shutdown(socket.SHUT_WR)
            answered = bool(wire.stream.peek(1)) and bool(wire.reply()[1]["jobs"])
        others = api.reserve(queue, wait_seconds=0 if answered else 20)
        assert [(job["id"], job["attempt"]) for job in others] == ([] if answered else [(job_id, 1)])


def test_a_poll_with_a_request_behind_it_is_seen_to_go(gateway):
    api, queue = gateway.api("default"), uuid.uuid4().hex
    with Wire(gateway) as wire:
        wire.sendall(post("/v1/reserve", {"queues": [queue], "wait_seconds": 60, "worker_id": queue}) + HEALTH)
        eventually(lambda: queue in api.worker_ids())
    api.enqueue(queue=queue)
    assert api.reserve_one(queue, wait_seconds=20)["attempt"] == 1


@pytest.mark.parametrize(("key", "size", "status"), [("wrong", 5_000_000, 401), (ROOT_KEY, 17_000_000, 413)])
def test_a_client_that_sends_all_before_it_reads_and_closes_after_gets_its_refusal(gateway, key, size, status):
    request = urllib.request.Request(f"{gateway.url}/v1/jobs", b" " * size, {"Authorization": f"Bearer {key}"})
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert refusal.value.code == status
