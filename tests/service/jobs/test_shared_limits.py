"""Limits that queues share, and jobs' costs, over HTTP."""

import pytest

from tests.support.processes import eventually

PATH = "/v1/limits/vendor"
RATE = {"units": 10, "per_seconds": 3600}
on_sqlite = pytest.mark.engines("sqlite")


def share(api, **limit):
    api.put(PATH, limit)
    for queue in "ab":
        api.configure(queue, limits=["vendor"])


def wakes_across(first, second):
    share(first, concurrency=1)
    first.enqueue(queue="a")
    held, waiting = first.reserve_one("a"), first.enqueue(queue="b")
    parked = second.park("b")
    assert first.state(waiting) == "ready"
    first.settle("ack", held)
    assert [job["id"] for job in parked.result()] == [waiting]


def test_a_parked_poll_wakes_when_another_queue_frees_a_place_on_another_gateway(api, other_api):
    wakes_across(api, other_api)


@on_sqlite
def test_and_with_redis(engine, start_gateway, sqlite_url, redis):
    first = start_gateway(sqlite_url, redis_url=redis.url).api()
    wakes_across(first, start_gateway(sqlite_url, redis_url=redis.url).api(first.tenant))


def test_a_limit_shows_its_use_and_is_kept_while_it_is_named(api):
    share(api, concurrency=5, rate_limit=RATE)
    ids = api.enqueue_many([{"queue": "a", "cost": 6}, {"queue": "b", "cost": 6}])
    assert [job["id"] for job in api.reserve("a", "b", max_jobs=9)] == ids[:1]
    used = {"reserved": 1, "units": 6, "waiting": ["b"]}
    shown = {"name": "vendor", "concurrency": 5, "rate_limit": RATE, "queues": ["a", "b"], "in_use": used}
    assert api.get("/v1/limits")["limits"] == [api.get(PATH)] == [shown]
    assert api.get("/v1/queues/b")["backlog"] == 0
    assert "a, b" in api.refused("limit_in_use", "DELETE", PATH)["detail"]
    for queue in "ab":
        assert api.configure(queue, limits=None)["limits"] == []
    api.delete(PATH)
    assert api.put(PATH, {"rate_limit": RATE})["in_use"]["units"] == 0


@on_sqlite
def test_bad_input_is_refused_with_its_cause(api):
    share(api, rate_limit=RATE)
    assert "'nope'" in api.refused("invalid_request", "PATCH", "/v1/queues/a", {"limits": ["nope"]})["detail"]
    api.refused("invalid_request", "PATCH", "/v1/queues/a", {"limits": list("vwxyz")})
    api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t", "cost": -1})
    for zero in (0, 0.0, "0"):
        assert "cost is 0" in api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t", "cost": zero})["detail"]
    assert api.job(api.enqueue(queue="c", cost=None))["cost"] == 1
    job = {"type": "t", "queue": "a", "cost": 11}
    for method, path, body in (
        ("POST", "/v1/jobs/batch", {"jobs": [job | {"cost": 1}, job]}),
        ("POST", "/v1/workflows", {"steps": {"s": {"jobs": [job]}}}),
        ("PUT", "/v1/schedules/s", {"cron": "@yearly", "job": job}),
    ):
        assert "could never fit" in api.refused("invalid_request", method, path, body)["detail"]
    api.enqueue(cost=11)
    moved = api.post("/v1/jobs/move", {"filter": {"queue": "default"}, "to_queue": "a"})
    assert (moved["affected"], len(moved["skipped"]), api.counts("a")) == (0, 1, {})


@on_sqlite
def test_a_cost_follows_a_resend_a_debounce_a_workflow_and_a_schedule(api):
    share(api, rate_limit=RATE)
    job = {"type": "t", "queue": "a", "cost": 7}
    [member] = api.post("/v1/workflows", {"steps": {"s": {"jobs": [job]}}})["steps"]["s"]["job_ids"]
    debounced, _ = (api.enqueue(queue="a", cost=cost, unique_key="k", on_duplicate="replace") for cost in (2, 7))
    assert api.put("/v1/schedules/s", {"cron": "@yearly", "job": job})["job"]["cost"] == 7
    sent = api.enqueue(**job, idempotency_key="once")
    api.put(PATH, {"rate_limit": RATE | {"units": 3}})
    assert api.enqueue(**job, idempotency_key="once") == sent
    assert [api.job(each)["cost"] for each in (member, debounced, sent)] == [7, 7, 7]


@on_sqlite
def test_a_narrowed_key_learns_and_changes_nothing_beyond_its_queues(api):
    share(api, concurrency=1)
    api.put("/v1/limits/secret", {})
    mine = api.with_key("admin", queues=["a"])
    assert [(each["queues"], each["in_use"]) for each in mine.get("/v1/limits")["limits"]] == [(["a"], None)]
    mine.refused("not_found", "GET", "/v1/limits/secret")
    for name in ("vendor", "secret", "unknown"):
        mine.refused("forbidden", "PUT", f"/v1/limits/{name}", {})
        mine.refused("forbidden", "DELETE", f"/v1/limits/{name}")
    for names in ([], ["secret"], ["unknown"]):
        mine.refused("forbidden", "PATCH", "/v1/queues/a", {"limits": names})
    assert mine.configure("a", limits=["vendor"], max_attempts=2)["limits"] == ["vendor"]


@on_sqlite
def test_the_limit_is_named_as_the_cause_of_a_wait_and_is_in_the_metrics(api):
    share(api, concurrency=1)
    api.configure("b", max_wait_seconds=0.001)
    api.enqueue_many([{"queue": "a"}, {"queue": "b"}])
    assert api.reserve("a") and not api.reserve("b", worker_id="w")

    def causes():
        return [found["message"] for found in api.get("/v1/topology", fresh=True)["diagnostics"]]

    eventually(lambda: any("waits for its shared limit vendor" in message for message in causes()))
    sample = f'jobgate_shared_limit_used{{limit="vendor",measure="concurrency",tenant="{api.tenant}"}} 1.0'
    assert sample in api.http.get("/metrics", headers=api.headers).text
