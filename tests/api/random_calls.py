"""A tenant that two teams share, and seeded random calls to every route, which aim at the things of either team.

One team has the queues `mine*`. All that the other team wrote says "private", and its queues are `theirs*`.
"""

import random
from typing import NamedTuple

from tests.support.operating import failed_job
from tests.support.processes import eventually

QUEUES = ["mine", "mine.dead", "mine.idle", "mine.new", "theirs", "theirs.idle", "theirs.new", "unowned.dead"]
NAMES = ["mine", "theirs", "new"]  # of schedules, producers and workers
TYPES = {"mine": "post", "theirs": "pay"}  # by the queue that each is routed to; a type belongs to the whole tenant
LATER = {"delay_seconds": 3600}
_LISTINGS = ("jobs", "limits", "workflows", "queues", "types", "schedules", "producers", "keys", "workers", "events")
# What time alone changes, or any call.
_MOVING = {"as_of", "oldest_ready_seconds", "last_seen_at", "last_used_at", "next_runs"}


class Request(NamedTuple):
    method: str
    path: str
    body: object
    query: dict

    def send(self, caller, headers=None):
        return caller.send(self.method, self.path, self.body, headers, **self.query)


class World:
    def __init__(self, api, seed):
        self.api, self.random = api, random.Random(seed)
        self.jobs, self.held, self.workflows = [], [], []
        self.mine = api.with_key("admin", queues=["mine*"])
        self.key_id = api.post("/v1/keys", {"name": "private", "scopes": ["observe"]})["id"]
        self._add_team(self.mine, "mine", "plain", "unowned.dead")
        self._add_team(api.with_key("admin", queues=["theirs*"]), "theirs", "private", "mine.dead")
        api.put("/v1/limits/new", {"concurrency": 99})
        self._add_shared_workflows()

    def _add_team(self, team, queue, word, dead_letter_queue):
        api, job = self.api, {"queue": queue, "payload": {"words": [word]}, "metadata": {"word": word}}
        api.configure(f"{queue}.idle")
        api.put(f"/v1/types/{TYPES[queue]}", {"title": "A title", "queue": queue})
        api.configure(queue, dead_letter_queue=dead_letter_queue)
        self.jobs.append(failed_job(api, queue=queue))
        api.configure(queue, dead_letter_queue=None)
        self.jobs.append(failed_job(api, {"code": word}, **job))
        self.jobs += team.enqueue_many([job] * 4 + [job | LATER] * 2)
        self.held += team.reserve(queue, max_jobs=3, worker_id=queue, instance=word, lease_seconds=600)
        team.put(f"/v1/producers/{queue}", {"queue": queue, "link": word})
        team.put(f"/v1/schedules/{queue}", {"cron": "@yearly", "job": job | {"type": "t"}})
        for jobs in ([], [job | LATER | {"type": "t"}]):
            self._submit(team, word, s={"open": True, "jobs": jobs})

    def _add_shared_workflows(self):
        """In each, a job of theirs waits for one of mine. In the first, that has failed."""
        for first, when in (({}, "succeeded"), (LATER, "finished")):
            later = {"after": ["s"], "when": when, "jobs": [{"type": "t", "queue": "theirs", "payload": "private"}]}
            self._submit(self.api, "private", s={"jobs": [{"type": "step", "queue": "mine"} | first]}, later=later)
        self.api.settle("fail", self.api.reserve_one("mine", accepts=[{"type": "step"}]), permanent=True)
        self.api.get(f"/v1/workflows/{self.workflows[-2]}", wait_seconds=30)

    def _submit(self, caller, name, **steps):
        made = caller.post("/v1/workflows", {"name": name, "steps": steps})
        self.workflows.append(made["id"])
        self.jobs += made["steps"]["s"]["job_ids"]

    def snapshot(self):
        """All that the root key can list, once the workflows have caught up with their jobs."""
        eventually(lambda: all(map(_is_at_rest, self._list("workflows"))))
        found = {things: self._list(things) for things in _LISTINGS}
        found["events"] = [event for event in found["events"] if "key_name" in event]
        return found | {"tenant": [self.api.get(f"/v1/tenants/{self.api.tenant}")]}

    def _list(self, things):
        query = {"limit": 1000} | {"jobs": {"include": "payload"}, "types": {"fresh": True}}.get(things, {})
        reply = self.api.http.get(f"/v1/{things}", params=query, headers=self.api.headers)
        return reply.json(object_hook=lambda fields: {k: v for k, v in fields.items() if k not in _MOVING})[things]

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, **fields):
        return {name: value for name, value in fields.items() if self.random.random() < 0.5}

    def queue(self):
        return self.pick("mine", "theirs", *QUEUES)

    def job(self):
        routed = self.pick({"type": "t", "queue": self.queue()}, {"type": self.pick(*TYPES.values())})
        return routed | {"payload": {"words": ["new"]}} | self.some(**LATER)

    def batch(self):
        return [self.job() for _ in range(self.pick(1, 2, 3))]

    def schedule(self):
        return {"cron": self.pick("@yearly", "0 0 2 2 *"), "job": self.job()} | self.some(paused=True)

    def settings(self):
        return self.some(max_attempts=self.pick(2, 3), dead_letter_queue=self.pick(None, self.queue()), concurrency=50)

    def bulk(self, *states):
        chosen = self.pick({}, {"queue": self.queue()}, {"ids": self.random.sample(self.jobs, 6)}, {"type": "step"})
        return {"all": True, "filter": chosen | self.some(state=[self.pick(*states)])}

    def settlements(self):
        verbs = self.random.sample(["ack", "fail", "release", "extend"], 2)
        return {verb: [self._lease(self.pick(*self.held)) | self._ending(verb)] for verb in verbs}

    def _lease(self, held):
        return {"id": held["id"], "lease_token": held["lease_token"]}

    def _ending(self, verb):
        return {"ack": self.some(enqueue=self.batch()), "fail": self.some(permanent=True) | LATER}.get(verb, {})

    def request(self, route):
        method, template = route.split()
        ids = self.workflows if "workflows" in template else self.jobs
        parts = {"id": self.pick(*ids), "queue": self.queue(), "key_id": self.key_id, "tenant": self.api.tenant}
        parts |= {"step": "s", "type": self.pick("t", *TYPES.values()), "version": self.pick(1, 2)}
        parts |= dict.fromkeys(("name", "worker_id", "group"), self.pick(*NAMES))
        body = BODIES[route](self) if method != "GET" else None
        if body is _SETTLEMENT:
            body = self._lease(self.pick(*self.held)) | self._ending(template.rpartition("/")[2])
            parts["id"] = body.pop("id")
        return Request(method, template.format(**parts), body, QUERIES.get(route, lambda _: {})(self))


def _is_at_rest(workflow):
    steps = workflow["steps"].values()

    def is_busy(step):
        return step["open"] or any(step["counts"][state] for state in ("delayed", "ready", "blocked", "reserved"))

    def has_caught_up(step):
        return is_busy(step) == (step["state"] in ("running", "blocked")) or step["counts"]["reserved"]

    return all(map(has_caught_up, steps)) and (workflow["finished_at"] is None) == any(map(is_busy, steps))


def _nothing(world):
    return None


def _migration(world):
    patch = world.pick([], [{"op": "add", "path": "/words/-", "value": "more"}], [{"op": "remove", "path": "/none"}])
    chosen = {"type": "t", "version": 1} | world.some(queue=world.queue())
    return {"filter": chosen, "to": {"version": world.pick(1, 2)} | world.some(type="post"), "patch": patch}


def _config(world):
    queues = [{"name": world.queue(), "body": world.settings()}]
    return {"queues": queues, "schedules": [{"name": world.pick(*NAMES), "body": world.schedule()}]}


_SETTLEMENT = object()
BODIES = {
    "PATCH /v1/tenants/{tenant}": lambda w: {"max_waiting": w.pick(None, 1000)},
    "POST /v1/keys": lambda w: {"name": "k", "scopes": ["observe"]} | w.some(queues=[w.queue()], sqs=True),
    "DELETE /v1/keys/{key_id}": _nothing,
    "POST /v1/jobs": World.job,
    "POST /v1/jobs/batch": lambda w: {"jobs": w.batch()},
    "POST /v1/jobs/raw": lambda w: {"words": []},
    "POST /v1/jobs/{id}/cancel": lambda w: w.some(force=True),
    "POST /v1/jobs/{id}/signals/{name}": lambda w: w.some(value="new"),
    "POST /v1/reserve": lambda w: (
        {"queues": sorted({w.queue(), w.queue()}), "lease_seconds": 600}
        | w.some(settle=w.settlements(), worker_id="new")
    ),
    "POST /v1/settle": World.settlements,
    **{f"POST /v1/jobs/{{id}}/{verb}": lambda w: _SETTLEMENT for verb in ("ack", "fail", "release", "extend")},
    "PUT /v1/workers/{worker_id}": lambda w: {"queues": [w.queue()]},
    "DELETE /v1/workers/{worker_id}": _nothing,
    "POST /v1/workflows": lambda w: {"steps": {"a": {"jobs": w.batch()}, "b": {"after": ["a"], "jobs": w.batch()}}},
    "POST /v1/workflows/{id}/steps/{step}/jobs": lambda w: {"jobs": w.batch()},
    "POST /v1/workflows/{id}/steps/{step}/close": _nothing,
    "POST /v1/workflows/{id}/cancel": _nothing,
    "POST /v1/workflows/{id}/retry": lambda w: w.some(ignore_expiry=True),
    "DELETE /v1/workflows/{id}": _nothing,
    "PATCH /v1/queues/{queue}": World.settings,
    "DELETE /v1/queues/{queue}": _nothing,
    "POST /v1/queues/{queue}/pause": _nothing,
    "POST /v1/queues/{queue}/resume": _nothing,
    "PUT /v1/queues/{queue}/groups/{group}": lambda w: w.some(group_running=w.pick(1, 2), paused=True),
    "DELETE /v1/queues/{queue}/groups/{group}": _nothing,
    "POST /v1/queues/{queue}/groups/{group}/pause": _nothing,
    "POST /v1/queues/{queue}/groups/{group}/resume": _nothing,
    "PUT /v1/types/{type}": lambda w: w.some(title="changed", queue=w.queue(), alias_of="post"),
    "PATCH /v1/types/{type}": lambda w: w.some(title="patched", timeout_seconds=3600),
    "DELETE /v1/types/{type}": _nothing,
    "PUT /v1/types/{type}/versions/{version}": lambda w: w.some(schema={"type": "object"}, status="retired"),
    "PATCH /v1/types/{type}/versions/{version}": lambda w: {"status": w.pick("active", "deprecated", "retired")},
    "POST /v1/jobs/{id}/retry": lambda w: w.some(ignore_expiry=True),
    "POST /v1/jobs/retry": lambda w: w.bulk("failed", "cancelled", "delayed") | w.some(to_queue=w.queue(), priority=5),
    "POST /v1/jobs/cancel": lambda w: w.bulk("ready", "delayed", "reserved") | w.some(force=True),
    "POST /v1/jobs/purge": lambda w: w.bulk("failed", "ready", "delayed") | {"reason": "test"},
    "POST /v1/jobs/move": lambda w: w.bulk("ready", "delayed") | w.some(to_queue=w.queue()),
    "POST /v1/jobs/migrate": _migration,
    "PUT /v1/limits/{name}": lambda w: w.some(concurrency=w.pick(50, 60)),
    "DELETE /v1/limits/{name}": _nothing,
    "PUT /v1/producers/{name}": lambda w: {"queue": w.queue()},
    "DELETE /v1/producers/{name}": _nothing,
    "POST /v1/config/check": _config,
    "PUT /v1/schedules/{name}": World.schedule,
    "PATCH /v1/schedules/{name}": lambda w: w.some(**w.schedule()),
    "DELETE /v1/schedules/{name}": _nothing,
    "POST /v1/schedules/{name}/pause": _nothing,
    "POST /v1/schedules/{name}/resume": _nothing,
    "POST /v1/schedules/{name}/run": _nothing,
}
QUERIES = {
    "POST /v1/jobs/raw": lambda w: {"type": w.pick(*TYPES.values())} | w.some(queue=w.queue()),
    "GET /v1/jobs": lambda w: w.some(include="payload", workflow=w.pick(*w.workflows)),
    "GET /v1/jobs/count": lambda w: w.some(queue=w.queue()),
    "GET /v1/events": lambda w: w.some(queue=w.queue()),
}
