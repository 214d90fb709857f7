"""Requests that could mean two things, or that are far too large."""

import pytest

from tests.support.operating import pointers

KEYS = ("group", "unique_key", "idempotency_key")


@pytest.mark.parametrize("key", KEYS)
def test_the_number_zero_is_refused_as_a_key_wherever_a_job_is_sent(api, key):
    api.patch("/v1/queues/default", {"group_concurrency": 1})
    job, job_id = {"type": "t", key: 0}, api.enqueue()
    ack = {"lease_token": api.reserve_one()["lease_token"], "enqueue": [job]}
    for method, path, body, place in [
        ("POST", "/v1/jobs", job, ""),
        ("POST", "/v1/jobs", job | {key: 0.0}, ""),
        ("POST", "/v1/jobs/batch", {"jobs": [{"type": "t"}, job]}, "/jobs/1"),
        ("POST", "/v1/workflows", {"steps": {"a": {"jobs": [job]}}}, "/steps/a/jobs/0"),
        ("PUT", "/v1/schedules/s", {"cron": "@daily", "job": job}, "/job"),
        ("POST", f"/v1/jobs/{job_id}/ack", ack, "/enqueue/0"),
    ]:
        problem = api.refused("invalid_request", method, path, body)
        assert pointers(problem) == [f"{place}/{key}"] and '"0"' in problem["detail"]
    assert api.counts() == {"reserved": 1}


def test_the_number_zero_is_refused_as_a_workflows_or_a_migrations_key(api):
    workflow = {"steps": {"a": {"jobs": [{"type": "t"}]}}}
    migration = {"filter": {"type": "t", "version": 1}, "to": {"version": 2}}
    for path, body in (("/v1/workflows", workflow), ("/v1/jobs/migrate", migration)):
        problem = api.refused("invalid_request", "POST", path, body | {"idempotency_key": 0})
        assert pointers(problem) == ["/idempotency_key"] and '"0"' in problem["detail"]


def test_in_a_filter_the_number_zero_is_that_group_and_no_other(api):
    api.patch("/v1/queues/default", {"group_concurrency": 1})
    ids = api.enqueue_many([{"group": "0"}, {"group": 1}, {}])
    assert [job["id"] for job in api.get("/v1/jobs", group=0)["jobs"]] == ids[:1]
    api.post("/v1/jobs/cancel", {"filter": {"group": 0}})
    assert list(map(api.state, ids)) == ["cancelled", "ready", "ready"]


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/jobs/raw", "/v1/jobs/batch"])
def test_a_huge_job_is_told_the_payloads_limit_and_to_send_a_reference(api, path):
    query = {"type": "t"} if path.endswith("raw") else {}
    detail = api.refused("too_large", "POST", path, {"type": "t", "payload": "x" * 50_000_000}, **query)["detail"]
    assert "1048576" in detail and "send a reference" in detail
    assert ("fewer jobs" in detail) == path.endswith("batch")
