"""A worker's `/healthz` and `/readyz`."""

import os
import signal
import socket

import httpx
import pytest

from jobgate.client import JobgateError, Worker
from tests.client.support import JOBGATE, finish, middleman, one_engine, running  # noqa: F401
from tests.support.processes import eventually, free_port, probes

pytestmark = one_engine
TASKS = """
import os, time
from jobgate.client import Worker
from jobgate.worker_runtime import health

worker, health.STALL_SECONDS = Worker(health_port=int(os.environ["PORT"])), 1

@worker.handler("t")
async def block_the_loop(payload):
    while not os.path.exists("proceed"):
        time.sleep(0.02)
"""
WORKING, NOT_READY, STUCK = (200, 200), (200, 503), (503, 503)


def comes_to(port, state):
    eventually(lambda: probes(port) == state, seconds=60)


def test_a_worker_is_ready_while_a_gateway_answers_and_alive_throughout(connected, middleman):  # noqa: F811
    worker = Worker(url=middleman.url, health_port=(port := free_port()), wait_seconds=0.1)
    worker.handler("t")(lambda payload: None)
    middleman.loses = lambda path: True
    with running(worker):
        eventually(lambda: len(middleman.paths) > 1)
        assert probes(port) == NOT_READY
        middleman.loses = lambda path: False
        comes_to(port, WORKING)
        assert httpx.get(f"http://127.0.0.1:{port}/other", trust_env=False).status_code == 404
        middleman.loses = lambda path: True
        comes_to(port, NOT_READY)
    assert probes(port) is None


def test_one_stuck_process_of_several_fails_the_probes(connected, api, spawn, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    process = spawn(*JOBGATE, "work", "tasks", "--processes", "2", PORT=str(port := free_port()))
    try:
        comes_to(port, WORKING)
        api.enqueue()
        comes_to(port, STUCK)
    finally:
        (tmp_path / "proceed").touch()
    comes_to(port, WORKING)
    process.terminate()
    finish(process)


def test_a_worker_that_is_stopping_is_alive_and_not_ready(connected, api, spawn, tmp_path):
    program = "touch started; until [ -e proceed ]; do sleep 0.02; done"
    process = spawn(*JOBGATE, "work", "--exec", program, "--health-port", str(port := free_port()))
    api.enqueue()
    eventually((tmp_path / "started").exists, seconds=60)
    assert probes(port) == WORKING
    os.kill(process.pid, signal.SIGTERM)
    comes_to(port, NOT_READY)
    (tmp_path / "proceed").touch()
    finish(process)


def test_a_push_worker_with_a_wrong_url_is_not_ready(connected, spawn):
    closed, port = f"http://127.0.0.1:{free_port()}", free_port()
    environment = {"JOBGATE_URL": closed, "JOBGATE_PUSH_SECRET": "whsec_" + "a" * 32}
    process = spawn(*JOBGATE, "work", "--push", closed, "--health-port", str(port), **environment)
    assert "Trying again" in process.stderr.readline()
    assert probes(port) == NOT_READY


def test_a_port_that_cannot_be_used_is_named_and_no_job_is_taken(connected, api, spawn):
    job, worker = api.enqueue(), Worker()
    worker.handler("t")(lambda payload: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(JobgateError, match=f"health port {port} cannot be opened"):
            worker.run(health_port=port)
        _, log = finish(spawn(*JOBGATE, "work", "--exec", "true", "--processes", "2", "--health-port", str(port)), 1)
    assert f"health port {port} cannot be opened" in log
    with pytest.raises(ValueError, match="health_port must be a number"):
        worker.run(health_port="8080")
    assert api.state(job) == "ready"
