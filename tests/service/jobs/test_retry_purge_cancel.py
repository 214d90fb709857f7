"""Retrying one job, and retrying, purging and cancelling by filter."""

import pytest

from tests.support.api import in_background
from tests.support.operating import (
    at_once,
    events,
    fail_ready,
    failed_job,
    failed_jobs,
    follow,
    ids_of,
    moment,
    pointers,
)
from tests.support.processes import eventually

ALL = {"all": True}
PURGE_ALL = ALL | {"reason": "test data"}


def test_a_retried_job_is_ready_with_all_that_it_had_and_no_attempt_used(api):
    job_id = failed_job(api, payload={"a": 1}, metadata={"tags": ["x"]}, priority=9)
    before = api.job(job_id)
    after = api.post(f"/v1/jobs/{job_id}/retry")
    assert (after["state"], after["attempt"], after["finished_at"]) == ("ready", 0, None)
    assert all(after[field] == before[field] for field in ("id", "payload", "metadata", "priority", "errors"))
    assert api.reserve_one()["attempt"] == 1


def test_a_cancelled_job_can_be_retried_and_a_delayed_one_runs_now(api):
    cancelled = api.enqueue()
    held = api.reserve_one()
    api.post(f"/v1/jobs/{cancelled}/cancel")
    api.settle("release", held)
    delayed = api.enqueue(delay_seconds=600)
    assert not api.post(f"/v1/jobs/{cancelled}/retry")["cancel_requested"]
    api.post(f"/v1/jobs/{delayed}/retry")
    api.lost("release", held)
    assert ids_of(api.reserve(max_jobs=5)) == [cancelled, delayed]


def test_a_ready_reserved_or_succeeded_job_cannot_be_retried(api):
    ids = api.enqueue_many(3)
    api.settle("ack", api.reserve(max_jobs=2)[0])
    for job_id in ids:
        api.refused("wrong_state", "POST", f"/v1/jobs/{job_id}/retry")
    api.refused("not_found", "POST", "/v1/jobs/absent/retry")


def test_an_expired_job_is_retried_only_with_ignore_expiry_which_clears_it(api):
    one, other = api.enqueue_many([{"expires_at": moment(-1)}] * 2)
    api.wait_for(other, "failed")
    api.refused("wrong_state", "POST", f"/v1/jobs/{one}/retry")
    assert api.post(f"/v1/jobs/{one}/retry", {"ignore_expiry": True})["expires_at"] is None
    assert api.post("/v1/jobs/retry", ALL)["skipped"] == [{"id": other, "code": "wrong_state"}]
    assert api.post("/v1/jobs/retry", ALL | {"ignore_expiry": True})["affected"] == 1


def test_a_retry_takes_back_its_unique_key_unless_another_job_has_it(api):
    first, second = failed_job(api, unique_key="k"), failed_job(api, unique_key="k")
    reply = api.post("/v1/jobs/retry", ALL)
    assert (reply["affected"], reply["skipped"]) == (1, [{"id": second, "code": "unique_conflict"}])
    assert first in api.refused("unique_conflict", "POST", f"/v1/jobs/{second}/retry")["detail"]
    assert api.enqueue(unique_key="k") == first
    assert api.post("/v1/jobs/retry", ALL | {"to_queue": "other"})["affected"] == 1
    assert api.enqueue(unique_key="k", queue="other") == second


def test_a_bulk_retry_can_move_jobs_change_their_priority_and_trickle_them_in(api):
    failed_jobs(api, 20)
    api.post("/v1/jobs/retry", ALL | {"to_queue": "slow", "priority": 0, "spread_seconds": 86400 * 365})
    jobs = api.get("/v1/jobs")["jobs"]
    assert {(job["queue"], job["state"]) for job in jobs} == {("slow", "delayed")}
    assert len({job["run_at"] for job in jobs}) == 20 and max(job["run_at"] for job in jobs) < moment(86400 * 366)
    api.post("/v1/jobs/retry", ALL | {"filter": {"state": "delayed"}, "priority": -5})
    assert {job["priority"] for job in api.get("/v1/jobs")["jobs"]} == {-5}
    assert (api.counts(), api.counts("slow")) == ({}, {"ready": 20})


def test_a_purge_takes_failed_jobs_unless_told_otherwise_and_never_reserved_ones(api):
    failed = failed_job(api)
    api.enqueue_many([{}, {}, {"unique_key": "k"}])
    api.settle("ack", api.reserve(max_jobs=2)[0])
    assert api.post("/v1/jobs/purge", PURGE_ALL)["affected"] == 1
    api.refused("not_found", "GET", f"/v1/jobs/{failed}")
    api.refused("invalid_request", "POST", "/v1/jobs/purge", PURGE_ALL | {"filter": {"state": "reserved"}})
    assert api.post("/v1/jobs/purge", PURGE_ALL | {"filter": {"state": ["ready", "succeeded"]}})["affected"] == 2
    assert api.counts() == {"reserved": 1}
    assert not api.post("/v1/jobs", {"type": "t", "unique_key": "k"})["duplicate"]


def test_a_bulk_cancel_ends_waiting_jobs_and_asks_reserved_ones_to_stop(api):
    failed_job(api)
    api.enqueue_many([{}, {}, {"delay_seconds": 600}, {"type": "spared"}])
    held = api.reserve_one()
    assert api.post("/v1/jobs/cancel", {"filter": {"type": "t"}})["affected"] == 3
    assert api.counts() == {"failed": 1, "reserved": 1, "cancelled": 2, "ready": 1}
    assert api.settle("extend", held)["cancel_requested"]


@pytest.mark.engines("sqlite")
def test_a_filter_never_widens_by_accident(api):
    failed_job(api)
    fields = ("state", "queue", "type", "version", "error_code", "tag", "metadata", "group", "ids", "created_before")
    filters = [{field: empty, "finished_before": moment(60)} for field in fields for empty in (None, "", {}, [])]
    filters += [{}, [], None, {"state": "failed"}, {"qeueu": "a"}, {"version": 0}, {"metadata": {"k": None}}]
    for body in [{}, *({"filter": conditions} for conditions in filters)]:
        api.refused("invalid_request", "POST", "/v1/jobs/purge", body | {"reason": "slip"})
    for body in ({}, {"reason": ""}, {"reason": " "}):
        assert pointers(api.refused("invalid_request", "POST", "/v1/jobs/purge", ALL | body)) == ["/reason"]
    api.refused("invalid_request", "POST", "/v1/jobs/purge", PURGE_ALL | {"limit": 10_001})
    assert api.post("/v1/jobs/purge", PURGE_ALL | {"filter": {"queue": "other"}})["affected"] == 0
    assert api.counts() == {"failed": 1}


def test_a_dry_run_gives_the_whole_count_and_changes_nothing(api):
    api.configure(expected_workers=0)  # or worker.missing might join the events
    failed_jobs(api, 5)
    api.enqueue_many(3)
    before = api.get("/v1/jobs"), api.get("/v1/events")
    migration = {"filter": {"type": "t", "version": 1}, "to": {"version": 2}}
    for verb, body, count in (
        ("retry", ALL, 5),
        ("purge", PURGE_ALL, 5),
        ("cancel", ALL, 3),
        ("migrate", migration, 8),
    ):
        reply = api.post(f"/v1/jobs/{verb}", body | {"dry_run": True, "limit": 2})
        if verb == "migrate":
            assert reply.pop("trial")["fit"] == count
        assert reply == {"affected": 0, "skipped": [], "next_cursor": None, "matched": count}
    assert (api.get("/v1/jobs"), api.get("/v1/events")) == before


def test_a_cursor_ends_touches_each_job_once_and_spares_those_that_came_or_failed_later(api):
    first = failed_jobs(api, 3)
    slow = api.enqueue()
    held = api.reserve_one()
    first += failed_jobs(api, 2)
    body, affected, later = ALL | {"limit": 2}, [], []
    while True:
        reply = api.post("/v1/jobs/retry", body)
        affected.append(reply["affected"])
        api.settle("fail", held, permanent=True)
        later.append(api.enqueue())
        fail_ready(api)
        if not reply["next_cursor"]:
            break
        body["cursor"] = reply["next_cursor"]
    assert affected == [2, 2, 1]
    failures = {job["id"]: len(job["errors"]) for job in api.get("/v1/jobs")["jobs"]}
    assert failures == dict.fromkeys(first, 2) | dict.fromkeys([slow, *later], 1)


def test_a_cursor_moves_past_jobs_that_are_skipped(api):
    api.wait_for(api.enqueue_many([{"expires_at": moment(-1)}] * 3)[-1], "failed")
    assert [len(reply["skipped"]) for reply in follow(api, "retry", ALL | {"limit": 2})] == [2, 1]


def test_a_cursor_suits_only_its_own_call_and_grants_nothing(api, gateway):
    failed_jobs(api, 3)
    cursor = {"cursor": api.post("/v1/jobs/retry", ALL | {"limit": 1})["next_cursor"]}
    api.refused("invalid_request", "POST", "/v1/jobs/purge", PURGE_ALL | cursor)
    api.refused("invalid_request", "POST", "/v1/jobs/retry", {"filter": {"type": "t"}} | cursor)
    api.refused("invalid_request", "POST", "/v1/jobs/retry", ALL | {"cursor": "made up"})
    assert gateway.api().post("/v1/jobs/retry", ALL | cursor)["affected"] == 0
    assert api.counts() == {"failed": 2, "ready": 1}


def test_a_retry_and_a_purge_that_race_share_the_jobs_and_each_make_one_event(api, other_api):
    failed_jobs(api, 450)
    retried, purged = at_once(
        lambda: api.post("/v1/jobs/retry", ALL)["affected"],
        lambda: other_api.post("/v1/jobs/purge", PURGE_ALL)["affected"],
    )
    assert retried + purged == 450
    assert api.counts() == ({"ready": retried} if retried else {})
    for kind, count in (("jobs.retried", retried), ("jobs.purged", purged)):
        assert [event["count"] for event in events(api, kind)] == [count] * bool(count)


def test_metadata_survives_failure_retry_a_move_cancelling_and_migration(api):
    metadata = '{"tags":["finance"],"big":18446744073709551615,"exact":1.10,"z":{"a":[],"b":{}},"é":"😀","none":null}'
    job_id = api.post("/v1/jobs", f'{{"type":"t","payload":{{}},"metadata":{metadata}}}')["id"]
    api.settle("fail", api.reserve_one(), delay_seconds=600)
    api.post(f"/v1/jobs/{job_id}/retry")
    fail_ready(api)
    patch = [{"op": "add", "path": "/a", "value": 1}]
    api.post("/v1/jobs/migrate", {"filter": {"type": "t", "version": 1}, "to": {"version": 2}, "patch": patch})
    api.post("/v1/jobs/retry", {"filter": {"tag": "finance"}, "to_queue": "other"})
    api.post("/v1/jobs/cancel", {"filter": {"metadata": {"é": "😀"}}})
    api.post(f"/v1/jobs/{job_id}/retry")
    assert metadata in api.send("POST", "/v1/reserve", {"queues": ["other"]}).text


@pytest.mark.engines("postgresql")
def test_a_purge_finishes_under_a_two_second_statement_timeout_while_producers_go_on(server, start_gateway):
    url = server.new_database()
    server.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET statement_timeout = '2s'")
    api = start_gateway(url).api()
    failed_jobs(api, 6000)
    purge = in_background(lambda: follow(api, "purge", PURGE_ALL | {"limit": 4000}))
    produced = []
    eventually(lambda: produced.append(api.enqueue()) or purge.done(), seconds=120, every=0.1)
    assert [reply["affected"] for reply in purge.result()] == [4000, 2000]
    assert api.counts() == {"ready": len(produced)}
    assert server.sql("SELECT count(*) FROM jobgate_jobs", url) == [(len(produced),)]


@pytest.mark.engines("sqlite")
def test_the_audit_trail_is_exact_when_a_gateway_is_killed_in_a_purge(server, start_gateway):
    gateway = start_gateway(url := server.new_database())
    api = gateway.api()
    api.enqueue_many(10_000)
    in_background(lambda: api.post("/v1/jobs/purge", PURGE_ALL | {"filter": {"state": "ready"}, "limit": 10_000}))
    eventually(lambda: server.sql("SELECT 1 FROM jobgate_memos WHERE kind = 'bulk'", url), every=0.002)
    gateway.kill()
    server.sql("UPDATE jobgate_memos SET until = 0 WHERE kind = 'bulk'", url)  # as if its time had passed
    gateway.start()
    [event] = eventually(lambda: events(api, "jobs.purged"))
    assert (event["count"], event["reason"]) == (10_000 - api.counts()["ready"], "test data")
