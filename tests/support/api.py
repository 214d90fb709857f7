"""Calling a gateway in tests. Every reply is checked against the OpenAPI document, and none may be a 500."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import jsonschema_rs

from tests.support.processes import eventually

ROOT = Path(__file__).parents[2]
_threads = ThreadPoolExecutor(300)


@cache
def openapi():
    return json.loads((ROOT / "openapi/openapi.json").read_text())


@cache
def _validator(path, method, status):
    described = openapi()["paths"][path][method]["responses"].get(str(status))
    assert described, f"{method} {path} answered {status}, which the OpenAPI document does not list"
    for media_type, content in described.get("content", {}).items():
        components = json.loads(json.dumps(openapi()["components"]))
        for name, schema in components["schemas"].items():
            if name != "Event":
                schema.setdefault("additionalProperties", False)  # a field that is not documented is drift too
        return media_type, jsonschema_rs.validator_for(content["schema"] | {"components": components})
    return None, None


@cache
def _routes():
    paths = sorted(openapi()["paths"], key=lambda path: "{" in path)
    return [(path, re.compile(re.sub(r"\{\w+\}", "[^/]+", path))) for path in paths]


def check_against_openapi(reply):
    assert reply.status_code != 500, reply.text
    method, sent = reply.request.method.lower(), reply.request.url.raw_path.partition(b"?")[0].decode()
    path = next((p for p, pattern in _routes() if pattern.fullmatch(sent) and method in openapi()["paths"][p]), None)
    media_type, validator = _validator(path, method, reply.status_code) if path else (None, None)
    if validator and "json" in media_type:
        assert reply.headers["content-type"] == media_type
        validator.validate(json.loads(reply.content, parse_int=lambda digits: int(digits[:4000])))


class Api:
    """`get`, `post` and the like expect success and return the JSON; `send` returns the reply as it is."""

    def __init__(self, http, key, tenant):
        self.http, self.key, self.tenant = http, key, tenant
        self.url = str(http.base_url).rstrip("/")
        self.headers = {"Jobgate-Tenant": tenant} | ({"Authorization": f"Bearer {key}"} if key else {})

    def send(self, method, path, body=None, headers=None, **query):
        """`body` is sent as it is if it is text or bytes, and otherwise as JSON."""
        content = body if body is None or isinstance(body, str | bytes) else json.dumps(body)
        headers = self.headers | (headers or {})
        reply = self.http.request(method, path, content=content, headers=headers, params=query or None)
        check_against_openapi(reply)
        return reply

    def call(self, method, path, body=None, **query):
        reply = self.send(method, path, body, **query)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def refused(self, code, method, path, body=None, **query):
        """Expects that error code, and returns the problem document."""
        reply = self.send(method, path, body, **query)
        assert not reply.is_success and reply.json()["code"] == code, reply.text[:2000]
        return reply.json()

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def post(self, path, body=None, **query):
        return self.call("POST", path, body, **query)

    def put(self, path, body=None):
        return self.call("PUT", path, body)

    def patch(self, path, body=None):
        return self.call("PATCH", path, body)

    def delete(self, path, **query):
        return self.call("DELETE", path, **query)

    def with_key(self, *scopes, queues=None, name="test"):
        return Api(
            self.http, self.post("/v1/keys", {"name": name, "scopes": scopes, "queues": queues})["key"], self.tenant
        )

    def enqueue(self, type="t", **fields):
        """Returns the job's id."""
        return self.post("/v1/jobs", {"type": type, **fields})["id"]

    def enqueue_many(self, jobs):
        """Takes a count, or each job's fields. Returns the ids."""
        jobs = [{"type": "t", **job} for job in ([{}] * jobs if isinstance(jobs, int) else jobs)]
        batches = (jobs[start : start + 1000] for start in range(0, len(jobs), 1000))
        return [job["id"] for batch in batches for job in self.post("/v1/jobs/batch", {"jobs": batch})["jobs"]]

    def reserve(self, *queues, **fields):
        return self.post("/v1/reserve", {"queues": queues or ["default"], **fields})["jobs"]

    def reserve_one(self, *queues, **fields):
        [job] = self.reserve(*queues, **fields)
        return job

    def park(self, *queues, **fields):
        """Starts a long poll, and returns a future of its jobs once the gateway has it."""
        fields = {"wait_seconds": 20, "worker_id": f"parked-{uuid.uuid4().hex}"} | fields
        future = in_background(lambda: self.reserve(*queues, **fields))
        eventually(lambda: future.done() or fields["worker_id"] in self.worker_ids())
        return future

    def worker_ids(self):
        return [worker["id"] for worker in self.get("/v1/workers", limit=1000)["workers"]]

    def settle(self, verb, job, **fields):
        return self.post(f"/v1/jobs/{job['id']}/{verb}", {"lease_token": job["lease_token"], **fields})

    def lost(self, verb, job, **fields):
        """Expects the settlement to be refused with lease_lost."""
        self.refused(
            "lease_lost", "POST", f"/v1/jobs/{job['id']}/{verb}", {"lease_token": job["lease_token"], **fields}
        )

    def job(self, job_id):
        return self.get(f"/v1/jobs/{job_id}")

    def state(self, job_id):
        return self.job(job_id)["state"]

    def wait_for(self, job_id, state):
        return eventually(lambda: (job := self.job(job_id))["state"] == state and job)

    def configure(self, queue="default", **settings):
        return self.patch(f"/v1/queues/{queue}", settings)

    def counts(self, queue="default"):
        """Without the zeros."""
        return {state: count for state, count in self.get(f"/v1/queues/{queue}")["counts"].items() if count}


def in_background(work):
    return _threads.submit(work)
