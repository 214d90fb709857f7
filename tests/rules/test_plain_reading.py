"""The short cut for plain jobs, reserves and acks never reads a request differently from the long way."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobgate.api import plain
from jobgate.api.reading import RefusedItem, read_body
from jobgate.rules.errors import Problem
from jobgate.wire.jobs import NewJob, NewJobs
from jobgate.wire.work import Accept, Ack, AckItem, Reserve, Settle

EDGES = [
    *(None, True, False, 0, 1, -1, 1.0, 0.5, 1000, 1001, -1001, 10**6, 10**6 + 1, 2**31 - 1, 2**31, 315_619_201),
    *("", "0", "5", "a", "a\n", "..", "a b", "A\\b", "é", "\x85", "waiting", "2030-01-01T00:00:00Z"),
    *("x" * length for length in (128, 129, 200, 201, 255, 256)),
    *(0.1, 0.09, 60, 60.5, 43200, 43201, [0], [""], ["a"] * 32, ["a"] * 33, [1] * 100, [1] * 101),
    *([{"type": "t"}] * n for n in (1000, 1001)),
    *([{"id": "a", "lease_token": "b"}] * n for n in (1000, 1001)),
    *([], {}, [1], {"tags": [1]}, {"tags": "a"}),
]


def shown(value):
    if isinstance(value, list | tuple):
        return [shown(item) for item in value]
    if isinstance(value, RefusedItem):
        return value.id, value.problem.detail
    names = getattr(value, "__struct_fields__", None) or getattr(type(value), "model_fields", None)
    return {name: shown(getattr(value, name)) for name in names} if names else value


def read(model, body):
    try:
        return shown(read_body(model, json.dumps(body).encode(), 200))
    except Problem as problem:
        return problem.code, problem.errors


def both_ways(model, body):
    with patch.dict(plain.SHORT_CUTS, clear=True):
        long_way = read(model, body)
    assert read(model, body) == long_way, body


JOB, ACK, POLL = {"type": "t"}, {"id": "a", "lease_token": "b"}, {"queues": ["q"]}
# A body's model, the part of it whose fields are tried, and a body with such a part in it.
PLACES = [
    (NewJob, NewJob, lambda fields: JOB | fields),
    (NewJobs, NewJobs, lambda fields: {"jobs": []} | fields),
    (NewJobs, NewJob, lambda fields: {"jobs": [JOB | fields]}),
    (Ack, Ack, lambda fields: {"lease_token": "b"} | fields),
    (Settle, Settle, lambda fields: fields),
    (Settle, AckItem, lambda fields: {"ack": [ACK | fields]}),
    (Settle, AckItem, lambda fields: {"ack": [ACK | fields], "release": [ACK]}),
    (Reserve, Reserve, lambda fields: POLL | fields),
    (Reserve, Accept, lambda fields: POLL | {"accepts": [JOB | fields]}),
    (Reserve, AckItem, lambda fields: POLL | {"settle": {"ack": [ACK | fields]}}),
]


@pytest.mark.parametrize(("model", "part", "body"), PLACES)
def test_each_field_is_read_alike_at_each_edge(model, part, body):
    for name in part.model_fields:
        for value in EDGES:
            both_ways(model, body({name: value}))


@pytest.mark.parametrize(("model", "part", "body"), PLACES[:6] + PLACES[7:])
def test_the_plainest_bodies_take_the_short_cut(model, part, body):
    assert plain.read(model, json.dumps(body({})).encode(), 200) is not None


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(["payload", "metadata"]), st.sampled_from([None, {}, {"a": 1}]))))
def test_a_document_is_never_carried_over_from_the_item_before(items):
    both_ways(NewJobs, {"jobs": [JOB | item for item in items]})
