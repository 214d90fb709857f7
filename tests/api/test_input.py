"""Requests as other languages really write them, and requests that are wrong."""

import gzip
import json

import pytest

from jobgate.api.parsing import reader as parsing
from jobgate.wire.jobs import NewJob, NewJobs
from jobgate.wire.work import Reserve
from jobgate.wire.workflows import NewWorkflow

pytestmark = pytest.mark.engines("sqlite")  # all of this is settled before any SQL


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'\xef\xbb\xbf{"type":"t"}\r\n', {"type": "t"}),
        ('{"type":"t","metadata":[]}', {"metadata": {}}),
        (
            '{"type":"t","priority":"5","version":2.0,"max_attempts":"3"}',
            {"priority": 5, "version": 2, "max_attempts": 3},
        ),
        ('{"type":"t","unique_key":42,"metadata":{"tags":[7]}}', {"unique_key": "42", "metadata": {"tags": ["7"]}}),
        ('{"type":"t","unique_key":"0","metadata":{"tags":null}}', {"unique_key": "0", "metadata": {"tags": None}}),
        ('{"type":"t","expires_at":"2999-01-01 05:30:00+05:30"}', {"expires_at": "2999-01-01T00:00:00.000Z"}),
        ('{"type":"t","expires_at":"2999-01-01t00:00:00.123456789z"}', {"expires_at": "2999-01-01T00:00:00.123Z"}),
        ('{"type":"t","expires_at":"2999-01-01 00:00:00 -0100"}', {"expires_at": "2999-01-01T01:00:00.000Z"}),
        (
            '{"type":"t","version":0,"queue":"","metadata":null,"delay_seconds":0,"run_at":"0001-01-01T00:00:00Z",'
            '"expires_at":"0001-01-01T00:00:00Z","max_attempts":0,"unique_while":"","group":"","payload":""}',
            {"version": 1, "queue": "default", "state": "ready", "expires_at": None, "max_attempts": 25, "payload": ""},
        ),
        (f'{{"type":"t","payload":["\\"{"[" * 99}\\\\",{nested(63)}]}}', {"state": "ready"}),
    ],
)
def test_an_enqueue_is_read_as_it_was_meant(api, body, expected):
    reply = api.send("POST", "/v1/jobs", body, {"Content-Type": "application/x-www-form-urlencoded"})
    assert api.job(reply.json()["id"]).items() >= expected.items()


def test_a_workers_zero_values_are_absent_and_an_empty_body_is_an_empty_object(api):
    api.enqueue_many(2)
    job = api.reserve_one(max_jobs=0, lease_seconds=0, accepts=[], worker_id="", settle=[])
    assert job["lease_seconds"] == 60
    assert api.settle("fail", job, error=[], delay_seconds=0)["state"] == "delayed"
    assert (
        api.post("/v1/settle", b"")
        == api.post("/v1/settle", b"[]")
        == {"ack": [], "fail": [], "release": [], "extend": []}
    )
    assert api.patch("/v1/queues/default", {"retry": []})["retry"]["factor"] == 2


@pytest.mark.parametrize(
    ("fields", "code", "pointer", "says"),
    [
        ('"priority":5000', "invalid_request", "/priority", "priority must be between -1000 and 1000; got 5000"),
        ('"priority":1.5', "invalid_request", "/priority", "whole number"),
        ('"priority":true', "invalid_request", "/priority", "number"),
        ('"priority":1e999', "invalid_request", "/priority", "too large"),
        ('"delay_seconds":"NaN"', "invalid_request", "/delay_seconds", "finite"),
        ('"max_attempts":-2', "invalid_request", "/max_attempts", "got -2"),
        ('"prority":1', "invalid_request", "/prority", "Did you mean 'priority'"),
        ('"retry":1', "invalid_request", "/retry", "is not a known field. Known: type, "),
        ('"depends_on":1', "invalid_request", "/depends_on", "is not a known field. Known: type, "),
        ('"queue":".."', "invalid_request", "/queue", "not dots alone"),
        ('"queue":"a\\n"', "invalid_request", "/queue", "only ASCII letters"),
        ('"group":"a\\u0000"', "invalid_request", "/group", "control characters"),
        ('"run_at":"2030-01-01T00:00:00"', "invalid_request", "/run_at", "no UTC offset"),
        ('"run_at":"2030-02-30T00:00:00Z"', "invalid_request", "/run_at", "not a real date"),
        ('"run_at":"9999-01-01T00:00:00Z"', "invalid_request", "/run_at", "10 years"),
        ('"run_at":1900000000', "invalid_request", "/run_at", "RFC 3339"),
        ('"run_at":"2030-01-01T00:00:00Z","delay_seconds":1', "invalid_request", "/run_at", "not both"),
        ('"metadata":[1]', "invalid_request", "/metadata", "must be an object"),
        ('"metadata":{"tags":"a"}', "invalid_request", "/metadata/tags", "list of strings"),
        ('"metadata":{"a":["\\u0000"]}', "invalid_request", "/metadata", "NUL"),
        ('"metadata":{"a":18446744073709551616}', "invalid_request", "/metadata", "64 bits"),
        ('"metadata":{"a":1e-99999}', "invalid_request", "/metadata", "exponent"),
        (f'"metadata":{{"a":"{"x" * 16384}"}}', "too_large", "/metadata", "16384"),
        (f'"payload":"{"x" * 2**20}"', "too_large", "/payload", "1048576"),
        (f'"payload":{nested(65)}', "invalid_request", "/payload", "64 deep"),
        (f'"payload":{nested(200_000)}', "invalid_request", "", "64 deep"),
        (f'"queue":[{"0," * 2**20}0]', "too_large", "/queue", "bytes"),
        ('"payload":NaN', "malformed_json", None, "byte"),
        ('"payload":"\\ud800"', "malformed_json", None, "surrogate"),
        ('"priority":"\\udc00"', "malformed_json", None, "surrogate"),
        ('"payload":[1,]', "malformed_json", None, "trailing comma"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_field_is_named_with_what_is_allowed_and_nothing_is_stored(api, fields, code, pointer, says):
    problem = api.refused(code, "POST", "/v1/jobs", f'{{"type":"t",{fields}}}')
    assert says in problem["detail"] and problem["retryable"] is False
    assert [error["pointer"] for error in problem.get("errors", [])] == ([] if pointer is None else [pointer])
    assert api.get("/v1/queues")["queues"] == []


@pytest.mark.parametrize(
    ("body", "headers", "says"),
    [
        ('{"type":"t"}'.encode("utf-16"), {}, "UTF-16"),
        ('{"type":"t"}'.encode("utf-16-le"), {}, "UTF-16"),
        ('{"type":"t","payload":"é"}'.encode("latin-1"), {}, "not UTF-8"),
        (gzip.compress(b'{"type":"t"}', mtime=0), {"Content-Encoding": "gzip"}, "uncompressed"),
    ],
)
def test_another_encoding_is_refused_with_the_cause(api, body, headers, says):
    assert says in api.refused("malformed_json", "POST", "/v1/jobs", body, headers=headers)["detail"]


def test_lists_and_bodies_past_their_limits_are_refused(api):
    for jobs in ([{"type": "t"}] * 1001, [{}] * 500_000):
        assert "at most 1000" in api.refused("invalid_request", "POST", "/v1/jobs/batch", {"jobs": jobs})["detail"]
    api.refused("invalid_request", "POST", "/v1/jobs", {f"field{n}": 0 for n in range(100_000)})
    api.refused("invalid_request", "POST", "/v1/reserve", {"queues": [f"q{n}" for n in range(33)]})
    items = [{"id": "a", "lease_token": "b"}] * 501
    api.refused("invalid_request", "POST", "/v1/settle", {"ack": items, "fail": items})
    api.refused("too_large", "POST", "/v1/jobs", b" " * (16 * 2**20 + 1))
    streamed = api.http.post("/v1/jobs", content=(b" " * 2**20 for _ in range(17)), headers=api.headers)
    assert streamed.json()["code"] == "too_large"


def test_new_jobs_are_limited_in_each_list_and_in_all(api):
    jobs = [{"type": "t"}] * 1000
    added = {"lease_token": "b", "add": {"s": [*jobs, {"type": "t"}]}}
    assert "at most 1000" in api.refused("invalid_request", "POST", "/v1/jobs/a/ack", added)["detail"]
    steps = {f"s{n}": {"jobs": jobs} for n in range(11)}
    assert "10000 new jobs" in api.refused("too_large", "POST", "/v1/workflows", {"steps": steps})["detail"]


JOB = {"type": "t", "queue": "q", "priority": 0, "idempotency_key": "k", "metadata": {"a": 1}, "payload": [1.5]}
ACKS = [{"id": "a", "lease_token": "b"}, {"id": "a", "lease_token": "b", "result": None, "enqueue": None, "add": {}}]


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (NewJob, JOB),
        (NewJobs, {"jobs": [JOB, JOB | {"priority": -5, "run_at": "2030-01-01T00:00:00Z"}]}),
        (NewWorkflow, {"steps": {"a": {"jobs": [JOB]}, "b": {"after": ["a"], "open": True}}}),
        (Reserve, {"queues": ["q"], "accepts": [{"type": "t", "versions": None}], "settle": {"ack": ACKS, "fail": []}}),
    ],
)
def test_the_usual_bodies_are_not_read_field_by_field(monkeypatch, model, body):
    monkeypatch.delattr(parsing._Reader, "model")
    assert type(parsing.read_body(model, json.dumps(body).encode(), 100)) is model


@pytest.mark.parametrize(
    "zero", [{"delay_seconds": 0}, {"delay_seconds": "0"}, {"expires_at": "0001-01-01T00:00:00Z"}, {"group": ""}]
)
def test_one_zero_value_in_a_plain_batch_is_absent(zero):
    first, second = parsing.read_body(NewJobs, json.dumps({"jobs": [JOB, JOB | zero]}).encode(), 100).jobs
    assert first == second


def test_the_frameworks_own_errors_are_problems_too(api):
    assert "/v1/reserve" in api.refused("not_found", "POST", "/v1/reserv")["detail"]
    reply = api.send("PUT", "/v1/queues/a", headers={"X-Request-Id": "abc-1"})
    assert (reply.json()["code"], reply.headers["allow"]) == ("method_not_allowed", "GET, PATCH, DELETE")
    assert (reply.headers["content-type"], reply.json()["request_id"]) == ("application/problem+json", "abc-1")
    assert "'dry_run'" in api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t"}, dryrun="true")["detail"]
    api.refused("invalid_request", "GET", "/v1/queues?limit=%ff")
    api.refused("invalid_request", "POST", "/v1/queues/a/pause", {"until": "noon"})
    api.refused("not_found", "GET", "/v1/jobs/%00%ff")
