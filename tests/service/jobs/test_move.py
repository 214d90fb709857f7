"""Moving waiting jobs to another queue, and sending dead letters back."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.processes import eventually

FAR = "2099-01-01T00:00:00.000Z"


def move(api, source="default", **fields):
    return api.post("/v1/jobs/move", {"filter": {"queue": source}, **fields})


def skips(reply):
    return {job["id"]: job["code"] for job in reply["skipped"]}


def dead_letter(api, **fields):
    api.configure(dead_letter_queue="dead")
    job_id = api.enqueue(**fields)
    api.settle("fail", api.reserve_one(), permanent=True)
    return job_id


def expired_dead_letter(api):
    soon = datetime.now(UTC) + timedelta(seconds=2)
    job_id = dead_letter(api, expires_at=soon.isoformat())
    eventually(lambda: datetime.now(UTC) > soon)
    return job_id


def drain(api, queue):
    ran = []
    while jobs := api.reserve(queue):
        ran.append(api.settle("ack", jobs[0])["id"])
    return ran


def test_jobs_keep_their_ids_delays_attempts_and_order_and_a_running_one_stays(api):
    api.configure(retry={"initial_seconds": 0})
    again, running, first, second = api.enqueue_many(4)
    later = api.enqueue(delay_seconds=3600, expires_at=FAR)
    api.settle("fail", api.reserve(max_jobs=2)[0])
    before = [api.job(job_id) for job_id in (again, later)]
    assert move(api, to_queue="new", dry_run=True)["matched"] == 4
    assert move(api, to_queue="new") == {"affected": 4, "skipped": [], "next_cursor": None}
    assert [api.job(job["id"]) for job in before] == [job | {"queue": "new"} for job in before]
    assert (api.state(running), api.counts(), api.counts("new")) == (
        "reserved",
        {"reserved": 1},
        {"ready": 3, "delayed": 1},
    )
    assert drain(api, "new") == [first, second, again]
    [event] = api.get("/v1/events", kind="jobs.moved")["events"]
    assert (event["count"], event["to_queue"]) == (4, "new")


@pytest.mark.parametrize("limit", [1, 1000])
def test_a_group_keeps_its_order_even_where_that_is_not_the_order_of_ids(api, limit):
    for queue in ("default", "new"):
        api.configure(queue, group_concurrency=1)
    retried, *others = api.enqueue_many([{"group": "g"}] * 4)
    api.settle("fail", api.reserve_one(), permanent=True)
    api.post(f"/v1/jobs/{retried}/retry")
    resident = api.enqueue(queue="new", group="g")
    reply = move(api, to_queue="new", limit=limit)
    while reply["next_cursor"]:
        reply = move(api, to_queue="new", limit=limit, cursor=reply["next_cursor"])
    assert (api.counts(), api.counts("new")) == ({}, {"ready": 1, "blocked": 4})
    assert drain(api, "new") == [resident, *others, retried]


def test_a_job_that_cannot_move_is_listed_and_left_as_it_was(api):
    api.configure(group_concurrency=1)
    grouped, taken, free = api.enqueue_many([{"group": "g"}, {"unique_key": "taken"}, {"unique_key": "free"}])
    api.enqueue(queue="new", unique_key="taken")
    before = [api.job(grouped), api.job(taken)]
    assert set(skips(move(api)).values()) == set(skips(move(api, to_queue="default")).values()) == {"wrong_state"}
    assert skips(move(api, to_queue="new")) == {grouped: "invalid_request", taken: "unique_conflict"}
    assert [api.job(grouped), api.job(taken)] == before
    assert api.enqueue(queue="new", unique_key="free") == free != api.enqueue(unique_key="free")


def test_a_dead_letter_goes_back_with_new_attempts_its_first_expiry_and_its_unique_key(api):
    api.configure("dead", keep_succeeded_seconds=0, retry={"initial_seconds": 0})
    job_id = dead_letter(api, expires_at=FAR, unique_key="k")
    api.settle("fail", api.reserve_one("dead"))
    holder = api.enqueue(unique_key="k")
    assert skips(move(api, "dead")) == {job_id: "unique_conflict"}
    api.post(f"/v1/jobs/{holder}/cancel")
    assert move(api, "dead")["affected"] == 1
    job = api.job(job_id)
    assert (job["queue"], job["attempt"], job["expires_at"], job["dead_letter_source"]) == ("default", 0, FAR, None)
    assert api.enqueue(unique_key="k") == api.reserve_one()["id"] == job_id


@pytest.mark.parametrize("verb", ["move", "retry"])
def test_a_dead_letter_that_has_expired_goes_back_only_with_ignore_expiry(api, verb):
    job_id = expired_dead_letter(api)
    body = {"filter": {"queue": "dead"}}
    if verb == "retry":
        api.settle("fail", api.reserve_one("dead"), permanent=True)
        body["to_queue"] = "default"
    assert skips(api.post(f"/v1/jobs/{verb}", body)) == {job_id: "wrong_state"}
    assert api.reserve() == []
    assert api.post(f"/v1/jobs/{verb}", body | {"ignore_expiry": True})["affected"] == 1
    assert (api.job(job_id)["expires_at"], api.reserve_one()["id"]) == (None, job_id)


def test_a_cancelled_job_is_kept_where_succeeded_ones_are_not(api):
    api.configure("dead", keep_succeeded_seconds=0, retry={"initial_seconds": 0})
    job_id = dead_letter(api, expires_at=FAR)
    api.post(f"/v1/jobs/{job_id}/cancel")
    assert api.state(job_id) == "cancelled"
    api.post("/v1/jobs/retry", {"filter": {"queue": "dead", "state": "cancelled"}, "to_queue": "default"})
    assert (api.job(job_id)["expires_at"], api.reserve_one()["id"]) == (FAR, job_id)


def test_a_narrowed_key_needs_both_queues(api):
    job_id, narrowed = dead_letter(api), api.with_key("operate", queues=["dead"])
    narrowed.refused("forbidden", "POST", "/v1/jobs/move", {"filter": {"queue": "dead"}, "to_queue": "default"})
    narrowed.refused("forbidden", "POST", "/v1/jobs/move", {"filter": {"queue": "default"}, "to_queue": "dead"})
    assert skips(move(narrowed, "dead")) == {job_id: "forbidden"}
    assert move(api.with_key("operate", queues=["dead", "default"]), "dead")["affected"] == 1


def test_a_move_makes_no_queue_beyond_max_queues(api):
    job_id = dead_letter(api)
    api.delete("/v1/queues/default")
    api.patch(f"/v1/tenants/{api.tenant}", {"max_queues": 1})
    api.refused("quota_exceeded", "POST", "/v1/jobs/move", {"filter": {"queue": "dead"}, "to_queue": "new"})
    assert skips(move(api, "dead")) == {job_id: "quota_exceeded"}
    assert [queue["name"] for queue in api.get("/v1/queues", fresh=True)["queues"]] == ["dead"]


def test_a_member_moves_and_still_waits_for_its_step(api):
    steps = {"a": {"jobs": [{"type": "a", "queue": "first"}]}, "b": {"after": ["a"], "jobs": [{"type": "b"}]}}
    workflow = api.post("/v1/workflows", {"steps": steps})["id"]
    outsider = api.with_key("operate", queues=["default", "new"])
    assert list(skips(move(outsider, to_queue="new")).values()) == ["forbidden"]
    assert move(api, to_queue="new")["affected"] == 1
    assert api.counts("new") == {"blocked": 1}
    api.with_key("operate", queues=["default", "first"]).refused("forbidden", "GET", f"/v1/workflows/{workflow}")
    api.settle("ack", api.reserve_one("first"))
    api.settle("ack", api.reserve_one("new", wait_seconds=20))
    eventually(lambda: api.get(f"/v1/workflows/{workflow}")["state"] == "succeeded")


def test_jobs_that_are_at_the_destination_are_not_listed_on_a_later_page_or_in_a_resend(api):
    for queue in ("default", "new"):
        api.configure(queue, group_concurrency=1)
    retried, *_ = api.enqueue_many([{"group": "g"}] * 4)
    api.settle("fail", api.reserve_one(), permanent=True)
    api.post(f"/v1/jobs/{retried}/retry")
    api.enqueue(queue="new")
    body = {"filter": {"type": "t"}, "to_queue": "new", "limit": 2}
    assert api.post("/v1/jobs/move", body | {"dry_run": True})["matched"] == 4
    first = api.post("/v1/jobs/move", body)
    assert (first["affected"], first["skipped"]) == (4, [])
    for again in (body | {"cursor": first["next_cursor"]}, body):
        assert api.post("/v1/jobs/move", again) == {"affected": 0, "skipped": [], "next_cursor": None}


def test_a_group_in_strict_order_does_not_move_past_its_running_job(api):
    for queue in ("default", "new"):
        api.configure(queue, group_concurrency=1)
    _, second = api.enqueue(group="g"), api.enqueue(group="g")
    running, body = api.reserve_one(), {"filter": {"queue": "default"}, "to_queue": "new"}
    api.enqueue(group="idle")
    reply = api.post("/v1/jobs/move", body)
    assert (reply["affected"], [(job["id"], job["code"]) for job in reply["skipped"]]) == (1, [(second, "wrong_state")])
    api.settle("ack", running)
    assert api.post("/v1/jobs/move", body)["affected"] == 1 and api.job(second)["queue"] == "new"
