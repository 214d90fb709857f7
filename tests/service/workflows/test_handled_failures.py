"""Which failures start a step with `"when": "failed"`, and what may be retried once it has started."""

import pytest

from tests.support.workflows import body_of, submit


def refunded(api, refund=None, **more):
    """An order whose shipping has failed, so that its refund has started."""
    steps = {"ship": {"after": ["charge"]}, "email": {"after": ["ship"]}}
    flow = submit(api, charge={}, **steps, refund={"after": ["email"], "when": "failed"} | (refund or {}), **more)
    flow.succeed("charge")
    flow.fail("ship")
    flow.reaches(refund="running")
    return flow


def retry_of(flow, step):
    return f"/v1/jobs/{flow.ids[step][0]}/retry"


def skipped(flow, step, code):
    return [{"id": flow.ids[step][0], "code": code}]


@pytest.mark.parametrize("has_run", [False, True])
def test_no_route_retries_a_failure_that_has_been_handled(api, has_run):
    flow = refunded(api)
    if has_run:
        flow.succeed("refund")
        assert flow.end() == "failed"
    before = flow.get()
    for path in (retry_of(flow, "ship"), f"{flow.path}/retry"):
        detail = api.refused("wrong_state", "POST", path)["detail"]
        assert "refund" in detail and "resume_handled" in detail
    bulk = api.post("/v1/jobs/retry", {"filter": {"state": "failed"}, "all": True})
    assert (bulk["affected"], bulk["skipped"]) == (0, skipped(flow, "ship", "failure_handled"))
    assert flow.get() == before
    assert not [event for event in api.get("/v1/events")["events"] if event["kind"].endswith(".retried")]


def test_a_workflows_retry_takes_the_handling_step_and_unrelated_branches(api):
    flow = refunded(api, other={})
    flow.fail("refund")
    flow.fail("other")
    assert flow.end() == "failed"
    retried = api.post(f"{flow.path}/retry")
    assert (retried["retried"], retried["skipped"]) == (2, skipped(flow, "ship", "failure_handled"))
    flow.succeed("refund")
    flow.succeed("other")
    assert (flow.end(), flow.states()["email"]) == ("failed", "skipped")


def test_a_step_that_allows_a_retry_holds_nothing_back(api):
    flow = refunded(api, {"allows_retry": True})
    assert flow.get()["steps"]["refund"]["allows_retry"]
    assert api.post(retry_of(flow, "ship"))["state"] == "ready"
    problem = api.refused("invalid_request", "POST", "/v1/workflows", body_of(a={"allows_retry": True}))
    assert '"when": "failed"' in problem["detail"]


def test_a_resend_cannot_change_whether_a_step_allows_a_retry(api):
    first, second = (
        body_of(a={}, b={"after": ["a"], "when": "failed", "allows_retry": allows}) | {"idempotency_key": "k"}
        for allows in (True, False)
    )
    api.post("/v1/workflows", first)
    api.refused("idempotency_key_reused", "POST", "/v1/workflows", second)


def test_resuming_is_deliberate_each_time_and_later_failures_are_not_held_back(api):
    flow = refunded(api)
    flow.succeed("refund")
    assert flow.get()["steps"]["refund"]["started_by"] == ["ship"]
    assert api.post(f"{flow.path}/retry", {"resume_handled": True})["retried"] == 1
    flow.fail("ship")
    api.refused("wrong_state", "POST", retry_of(flow, "ship"))
    api.post(f"{flow.path}/retry", {"resume_handled": True})
    flow.succeed("ship")
    flow.fail("email")
    api.post(retry_of(flow, "email"))
    flow.succeed("email")
    assert flow.end() == "succeeded"
    events = [event for event in api.get("/v1/events")["events"] if event["kind"] == "workflow.retried"]
    assert [event["resume_handled"] for event in events] == [True, True]


def test_a_step_that_was_never_closed_is_not_opened_once_that_has_been_handled(api):
    flow = submit(api, rows={"open": True, "open_seconds": 0.1, "jobs": 0}, undo={"after": ["rows"], "when": "failed"})
    flow.fail("undo")
    assert api.post(f"{flow.path}/retry")["steps"]["rows"]["state"] == "failed"
    api.refused("wrong_state", "POST", f"{flow.path}/retry")
    api.post(f"{flow.path}/retry", {"resume_handled": True})


def test_a_cancelled_refund_stays_cancelled(api):
    flow = refunded(api)
    api.post(f"/v1/jobs/{flow.ids['refund'][0]}/cancel")
    assert flow.end() == "failed"
    api.refused("wrong_state", "POST", f"{flow.path}/retry")
    retried = api.post(f"{flow.path}/retry", {"resume_handled": True})
    assert (retried["retried"], retried["skipped"]) == (1, skipped(flow, "refund", "cancelled"))
    assert flow.counts("refund") == {"cancelled": 1}
    assert api.post(f"{flow.path}/retry", {"include_cancelled": True})["retried"] == 1
    assert flow.counts("refund") == {"ready": 1}


def test_a_job_that_is_cancelled_while_it_is_skipped_does_not_come_back(api):
    flow = submit(api, a={}, b={"after": ["a"], "jobs": 2})
    flow.fail("a")
    assert flow.end() == "failed"
    api.post(f"/v1/jobs/{flow.ids['b'][0]}/cancel")
    api.post(f"{flow.path}/retry")
    assert [api.state(job_id) for job_id in flow.ids["b"]] == ["cancelled", "blocked"]


UNLOCKING = {
    "stock": {},
    "unlock": {"after": ["stock"], "when": "finished"},
    "note": {"after": ["unlock"]},
    "refund": {"after": ["note"], "when": "failed"},
    "escalate": {"after": ["refund"], "when": "failed"},
}


def test_a_failure_is_caught_past_a_finished_step_but_not_past_its_handler(api):
    flow = submit(api, **UNLOCKING)
    flow.fail("stock")
    flow.succeed("unlock")
    flow.succeed("note")
    flow.reaches(note="succeeded")
    assert flow.states()["refund"] == "running"
    api.refused("wrong_state", "POST", retry_of(flow, "stock"))
    flow.succeed("refund")
    assert (flow.end(), flow.states()["escalate"]) == ("failed", "skipped")


@pytest.mark.parametrize(("end", "refund"), [("fail", "running"), ("succeed", "skipped")])
def test_a_failure_step_waits_for_a_retry_before_a_finished_step(api, end, refund):
    flow = submit(api, **UNLOCKING)
    flow.fail("stock")
    flow.succeed("unlock")
    api.post(retry_of(flow, "stock"))
    flow.succeed("note")
    flow.reaches(note="succeeded")
    assert flow.states()["refund"] == "blocked"
    getattr(flow, end)("stock")
    flow.reaches(refund=refund)
