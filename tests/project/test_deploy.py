"""What can be checked of the deploy files without a container engine or an init system."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from jobgate.service.settings import Settings
from tests.support.api import ROOT, Api
from tests.support.processes import Server, eventually, program


class Nginx(Server):
    def __init__(self, gateway_port):
        self.binary = program("nginx", "nginx-light")
        super().__init__()
        location = (ROOT / "deploy/nginx.conf").read_text().replace("7470", str(gateway_port))
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        server = f"server {{ listen 127.0.0.1:{self.port};\n{location}}}"
        (self.folder / "nginx.conf").write_text(
            f"daemon off; pid pid; events {{}} http {{ access_log off; {folders} {server} }}"
        )

    def command(self):
        return [self.binary, "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]


@pytest.mark.engines("sqlite")
def test_long_polls_and_pages_work_behind_nginx_under_a_prefix(gateway, api):
    with (
        Nginx(gateway.port) as nginx,
        httpx.Client(base_url=f"http://127.0.0.1:{nginx.port}/jobgate", timeout=90) as http,
    ):
        proxied = Api(http, api.key, api.tenant)
        longest = proxied.park("idle", wait_seconds=60)
        with contextlib.suppress(httpx.ReadTimeout):
            poll = {"queues": ["default"], "wait_seconds": 60, "worker_id": "gone"}
            http.post("/v1/reserve", json=poll, headers=api.headers, timeout=2)
        eventually(lambda: "gone" in api.worker_ids())
        reply = proxied.send("POST", "/v1/jobs", {"type": "t", "payload": "x" * 1_048_000})
        assert proxied.reserve_one(wait_seconds=20)["attempt"] == 1
        assert (
            httpx.get(reply.url.join(reply.headers["location"]), headers=api.headers).json()["id"] == reply.json()["id"]
        )
        page = http.get("/ui", follow_redirects=True)
        assert (page.status_code, page.url.path) == (200, "/jobgate/ui/")
        assert longest.result() == []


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


def test_the_manual_has_every_setting_and_no_broken_link():
    manual = (ROOT / "docs/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`JOBGATE_{name.upper()}`" not in manual] == []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_each_test_that_the_guarantees_name_exists():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert named and [name for name in named if f"def {name}(" not in tests] == []
