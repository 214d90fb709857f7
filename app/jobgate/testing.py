"""A real gateway for your own tests. In `conftest.py`, write `pytest_plugins = ["jobgate.testing"]`."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from jobgate.client import Client

__all__ = ["TemporaryGateway", "jobgate_client", "jobgate_gateway", "temporary_gateway"]
_START_SECONDS = 90


@dataclass(frozen=True)
class TemporaryGateway:
    url: str
    key: str  # the root key


@contextmanager
def temporary_gateway(**settings: object) -> Iterator[TemporaryGateway]:
    """Runs `jobgate serve` on a temporary SQLite file. `max_payload_bytes=9` sets JOBGATE_MAX_PAYLOAD_BYTES."""
    with tempfile.TemporaryDirectory(prefix="jobgate-") as folder:
        # None of the developer's own settings apply, so a test can never reach a real database, Redis or webhook.
        environment = {name: v for name, v in os.environ.items() if not name.upper().startswith(("JOBGATE_", "OTEL_"))}
        settings = {"database_url": f"sqlite:///{folder}/jobgate.db", "root_key": secrets.token_urlsafe(24)} | settings
        environment |= {f"JOBGATE_{name.upper()}": str(value) for name, value in settings.items()}
        log, command = Path(folder, "log"), [sys.executable, "-m", "jobgate", "serve", "--port", "0"]
        with log.open("wb") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process:
            try:
                yield TemporaryGateway(_url_when_ready(process, log), str(settings["root_key"]))
            finally:
                process.kill()  # its file is about to be deleted


def _url_when_ready(process: "subprocess.Popen[bytes]", log: Path) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        for line in log.read_text(errors="replace").split("\n")[:-1]:
            if line.startswith("{") and (entry := json.loads(line))["event"] == "Jobgate is ready":
                return str(entry["url"])
        time.sleep(0.02)
    raise RuntimeError(f"The gateway did not start:\n{log.read_text(errors='replace')}")


@pytest.fixture(scope="session")
def jobgate_gateway() -> Iterator[TemporaryGateway]:
    """One gateway for the whole run."""
    with temporary_gateway() as gateway:
        yield gateway


@pytest.fixture
def jobgate_client(jobgate_gateway: TemporaryGateway, monkeypatch: pytest.MonkeyPatch) -> Iterator[Client]:
    """A client in an empty tenant. Clients, workers and commands that the test starts use that tenant too."""
    monkeypatch.setenv("JOBGATE_URL", jobgate_gateway.url)
    monkeypatch.setenv("JOBGATE_KEY", jobgate_gateway.key)
    monkeypatch.setenv("JOBGATE_TENANT", f"test-{secrets.token_hex(6)}")
    with Client() as client:
        yield client
