"""Three properties that hold for every route, tried with seeded random calls. JOBGATE_TEST_SEED chooses others."""

import json
import os
import re

import pytest

from tests.api.random_calls import BODIES, World
from tests.api.test_every_route import documented
from tests.support.gateway import Gateway

SEED = int(os.environ.get("JOBGATE_TEST_SEED", "0"))
# A worker's call has a lease token in place of an idempotency key, and each reserve is meant to take more jobs.
OF_WORKERS = {"POST /v1/reserve", "POST /v1/settle", "POST /v1/jobs/{id}/extend"}
pytestmark = pytest.mark.engines("sqlite")


@pytest.fixture
def gateway(server, shared_here):
    """No worker times out on it while a test runs, which would look like the effect of a call."""
    return shared_here("patient gateway", lambda: Gateway(server.new_database(), worker_timeout_seconds=3600))


def shuffled(world, routes, times):
    """The calls that clear things away come last, so that the others have something to aim at."""
    order = world.random.sample(list(routes) * times, len(routes) * times)
    return sorted(order, key=lambda route: route.startswith("DELETE") or route.endswith(("purge", "cancel")))


def assert_same(before, after, cause):
    changed = [
        f"{things}: {item}"
        for things in before
        for item in before[things] + after[things]
        if (item in before[things]) != (item in after[things])
    ]
    assert not changed, "\n".join([f"After {cause}, these went or came:", *changed])


def test_every_route_that_can_change_something_has_random_calls():
    assert sorted(BODIES) == sorted(route for route in documented() if not route.startswith("GET"))


def beyond_the_key(snapshot):
    def is_mine(name):
        return name.startswith("mine")

    return {
        "jobs": [job for job in snapshot["jobs"] if not is_mine(job["queue"])],
        "workflows": [workflow for workflow in snapshot["workflows"] if workflow["name"] == "private"],
        "queues": [queue for queue in snapshot["queues"] if not is_mine(queue["name"])],
        "types": [(entry["type"], entry["title"], entry["queue"]) for entry in snapshot["types"] if entry["title"]],
        "events": [event for event in snapshot["events"] if event["queue"] and not is_mine(event["queue"])],
        "keys": snapshot["keys"],
        **{
            things: [item for item in snapshot[things] if "private" in json.dumps(item)]
            for things in ("schedules", "producers", "workers")
        },
    }


def test_a_narrowed_key_changes_and_learns_nothing_outside_its_queues(api):
    world = World(api, SEED)
    before = beyond_the_key(world.snapshot())
    their_jobs = [job["id"] for job in before["jobs"] if job["dead_letter_source"] != "mine"]
    secrets = {"private", "theirs", *their_jobs}
    for route in shuffled(world, documented(), 5):
        request = world.request(route)
        reply = request.send(world.mine)
        text = re.sub(r'"filter":\{"ids":\[.*?\]', "", reply.text)  # an event repeats the ids that the key sent
        told = {secret for secret in secrets if secret in text and secret not in repr(request)}
        assert not told, f"{request} got {reply.text}"
        if reply.is_success and request.method != "GET":
            assert_same(before, beyond_the_key(world.snapshot()), request)
    assert_same(before, beyond_the_key(world.snapshot()), "the calls that were refused")


def spoil(world, body):
    """Makes a part of the body wrong, often one that comes after a part that is right."""
    lists = [value for value in body.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    inner = [value for value in body.values() if isinstance(value, dict)] + [items[-1] for items in lists]
    if inner and world.pick(True, True, False):
        spoil(world, world.pick(*inner))
    elif "type" in body:
        body |= world.pick({"queue": "mine.extra"}, {"group": "g"}, {"require_worker": True}, {"version": 9})
    else:
        body |= world.pick({"unknown": 1}, dict.fromkeys(list(body)[-1:], "?"))


def test_a_refused_call_has_changed_nothing(api):
    world = World(api, SEED)
    api.patch(f"/v1/tenants/{api.tenant}", {"max_queues": len(api.get("/v1/queues")["queues"])})
    before, codes = world.snapshot(), set()
    for route in shuffled(world, BODIES, 3):
        request = world.request(route)
        if request.body and world.pick(True, False):
            spoil(world, request.body)
        reply = request.send(world.pick(api, world.mine))
        after = world.snapshot()
        if not reply.is_success:
            codes.add(reply.json()["code"])
            assert_same(before, after, (request, reply.text))
        before = after
    assert codes >= {"forbidden", "not_found", "invalid_request", "wrong_state", "quota_exceeded"}


def accepted(world, route):
    """Sends random calls to the route until one succeeds, and returns that with its headers."""
    for _ in range(40):
        request, headers = world.request(route), {"Idempotency-Key": str(world.random.random())}
        if request.send(world.api, headers).is_success:
            return request, headers
    return None


def test_a_call_that_is_sent_twice_has_the_effect_of_one(gateway):
    world = World(gateway.api(), SEED)
    for route in shuffled(world, sorted(set(BODIES) - OF_WORKERS), 1):
        if not (sent := accepted(world, route)):
            world = World(gateway.api(), world.random.random())
            sent = accepted(world, route)
        assert sent, f"No random call to {route} succeeds."
        request, headers = sent
        once = world.snapshot()
        request.send(world.api, headers)
        # The audit trail may tell of both calls.
        assert_same(once | {"events": []}, world.snapshot() | {"events": []}, request)
