"""Quotas, counting jobs, and choosing events."""

import pytest

from tests.support.api import in_background
from tests.support.operating import at_once, events, failed_jobs, pages


def limit_tenant(api, **quotas):
    return api.patch(f"/v1/tenants/{api.tenant}", quotas)


def refused(api, *jobs, **query):
    body = {"jobs": [{"type": "t"} | job for job in jobs]}
    return api.refused("quota_exceeded", "POST", "/v1/jobs/batch", body, **query)


def warnings(api):
    found = api.get("/v1/topology", fresh=True)["diagnostics"]
    return [one["queue"] for one in found if (one["code"], one["severity"]) == ("quota_reached", "warning")]


def test_a_full_queue_refuses_a_whole_call_and_takes_it_once_a_worker_has_made_room(api):
    assert api.configure(max_waiting=3, group_concurrency=1)["max_waiting"] == 3
    api.enqueue_many([{"group": "g"}] * 2)
    assert "no room for these 2 jobs" in refused(api, {"queue": "other"}, {}, {})["detail"]
    assert "smaller batches" in refused(api, *[{}] * 4, dry_run=True)["detail"]
    assert warnings(api) == []
    api.enqueue(delay_seconds=3600)
    reply = api.send("POST", "/v1/jobs", job := {"type": "t", "idempotency_key": "k"})
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
    assert (reply.json()["quota"], reply.json()["retryable"]) == ("max_waiting", True)
    assert api.get("/v1/jobs/count")["count"] == 3 and warnings(api) == ["default"]
    api.reserve_one()
    assert api.send("POST", "/v1/jobs", job).status_code == 201
    api.configure(max_waiting=None)
    api.enqueue()


def test_repeats_settlements_and_the_jobs_on_an_ack_pass_max_waiting(api):
    api.enqueue_many(2)
    first, second = api.reserve(max_jobs=2)
    keyed = api.enqueue(idempotency_key="k", unique_key="u")
    api.configure(max_waiting=1)
    limit_tenant(api, max_waiting=1, max_queues=2)
    assert api.enqueue(idempotency_key="k") == api.enqueue(unique_key="u") == keyed
    api.settle("release", first)
    api.settle("ack", second, enqueue=[{"type": "t"}, {"type": "t", "queue": "new"}])
    api.put("/v1/schedules/s", {"cron": "@yearly", "job": {"type": "t"}})
    api.refused("quota_exceeded", "POST", "/v1/schedules/s/run")
    assert api.get(f"/v1/tenants/{api.tenant}")["usage"] == {"waiting": 4, "queues": 2}


def test_a_tenants_quotas_cover_all_its_queues_and_no_other_tenant(api, gateway):
    shown = {"name": api.tenant, "max_waiting": 3, "max_queues": 2, "usage": {"waiting": 0, "queues": 0}}
    limit_tenant(api, max_waiting=3)
    assert limit_tenant(api, max_queues=2) == shown
    assert refused(api, *({"queue": name} for name in "abc"))["quota"] == "max_queues"
    api.enqueue_many([{"queue": "a"}, {"queue": "b"}])
    assert refused(api, {"queue": "c"})["quota"] == "max_queues"
    api.refused("quota_exceeded", "PATCH", "/v1/queues/c", {})
    api.refused("quota_exceeded", "POST", "/v1/queues/c/pause")
    api.refused("quota_exceeded", "PATCH", "/v1/queues/a", {"dead_letter_queue": "c"})
    api.configure("a", max_attempts=2)
    api.enqueue(queue="a")
    assert f"The tenant {api.tenant} has max_waiting 3" in refused(api, {"queue": "b"})["detail"]
    assert warnings(api) == [None, None] and warnings(api.with_key("observe", queues=["a"])) == []
    metrics = api.send("GET", "/metrics").text
    assert f'jobgate_quota_used{{queue="",quota="max_waiting",tenant="{api.tenant}"}} 3.0' in metrics
    gateway.api().enqueue_many([{"queue": name} for name in "abcd"])
    limit_tenant(api, max_waiting=None, max_queues=None)
    api.enqueue(queue="c")
    assert len(events(api, "tenant.changed")) == 3


@pytest.mark.engines("sqlite")
def test_calls_that_share_a_commit_share_a_quota(api):
    api.configure(max_waiting=5)
    replies = at_once(*[lambda: api.send("POST", "/v1/jobs", {"type": "t"})] * 20)
    assert sorted(reply.status_code for reply in replies) == [201] * 5 + [429] * 15


def test_jobs_are_counted_by_state_under_any_filter(api):
    def count(caller=api, **query):
        found = caller.get("/v1/jobs/count", **query)
        assert found["count"] == sum(found["counts"].values())
        return {state: number for state, number in found["counts"].items() if number}

    failed_jobs(api, 2, {"code": "boom"}, queue="hr", metadata={"batch": 7})
    api.enqueue_many([{"type": "a", "metadata": {"batch": 7}}, {"type": "b"}, {"type": "b", "delay_seconds": 3600}])
    assert count() == {"failed": 2, "ready": 2, "delayed": 1}
    assert count(type="b") == {"ready": 1, "delayed": 1} and count(queue="hr", version=2) == {}
    assert count(state="ready,failed", **{"metadata.batch": "7"}) == {"failed": 2, "ready": 1}
    assert count(error_code="boom") == {"failed": 2} and count(created_before="2020-01-01T00:00:00Z") == {}
    narrowed = api.with_key("observe", queues=["def*"])
    assert count(narrowed) == {"ready": 2, "delayed": 1} and count(narrowed, **{"metadata.batch": "7"}) == {"ready": 1}
    narrowed.refused("forbidden", "GET", "/v1/jobs/count", queue="hr")


def test_events_are_chosen_by_kind_and_queue(api):
    def chosen(**query):
        return [(event["kind"], event["queue"]) for event in api.get("/v1/events", **query)["events"]]

    for queue in "ab":
        api.post(f"/v1/queues/{queue}/pause")
        api.post(f"/v1/queues/{queue}/resume")
        api.configure(queue, max_attempts=2)
    assert chosen(kind="queue.paused") == [("queue.paused", "a"), ("queue.paused", "b")]
    assert chosen(kind="queue.paused,queue.changed", queue="b") == [("queue.paused", "b"), ("queue.changed", "b")]
    newest = pages(api, "/v1/events", "events", kind="queue.resumed", order="newest", limit=1)
    assert [[event["queue"] for event in page] for page in newest] == [["b"], ["a"]]
    cursor = api.get("/v1/events", kind="queue.deleted")["next_cursor"]
    waiting = in_background(lambda: chosen(kind="queue.deleted", cursor=cursor, wait_seconds=50))
    api.post("/v1/queues/b/pause")
    api.delete("/v1/queues/a")
    assert waiting.result() == [("queue.deleted", "a")]
    api.with_key("observe", queues=["a"]).refused("forbidden", "GET", "/v1/events", queue="b")
