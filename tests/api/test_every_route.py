"""Who may call each route. The table is written from docs/access.md, and a route that it lacks fails the walk."""

import json
from typing import NamedTuple

import pytest

from tests.support.api import Api, openapi
from tests.support.operating import failed_job

SCOPES = ("produce", "consume", "observe", "operate", "admin")
NOBODY, ROOT, ANY_KEY = "no key is needed", "", " ".join(SCOPES)
PRODUCE, CONSUME, READ, OPERATE = (f"{s} admin" for s in ("produce", "consume", "observe operate", "operate"))
ADMIN = "admin"


class Expected(NamedTuple):
    """The request aims at things on the queue `theirs`."""

    scopes: str
    narrowed: int  # the status for an admin key that is narrowed to another queue
    stranger: int  # the status for an admin key of another tenant
    body: object = None
    query: dict | None = None


JOB, TOKEN, EVERYTHING = {"type": "t", "queue": "theirs"}, {"lease_token": "<token>"}, {"all": True}
MIGRATION = {"filter": {"type": "t", "version": 1}, "to": {"version": 2}}
SCHEDULE = {"cron": "0 0 1 1 *", "job": JOB | {"metadata": {"note": "private"}}}
ROUTES = {
    "GET /healthz": Expected(NOBODY, 200, 200),
    "GET /readyz": Expected(NOBODY, 200, 200),
    "GET /metrics": Expected(ROOT, 403, 403),
    "GET /v1/tenants": Expected(ROOT, 403, 403),
    "GET /v1/tenants/{tenant}": Expected(ADMIN, 403, 403),
    "PATCH /v1/tenants/{tenant}": Expected(ROOT, 403, 403, {}),
    "GET /v1/whoami": Expected(ANY_KEY, 200, 200),
    "POST /v1/keys": Expected(ADMIN, 403, 201, {"name": "k", "scopes": ["observe"]}),
    "GET /v1/keys": Expected(ADMIN, 403, 200),
    "DELETE /v1/keys/{key_id}": Expected(ADMIN, 403, 404),
    "POST /v1/jobs": Expected(PRODUCE, 403, 201, JOB),
    "POST /v1/jobs/batch": Expected(PRODUCE, 403, 201, {"jobs": [JOB | {"queue": "mine"}, JOB]}),
    "POST /v1/jobs/raw": Expected(PRODUCE, 403, 201, {}, {"type": "t"}),
    "GET /v1/jobs/{id}": Expected(f"produce {READ}", 403, 404),
    "GET /v1/jobs/{id}/history": Expected(f"produce {READ}", 403, 404),
    "POST /v1/jobs/{id}/cancel": Expected(f"produce {OPERATE}", 403, 404),
    "POST /v1/jobs/{id}/signals/{name}": Expected(f"produce {OPERATE}", 403, 404, {}),
    "POST /v1/reserve": Expected(CONSUME, 403, 200, {"queues": ["mine", "theirs"]}),
    "POST /v1/settle": Expected(CONSUME, 200, 200, {"ack": [TOKEN | {"id": "<id>"}]}),
    "POST /v1/jobs/{id}/ack": Expected(CONSUME, 403, 404, TOKEN),
    "POST /v1/jobs/{id}/fail": Expected(CONSUME, 403, 404, TOKEN),
    "POST /v1/jobs/{id}/release": Expected(CONSUME, 403, 404, TOKEN),
    "POST /v1/jobs/{id}/extend": Expected(CONSUME, 403, 404, TOKEN),
    "GET /v1/workers": Expected(f"consume {READ}", 200, 200),
    "PUT /v1/workers/{worker_id}": Expected(CONSUME, 403, 200, {"queues": ["theirs"]}),
    "DELETE /v1/workers/{worker_id}": Expected(CONSUME, 403, 204),
    "POST /v1/workflows": Expected(PRODUCE, 403, 201, {"steps": {"s": {"jobs": [JOB]}}}),
    "GET /v1/workflows": Expected(READ, 200, 200),
    "GET /v1/workflows/{id}": Expected(ANY_KEY, 403, 404),
    "GET /v1/workflows/{id}/results": Expected(f"produce consume {OPERATE}", 403, 404),
    "POST /v1/workflows/{id}/steps/{step}/jobs": Expected(PRODUCE, 403, 404, {"jobs": [JOB | {"queue": "mine"}]}),
    "POST /v1/workflows/{id}/steps/{step}/close": Expected(PRODUCE, 403, 404),
    "POST /v1/workflows/{id}/cancel": Expected(f"produce {OPERATE}", 403, 404),
    "POST /v1/workflows/{id}/retry": Expected(OPERATE, 403, 404),
    "DELETE /v1/workflows/{id}": Expected(ADMIN, 403, 404),
    "GET /v1/queues": Expected(READ, 200, 200),
    "GET /v1/queues/{queue}": Expected(READ, 403, 404),
    "GET /v1/queues/{queue}/stats": Expected(READ, 403, 404),
    "PATCH /v1/queues/{queue}": Expected(ADMIN, 403, 200, {"max_attempts": 2}),
    "DELETE /v1/queues/{queue}": Expected(ADMIN, 403, 404),
    "POST /v1/queues/{queue}/pause": Expected(OPERATE, 403, 200),
    "POST /v1/queues/{queue}/resume": Expected(OPERATE, 403, 404),
    "GET /v1/queues/{queue}/groups": Expected(READ, 403, 404),
    "GET /v1/queues/{queue}/groups/{group}": Expected(READ, 403, 404),
    "PUT /v1/queues/{queue}/groups/{group}": Expected(ADMIN, 403, 404, {"group_running": 2}),
    "DELETE /v1/queues/{queue}/groups/{group}": Expected(ADMIN, 403, 404),
    "POST /v1/queues/{queue}/groups/{group}/pause": Expected(OPERATE, 403, 404),
    "POST /v1/queues/{queue}/groups/{group}/resume": Expected(OPERATE, 403, 404),
    "GET /v1/types": Expected(READ, 200, 200),
    "GET /v1/types/{type}": Expected(READ, 404, 404),
    "PUT /v1/types/{type}": Expected(ADMIN, 403, 200, {}),
    "PATCH /v1/types/{type}": Expected(ADMIN, 403, 200, {"title": "changed"}),
    "DELETE /v1/types/{type}": Expected(ADMIN, 403, 404),
    "GET /v1/types/{type}/versions/{version}": Expected(READ, 404, 404),
    "PUT /v1/types/{type}/versions/{version}": Expected(ADMIN, 403, 200, {}),
    "PATCH /v1/types/{type}/versions/{version}": Expected(ADMIN, 403, 200, {}),
    "GET /v1/jobs": Expected(READ, 200, 200, query={"include": "payload"}),
    "GET /v1/jobs/count": Expected(READ, 200, 200),
    "GET /v1/failures": Expected(READ, 200, 200),
    "GET /v1/events": Expected(READ, 200, 200),
    "POST /v1/jobs/{id}/retry": Expected(OPERATE, 403, 404),
    "POST /v1/jobs/retry": Expected(OPERATE, 200, 200, EVERYTHING),
    "POST /v1/jobs/move": Expected(OPERATE, 200, 200, EVERYTHING),
    "POST /v1/jobs/cancel": Expected(OPERATE, 200, 200, EVERYTHING),
    "POST /v1/jobs/purge": Expected(ADMIN, 200, 200, EVERYTHING | {"reason": "test"}),
    "POST /v1/jobs/migrate": Expected(ADMIN, 200, 200, MIGRATION),
    "GET /v1/topology": Expected(READ, 200, 200),
    "GET /v1/limits": Expected(READ, 200, 200),
    "GET /v1/limits/{name}": Expected(READ, 404, 404),
    "PUT /v1/limits/{name}": Expected(ADMIN, 403, 200, {"concurrency": 2}),
    "DELETE /v1/limits/{name}": Expected(ADMIN, 403, 404),
    "GET /v1/producers": Expected(READ, 200, 200),
    "PUT /v1/producers/{name}": Expected(PRODUCE, 403, 200, {"queue": "mine"}),
    "DELETE /v1/producers/{name}": Expected(PRODUCE, 403, 404),
    "POST /v1/config/check": Expected(ADMIN, 403, 200, {"schedules": [{"name": "n", "body": SCHEDULE}]}),
    "GET /v1/schedules": Expected(READ, 200, 200),
    "GET /v1/schedules/{name}": Expected(READ, 403, 404),
    "PUT /v1/schedules/{name}": Expected(ADMIN, 403, 200, SCHEDULE | {"job": JOB | {"queue": "mine"}}),
    "PATCH /v1/schedules/{name}": Expected(ADMIN, 403, 404, {"missed": "skip"}),
    "DELETE /v1/schedules/{name}": Expected(ADMIN, 403, 404),
    "POST /v1/schedules/{name}/pause": Expected(OPERATE, 403, 404),
    "POST /v1/schedules/{name}/resume": Expected(OPERATE, 403, 404),
    "POST /v1/schedules/{name}/run": Expected(ADMIN, 403, 404),
}


def documented():
    return [f"{method.upper()} {path}" for path, methods in openapi()["paths"].items() for method in methods]


class World:
    """A tenant with one of everything on the queue `theirs`, each marked with the word "private"."""

    def __init__(self, api):
        self.api = api
        api.configure("theirs", expected_workers=0)
        api.put("/v1/types/t", {"title": "private", "queue": "theirs"})
        api.put("/v1/limits/n", {"concurrency": 99})
        api.configure("theirs", limits=["n"])
        api.put("/v1/producers/n", {"queue": "theirs", "link": "private"})
        api.put("/v1/schedules/n", SCHEDULE)
        failed_job(api, {"code": "private"}, queue="theirs", payload="private")
        api.enqueue_many([{"payload": "private"}] * 2)
        self.held = api.reserve_one("theirs", worker_id="w", instance="private", lease_seconds=600)
        step = {"open": True, "jobs": [JOB | {"delay_seconds": 3600}]}
        self.workflow = api.post("/v1/workflows", {"name": "private", "steps": {"s": step}})["id"]
        key_id = api.post("/v1/keys", {"name": "private", "scopes": ["observe"]})["id"]
        self.parts = {"id": self.held["id"], "key_id": key_id, "worker_id": "w", "queue": "theirs", "group": "g"}

    def send(self, caller, route):
        method, path = route.split()
        expected = ROUTES[route]
        body = json.dumps(expected.body).replace("<id>", self.held["id"]).replace("<token>", self.held["lease_token"])
        path = path.replace("workflows/{id}", f"workflows/{self.workflow}")
        path = path.format(**self.parts, tenant=self.api.tenant, step="s", type="t", version=1, name="n")
        return caller.send(method, path, None if expected.body is None else body, **expected.query or {})

    def snapshot(self):
        listings = [
            self.api.get(f"/v1/{things}")
            for things in ("jobs", "workflows", "events", "producers", "schedules", "keys")
        ]
        for key in listings[-1]["keys"]:
            if key["name"] != "private":
                del key["last_used_at"]  # the caller's own key shows that it has been used
        return listings, self.api.worker_ids()


def test_the_table_lists_exactly_the_routes_of_the_openapi_document():
    assert sorted(ROUTES) == sorted(documented())


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("key", [None, "jg_" + "0" * 48])
def test_without_a_valid_key_only_the_health_checks_answer(api, key):
    world, caller = World(api), Api(api.http, key, api.tenant)
    got = {route: world.send(caller, route).status_code for route in documented()}
    assert got == {route: 200 if expected.scopes == NOBODY else 401 for route, expected in ROUTES.items()}


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("scope", SCOPES)
def test_each_scope_opens_its_own_routes_and_no_others(api, scope):
    world, caller = World(api), api.with_key(scope)
    got = {route: world.send(caller, route).status_code for route in documented()}
    assert not {400, 401, 405} & set(got.values())
    assert {route for route, status in got.items() if status != 403} == {
        route for route, expected in ROUTES.items() if expected.scopes == NOBODY or scope in expected.scopes.split()
    }


def test_a_key_narrowed_to_one_queue_sees_and_changes_nothing_of_another(api):
    world, caller = World(api), api.with_key("admin", queues=["mine"])
    before = world.snapshot()
    replies = {route: world.send(caller, route) for route in documented()}
    assert {route: reply.status_code for route, reply in replies.items()} == {r: e.narrowed for r, e in ROUTES.items()}
    assert not [route for route, r in replies.items() if "private" in r.text or (r.is_success and "theirs" in r.text)]
    assert world.snapshot() == before


def test_another_tenants_key_sees_and_changes_nothing(api, gateway):
    world = World(api)
    before, replies = world.snapshot(), {}
    for route in documented():
        replies[route] = world.send(gateway.api().with_key("admin"), route)
    assert {route: reply.status_code for route, reply in replies.items()} == {r: e.stranger for r, e in ROUTES.items()}
    assert not [route for route, reply in replies.items() if "private" in reply.text]
    assert world.snapshot() == before


@pytest.mark.engines("sqlite")
def test_a_key_that_names_another_tenant_is_forbidden_everywhere(api, gateway):
    world, caller = World(api), Api(api.http, gateway.api().with_key("admin").key, api.tenant)
    got = {route: world.send(caller, route).status_code for route in documented()}
    assert got == {route: 200 if expected.scopes == NOBODY else 403 for route, expected in ROUTES.items()}
