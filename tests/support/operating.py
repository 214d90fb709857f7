"""Steps that the tests of operators' calls and of flow control share."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.api import in_background


def moment(seconds_from_now):
    return (datetime.now(UTC) + timedelta(seconds=seconds_from_now)).isoformat()


def ids_of(jobs):
    return [job["id"] for job in jobs]


def fail_ready(api, queue="default", error="boom"):
    """Fails for good every job that is ready."""
    while jobs := api.reserve(queue, max_jobs=1000, worker_id="failer"):
        items = [{"id": j["id"], "lease_token": j["lease_token"], "permanent": True, "error": error} for j in jobs]
        assert all(item["ok"] for item in api.post("/v1/settle", {"fail": items})["fail"])
    api.delete("/v1/workers/failer")


def failed_jobs(api, count, error="boom", **fields):
    ids = api.enqueue_many([fields] * count)
    fail_ready(api, fields.get("queue", "default"), error)
    return ids


def failed_job(api, error="boom", **fields):
    return failed_jobs(api, 1, error, **fields)[0]


def pages(api, path, things, **query):
    found, cursor = [], None
    while True:
        page = api.get(path, **query, **({"cursor": cursor} if cursor else {}))
        found.append(page[things])
        if not (cursor := page["next_cursor"]):
            return found


def follow(api, verb, body):
    """Every reply of a bulk call, following its cursor to the end."""
    replies = [api.post(f"/v1/jobs/{verb}", body)]
    while cursor := replies[-1]["next_cursor"]:
        replies.append(api.post(f"/v1/jobs/{verb}", body | {"cursor": cursor}))
    return replies


def events(api, kind):
    return [event for event in api.get("/v1/events", limit=1000, order="newest")["events"] if event["kind"] == kind]


def pointers(problem):
    return [error["pointer"] for error in problem["errors"]]


def versions(api, type_name):
    return {entry["version"]: entry for entry in api.get(f"/v1/types/{type_name}", fresh=True)["versions"]}


def heartbeat(api, worker_id, *queues, reads=None, **fields):
    """`reads` gives the versions of each type that the worker accepts; an empty list means all."""
    if reads is not None:
        fields["accepts"] = [{"type": name, "versions": numbers} for name, numbers in reads.items()]
    api.put(f"/v1/workers/{worker_id}", {"queues": queues or ["default"], **fields})


def at_once(*calls):
    """Starts the calls together, and returns their results."""
    start = threading.Barrier(len(calls))
    return [
        future.result() for future in [in_background(lambda call=call: (start.wait(), call())[1]) for call in calls]
    ]


class Received(NamedTuple):
    headers: dict
    body: bytes
    status: int | None

    @property
    def message(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Keeps what it is sent on a loopback port. It answers with each of `statuses`, then 200; None never answers."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.statuses, self.received, self.closing = list(statuses), [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def delivered(self, kind):
        return [item.message for item in self.received if item.status == 200 and item.message["type"] == kind]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.received.append(Received(dict(self.headers), body, status))
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST

    def log_message(self, *_):
        pass
