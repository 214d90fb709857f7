"""JSON Schemas: what is refused, what is reported, and that none can stall the gateway."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.api import in_background
from tests.support.operating import Receiver, failed_job, pointers, versions
from tests.support.processes import alive, eventually

V1 = "/v1/types/t/versions/1"
DRAFT = "https://json-schema.org/draft/2020-12/schema"
MAIL = {"type": "object", "required": ["to"], "properties": {"to": {"type": "string"}}}
no_sql = pytest.mark.engines("sqlite")


def fits(api, payload):
    reply = api.send("POST", "/v1/jobs", {"type": "t", "payload": payload}, dry_run=True)
    assert reply.is_success or reply.json()["code"] == "invalid_payload"
    return reply.is_success


def misfit(api, payload):
    return api.refused("invalid_payload", "POST", "/v1/jobs", {"type": "t", "payload": payload})


def ticks_used(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11])


def test_a_payload_that_does_not_fit_is_refused_with_pointers_and_takes_its_batch_with_it(api):
    api.put(V1, {"schema": MAIL})
    assert pointers(misfit(api, {"to": 5})) == pointers(misfit(api, {})) == ["/payload/to"]
    batch = {"jobs": [{"type": "t", "payload": {"to": "a"}}, {"type": "t", "payload": {"to": 5}}]}
    assert pointers(api.refused("invalid_payload", "POST", "/v1/jobs/batch", batch)) == ["/jobs/1/payload/to"]
    api.refused("invalid_payload", "POST", "/v1/jobs/raw", {"to": 5}, type="t")
    assert api.get("/v1/jobs")["jobs"] == []


def test_a_repeat_is_answered_whatever_the_schema_now_says(api):
    first = api.enqueue(payload=5, idempotency_key="k")
    api.settle("ack", api.reserve_one())
    api.put(V1, {"schema": MAIL})
    assert api.enqueue(payload=5, idempotency_key="k") == first


def test_a_schema_that_a_waiting_or_failed_job_would_not_pass_is_incompatible(api):
    failed = failed_job(api, payload={"to": 5})
    waiting = api.enqueue(payload={})
    api.enqueue(version=2, payload={})
    assert failed in api.refused("schema_incompatible", "PUT", V1, {"schema": MAIL})["detail"]
    api.post("/v1/jobs/purge", {"all": True, "reason": "unfit"})
    assert waiting in api.refused("schema_incompatible", "PUT", V1, {"schema": MAIL})["detail"]
    assert versions(api, "t")[1]["schema"] is None
    api.post(f"/v1/jobs/{waiting}/cancel")
    assert api.put(V1, {"schema": MAIL})["schema"] == MAIL


@no_sql
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"const": []}, [], {}),
        ({"enum": ["5", 0, ""]}, "5", 5),
        ({"type": "string", "format": "email"}, "not an address", 5),
        ({"$ref": DRAFT}, {"type": "string"}, {"type": 5}),
        ({"$defs": {"n": {"$id": "urn:n", "type": "integer"}}, "$ref": "urn:n"}, 5, "5"),
        ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]], [[5]]),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "null"}]}, [None, 5], [5]),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 5, "exclusiveMaximum": True}, 4, 5),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "type": "string", "format": "email"}, "no", 5),
        ({"maximum": 2**64}, 2**64, 2**64 + 1),
    ],
)
def test_a_schema_means_what_its_draft_says(api, schema, good, bad):
    assert api.put(V1, {"schema": schema})["schema"] == schema
    assert fits(api, good) and not fits(api, bad)


@no_sql
@pytest.mark.parametrize("schema", [True, False])
def test_true_and_false_are_schemas(api, schema):
    assert api.put(V1, {"schema": schema})["schema"] is schema
    assert fits(api, {}) is schema


@no_sql
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (5, "object"),
        ("{}", "object"),
        ({"type": "text"}, "/type"),
        ({"minLength": "5"}, "/minLength"),
        ({"properties": []}, "/properties"),
        ({"$ref": "#/$defs/absent"}, "refer"),
        ({"pattern": "(a)\\1"}, "back-references"),
        ({"pattern": "a(?=b)"}, "look-around"),
        ({"$ref": "#"}, "loop"),
        ({"anyOf": [{"type": "null"}, {"not": {"$ref": "#"}}]}, "loop"),
        ({"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}, "items": {"$ref": "#/$defs/a"}}, "loop"),
        ({"$dynamicAnchor": "a", "allOf": [{"$dynamicRef": "#a"}]}, "loop"),
        ({"$schema": "https://json-schema.org/draft/2019-09/schema", "allOf": [{"$recursiveRef": "#"}]}, "loop"),
        ({"dependentSchemas": {"a": {"$ref": "#"}}}, "loop"),
    ],
)
def test_an_unusable_schema_is_refused_with_the_cause(api, schema, cause):
    problem = api.refused("invalid_request", "PUT", V1, {"schema": schema})
    assert cause in problem["detail"] and pointers(problem) == ["/schema"]
    api.refused("not_found", "GET", "/v1/types/t")


def ways_to_point_at(address):
    folder, _, name = address.rpartition("/")
    return [
        {"$ref": address},
        {"$schema": address},
        {"$dynamicRef": address},
        {"$id": f"{folder}/own.json", "$ref": name},
        {"$defs": {"unused": {"$ref": address}}},
        {"properties": {"a": {"$id": "urn:inner", "$schema": address}}},
    ]


@no_sql
def test_a_schema_that_points_at_a_file_is_refused_and_the_file_is_not_read(api, tmp_path):
    file = tmp_path / "other.json"
    file.write_text(json.dumps({"$schema": DRAFT, "description": "written in the file"}))

    def refusals():
        schemas = ways_to_point_at(file.as_uri())
        return [api.refused("invalid_request", "PUT", V1, {"schema": schema})["detail"] for schema in schemas]

    with_the_file = refusals()
    file.unlink()
    assert refusals() == with_the_file


@no_sql
def test_a_schema_that_points_at_a_server_is_refused_and_an_id_is_only_a_name(api):
    with Receiver() as listener:
        for schema in ways_to_point_at(f"{listener.url}/other.json"):
            api.refused("invalid_request", "PUT", V1, {"schema": schema})
        own = f"{listener.url}/own.json"
        api.put(V1, {"schema": {"$id": own, "type": "array", "items": {"$ref": own}}})
        assert fits(api, [[]]) and not fits(api, [5])
        assert listener.received == []


@no_sql
def test_no_error_repeats_a_payloads_values(api):
    rules = [{"type": "null"}, {"enum": [1]}, {"const": 1}, {"pattern": "^x"}, {"maxLength": 1}, {"not": {}}, False]
    rules += [{"anyOf": [{"type": "null"}]}, {"oneOf": [{}, {}]}]
    for number, rule in enumerate(rules):
        api.put(V1, {"schema": {"properties": {"a/b": {"items": rule}}}})
        problem = misfit(api, {"a/b": ["hunter2"]})
        assert "hunter2" not in json.dumps(problem) and pointers(problem)[0].startswith("/payload/a~1b"), number


@no_sql
def test_a_pattern_that_would_backtrack_for_ever_gets_a_verdict(api):
    api.put(V1, {"schema": {"pattern": "^(a+)+$"}})
    assert fits(api, "a" * 50_000)
    assert "must match" in misfit(api, "a" * 50_000 + "!")["detail"]


@no_sql
def test_a_payload_whose_errors_are_too_many_to_list_is_refused_at_its_top(api):
    branch = {"type": "array", "items": {"$ref": "#"}}
    api.put(V1, {"schema": {"oneOf": [branch, branch | {"minItems": 1}]}})
    assert pointers(misfit(api, json.loads("[" * 60 + "5" + "]" * 60))) == ["/payload"]
    assert fits(api, [])


def test_a_check_that_would_never_end_is_cut_off_while_other_calls_go_on(start_gateway, sqlite_url):
    gateway = start_gateway(sqlite_url)
    api, pid = gateway.api(), gateway.process.pid
    levels = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(40)}
    api.put(V1, {"schema": {"$defs": levels | {"n40": {"type": "null"}}, "$ref": "#/$defs/n0"}})
    [child] = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    idle = ticks_used(child)
    slow = in_background(lambda: misfit(api, None))
    try:
        eventually(lambda: ticks_used(child) > idle + 2, seconds=60)
        os.kill(child, signal.SIGSTOP)  # so that the check is certainly under way throughout the other call
        api.enqueue("other")
        assert not slow.done()
        os.kill(child, signal.SIGCONT)
        assert "took too long" in slow.result()["detail"]
        assert not alive(child)
    finally:
        if alive(child):
            os.kill(child, signal.SIGKILL)
    api.put(V1, {"schema": {"type": "null"}})
    assert fits(api, None)


@no_sql
@pytest.mark.parametrize("number", ["1e400", "-1e400", "1e999999999", "9" * 5000])
def test_a_number_that_no_float_holds_gets_a_verdict(api, number):
    api.put(V1, {"schema": {"minimum": 0, "maximum": 10}})
    api.refused("invalid_payload", "POST", "/v1/jobs/raw", number, type="t")
