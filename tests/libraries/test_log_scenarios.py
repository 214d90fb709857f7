"""The scenarios of a job's log, for the workers and clients of all three libraries side by side."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from jobgate.client import Client
from tests.client.support import one_engine
from tests.libraries.test_scenarios import LIBRARIES, outcome, wait_for_renewals
from tests.support.processes import eventually

pytestmark = one_engine


def lines(api, job_id):
    with Client(api.url, api.key, tenant=api.tenant) as client:
        return [(one.attempt, one.level, one.message) for one in client.history(job_id) if one.kind == "log"]


def enqueue_logging_jobs(api):
    for library in LIBRARIES:
        api.configure(library, retry={"initial_seconds": 0.05})
    return {library: api.enqueue("log", queue=library) for library in LIBRARIES}


def peak_megabytes(worker):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())[1]) / 1024


def test_any_line_arrives_once_while_its_job_runs_or_with_its_settlement(api, start_worker):
    ids = enqueue_logging_jobs(api)
    workers = {library: start_worker(library) for library in LIBRARIES}
    for library, job_id in ids.items():
        eventually(lambda job_id=job_id: len(lines(api, job_id)) == 4, 60, every=0.1)
        workers[library].proceed()
        assert outcome(api, job_id) == ("succeeded", 2, ["Flake"], "logged"), library
        first, odd, long, unprintable, *rest = lines(api, job_id)
        assert (first, long) == ((1, "warning", "attempt 1"), (1, "info", "é" * 2048)), library
        assert odd[1] == "info" and re.fullmatch("Zoë .? \ufffd", odd[2]), library
        assert unprintable[1] == "debug" and unprintable[2].endswith("could not be turned into text."), library
        assert rest == [(1, "error", "giving up"), (2, "warning", "attempt 2")], library


def test_a_flood_keeps_its_start_and_its_end_in_bounded_memory(api, start_worker):
    count = 30_000  # 120 MB
    workers = {library: start_worker(library) for library in LIBRARIES}
    for library, worker in workers.items():
        assert outcome(api, api.enqueue("flood", queue=library, payload=1))[0] == "succeeded"
        before, job_id = peak_megabytes(worker), api.enqueue("flood", queue=library, payload=count)
        assert outcome(api, job_id) == ("succeeded", 1, [], "flooded"), library
        assert peak_megabytes(worker) - before < 100, library
        numbers = [int(message.split()[0]) for _, _, message in lines(api, job_id)]
        assert numbers == [*range(1, 101), *range(count - 899, count + 1)], library
        assert api.get(f"/v1/jobs/{job_id}/history", limit=1)["dropped"] == count - 1000, library


def test_a_log_that_a_proxy_refuses_costs_no_lease_and_no_settlement(api, gateway, start_worker):
    class RefusesLogs(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            refused = httpx.Response(413) if b'"log":' in body else None
            reply = refused or http.post(self.path, content=body, headers=dict(self.headers))
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    ids = enqueue_logging_jobs(api)
    http = httpx.Client(base_url=gateway.url, timeout=60, trust_env=False)
    with http, ThreadingHTTPServer(("127.0.0.1", 0), RefusesLogs) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        workers = {library: start_worker(library, lease_seconds=3, JOBGATE_URL=url) for library in LIBRARIES}
        for job_id in ids.values():
            api.wait_for(job_id, "reserved")
        wait_for_renewals(api, ids.values(), 1)
        for library, job_id in ids.items():
            workers[library].proceed()
            assert outcome(api, job_id) == ("succeeded", 2, ["Flake"], "logged"), library
            assert lines(api, job_id) == [], library
        server.shutdown()


def test_a_client_follows_a_history_until_the_job_has_finished(api, start_worker):
    followed = api.enqueue()
    job = api.reserve_one(lease_seconds=600)
    api.settle("extend", job, log=[{"n": 1, "message": "one"}])
    ids = {library: api.enqueue("follow", queue=library, payload=followed) for library in LIBRARIES}
    for worker in [start_worker(library) for library in LIBRARIES]:
        worker.wait_for_note("log")
    api.settle("ack", job, log=[{"n": 2, "message": "two"}])
    seen = {"followed": ["enqueued", "started", "one", "two", "succeeded"], "read": 5}
    for library, job_id in ids.items():
        assert outcome(api, job_id) == ("succeeded", 1, [], seen), library
