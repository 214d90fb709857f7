"""What can be checked of the deploy files without a container engine or an init system."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.api import ROOT, Api, openapi
from tests.support.processes import Server, eventually, program


class Nginx(Server):
    """A site that has a rule of its own for scripts and styles, as most have, and includes our file."""

    def __init__(self, gateway_port, location=None):
        self.binary = program("nginx", "nginx-light")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        location = (location or (ROOT / "deploy/nginx.conf").read_text()).replace("7470", str(gateway_port))
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        # With so short a limit around it, a poll of a second shows that our file's own limit is the one in force.
        site = r"proxy_read_timeout 200ms; location ~* \.(js|css)$ { expires 7d; }"
        server = f"server {{ listen 127.0.0.1:{self.port}; {site}\n{location}}}"
        (self.folder / "nginx.conf").write_text(
            f"daemon off; pid pid; events {{}} http {{ access_log off; {folders} {server} }}"
        )

    def command(self):
        return [self.binary, "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]


@pytest.fixture
def proxied(gateway, api):
    with Nginx(gateway.port) as nginx, httpx.Client(base_url=f"{nginx.url}/jobgate", timeout=30) as http:
        yield Api(http, api.key, api.tenant)


@pytest.mark.engines("sqlite")
def test_nginx_waits_longer_than_the_longest_poll(proxied):
    assert proxied.reserve(wait_seconds=1) == []
    [limit] = re.findall(r"^ *proxy_read_timeout (\d+)s;", (ROOT / "deploy/nginx.conf").read_text(), re.MULTILINE)
    assert int(limit) > openapi()["components"]["schemas"]["Reserve"]["properties"]["wait_seconds"]["maximum"]


@pytest.mark.engines("sqlite")
def test_behind_nginx_a_large_job_passes_and_a_worker_that_hung_up_does_not_get_it(proxied):
    with pytest.raises(httpx.ReadTimeout):
        poll = {"queues": ["default"], "wait_seconds": 60, "worker_id": "gone"}
        proxied.http.post("/v1/reserve", json=poll, headers=proxied.headers, timeout=1)
    eventually(lambda: "gone" in proxied.worker_ids())
    proxied.enqueue(payload="x" * 1_048_000, metadata={"past nginx's own limit of 1 MiB": "x" * 1000})
    assert proxied.reserve_one(wait_seconds=20)["attempt"] == 1


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("path", ["/ui", "/docs"])
def test_a_pages_files_pass_beside_the_sites_own_rule_for_scripts(proxied, path):
    page = proxied.http.get(path, follow_redirects=True)
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
    assert {Path(file).suffix for file in files} == {".js", ".css"}
    assert {file: proxied.http.get(page.url.join(file)).status_code for file in files} == dict.fromkeys(files, 200)


@pytest.mark.engines("sqlite")
def test_addresses_hold_when_a_load_balancer_before_nginx_has_tls_and_another_port(proxied):
    outside = "https://shop.example:8443"

    def leads_to(reply):
        return httpx.URL(outside + reply.url.path).join(reply.headers["location"])

    host = {"Host": "shop.example:8443"}
    enqueued = proxied.send("POST", "/v1/jobs", {"type": "t"}, host)
    assert leads_to(enqueued) == f"{outside}/jobgate/v1/jobs/{enqueued.json()['id']}"
    assert leads_to(proxied.http.get("/ui", headers=host)) == f"{outside}/jobgate/ui/"
    assert leads_to(proxied.http.get(proxied.url, headers=host)) == f"{outside}/jobgate/"


def test_the_systemd_units_verify_under_the_names_that_topology_prints(tmp_path, start_gateway, sqlite_url):
    analyze = program("systemd-analyze", "systemd")
    api = start_gateway(sqlite_url).api("shop")
    api.enqueue(queue="mail.eu")
    unit = api.get("/v1/topology", fresh="true")["queues"][0]["slots"][0]["systemd_unit"]
    for file in (ROOT / "deploy/systemd").iterdir():
        (tmp_path / file.name).write_text(
            file.read_text().replace("/opt/jobgate/bin", str(Path(sys.executable).parent))
        )
    done = subprocess.run(
        [analyze, "verify", tmp_path / "jobgate.service", tmp_path / unit], capture_output=True, text=True
    )
    assert (done.returncode, [line for line in done.stderr.splitlines() if "jobgate" in line]) == (0, [])
