"""A gateway with no root key serves only its own machine, and only until a key is set."""

import subprocess
import sys

import httpx
import pytest

from tests.project.test_deploy import Nginx
from tests.support.gateway import Gateway, environment
from tests.support.processes import eventually, free_port
from tests.support.servers import SQLite


@pytest.fixture(scope="module")
def open_gateway():
    with SQLite() as server, Gateway(server.new_database(), root_key=None) as gateway:
        yield gateway


def test_open_mode_needs_no_key_and_makes_none(open_gateway):
    api = open_gateway.api()
    api.enqueue()
    assert api.get("/v1/whoami")["open_mode"] and api.send("GET", "/metrics").is_success
    assert (
        "JOBGATE_ROOT_KEY" in api.refused("forbidden", "POST", "/v1/keys", {"name": "k", "scopes": ["admin"]})["detail"]
    )


def test_open_mode_serves_nothing_through_a_bare_proxy_pass(open_gateway):
    with Nginx(open_gateway.port, "location / { proxy_pass http://127.0.0.1:7470; }") as nginx:
        replies = [
            httpx.get(f"{nginx.url}/v1/jobs"),
            httpx.post(f"{nginx.url}/v1/jobs", json={"type": "t"}),
            httpx.post(nginx.url, data={"Action": "ListQueues"}),
        ]
    assert [(reply.status_code, "JOBGATE_ROOT_KEY" in reply.text) for reply in replies] == [(403, True)] * 3


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:{port}", "Origin": "http://localhost:{port}"}, 201),
        ({"Host": "[::1]:{port}"}, 201),
        ({"Origin": "http://127.0.0.1:{port}"}, 201),
        ({"Host": "jobs.example:{port}"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),
        ({"Origin": "https://jobs.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"Forwarded": "for=127.0.0.1"}, 403),
        ({"X-Real-IP": "127.0.0.1"}, 403),
        ({"X-Forwarded-Scheme": "https"}, 403),
        ({"Via": "1.1 proxy"}, 403),
    ],
)
def test_open_mode_serves_no_other_host_origin_or_proxy(open_gateway, headers, status):
    sent = {name: value.format(port=open_gateway.port) for name, value in headers.items()}
    assert open_gateway.api().send("POST", "/v1/jobs", {"type": "t"}, sent).status_code == status


def test_a_gateway_without_a_key_refuses_to_listen_beyond_loopback(sqlite_url):
    command = [sys.executable, "-m", "jobgate", "serve", "--host", "0.0.0.0", "--port", str(free_port())]
    done = subprocess.run(command, env=environment(database_url=sqlite_url), capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and "JOBGATE_ROOT_KEY" in done.stderr and "Traceback" not in done.stderr


def test_open_mode_ends_for_good_once_any_gateway_starts_with_a_root_key(start_gateway, sqlite_url):
    first = start_gateway(sqlite_url, root_key=None)
    anonymous = first.api()
    job_id = anonymous.enqueue()
    second = start_gateway(sqlite_url)
    key = second.api(anonymous.tenant).with_key("observe").key
    eventually(lambda: anonymous.send("GET", "/v1/whoami").status_code == 401)
    second.kill()
    first.kill()
    first.start()
    anonymous.refused("unauthenticated", "GET", "/v1/whoami")
    assert anonymous.send("GET", f"/v1/jobs/{job_id}", headers={"Authorization": f"Bearer {key}"}).is_success
