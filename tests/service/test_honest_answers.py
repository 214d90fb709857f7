"""What the API has to get right for an operator to trust what the dashboard shows."""

import pytest

from tests.support.operating import heartbeat
from tests.support.processes import eventually

SCHEDULE = {"cron": "0 7 29 2 *", "timezone": "Asia/Tokyo", "job": {"type": "t", "payload": "private"}}


def version(api, number):
    return next(entry for entry in api.get("/v1/types/t")["versions"] if entry["version"] == number)


def test_a_version_is_not_safe_to_write_without_a_reader_on_its_queue_or_once_it_drains(api):
    api.put("/v1/types/t", {"queue": "mail"})
    api.put("/v1/types/t/versions/2", {})
    heartbeat(api, "astray", "other", reads={"t": [2]})
    assert not version(api, 2)["safe_to_write"]
    assert "polls" in version(api, 2)["why_not_write"]
    heartbeat(api, "reader", "mail", reads={"t": [2]})
    assert (version(api, 2)["safe_to_write"], version(api, 2)["why_not_write"]) == (True, None)
    draining = api.patch("/v1/types/t/versions/2", {"status": "draining"})
    assert (draining["safe_to_write"], draining["why_not_write"]) == (False, "It is draining, so new jobs are refused.")


@pytest.mark.engines("sqlite")
def test_an_old_worker_that_is_busy_on_a_long_job_still_lags(start_gateway, sqlite_url):
    api = start_gateway(sqlite_url, worker_timeout_seconds=0.3).api()
    api.enqueue()
    api.put("/v1/types/t/versions/2", {})
    api.reserve_one(worker_id="old", accepts=[{"type": "t", "versions": [1]}], lease_seconds=600)
    eventually(lambda: [worker["status"] for worker in api.get("/v1/workers")["workers"]] == ["busy"])
    heartbeat(api, "new", reads={"t": [2]})
    assert (version(api, 2)["lagging_workers"], version(api, 2)["safe_to_write"]) == (["old"], False)


def test_a_version_says_why_it_cannot_be_retired(api):
    job_id = api.enqueue()
    api.put("/v1/schedules/s", SCHEDULE)
    assert version(api, 1)["why_not_retire"] == "It has unfinished or failed jobs. A schedule makes jobs of it."
    api.post(f"/v1/jobs/{job_id}/cancel")
    api.delete("/v1/schedules/s")
    assert (version(api, 1)["safe_to_retire"], version(api, 1)["why_not_retire"]) == (True, None)


@pytest.mark.engines("sqlite")
def test_no_spelling_of_zero_is_a_number_of_attempts(api):
    for zero in ("00", "-0", "0.0", " 0"):
        api.refused("invalid_request", "PATCH", "/v1/queues/q", {"max_attempts": zero})
    api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t", "max_attempts": "00"})


def test_a_dry_run_of_a_schedule_gives_its_next_runs_and_stores_nothing(api):
    preview = api.call("PUT", "/v1/schedules/s", SCHEDULE, dry_run=True)
    assert api.get("/v1/schedules")["schedules"] == api.get("/v1/events")["events"] == []
    assert preview == api.put("/v1/schedules/s", SCHEDULE)
    api.refused("invalid_request", "PUT", "/v1/schedules/s", SCHEDULE | {"cron": "61 * * * *"}, dry_run=True)


def test_a_schedules_event_says_what_changed_without_its_payload(api):
    api.put("/v1/schedules/s", SCHEDULE)
    api.put("/v1/schedules/s", SCHEDULE | {"cron": "0 8 29 2 *", "job": {"type": "t", "payload": "other"}})
    api.post("/v1/schedules/s/pause")
    assert [event["changes"] for event in api.get("/v1/events", kind="schedule.changed")["events"]] == [
        {
            "cron": "0 7 29 2 *",
            "timezone": "Asia/Tokyo",
            "missed": "latest",
            "paused": False,
            "job": ["type", "payload"],
        },
        {"cron": "0 8 29 2 *", "job": ["payload"]},
        {"paused": True},
    ]


def test_a_narrowed_key_sees_a_purge_of_its_queue_whoever_made_it(api):
    mine, wider = api.with_key("admin", queues=["a"]), api.with_key("admin", queues=["a", "b"])
    for caller, reason in ((mine, "mine"), (wider, "wider"), (api, "root")):
        api.enqueue(queue="a")
        caller.post("/v1/jobs/purge", {"filter": {"state": ["ready"]}, "all": True, "reason": reason})
    seen = [[e["reason"] for e in key.get("/v1/events", kind="jobs.purged")["events"]] for key in (mine, wider, api)]
    assert seen == [["mine", "wider", "root"]] * 3
