"""`unique_for_seconds`, where it meets other features."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.operating import failed_job

ONCE = {"type": "t", "unique_key": "event", "unique_for_seconds": 600}
one_engine = pytest.mark.engines("sqlite")


def test_of_deliveries_at_once_one_is_stored_and_its_key_outlives_a_purge(api):
    with ThreadPoolExecutor(4) as pool:
        [first] = set(pool.map(lambda number: api.enqueue(**ONCE, payload=number), range(8)))
    assert api.job(first)["unique_for_seconds"] == 600
    api.post("/v1/jobs/purge", {"filter": {"ids": [first], "state": ["ready"]}, "reason": "test"})
    repeat = {"id": first, "queue": "default", "state": None, "duplicate": True}
    assert api.post("/v1/jobs", ONCE) == api.post("/v1/jobs", {"type": "x", "unique_key": "event"}) == repeat
    replacing = {"type": "t", "unique_key": "event", "on_duplicate": "replace"}
    assert api.post("/v1/jobs", replacing) == repeat | {"replaced": False}
    assert first not in (api.enqueue(**ONCE, queue="other"), api.enqueue(idempotency_key="event"))


@one_engine
def test_a_dry_run_and_a_refused_batch_hold_nothing_and_a_batch_has_each_key_once(api):
    api.post("/v1/jobs", ONCE, dry_run=True)
    api.refused("invalid_request", "POST", "/v1/jobs/batch", {"jobs": [ONCE, {"type": "t", "group": "g"}]})
    jobs = api.post("/v1/jobs/batch", {"jobs": [ONCE, ONCE | {"payload": 2}]})["jobs"]
    assert [job["duplicate"] for job in jobs] == [False, True] and api.counts() == {"ready": 1}


@pytest.mark.parametrize("how", ["move", "retry"])
def test_a_job_that_changes_its_queue_holds_its_key_in_both(api, how):
    job_id = api.enqueue(**ONCE) if how == "move" else failed_job(api, **ONCE)
    assert api.post(f"/v1/jobs/{how}", {"filter": {"ids": [job_id]}, "to_queue": "new"})["affected"] == 1
    api.settle("ack", api.reserve_one("new"))
    assert api.enqueue(**ONCE, queue="new") == job_id
    narrowed = api.with_key("produce", queues=["default"])
    assert narrowed.post("/v1/jobs", ONCE).items() >= {"id": job_id, "queue": "default"}.items()
    narrowed.refused("forbidden", "POST", "/v1/jobs", ONCE | {"queue": "new"})


def test_a_dead_letter_keeps_out_repeats_and_can_go_back(api):
    api.configure(dead_letter_queue="dead")
    job_id = failed_job(api, **ONCE)
    assert api.enqueue(**ONCE) == job_id
    assert api.post("/v1/jobs/move", {"filter": {"queue": "dead"}})["affected"] == 1
    assert api.reserve_one()["id"] == job_id


@one_engine
def test_follow_ups_and_schedules_hold_keys_and_are_stopped_by_them(api):
    api.enqueue()
    [made] = api.settle("ack", api.reserve_one(), enqueue=[ONCE])["enqueued"]
    [again] = api.settle("ack", api.reserve_one(), enqueue=[ONCE])["enqueued"]
    api.put("/v1/schedules/s", {"cron": "0 3 29 2 *", "job": ONCE})
    assert made["id"] == again["id"] == api.post("/v1/schedules/s/run")["id"]
    assert api.counts() == {"succeeded": 2}


@one_engine
@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"unique_key": None}, "/unique_key"),
        ({"on_duplicate": "replace"}, "/unique_for_seconds"),
        ({"unique_for_seconds": 30 * 86400 + 1}, "/unique_for_seconds"),
        ({"unique_for_seconds": -1}, "/unique_for_seconds"),
    ],
)
def test_what_cannot_be_held_is_refused_wherever_a_job_is_sent(api, fields, pointer):
    job = ONCE | fields
    problem = api.refused("invalid_request", "POST", "/v1/jobs", job)
    assert problem["errors"][0]["pointer"] == pointer
    api.refused("invalid_request", "PUT", "/v1/schedules/s", {"cron": "0 3 29 2 *", "job": job})
    api.refused("invalid_request", "POST", "/v1/workflows", {"steps": {"a": {"jobs": [job]}}})
