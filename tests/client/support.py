"""Fixtures for the tests of the library and of the command line."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from jobgate.client import Client
from tests.support.api import in_background
from tests.support.processes import eventually

# The library and the commands speak only HTTP, so one engine behind the gateway is enough.
one_engine = pytest.mark.engines("sqlite")
AWKWARD = '{"zz":9007199254740993, "a":[18446744073709551617,1.0,-0.0,1E400,0.10000000000000000001],"s":"\\u0000é"}'
JOBGATE = (sys.executable, "-m", "jobgate")


@pytest.fixture
def connected(api, monkeypatch):
    """Points this process and its children at the test's tenant."""
    for name, value in {"URL": api.url, "KEY": api.key, "TENANT": api.tenant}.items():
        monkeypatch.setenv(f"JOBGATE_{name}", value)


@pytest.fixture
def client(connected):
    with Client() as client:
        yield client


@pytest.fixture
def spawn(tmp_path):
    """Starts a program in `tmp_path`. Its process group ends with the test."""
    started = []

    def start(*command, cwd=tmp_path, **environment):
        pipe = subprocess.PIPE
        options = {"stdout": pipe, "stderr": pipe, "text": True, "start_new_session": True}
        started.append(subprocess.Popen(command, cwd=cwd, env=os.environ | environment, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()
        process.stderr.close()


def finish(process, code=0):
    out, err = process.communicate(timeout=90)
    assert process.returncode == code, out + err
    return out, err


@contextlib.contextmanager
def running(worker, **options):
    """Runs a worker in a thread, and stops it at the end of the block."""
    run = in_background(lambda: worker.run(**options))
    try:
        yield run
    finally:
        eventually(lambda: worker.stop() or run.done(), seconds=60)
    run.result()


def enqueue_text(api, payload, fields='"type":"t"'):
    return api.post("/v1/jobs", f'{{{fields},"payload":{payload}}}')["id"]


@pytest.fixture
def middleman(gateway):
    """Passes calls to the gateway and notes their paths. A reply is lost if `loses(path)`, asked once it has come."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            reply = http.request(self.command, self.path, content=body, headers=dict(self.headers))
            server.paths.append(self.path)
            if not server.loses(self.path):
                with contextlib.suppress(ConnectionError):
                    self.send_response(reply.status_code)
                    self.end_headers()
                    self.wfile.write(reply.content)

        do_GET = do_POST = do_DELETE = forward

        def log_message(self, *_):
            pass

    http = httpx.Client(base_url=gateway.url, timeout=60, trust_env=False)
    with http, ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        server.url, server.paths, server.loses = f"http://127.0.0.1:{server.server_port}", [], lambda path: False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stopping():
    """A gateway refuses calls only for the last second of its life, so the server at this URL gives its answer."""
    refusal = {"code": "shutting_down", "detail": "This gateway is shutting down. Nothing was done; try again."}

    class Stopping(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(503)
            self.end_headers()
            self.wfile.write(json.dumps(refusal).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Stopping) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
