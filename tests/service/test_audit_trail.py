"""Whose an event is, under which queues it is found, and what it must not repeat."""

import pytest

from tests.support.api import Api
from tests.support.operating import events, failed_jobs


def test_keys_with_one_name_are_told_apart_from_each_other_and_from_the_root_key(api):
    keys = [api.post("/v1/keys", {"name": "root", "scopes": ["admin"]}) for _ in range(2)]
    first, second = (Api(api.http, key["key"], api.tenant) for key in keys)
    for caller in (api, first, second):
        caller.post("/v1/jobs/cancel", {"filter": {"ids": [api.enqueue()]}})
    first.delete(f"/v1/keys/{keys[1]['id']}")
    trail = [(event["key_name"], event["key_id"]) for event in found(api, "jobs.cancelled")]
    assert trail == [("root", None), ("root", keys[0]["id"]), ("root", keys[1]["id"])]
    assert [(event["key_id"], event["subject_key_id"]) for event in found(api, "key.created")] == [
        (None, key["id"]) for key in keys
    ]
    [revoked] = events(api, "key.revoked")
    assert (revoked["key_id"], revoked["subject_key_id"]) == (keys[0]["id"], keys[1]["id"])


def test_an_event_names_the_keys_of_metadata_and_not_their_values(api, server, gateway):
    api.enqueue(metadata={"email": "ada@example.com"})
    chosen = {"state": ["ready"], "metadata": {"email": "ada@example.com"}}
    assert api.post("/v1/jobs/purge", {"filter": chosen, "reason": "erasure"})["affected"] == 1
    assert events(api, "jobs.purged")[0]["filter"] == {"state": ["ready"], "metadata": ["email"]}
    stored = server.sql(f"SELECT details FROM jobgate_events WHERE tenant = '{api.tenant}'", gateway.database_url)
    assert "ada@" not in repr(stored)


def found(api, kind, **query):
    return api.get("/v1/events", kind=kind, **query)["events"]


@pytest.mark.parametrize(
    ("verb", "kind", "fields"),
    [
        ("purge", "jobs.purged", {"reason": "test data"}),
        ("cancel", "jobs.cancelled", {}),
        ("retry", "jobs.retried", {}),
        ("migrate", "jobs.migrated", {"to": {"version": 2}}),
    ],
)
def test_a_bulk_call_is_found_under_each_queue_and_a_narrowed_key_sees_its_own_part(api, verb, kind, fields):
    ids = api.enqueue_many([{"queue": queue, "delay_seconds": 3600} for queue in "a" * 250 + "bb"])
    api.enqueue(queue="c")
    chosen = {"ids": ids, "state": ["delayed"], "type": "t", "version": 1}
    api.post(f"/v1/jobs/{verb}", {"filter": chosen, **fields})
    [whole] = found(api, kind)
    assert found(api, kind, queue="a") == found(api, kind, queue="b") == [whole]
    assert (whole["queues"], whole["count"]) == (["a", "b"], 252)
    assert found(api.with_key("observe", queues=["a", "b"]), kind) == [whole]
    assert found(api.with_key("observe", queues=["b"]), kind) == [whole | {"queues": ["b"], "count": 2, "filter": None}]
    assert found(api, kind, queue="c") == found(api.with_key("observe", queues=["c"]), kind) == []


def test_a_retry_to_another_queue_is_found_under_both(api):
    failed_jobs(api, 2)
    api.post("/v1/jobs/retry", {"filter": {"queue": "default"}, "to_queue": "slow"})
    [whole] = found(api, "jobs.retried", queue="slow")
    assert found(api, "jobs.retried", queue="default") == [whole]
    [part] = found(api.with_key("observe", queues=["slow"]), "jobs.retried")
    assert (part["count"], part["queue"], part["queues"]) == (2, None, ["slow"]) and "default" not in repr(part)


def test_a_workflows_events_are_found_under_each_of_its_queues(api):
    steps = {queue: {"jobs": [{"type": "t", "queue": queue, "max_attempts": 1}]} for queue in "ab"}
    path = "/v1/workflows/" + api.post("/v1/workflows", {"name": "payday", "steps": steps})["id"]
    for queue in "ab":
        api.settle("fail", api.reserve_one(queue), error="boom")
    assert api.get(path, wait_seconds=20)["state"] == "failed"
    api.post(f"{path}/retry")
    api.post(f"{path}/cancel")
    api.delete(path)
    kinds = [f"workflow.{verb}" for verb in ("failed", "retried", "cancelled", "deleted")]
    for queue in "ab":
        assert [event["kind"] for event in found(api, kinds, queue=queue)] == kinds
    own = found(api.with_key("observe", queues=["a"]), kinds)
    assert [event["queues"] for event in own] == [["a"]] * 4 and "payday" not in repr(own)


def test_a_narrowed_key_sees_nothing_of_another_keys_workflow_that_has_no_jobs(api):
    empty = api.post("/v1/workflows", {"steps": {"later": {"open": True}}})
    api.post(f"/v1/workflows/{empty['id']}/cancel")
    assert found(api, "workflow.cancelled") and not found(api.with_key("observe", queues=["a"]), "workflow.cancelled")
