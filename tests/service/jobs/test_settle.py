"""Acks, failures, releases and extensions."""

import json
from datetime import datetime

import pytest

from tests.support.api import in_background


def held(api, **fields):
    api.enqueue(**fields)
    return api.reserve_one()


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def test_a_failed_job_waits_out_its_backoff_with_the_error_recorded(api):
    api.configure(retry={"initial_seconds": 100, "jitter": 0, "priority": -7})
    job = held(api, metadata={"batch_id": "b7"})
    error = {"code": "smtp_timeout", "message": "no answer", "trace": "line 1\nline 2"}
    assert api.settle("fail", job, error=error)["state"] == "delayed"
    shown = api.job(job["id"])
    assert shown["errors"] == [error | {"attempt": 1, "at": shown["errors"][0]["at"]}]
    assert seconds_between(shown["errors"][0]["at"], shown["run_at"]) == 100
    assert (shown["priority"], shown["metadata"], shown["lease_expires_at"]) == (-7, {"batch_id": "b7"}, None)


def test_delay_seconds_replaces_the_backoff(api):
    job = held(api)
    api.settle("fail", job, error="text", delay_seconds=1234.5)
    shown = api.job(job["id"])
    assert (shown["errors"][0]["code"], shown["errors"][0]["message"]) == ("error", "text")
    assert seconds_between(shown["errors"][0]["at"], shown["run_at"]) == 1234.5


def test_a_job_fails_for_good_when_told_to_or_out_of_attempts(api):
    assert api.settle("fail", held(api), permanent=True)["state"] == "failed"
    assert api.settle("fail", held(api, max_attempts=1))["state"] == "failed"
    follows_its_queue = held(api)
    api.configure(max_attempts=1)
    assert api.settle("fail", follows_its_queue)["state"] == "failed"


def test_a_job_with_no_limit_goes_on_and_keeps_its_last_ten_errors(api):
    api.configure(max_attempts=2, retry={"initial_seconds": 0})
    job_id = api.enqueue(max_attempts=-1)
    for _ in range(12):
        api.settle("fail", api.reserve_one())
    shown = api.job(job_id)
    assert (shown["state"], shown["max_attempts"]) == ("ready", -1)
    assert [error["attempt"] for error in shown["errors"]] == list(range(3, 13))


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (("x" + "😀" * 50_000).encode(), "x" + "😀" * 1023),
        (rb"a\u0000b", "a\ufffdb"),
        (rb"a\ud800b \\ud800 \ud83d\ude00", "a\ufffdb \\ud800 😀"),
    ],
    ids=["long", "nul", "surrogate"],
)
def test_error_text_is_cut_and_cleaned_and_never_refused(api, sent, kept):
    job = held(api)
    body = b'{"lease_token":"%s","error":{"code":"%s","message":"%s"}}' % (job["lease_token"].encode(), sent, sent)
    api.post(f"/v1/jobs/{job['id']}/fail", body)
    [error] = api.job(job["id"])["errors"]
    assert error["message"] == kept
    assert 0 < len(error["code"].encode()) <= 128


def test_cleaning_error_text_never_alters_a_result_beside_it(api):
    job = held(api)
    body = json.dumps({"ack": [{"id": job["id"], "lease_token": job["lease_token"], "result": "\ud800"}]})
    assert api.post("/v1/settle", body)["ack"][0]["code"] == "malformed_json"
    assert api.state(job["id"]) == "reserved"


def test_a_failure_that_is_not_utf_8_is_refused_with_the_cause_and_can_be_sent_again(api):
    job = held(api)
    body, path = b'{"lease_token":"%s","error":"caf\xe9"}' % job["lease_token"].encode(), f"/v1/jobs/{job['id']}/fail"
    assert "not UTF-8" in api.refused("malformed_json", "POST", path, body)["detail"]
    assert api.post(path, body.decode("latin-1"))["state"] == "delayed"


def test_a_release_gives_the_attempt_back(api):
    assert api.settle("release", held(api, max_attempts=1))["state"] == "ready"
    job = api.reserve_one()
    assert job["attempt"] == 1
    assert api.settle("release", job, delay_seconds=60)["state"] == "delayed"


def test_an_extension_runs_from_now_for_the_length_last_granted_and_keeps_progress(api):
    job = held(api)
    first = api.settle("extend", job, lease_seconds=3600, progress={"done": 0})
    second = api.settle("extend", job)
    assert 3540 <= seconds_between(job["lease_expires_at"], first["lease_expires_at"]) < 3600
    assert 0 <= seconds_between(first["lease_expires_at"], second["lease_expires_at"]) < 60
    assert (second["cancel_requested"], api.job(job["id"])["progress"]) == (False, {"done": 0})


@pytest.mark.parametrize("verb", ["ack", "fail", "release"])
def test_a_repeated_settlement_has_no_further_effect_and_any_other_is_refused(api, verb):
    job = held(api)
    first = api.settle(verb, job)
    before = api.job(job["id"])
    assert api.settle(verb, job, **({"result": 1} if verb == "ack" else {"delay_seconds": 99})) == first
    for other in {"ack", "fail", "release", "extend"} - {verb}:
        api.lost(other, job)
    assert api.job(job["id"]) == before


def test_a_wrong_token_changes_nothing(api):
    job, neighbour = held(api), held(api)
    for token in (neighbour["lease_token"], job["lease_token"].upper(), job["lease_token"] + " ", "é\x00"):
        api.lost("ack", job | {"lease_token": token})
    assert api.state(job["id"]) == "reserved"


def test_items_of_a_settle_stand_alone(api):
    api.enqueue_many(6)
    a, b, c, d, e, f = ({k: job[k] for k in ("id", "lease_token")} for job in api.reserve(max_jobs=6))
    acks = [a | {"result": 1}, b | {"lease_token": "old"}, a | {"id": "no such é"}, f | {"result": "x" * 2**20}, a]
    reply = api.post("/v1/settle", {"ack": acks, "fail": [c], "release": [d, {"id": "x"}], "extend": [e]})
    assert {verb: [item.get("code") or item["state"] for item in items] for verb, items in reply.items()} == {
        "ack": ["succeeded", "lease_lost", "not_found", "too_large", "succeeded"],
        "fail": ["delayed"],
        "release": ["ready", "invalid_request"],
        "extend": ["reserved"],
    }
    assert all(item["ok"] != ("code" in item) for items in reply.values() for item in items)
    assert api.counts() == {"succeeded": 1, "delayed": 1, "ready": 1, "reserved": 3}


def test_each_job_of_a_large_settle_gets_its_own_result(api):
    api.enqueue_many(450)
    jobs = api.reserve(max_jobs=1000)
    acks = [{"id": job["id"], "lease_token": job["lease_token"], "result": n % 3 and n} for n, job in enumerate(jobs)]
    api.post("/v1/settle", {"ack": acks})
    listed = api.get("/v1/jobs", limit=1000, include="payload")["jobs"]
    assert {job["id"]: job["result"] for job in listed} == {ack["id"]: ack["result"] for ack in acks}


def test_a_producer_waits_for_the_result_on_any_gateway(api, other_api):
    job = held(api)
    assert api.get(f"/v1/jobs/{job['id']}", wait_seconds=0.2)["state"] == "reserved"
    waits = [
        in_background(lambda via=via: via.get(f"/v1/jobs/{job['id']}", wait_seconds=60)) for via in (api, other_api)
    ]
    api.settle("extend", job)
    api.settle("ack", job, result=42)
    assert [wait.result(30)["result"] for wait in waits] == [42, 42]


def test_a_waiting_job_is_cancelled_at_once_and_a_finished_one_cannot_be(api):
    job_id = api.enqueue(unique_key="u")
    assert [api.post(f"/v1/jobs/{job_id}/cancel")["state"] for _ in range(2)] == ["cancelled"] * 2
    done = api.settle("ack", held(api, unique_key="u"))
    api.refused("wrong_state", "POST", f"/v1/jobs/{done['id']}/cancel")


@pytest.mark.parametrize(("verb", "state"), [("ack", "succeeded"), ("fail", "cancelled"), ("release", "cancelled")])
def test_a_reserved_job_is_asked_to_stop(api, verb, state):
    job = held(api)
    assert api.post(f"/v1/jobs/{job['id']}/cancel").items() >= {"state": "reserved", "cancel_requested": True}.items()
    assert api.settle("extend", job)["cancel_requested"]
    assert api.settle(verb, job)["state"] == state


def test_an_extension_is_answered_as_it_was_granted_although_the_same_call_acks_the_job(api):
    api.enqueue()
    job = api.reserve_one()
    item = {"id": job["id"], "lease_token": job["lease_token"]}
    reply = api.post("/v1/settle", {"extend": [item | {"progress": 1}], "ack": [item]})
    assert [reply[verb][0]["state"] for verb in ("extend", "ack")] == ["reserved", "succeeded"]
    assert reply["extend"][0]["lease_expires_at"] and api.job(job["id"])["progress"] == 1
