"""Each use of Redis: through Redis alone, and through SQL alone on every engine."""

import time

import pytest

from tests.support.api import Api, in_background
from tests.support.cluster import hands_over, transport
from tests.support.processes import eventually


def by_a_batch(api):
    return lambda: api.enqueue_many(5)


def by_a_delay(api):
    return lambda: api.enqueue_many([{"delay_seconds": 0.3}] * 5)


def held(api, then):
    api.enqueue_many(5)
    jobs = api.reserve(max_jobs=5)
    return lambda: api.post("/v1/settle", then([{"id": j["id"], "lease_token": j["lease_token"]} for j in jobs]))


def by_a_lapse(api):
    return held(api, lambda items: {"extend": [item | {"lease_seconds": 0.1} for item in items]})


def by_a_backoff(api):
    return held(api, lambda items: {"fail": [item | {"delay_seconds": 0.2} for item in items]})


def by_an_operators_retry(api):
    held(api, lambda items: {"fail": [item | {"permanent": True} for item in items]})()
    return lambda: api.post("/v1/jobs/retry", {"all": True})


def by_resuming(api):
    api.configure()
    api.post("/v1/queues/default/pause")
    api.enqueue_many(5)
    return lambda: api.post("/v1/queues/default/resume")


def by_places_freeing(api):
    api.configure(concurrency=5)
    ack = held(api, lambda items: {"ack": items})
    api.enqueue_many(5)
    return ack


def last_seen(api):
    return [worker["last_seen_at"] for worker in api.get("/v1/workers")["workers"]]


def calls_again(api):
    """Returns once a worker that SQL already knows has polled again, with the time that its gateway shows."""
    api.put("/v1/workers/w", {"queues": ["default"]})
    time.sleep(0.01)
    api.reserve(worker_id="w")
    return last_seen(api)


def shown_counts(api):
    return [queue["counts"]["ready"] for queue in api.get("/v1/topology")["queues"]]


class Uses:
    @pytest.mark.parametrize(
        "prepare",
        [by_a_batch, by_a_delay, by_a_lapse, by_a_backoff, by_an_operators_retry, by_resuming, by_places_freeing],
    )
    def test_five_polls_over_two_gateways_all_wake_with_different_jobs(self, apis, prepare):
        make_ready = prepare(apis[0])
        polls = [apis[number % 2].park() for number in range(5)]
        assert not any(poll.done() for poll in polls)
        make_ready()
        assert len({job["id"] for poll in polls for job in poll.result()}) == 5

    def test_a_poll_wakes_for_a_job_of_another_gateway(self, apis):
        hands_over(*apis)

    def test_a_wait_for_a_result_ends_with_an_ack_on_another_gateway(self, apis):
        here, there = apis
        here.enqueue()
        job = here.reserve_one()
        waiting = in_background(lambda: there.get(f"/v1/jobs/{job['id']}", wait_seconds=60))
        time.sleep(0.2)
        here.settle("ack", job, result=7)
        assert waiting.result(timeout=30)["result"] == 7

    def test_a_wait_for_events_ends_with_a_failure_on_another_gateway(self, apis):
        here, there = apis
        here.enqueue()
        job = here.reserve_one()
        waiting = in_background(lambda: there.get("/v1/events", wait_seconds=60))
        time.sleep(0.2)
        here.settle("fail", job, permanent=True)
        assert [event["kind"] for event in waiting.result(timeout=30)["events"]] == ["job.failed"]

    def test_a_revoked_key_ends_its_poll_on_another_gateway(self, apis):
        here, there = apis
        key = here.post("/v1/keys", {"name": "k", "scopes": ["consume"]})
        worker = Api(there.http, key["key"], there.tenant)
        eventually(lambda: worker.send("GET", "/v1/whoami").is_success)
        poll = in_background(lambda: worker.send("POST", "/v1/reserve", {"queues": ["q"], "wait_seconds": 60}))
        eventually(there.worker_ids)
        here.delete(f"/v1/keys/{key['id']}")
        assert poll.result(timeout=30).status_code == 401

    def test_a_heartbeat_and_a_goodbye_reach_another_gateway(self, apis):
        here, there = apis
        latest = calls_again(here)
        eventually(lambda: last_seen(there) == latest)
        there.delete("/v1/workers/w")
        assert here.worker_ids() == there.worker_ids() == []

    def test_counts_catch_up_on_another_gateway(self, apis):
        here, there = apis
        assert shown_counts(there) == []
        here.enqueue_many(3)
        eventually(lambda: shown_counts(there) == [3])


class TestThroughSql(Uses):
    @pytest.fixture
    def apis(self, api, other_api):
        return api, other_api

    def test_topology_shows_no_fallback(self, api, engine):
        shown = {"selected": "sql", "active": "sql", "fallback": None, "database": engine, "degraded_since": None}
        assert transport(api) == shown


class TestThroughRedis(Uses):
    @pytest.fixture
    def apis(self, redis_only_pair):
        return redis_only_pair.apis()

    def test_a_known_workers_heartbeat_is_not_written_to_sql(self, apis, redis_only_pair):
        here, there = apis
        latest = calls_again(here)
        eventually(lambda: last_seen(there) == latest)
        redis_only_pair.redis.call("FLUSHALL")
        [stored] = last_seen(there)  # a flush hides nobody
        assert stored < latest[0]

    def test_counts_are_computed_once_for_both_gateways(self, apis):
        apis[0].enqueue()
        eventually(lambda: len({api.get("/v1/topology")["as_of"] for api in apis}) == 1)


def test_a_follower_gets_a_line_from_another_gateway_though_redis_tells_of_none(pair):
    here, there = pair.apis()
    path, job = f"/v1/jobs/{here.enqueue()}/history", here.reserve_one(lease_seconds=600)
    cursor = there.get(path)["next_cursor"]
    waiting = in_background(lambda: there.get(path, cursor=cursor, wait_seconds=60))
    time.sleep(0.2)
    here.settle("extend", job, log=[{"n": 1, "message": "one"}])
    assert [entry["message"] for entry in waiting.result(timeout=30)["entries"]] == ["one"]
