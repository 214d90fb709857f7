"""`jobgate work --push`, to an endpoint of the test's own on loopback."""

import base64
import contextlib
import gzip
import json
import ssl
import subprocess
import threading
import time
import zlib
from datetime import datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from standardwebhooks import Webhook

from tests.client.support import AWKWARD, JOBGATE, enqueue_text, finish, one_engine
from tests.support.processes import free_port, program

pytestmark = one_engine
SECRET = "whsec_" + base64.b64encode(b"a signing key of good length").decode()


@pytest.fixture
def endpoint():
    """Answers as `replies` says for the job's type: with a status, headers and a body, or with nothing."""

    class Function(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            reply = server.replies.get(self.headers["jobgate-job-type"], (200, {"Set-Cookie": "user=ada"}, AWKWARD))
            if reply == "late":
                self.rfile.read()  # until the worker hangs up
            elif reply:
                status, headers, body = reply
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                with contextlib.suppress(ConnectionError):  # the worker reads no more than it can keep
                    self.wfile.write(body if isinstance(body, bytes) else body.encode(errors="surrogateescape"))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Function) as server:
        server.url, server.received, server.replies = f"http://127.0.0.1:{server.server_port}", [], {}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def push(connected, spawn, endpoint):
    command = (*JOBGATE, "work", "--push", f"{endpoint.url}/jobs?token=hunter2", "--stop-when-empty")
    return lambda *arguments: finish(spawn(*command, *arguments, JOBGATE_PUSH_SECRET=SECRET))[1]


def test_the_payload_is_posted_signed_with_its_envelope_and_the_reply_is_the_result(api, endpoint, push):
    api.configure(group_concurrency=1)
    group, metadata = "Zoë / 😀: 100%", '{"url": "/other",\r\n"name": "Zoë 😀\x7f", "price": 0.10000000000000000001}'
    ids = [enqueue_text(api, AWKWARD, f'"type":"t","group":"{group}","metadata":{metadata}') for _ in range(2)]
    assert "hunter2" not in push()
    for job_id, (path, headers, body) in zip(ids, endpoint.received, strict=True):
        Webhook(SECRET).verify(body, dict(headers))
        assert (path, body.decode(), headers["cookie"]) == ("/jobs?token=hunter2", AWKWARD, None)
        assert headers["webhook-id"] == headers["jobgate-job-id"] == job_id
        assert [headers[f"jobgate-job-{name}"] for name in ("queue", "attempt", "max-attempts")] == [
            "default",
            "1",
            "25",
        ]
        assert unquote(headers["jobgate-job-group"]) == group
        assert json.loads(headers["jobgate-job-metadata"], parse_float=str) == json.loads(metadata, parse_float=str)
        assert f'"result":{AWKWARD}' in api.send("GET", f"/v1/jobs/{job_id}").text


def test_the_reply_decides_what_becomes_of_the_job(api, endpoint, push):
    api.configure(retry={"initial_seconds": 600})
    cases = {
        "empty": ((204, {}, ""), ("succeeded", 1)),
        "error": ((500, {"Retry-After": "5"}, "The disk is full."), ("delayed", 1, "http_500")),
        "latin-1": ((500, {}, "caf\udce9"), ("delayed", 1, "http_500")),
        "moved": ((307, {"Location": f"{endpoint.url}/other"}, ""), ("delayed", 1, "http_307")),
        "never": ((422, {"Jobgate-Retry": "never"}, ""), ("failed", 1, "http_422")),
        "busy": ((429, {"Retry-After": "soon"}, ""), ("delayed", 1, "http_429")),
        "away": ((503, {"Retry-After": formatdate(time.time() + 7200, usegmt=True)}, ""), ("delayed", 0)),
        "silent": (None, ("delayed", 1, "no_reply")),
    }
    endpoint.replies = {kind: reply for kind, (reply, _) in cases.items()}
    ids = {kind: api.enqueue(kind) for kind in cases}
    push("--concurrency", "2")
    jobs = {kind: api.job(job_id) for kind, job_id in ids.items()}
    outcomes = {kind: (j["state"], j["attempt"], *(e["code"] for e in j["errors"])) for kind, j in jobs.items()}
    assert outcomes == {kind: wanted for kind, (_, wanted) in cases.items()}
    assert jobs["error"]["errors"][0]["message"] == "The disk is full."
    assert jobs["latin-1"]["errors"][0]["message"] == "caf\ufffd"
    assert 6900 < datetime.fromisoformat(jobs["away"]["run_at"]).timestamp() - time.time() < 7300
    assert len(endpoint.received) == len(cases)


def test_a_2xx_is_a_success_whatever_its_body(api, endpoint, push):
    deep, zipped = "[" * 65 + "]" * 65, {"Content-Encoding": "gzip"}
    kept = {
        "half": ({}, '"\\ud83d"', '"\\ud83d"'),
        "deep": ({}, deep, deep),
        "gzip": (zipped, gzip.compress(b'{"a": 1}'), {"a": 1}),
        "deflate": ({"Content-Encoding": "deflate"}, zlib.compress(b"done"), "done"),
        "latin-1": ({"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9", "café"),
    }
    left_out = {
        "large": ({}, json.dumps("x" * 2_000_000), None),
        "flood": ({}, "x" * 9_000_000, None),
        "large-gzip": (zipped, gzip.compress(b"x" * 9_000_000), None),
        "not-gzip": (zipped, "plain", None),
        "unknown": ({"Content-Encoding": "compress"}, b"\x1f\x9d", None),
        "cut": ({"Content-Length": "100"}, '{"a"', None),
    }
    cases = kept | left_out
    endpoint.replies = {kind: (200, headers, body) for kind, (headers, body, _) in cases.items()}
    ids = {kind: api.enqueue(kind, max_attempts=1) for kind in cases}
    warnings = [line for line in push().splitlines() if "without a result" in line]
    outcomes = {kind: (api.state(job_id), api.job(job_id)["result"]) for kind, job_id in ids.items()}
    assert outcomes == {kind: ("succeeded", result) for kind, (_, _, result) in cases.items()}
    assert {kind for kind, job_id in ids.items() if any(job_id in line for line in warnings)} == set(left_out)


def test_the_error_says_why_an_endpoint_was_not_reached(api, connected, spawn, endpoint, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    more = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([program("openssl"), *request.split(), *more], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    endpoint.socket = tls.wrap_socket(endpoint.socket, server_side=True)

    def errors_from(port, **environment):
        job_id, url = api.enqueue(max_attempts=1), f"https://127.0.0.1:{port}/?token=hunter2"
        finish(spawn(*JOBGATE, "work", "--push", url, "--once", "--unsigned", **environment))
        return " ".join(error["message"] for error in api.job(job_id)["errors"])

    untrusted, closed = errors_from(endpoint.server_port), errors_from(free_port())
    assert "self-signed certificate" in untrusted and "SSL_CERT_FILE" in untrusted
    assert "Connection refused" in closed and "hunter2" not in untrusted + closed
    assert errors_from(endpoint.server_port, SSL_CERT_FILE=str(certificate)) == ""
    [(_, headers, _)] = endpoint.received
    assert "webhook-signature" not in headers


def test_retry_after_holds_back_the_jobs_group_and_no_other(api, endpoint, push):
    api.configure(group_concurrency=5)
    endpoint.replies["throttled"] = 429, {"Retry-After": "3600"}, ""
    ids = api.enqueue_many([{"type": "throttled", "group": "a"}, {"group": "a"}, {"group": "b"}])
    push()
    assert [headers["jobgate-job-id"] for _, headers, _ in endpoint.received] == [ids[0], ids[2]]
    assert [api.job(job_id)["attempt"] for job_id in ids] == [0, 0, 1]


def test_an_endpoint_that_takes_too_long_is_hung_up_on(api, endpoint, push):
    endpoint.replies["t"] = "late"
    job_id = api.enqueue(max_attempts=1)
    push("--timeout", "0.3")
    assert api.job(job_id)["errors"][0]["code"] == "timeout"


def test_a_url_or_a_secret_that_cannot_work_is_refused_at_the_start(jobgate, endpoint, monkeypatch):
    for url in ("example.com/jobs", "file:///jobs", "http://"):
        assert "--push must be a URL" in jobgate("work", "--push", url, code=1).err
    assert "either" in jobgate("work", "--push", endpoint.url, "--exec", "true", code=2).err
    assert "--unsigned" in jobgate("work", "--push", endpoint.url, "--once", code=1).err
    assert "goes with --push" in jobgate("work", "--exec", "true", "--unsigned", "--once", code=2).err
    monkeypatch.setenv("JOBGATE_PUSH_SECRET", "hunter2")
    assert "JOBGATE_PUSH_SECRET must be" in jobgate("work", "--push", endpoint.url, code=1).err
