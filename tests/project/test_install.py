"""The product as a stranger gets it, from a wheel that is built from the sdist."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.api import ROOT
from tests.support.gateway import Gateway
from tests.support.installing import PIP, install


@pytest.mark.timeout(900)
def test_a_wheel_in_a_clean_environment_migrates_serves_the_dashboard_and_carries_a_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    builder = install(tmp_path / "builder", "hatchling")
    subprocess.run([builder, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path], cwd=ROOT, check=True)
    subprocess.run([*PIP, "wheel", "--no-deps", *tmp_path.glob("*.tar.gz")], check=True)
    python = install(tmp_path / "venv", "-c", ROOT / "constraints.txt", *tmp_path.glob("*.whl"))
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

    other_release = shutil.copytree(ROOT / "clients/python", tmp_path / "client")
    (other_release / "src/jobgate/version.py").write_text('__version__ = "99"')
    install(tmp_path / "venv", other_release)
    mixed = subprocess.run([python, "-m", "jobgate", "db", "upgrade"], capture_output=True, text=True)
    assert mixed.returncode == 1 and "pip uninstall jobgate jobgate-client" in mixed.stderr
