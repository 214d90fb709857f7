"""What comes with FastAPI and uvicorn: the public application, TLS, and calls from other origins."""

import contextlib
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from jobgate.rules.errors import StartupError
from jobgate.settings import load_settings
from tests.support.api import Api
from tests.support.gateway import ROOT_KEY, Gateway, environment
from tests.support.processes import alive, eventually, free_port, program


class PlainUvicorn(Gateway):
    def command(self):
        return [sys.executable, "-m", "uvicorn", "--factory", "jobgate.asgi:create_app", "--port", str(self.port)]


def test_plain_uvicorn_carries_a_job_guards_open_mode_and_ends_its_polls(sqlite_url):
    with PlainUvicorn(sqlite_url, root_key=None) as gateway:
        api = gateway.api()
        api.enqueue(payload=[1.50])
        assert api.settle("ack", api.reserve_one())["state"] == "succeeded"
        for header in ({"Host": "jobs.example"}, {"Origin": "https://jobs.example"}, {"X-Forwarded-For": "127.0.0.1"}):
            assert api.send("POST", "/v1/jobs", {"type": "t"}, header).status_code == 403
        poll = api.park(wait_seconds=60)
        gateway.process.terminate()
        assert poll.result(20) == []
        gateway.process.wait(20)


def test_the_busiest_calls_answer_alike_through_fastapis_own_routing(sqlite_url):
    """Under a root path no request takes the short cut."""
    with PlainUvicorn(sqlite_url, "--root-path", "/jobgate") as gateway:
        api = gateway.api()
        api.enqueue()
        api.enqueue_many(1)
        first, second = api.reserve(max_jobs=2)
        assert api.settle("ack", first)["state"] == "succeeded"
        settled = api.post("/v1/settle", {"ack": [{"id": second["id"], "lease_token": second["lease_token"]}]})
        assert settled["ack"][0]["ok"]
        assert (
            api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t"}, dry="1")["errors"][0]["pointer"] == "/dry"
        )
        Api(api.http, None, api.tenant).refused("unauthenticated", "POST", "/v1/jobs", "not JSON")
        assert api.send("PUT", "/v1/jobs").headers["allow"] == "POST, GET"


@pytest.fixture
def certificate(tmp_path):
    files = "-keyout", tmp_path / "key.pem", "-out", tmp_path / "cert.pem"
    subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files]
    subprocess.run(command, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


def test_https_carries_a_job_and_in_open_mode_its_own_origin_is_the_https_one(sqlite_url, certificate):
    gateway = Gateway(sqlite_url, "--tls-cert", certificate[0], "--tls-key", certificate[1], root_key=None)
    with contextlib.closing(gateway.launch()):
        [url] = eventually(lambda: [line["url"] for line in gateway.log_lines() if "url" in line], seconds=90)
        trust = ssl.create_default_context(cafile=certificate[0])
        with httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=90) as http:
            api = Api(http, None, "shop")
            assert api.send("POST", "/v1/jobs", {"type": "t"}, {"Origin": url}).status_code == 201
            assert api.send("GET", "/v1/whoami", headers={"Origin": gateway.url}).status_code == 403
            assert http.get("/healthz", headers={"X-Big": "x" * 70_000}).status_code == 413
            assert api.settle("ack", api.reserve_one())["state"] == "succeeded"
            assert url.startswith("https://") and gateway.stop() == 0  # with an idle connection still open
        assert not [line for line in gateway.log_lines() if line["level"] == "error"]


def test_a_certificate_without_its_key_stops_start_up_with_one_line(sqlite_url, certificate):
    command = [sys.executable, "-m", "jobgate", "serve", "--port", str(free_port()), "--tls-cert", certificate[0]]
    done = subprocess.run(command, env=environment(database_url=sqlite_url), capture_output=True, text=True, timeout=60)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "--tls-key" in line


def test_processes_stop_when_their_supervisor_is_killed(sqlite_url, tmp_path):
    gateway = Gateway(sqlite_url, "--processes", "2")
    gateway.environment["TMPDIR"] = str(tmp_path)
    with gateway:
        eventually(lambda: gateway.log().count("Jobgate is ready") == 2, seconds=90)
        children = Path(f"/proc/{gateway.process.pid}/task/{gateway.process.pid}/children").read_text().split()
        os.kill(gateway.process.pid, signal.SIGKILL)
        eventually(lambda: not any(map(alive, children)), seconds=60)
        assert not list(tmp_path.glob("jobgate-metrics-*"))


def test_origins_are_read_as_people_paste_them(monkeypatch):
    monkeypatch.setenv("JOBGATE_CORS_ORIGINS", " https://Ops.Example.com:443/, http://localhost:5173 ,")
    assert load_settings().cors_origins == ("https://ops.example.com", "http://localhost:5173")
    for wrong in ("ops.example.com", "*", "https://*.example.com", "https://ops.example.com/page"):
        monkeypatch.setenv("JOBGATE_CORS_ORIGINS", wrong)
        with pytest.raises(StartupError, match="JOBGATE_CORS_ORIGINS must list origins"):
            load_settings()


@pytest.mark.parametrize(("root_key", "allowed"), [(ROOT_KEY, "https://ops.example"), (None, None)])
def test_an_origin_is_allowed_only_outside_open_mode(start_gateway, sqlite_url, root_key, allowed):
    api = start_gateway(sqlite_url, root_key=root_key, cors_origins="https://ops.example").api()
    for method, headers in (("GET", api.headers), ("OPTIONS", {"Access-Control-Request-Method": "GET"})):
        reply = api.http.request(method, "/v1/topology", headers=headers | {"Origin": "https://ops.example"})
        assert (reply.is_success, reply.headers.get("access-control-allow-origin")) == (bool(allowed), allowed)


def test_a_page_of_another_origin_can_read_a_tag_and_send_it_back(start_gateway, sqlite_url):
    api = start_gateway(sqlite_url, root_key=ROOT_KEY, cors_origins="https://ops.example").api()
    origin = {"Origin": "https://ops.example"}
    asked = {"Access-Control-Request-Method": "PATCH", "Access-Control-Request-Headers": "if-match,if-none-match"}
    assert api.http.options("/v1/queues/q", headers=origin | asked).is_success
    assert "ETag" in api.send("PATCH", "/v1/queues/q", {}, origin).headers["access-control-expose-headers"]
