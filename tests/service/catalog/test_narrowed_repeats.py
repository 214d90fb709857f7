"""Idempotency keys belong to a tenant, but a repeat shows a narrowed key nothing beyond its queues."""

import pytest

JOB = {"type": "t"}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/jobs", JOB),
        ("/v1/jobs/batch", {"jobs": [JOB]}),
        ("/v1/schedules/s/run", None),
        ("/v1/workflows", {"steps": {"a": {"jobs": [JOB]}}}),
    ],
)
def test_a_repeat_of_a_job_in_another_queue_is_forbidden_after_its_type_is_rerouted(api, path, body):
    narrowed, once = api.with_key("admin", queues=["own"]), {"Idempotency-Key": "k"}
    api.put("/v1/types/t/versions/1", {})
    api.patch("/v1/types/t", {"queue": "hidden"})
    api.put("/v1/schedules/s", {"cron": "@yearly", "job": JOB})
    assert api.send("POST", path, body, once).status_code == 201
    api.patch("/v1/types/t", {"queue": "own"})
    assert "hidden" not in narrowed.refused("forbidden", "POST", path, body, headers=once)["detail"]
    assert api.send("POST", path, body, once).status_code == 200
    statuses = [narrowed.send("POST", path, body, {"Idempotency-Key": "new"}).status_code for _ in range(2)]
    assert statuses == [201, 200]
