"""A purge starts no work."""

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
