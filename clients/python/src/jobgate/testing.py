"""A real gateway for your own tests. In `conftest.py`, write `pytest_plugins = ["jobgate.testing"]`."""

import json
import math
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter

from jobgate.client import ApiError, BatchJob, Client, Context, Job
from jobgate.installation import throwaway_gateway
from jobgate.transport.calls import Gateways
from jobgate.transport.raw_json import dumps
from jobgate.wire.workflows import WorkflowResult
from jobgate.worker_runtime.batches.leased_batch import Verdict
from jobgate.worker_runtime.durable import SKIP, SLEEP, WAIT, Durable
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.log_lines import level_name, message_text

__all__ = [
    "FakeBatchJob", "FakeContext", "TemporaryGateway", "empty_tenant", "enqueued", "skip_delays",
    "temporary_gateway",
]  # fmt: skip
T = TypeVar("T")
_START_SECONDS = 90
_temporary_urls: set[str] = set()
_earlier_tenants: set[str] = set()


@dataclass(frozen=True)
class TemporaryGateway:
    url: str
    key: str  # the root key


@contextmanager
def temporary_gateway(**settings: object) -> Iterator[TemporaryGateway]:
    """Runs `jobgate serve` on a temporary SQLite file. `max_payload_bytes=9` sets JOBGATE_MAX_PAYLOAD_BYTES."""
    serve, environment = throwaway_gateway()
    with tempfile.TemporaryDirectory(prefix="jobgate-") as folder:
        settings = {"database_url": f"sqlite:///{folder}/jobgate.db", "root_key": secrets.token_urlsafe(24)} | settings
        environment |= {f"JOBGATE_{name.upper()}": str(value) for name, value in settings.items()}
        log, command = Path(folder, "log"), [*serve, "--port", "0"]
        with log.open("wb") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process:
            try:
                _temporary_urls.add(url := _url_when_ready(process, log))
                yield TemporaryGateway(url, str(settings["root_key"]))
                _temporary_urls.discard(url)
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


@contextmanager
def empty_tenant(gateway: TemporaryGateway) -> Iterator[Client]:
    """A client in an empty tenant. Every other client, worker and command uses that tenant too during the block."""
    tenant = f"test-{secrets.token_hex(6)}"
    variables = {"JOBGATE_URL": gateway.url, "JOBGATE_KEY": gateway.key, "JOBGATE_TENANT": tenant}
    earlier, redirect = {name: os.environ.get(name) for name in variables}, Gateways.redirect
    os.environ.update(variables)
    Gateways.redirect = partial(_redirect, gateway, tenant)
    try:
        with Client() as client:
            yield client
    finally:
        _earlier_tenants.add(tenant)
        Gateways.redirect = redirect
        for name, value in earlier.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


if find_spec("pytest"):  # the rest also serves unittest and `manage.py test`
    import pytest

    __all__ += ["jobgate_client", "jobgate_gateway"]

    @pytest.fixture(scope="session")
    def jobgate_gateway() -> Iterator[TemporaryGateway]:
        """One gateway for the whole run."""
        with temporary_gateway() as gateway:
            yield gateway

    @pytest.fixture
    def jobgate_client(jobgate_gateway: TemporaryGateway) -> Iterator[Client]:
        """An `empty_tenant` for the test."""
        with empty_tenant(jobgate_gateway) as client:
            yield client


def _redirect(gateway: TemporaryGateway, tenant: str, asked: Gateways) -> Gateways:
    urls = list(map(str, asked.urls))
    if not _temporary_urls.issuperset(urls):
        return Gateways(gateway.url, gateway.key, tenant, asked.timeout, asked.retry_seconds)
    if asked.tenant in _earlier_tenants and not asked.given_tenant:  # the application made it in an earlier test
        return Gateways(urls, asked.given_key, tenant, asked.timeout, asked.retry_seconds)
    return asked


@overload
def enqueued(client: Client) -> list[Job]: ...
@overload
def enqueued(client: Client, job_class: type[T]) -> list[T]: ...
def enqueued(client: Client, job_class: Any = None) -> list[Any]:
    """The tenant's jobs in every state, oldest first. With a job class, those of its type and version, as instances."""
    query = {"include": "payload"}
    if job_class:
        query |= {"type": job_class.__jobgate__.type, "version": job_class.__jobgate__.version}
    jobs = sorted(_listed(client, query), key=lambda job: job.id)
    if job_class is None:
        return jobs
    read = TypeAdapter(job_class).validate_json
    return [read(dumps(job.payload), by_alias=True, by_name=True) for job in jobs]


def _listed(client: Client, query: Mapping[str, object]) -> Iterator[Job]:
    query = {**query, "limit": 1000}
    while True:
        page = client.request("GET", "/v1/jobs", query=query)
        yield from map(Job.model_validate, page["jobs"])
        if page["next_cursor"] is None:
            return
        query["cursor"] = page["next_cursor"]


def skip_delays(client: Client) -> int:
    """Makes every delayed job ready now, and returns how many. A `sleep` is then over, and a `wait_for` times out."""
    for job in _listed(client, {"state": "delayed", "retrying": False}):
        if job.started_at:  # its handler may have saved a deadline, and would go back to sleep until then
            seconds = math.ceil((job.run_at - job.started_at).total_seconds())
            with suppress(ApiError):  # it has finished meanwhile, or has no room for another signal
                client.signal(job.id, SKIP + secrets.token_hex(4), seconds)
    body, count = {"filter": {"state": ["delayed"]}, "all": True}, 0
    while True:
        reply = client.request("POST", "/v1/jobs/retry", body)
        count += int(reply["affected"])
        if reply["next_cursor"] is None:
            return count
        body["cursor"] = reply["next_cursor"]


def _as_texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: TypeAdapter(object).dump_json(value, by_alias=True).decode() for name, value in values.items()}


class _WithoutWaiting(Durable):
    def __init__(self, held: LeasedJob, checkpoints: Mapping[str, object], signals: Mapping[str, object]) -> None:
        super().__init__(held)
        self.checkpoints = _as_texts(checkpoints)
        self.signals = _as_texts(signals)
        self.slept: dict[str, float] = {}

    def sleep(self, name: str, seconds: float) -> None:
        self.claim_timer(SLEEP, name, seconds)
        self.slept[name] = seconds

    def wait(self, name: str, seconds: float) -> str | None:
        self.claim_timer(WAIT, name, seconds)
        return self.signals.get(name)


class FakeContext(Context):
    """For calling a handler directly. `reports` lists what it gave to `progress`, and `logs` each level and message.

    With `step`, the job is in a workflow, and `results` has what the jobs of each earlier step returned.
    `sleep` returns at once and is noted in `slept`. `wait_for` gives a value of `signals`, or times out at once.
    """

    def __init__(
        self,
        *,
        id: str = "test-job",
        queue: str = "default",
        type: str = "test",
        version: int = 1,
        metadata: Mapping[str, Any] | None = None,
        attempt: int = 1,
        max_attempts: int = 25,
        group: str | None = None,
        timeout_seconds: float | None = None,
        cancelled: bool = False,
        step: str | None = None,
        results: Mapping[str, Sequence[object]] | None = None,
        checkpoints: Mapping[str, object] | None = None,
        signals: Mapping[str, object] | None = None,
    ) -> None:
        fields = {"id": id, "queue": queue, "type": type, "version": version, "group": group, "attempt": attempt}
        fields |= {"lease_token": "test", "max_attempts": max_attempts, "metadata": dumps(dict(metadata or {}))}
        created_at, workflow = datetime.now(UTC).isoformat(), step and {"id": "test-workflow", "step": step}
        rest = {"created_at": created_at, "workflow": workflow, "timeout_seconds": timeout_seconds}
        Context.__init__(self, LeasedJob({**fields, **rest}, cancelled=cancelled))
        self._results = results or {}
        self._held.durable = durable = _WithoutWaiting(self._held, checkpoints or {}, signals or {})
        self.slept = durable.slept
        self.reports: list[object] = []
        self.logs: list[tuple[str, str]] = []

    def log(self, message: object, level: str | int = "info") -> None:
        self.logs.append((level_name(level), message_text(message)))

    def progress(self, value: object) -> None:
        super().progress(value)
        self.reports.append(value)

    @property
    def added(self) -> dict[str, list[dict[str, Any]]]:
        """What the handler gave to `add`, by step, with each job as the JSON object that would be sent."""
        return {step: json.loads(dumps(jobs)) for step, jobs in (self._held.follow_ups or {}).items() if step}

    def results(self, step: str) -> list[WorkflowResult]:
        self._workflow()
        return [
            each
            if isinstance(each, WorkflowResult)
            else WorkflowResult(id=f"test-{step}-{number}", step=step, state="succeeded", result=each, error_code=None)
            for number, each in enumerate(self._results[step])
        ]


class FakeBatchJob(FakeContext, BatchJob[T]):
    """For calling a batch handler directly. It takes the options of `FakeContext`. `verdict` has its outcome."""

    def __init__(self, payload: T, **options: Any) -> None:
        super().__init__(**options)
        self.payload = payload
        self.verdict = self._verdict = Verdict()
