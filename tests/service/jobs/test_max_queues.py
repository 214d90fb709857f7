"""Every way of making a queue obeys the tenant's `max_queues`."""

import pytest

from tests.support.operating import failed_job

NEW = {"type": "t", "queue": "new"}
RETRY = {"all": True, "to_queue": "new"}
WAYS = {
    "enqueue": ("POST", "/v1/jobs", NEW),
    "workflow": ("POST", "/v1/workflows", {"steps": {"s": {"jobs": [NEW]}}}),
    "retry": ("POST", "/v1/jobs/retry", RETRY),
    "dry run of a retry": ("POST", "/v1/jobs/retry", RETRY | {"dry_run": True}),
    "move": ("POST", "/v1/jobs/move", RETRY),
    "settings": ("PATCH", "/v1/queues/new", {}),
    "dead letters": ("PATCH", "/v1/queues/default", {"dead_letter_queue": "new"}),
    "pause": ("POST", "/v1/queues/new/pause", None),
    "schedule": ("PUT", "/v1/schedules/s", {"cron": "@yearly", "job": NEW}),
}


def limit_queues(api, most):
    api.patch(f"/v1/tenants/{api.tenant}", {"max_queues": most})


def queues(api):
    return [queue["name"] for queue in api.get("/v1/queues")["queues"]]


@pytest.mark.parametrize("way", WAYS)
def test_a_call_that_needs_a_new_queue_is_refused_until_there_is_room(api, way):
    failed_job(api)
    limit_queues(api, 1)
    assert api.refused("quota_exceeded", *WAYS[way])["quota"] == "max_queues"
    assert queues(api) == ["default"] and api.counts() == {"failed": 1}
    limit_queues(api, 2)
    api.call(*WAYS[way])


def test_an_ack_whose_jobs_need_too_many_queues_is_refused_and_keeps_its_lease(api):
    limit_queues(api, 2)
    api.enqueue_many(3)
    first, *others = api.reserve(max_jobs=3)
    ack = {"lease_token": first["lease_token"], "enqueue": [NEW | {"queue": f"q{n}"} for n in range(1000)]}
    api.refused("quota_exceeded", "POST", f"/v1/jobs/{first['id']}/ack", ack)
    assert queues(api) == ["default"] and api.state(first["id"]) == "reserved"
    acks = [
        {"id": job["id"], "lease_token": job["lease_token"], "enqueue": [NEW | {"queue": name}]}
        for job, name in zip(others, "ab", strict=True)
    ]
    assert [item.get("code") for item in api.post("/v1/settle", {"ack": acks})["ack"]] == [None, "quota_exceeded"]
    api.settle("ack", first, enqueue=[NEW | {"queue": "a"}])
    assert queues(api) == ["a", "default"]


def test_a_producers_declaration_and_a_types_route_make_no_queue(api):
    api.enqueue()
    limit_queues(api, 1)
    api.put("/v1/producers/p", {"queue": "new"})
    api.put("/v1/types/routed", {"queue": "new"})
    api.refused("quota_exceeded", "POST", "/v1/jobs", {"type": "routed"})
    assert queues(api) == ["default"]
