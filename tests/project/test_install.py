"""The product as a stranger gets it: from a wheel, and from the README's first screen."""

import re
import subprocess
import sys

import pytest

from tests.support.api import ROOT
from tests.support.gateway import Gateway
from tests.support.processes import program


@pytest.mark.timeout(900)
def test_a_wheel_in_a_clean_environment_migrates_serves_the_dashboard_and_carries_a_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    python, [wheel] = tmp_path / "venv/bin/python", tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "--python", python, "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel], check=True
    )
    monkeypatch.setattr(sys, "executable", str(python))
    with Gateway(None) as gateway:
        api = gateway.api()
        api.put("/v1/types/t/versions/1", {"schema": {"type": "null"}})
        api.enqueue()
        assert api.settle("ack", api.reserve_one())["state"] == "succeeded"
        page = api.http.get("/ui/").text
        assert (files := re.findall(r'(?:src|href)="([\w./-]+\.(?:js|css))"', page))
        assert all(api.http.get(f"/ui/{name}").is_success for name in files)
        assert api.get("/openapi.json")["info"]["title"] == "Jobgate"
    assert (tmp_path / "jobgate.db").exists()


def without_chance(text):
    """Ids, tokens and times differ in every run."""
    return re.sub(r"[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.]+Z", "...", text)


def test_the_readmes_example_prints_what_the_readme_shows(start_gateway, sqlite_url, tmp_path):
    program("curl")
    gateway = start_gateway(sqlite_url, root_key=None)
    lines = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1].splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ ")).replace("7470", str(gateway.port))
    shown = "".join(line for line in lines if not line.startswith("$ "))
    printed = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert without_chance(printed.stdout.replace("\n", "")) == without_chance(shown)
