"""Queue settings, counts, pausing and retention."""

from tests.support.processes import eventually

RETRY = {"initial_seconds": 5, "factor": 2, "max_seconds": 3600, "jitter": 0.2, "priority": None}


def test_a_patch_changes_only_what_it_names_and_null_restores_a_default(api):
    fresh = api.configure()
    defaults = {"lease_seconds": 60, "max_attempts": 25, "keep_succeeded_seconds": 3600, "keep_failed_seconds": None}
    assert fresh.items() >= (defaults | {"retry": RETRY, "strict_types": False, "expected_workers": 1}).items()
    api.configure(lease_seconds="0.25", expected_workers=0, retry={"factor": 3})
    changed = api.configure(retry={"jitter": 0})
    assert (changed["lease_seconds"], changed["expected_workers"]) == (0.25, 0)
    assert changed["retry"] == RETRY | {"factor": 3, "jitter": 0}
    assert api.configure(retry={"factor": None})["retry"] == RETRY | {"jitter": 0}
    assert api.configure(lease_seconds=None, expected_workers=None, retry=None) | {"as_of": ""} == fresh | {"as_of": ""}


def test_a_queue_shows_its_counts_backlog_and_oldest_ready_job(api):
    assert api.configure()["oldest_ready_seconds"] is None
    oldest = api.enqueue(priority=-1)
    eventually(lambda: api.get("/v1/queues/default")["oldest_ready_seconds"] > 0.3)
    api.enqueue_many([{}, {}, {}, {"delay_seconds": 99}])
    api.settle("ack", api.reserve(max_jobs=2)[0])
    queue = api.get("/v1/queues/default", fresh="true")
    zeros = {"blocked": 0, "failed": 0, "cancelled": 0}
    assert queue["counts"] == {"ready": 2, "delayed": 1, "reserved": 1, "succeeded": 1} | zeros
    assert (queue["backlog"], api.state(oldest)) == (3, "ready")
    assert queue["oldest_ready_seconds"] > 0.3


def test_a_paused_queue_takes_jobs_and_hands_them_out_on_any_gateway_only_once_resumed(api, other_api):
    api.post("/v1/queues/default/pause")
    job_id = other_api.enqueue()
    assert (other_api.reserve(), api.get("/v1/queues/default")["backlog"]) == ([], 0)
    poll = other_api.park()
    assert not api.post("/v1/queues/default/resume")["paused"]
    assert [job["id"] for job in poll.result()] == [job_id]


def test_a_queue_is_deleted_only_without_unfinished_or_failed_jobs(api, other_api):
    api.configure(lease_seconds=5)
    job_id = api.enqueue()
    api.refused("queue_not_empty", "DELETE", "/v1/queues/default")
    api.settle("fail", api.reserve_one(), permanent=True)
    api.refused("queue_not_empty", "DELETE", "/v1/queues/default")
    api.post(f"/v1/jobs/{job_id}/retry")
    other_api.settle("ack", other_api.reserve_one())
    api.delete("/v1/queues/default")
    api.refused("not_found", "DELETE", "/v1/queues/default")
    other_api.enqueue()
    assert (api.get("/v1/queues/default")["lease_seconds"], api.counts()) == (60, {"ready": 1})


def test_queues_are_listed_in_pages(api):
    api.enqueue_many([{"queue": name} for name in "cab"])
    first = api.get("/v1/queues", limit=2)
    second = api.get("/v1/queues", limit=2, cursor=first["next_cursor"])
    assert [queue["name"] for queue in first["queues"] + second["queues"]] == ["a", "b", "c"]
    assert second["next_cursor"] is None
    api.refused("invalid_request", "GET", "/v1/queues", cursor="é!")


def test_with_no_retention_a_job_is_deleted_at_its_ack(api):
    api.configure(keep_succeeded_seconds=0)
    job_id = api.enqueue()
    assert api.settle("ack", api.reserve_one())["state"] == "succeeded"
    api.refused("not_found", "GET", f"/v1/jobs/{job_id}")


def test_retention_applies_to_stored_jobs_and_spares_failed_ones_unless_told(api):
    *_, cancelled, waiting = api.enqueue_many(4)
    api.settle("ack", api.reserve_one())
    api.settle("fail", api.reserve_one(), permanent=True)
    api.post(f"/v1/jobs/{cancelled}/cancel")
    api.configure(keep_succeeded_seconds=0.1)
    eventually(lambda: api.counts() == {"failed": 1, "cancelled": 1, "ready": 1})
    api.configure(keep_failed_seconds=0.1)
    eventually(lambda: api.counts() == {"cancelled": 1, "ready": 1})  # a cancelled job stays for an hour
    assert {job["id"] for job in api.get("/v1/jobs")["jobs"]} == {cancelled, waiting}
