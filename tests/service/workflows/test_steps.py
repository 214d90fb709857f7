"""When steps start, end and are skipped, and what an operator can do about it."""

import pytest

from tests.support.api import in_background
from tests.support.processes import eventually
from tests.support.workflows import Flow, body_of, submit

ORDER = {
    "charge": {},
    "stock": {"after": ["charge"]},
    "invoice": {"after": ["charge"]},
    "email": {"after": ["stock", "invoice"]},
    "refund": {"after": ["email"], "when": "failed"},
}


def failures(api):
    return [event for event in api.get("/v1/events")["events"] if event["kind"] == "workflow.failed"]


def test_steps_run_in_order_and_the_failure_step_is_not_needed(api):
    flow = submit(api, **ORDER)
    assert flow.created["steps"]["charge"]["counts"]["ready"] == 1
    assert api.job(flow.ids["email"][0])["blocked_by"] == "workflow"
    waiting = in_background(flow.end)
    flow.succeed("charge", result={"receipt": 7})
    flow.succeed("stock")
    flow.reaches(stock="succeeded", email="blocked")
    flow.succeed("invoice")
    flow.succeed("email")
    assert waiting.result() == "succeeded"
    assert flow.get()["steps"]["refund"]["error_code"] == "not_needed"
    results = {each["step"]: each for each in api.get(f"{flow.path}/results")["results"]}
    assert results["charge"]["result"] == {"receipt": 7}
    assert (results["refund"]["state"], results["refund"]["error_code"]) == ("cancelled", "not_needed")
    assert api.counts() == {"succeeded": 4, "cancelled": 1}
    assert not failures(api)
    api.refused("wrong_state", "POST", f"{flow.path}/retry")
    api.refused("wrong_state", "POST", f"{flow.path}/cancel")


@pytest.mark.parametrize("how", ["job", "filter", "workflow"])
def test_a_failure_skips_what_depends_on_it_and_a_retry_resumes_that(api, how):
    flow = submit(api, **ORDER | {"refund": ORDER["refund"] | {"allows_retry": True}})
    flow.succeed("charge")
    failed = flow.fail("stock")["id"]
    flow.succeed("invoice")
    flow.succeed("refund")
    assert flow.end() == "failed"
    assert [(event["workflow_id"], event["steps"]) for event in failures(api)] == [(flow.id, ["stock"])]
    [skipped] = flow.ids["email"]
    assert api.job(skipped)["errors"][-1]["code"] == "dependency_failed"
    api.refused("wrong_state", "POST", f"/v1/jobs/{skipped}/retry")
    if how == "job":
        api.post(f"/v1/jobs/{failed}/retry")
    elif how == "filter":
        assert api.post("/v1/jobs/retry", {"filter": {"workflow": flow.id, "step": "stock"}})["affected"] == 1
    else:
        assert api.post(f"{flow.path}/retry")["retried"] == 1
    assert (flow.get()["state"], flow.states()["email"]) == ("running", "blocked")
    flow.succeed("stock")
    flow.succeed("email")
    assert flow.end() == "succeeded"
    assert api.counts() == {"succeeded": 5}


def test_one_retry_also_mends_the_steps_that_it_resumes(api):
    past = [{"expires_at": "2001-01-01T00:00:00Z"}]
    flow = submit(api, a={}, b={"after": ["a"], "jobs": past}, c={"after": ["b"]}, d={"after": ["c"]})
    api.post(f"/v1/jobs/{flow.ids['c'][0]}/cancel")
    eventually(lambda: flow.counts("b") == {"failed": 1})
    flow.fail("a")
    assert flow.end() == "failed"
    retried = api.post(f"{flow.path}/retry", {"ignore_expiry": True, "include_cancelled": True})
    assert (retried["retried"], retried["skipped"]) == (3, [])
    for step in "abcd":
        flow.succeed(step)
    assert flow.end() == "succeeded"


def test_a_retry_reaches_every_job_of_large_steps(api):
    flow = submit(api, a={"jobs": 150}, b={"jobs": 260}, c={"after": ["a", "b"]})
    for step in "ab":
        api.post("/v1/jobs/cancel", {"filter": {"workflow": flow.id, "step": step}})
    assert flow.end() == "failed"
    assert api.post(f"{flow.path}/retry", {"include_cancelled": True})["retried"] == 410
    assert api.counts() == {"ready": 410, "blocked": 1}


@pytest.mark.parametrize("how", ["cancelled", "expired", "lapsed"])
def test_a_member_counts_however_it_ends(api, how):
    api.configure("dead")
    api.configure(keep_succeeded_seconds=0, dead_letter_queue="dead")
    job = {"expires_at": "2001-01-01T00:00:00Z"} if how == "expired" else {"max_attempts": 1}
    flow = submit(api, a={"jobs": [job]}, next={"after": ["a"]}, last={"after": ["a"], "when": "finished"})
    if how == "cancelled":
        api.post(f"/v1/jobs/{flow.ids['a'][0]}/cancel")
    elif how == "lapsed":
        held = flow.take("a", lease_seconds=0.1)
        api.wait_for(held["id"], "failed")
        api.lost("ack", held)
    flow.succeed("last")
    assert flow.end() == "failed"
    assert flow.states() == {"a": "failed", "next": "skipped", "last": "succeeded"}
    assert api.state(flow.ids["last"][0]) == "succeeded"  # kept, whatever the queue says


def test_the_last_acks_at_one_moment_on_two_gateways_start_the_next_step_once(api, other_api):
    flows = [submit(api, a={"jobs": 2}, done={"after": ["a"]}) for _ in range(15)]
    held = api.reserve(max_jobs=30)
    callers = (api, other_api)
    acks = [in_background(lambda n=n, job=job: callers[n % 2].settle("ack", job)) for n, job in enumerate(held * 2)]
    assert {ack.result()["state"] for ack in acks} == {"succeeded"}
    eventually(lambda: api.counts() == {"succeeded": 30, "ready": 15})
    assert all(flow.counts("a") == {"succeeded": 2} and flow.counts("done") == {"ready": 1} for flow in flows)


def test_empty_steps_succeed_at_once(api):
    flow = submit(api, a={"jobs": 0}, b={"jobs": 0, "after": ["a"]})
    assert (flow.created["state"], flow.get()["state"]) == ("succeeded", "succeeded")
    flow = submit(api, a={}, b={"jobs": 0, "after": ["a"]}, c={"after": ["b"]})
    flow.succeed("a")
    flow.succeed("c")
    assert flow.end() == "succeeded"


def test_a_waiting_member_holds_no_place_in_its_group_and_its_delay_counts_from_the_start(api):
    api.configure(group_concurrency=1)
    flow = submit(api, b={"after": ["a"], "jobs": [{"group": "g"}, {"delay_seconds": 3600}]}, a={})
    grouped, delayed = flow.ids["b"]
    outsider = api.enqueue(group="g")
    assert api.state(outsider) == "ready"
    before = api.job(delayed)["run_at"]
    flow.succeed("a")
    assert api.wait_for(delayed, "delayed")["run_at"] > before
    assert api.job(grouped)["blocked_by"] == "group"
    api.settle("ack", api.reserve_one())
    assert api.state(grouped) == "ready"


def test_a_member_that_is_retried_before_its_step_still_waits_for_it(api):
    flow = submit(api, a={}, b={"after": ["a"]})
    [job_id] = flow.ids["b"]
    api.post(f"/v1/jobs/{job_id}/cancel")
    assert api.post(f"/v1/jobs/{job_id}/retry")["blocked_by"] == "workflow"


def test_a_producer_fills_an_open_step_in_pages(api):
    flow = submit(api, rows={"open": True, "jobs": 0}, report={"after": ["rows"]})
    page, key = {"jobs": [{"type": "rows"}]}, {"Idempotency-Key": "page-1"}
    first = api.send("POST", f"{flow.path}/steps/rows/jobs", page, key)
    assert (first.status_code, first.json()["jobs"][0]["state"]) == (201, "ready")
    flow.succeed("rows")
    api.post(f"{flow.path}/steps/rows/jobs", page, dry_run=True)
    api.refused("wrong_state", "POST", f"{flow.path}/steps/report/jobs", page)
    assert "'rows'" in api.refused("not_found", "POST", f"{flow.path}/steps/row/jobs", page)["detail"]
    assert flow.states() == {"rows": "running", "report": "blocked"}
    for _ in range(2):
        assert api.post(f"{flow.path}/steps/rows/close")["steps"]["report"]["state"] == "running"
    api.refused("wrong_state", "POST", f"{flow.path}/steps/rows/jobs", page)
    again = api.send("POST", f"{flow.path}/steps/rows/jobs", page, key)
    assert (again.status_code, again.json()["jobs"][0]["id"]) == (200, first.json()["jobs"][0]["id"])
    assert flow.counts("rows") == {"succeeded": 1}


def test_a_step_that_is_never_closed_fails(api):
    flow = submit(api, rows={"open": True, "open_seconds": 0.1, "jobs": 0}, report={"after": ["rows"]})
    assert flow.end() == "failed"
    assert flow.get()["steps"]["rows"]["error_code"] == "never_closed"
    api.refused("wrong_state", "POST", f"{flow.path}/steps/rows/close")


def test_a_cancelled_workflow_starts_nothing_more(api):
    flow = submit(api, a={"jobs": 2}, always={"after": ["a"], "when": "finished"})
    held = flow.take("a")
    cancelled = api.post(f"{flow.path}/cancel")
    assert (cancelled["state"], cancelled["finished_at"]) == ("cancelled", None)
    assert api.settle("extend", held)["cancel_requested"]
    api.refused("wrong_state", "DELETE", flow.path)
    assert api.settle("ack", held, add={"always": [{"type": "t"}]})["enqueued"][0]["state"] == "cancelled"
    eventually(lambda: flow.get()["finished_at"])
    assert api.counts() == {"succeeded": 1, "cancelled": 3}
    api.refused("wrong_state", "POST", f"/v1/jobs/{flow.ids['always'][0]}/retry")
    assert flow.id in api.refused("queue_not_empty", "DELETE", "/v1/queues/default")["detail"]
    api.delete(flow.path)
    api.refused("not_found", "GET", flow.path)
    assert api.counts() == {}
    kinds = [event["kind"] for event in api.get("/v1/events")["events"]]
    assert kinds == ["workflow.cancelled", "workflow.deleted"]


def test_a_workflow_goes_with_its_jobs_after_its_time_unless_it_failed(api):
    failed, done = (Flow(api, api.post("/v1/workflows", body_of(**{n: {}}) | {"keep_seconds": 0.1})) for n in "ab")
    failed.fail("a")
    assert failed.end() == "failed"
    done.succeed("b")
    eventually(lambda: api.counts() == {"failed": 1})
    api.refused("not_found", "GET", done.path)
    assert [each["id"] for each in api.get("/v1/workflows")["workflows"]] == [failed.id]


def test_listings_are_filtered_and_paged(api):
    ids = [api.post("/v1/workflows", body_of(a={"jobs": n % 2}) | {"name": f"ü{n // 3}"})["id"] for n in range(4)]

    def listed(path, items, **query):
        page = api.get(path, limit=1, **query)
        more = listed(path, items, **query | {"cursor": page["next_cursor"]}) if page["next_cursor"] else []
        return [each["id"] for each in page[items]] + more

    assert listed("/v1/workflows", "workflows") == ids[::-1]
    assert listed("/v1/workflows", "workflows", state="running") == [ids[3], ids[1]]
    assert listed("/v1/workflows", "workflows", state="running,succeeded", name="ü0") == ids[2::-1]
    flow = submit(api, b={"jobs": 2}, a={"jobs": 2}, c={})
    assert listed(f"{flow.path}/results", "results") == flow.ids["a"] + flow.ids["b"] + flow.ids["c"]
    assert listed(f"{flow.path}/results", "results", step="b") == flow.ids["b"]
    assert listed("/v1/jobs", "jobs", workflow=flow.id, step="a") == flow.ids["a"][::-1]
