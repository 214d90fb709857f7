"""`jobgate workflows`."""

import json

from tests.client.support import AWKWARD, JOBGATE, finish, one_engine
from tests.support.api import in_background
from tests.support.workflows import body_of, submit

pytestmark = one_engine


def test_a_workflow_is_submitted_followed_retried_and_deleted(jobgate, api, tmp_path):
    body = body_of(payload={"jobs": [{"payload": "<>"}]}, result={"after": ["payload"]}) | {"name": "order"}
    (tmp_path / "order.json").write_text(json.dumps(body).replace('"<>"', AWKWARD), encoding="utf-16")
    assert "valid" in jobgate("workflows", "submit", "order.json", "--dry-run").out
    [made] = {jobgate("workflows", "submit", "order.json", "--idempotency-key", "k").out.strip() for _ in range(2)}
    reserved = api.send("POST", "/v1/reserve", {"queues": ["default"]})
    assert AWKWARD in reserved.text
    api.settle("fail", reserved.json()["jobs"][0], permanent=True)
    *_, first, second = jobgate("workflows", "show", made, "--wait", code=1).out.splitlines()
    assert first.split() == ["payload", "failed", "-", "succeeded", *"0000010"]
    assert "skipped (dependency_failed)" in second
    assert "2 of 2" in jobgate("workflows", "list", "--state", "failed", "--name", "order").out
    assert len(jobgate("jobs", "list", "--workflow", made, "--step", "result", "--format", "json").json["jobs"]) == 1
    assert "Retried 1 job." in jobgate("workflows", "retry", made).out
    working = in_background(lambda: [api.settle("ack", api.reserve_one(wait_seconds=30)) for _ in range(2)])
    assert jobgate("workflows", "show", made, "--wait", "--format", "json").json["state"] == "succeeded"
    working.result()
    assert "already succeeded" in jobgate("workflows", "cancel", made, code=1).err
    jobgate("workflows", "delete", made)
    assert jobgate("workflows", "list").out == "No workflows.\n"


def test_a_bad_file_is_refused_with_the_place(jobgate, tmp_path):
    for text, said in {
        '{"steps": {\n"a": {},}}': "line 2",
        '[{"type": "t"}]': "one workflow",
        '{"steps": {"a": {"jobs": [{"typ": "t"}]}}}': "/steps/a/jobs/0",
    }.items():
        (tmp_path / "bad.json").write_text(text)
        assert said in jobgate("workflows", "submit", "bad.json", code=1).err


def test_a_program_is_told_its_workflow_and_step(connected, spawn, api):
    flow = submit(api, a={})
    finish(spawn(*JOBGATE, "work", "--exec", 'echo "$JOBGATE_JOB_WORKFLOW_ID/$JOBGATE_JOB_STEP"', "--stop-when-empty"))
    assert api.job(flow.ids["a"][0])["result"] == f"{flow.id}/a"


def test_a_handled_failure_and_a_cancelled_job_are_retried_only_when_asked_for(jobgate, api):
    flow = submit(api, ship={}, refund={"after": ["ship"], "when": "failed"})
    flow.fail("ship")
    flow.reaches(refund="running")
    api.post(f"/v1/jobs/{flow.ids['refund'][0]}/cancel")
    assert "the step refund" in jobgate("workflows", "retry", flow.id, code=1).err
    assert "Retried 2 jobs." in jobgate("workflows", "retry", flow.id, "--resume-handled", "--include-cancelled").out
