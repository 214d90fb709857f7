"""A purge starts no work."""

import pytest

from tests.support.operating import fail_ready
from tests.support.processes import eventually


def test_members_of_a_running_workflow_are_purged_only_once_it_is_cancelled(api):
    steps = {
        "charge": {"jobs": [{"type": "charge"}]},
        "ship": {"after": ["charge"], "jobs": [{"type": "ship"}]},
        "refund": {"after": ["ship"], "when": "failed", "jobs": [{"type": "refund", "queue": "refunds"}]},
    }
    workflow = api.post("/v1/workflows", {"steps": steps})["id"]
    charge = api.settle("ack", api.reserve_one(), result="ch_1")["id"]
    eventually(lambda: api.counts() == {"succeeded": 1, "ready": 1})
    api.enqueue()
    purge = {"filter": {"queue": "default", "state": ["ready", "succeeded", "cancelled"]}, "reason": "Asked to"}
    reply = api.post("/v1/jobs/purge", purge)
    assert (reply["affected"], [job["code"] for job in reply["skipped"]]) == (1, ["wrong_state"] * 2)
    assert all("Cancel the workflow first" in job["advice"] for job in reply["skipped"])
    assert (api.job(charge)["result"], api.counts("refunds")) == ("ch_1", {"blocked": 1})

    api.post(f"/v1/workflows/{workflow}/cancel")
    eventually(lambda: api.counts("refunds") == {"cancelled": 1})
    assert api.post("/v1/jobs/purge", purge) == {"affected": 2, "skipped": [], "next_cursor": None}


@pytest.mark.parametrize(("purged", "lost_step"), [("bad", "pack"), ("ship", "ship"), ("good", None)])
def test_a_retry_of_a_workflow_is_refused_if_a_purge_has_taken_work_that_it_needs(api, purged, lost_step):
    pack = [{"type": "good", "queue": "first"}, {"type": "bad"}, {"type": "other"}]
    steps = {"pack": {"jobs": pack}, "ship": {"after": ["pack"], "jobs": [{"type": "ship"}]}}
    path = "/v1/workflows/" + api.post("/v1/workflows", {"steps": steps})["id"]
    api.settle("ack", api.reserve_one("first"))
    fail_ready(api)
    assert api.get(path, wait_seconds=15)["state"] == "failed"
    purge = {"filter": {"type": purged, "state": ["failed", "cancelled", "succeeded"]}, "reason": "Asked to"}
    assert api.post("/v1/jobs/purge", purge)["affected"] == 1
    if lost_step is None:
        assert api.post(f"{path}/retry")["retried"] == 2
        return
    assert f"step {lost_step} was purged" in api.refused("wrong_state", "POST", f"{path}/retry")["detail"]
    assert api.get(path)["state"] == "failed" and "ready" not in api.counts()
    assert api.post("/v1/jobs/retry", {"filter": {"type": "other"}})["affected"] == 1
