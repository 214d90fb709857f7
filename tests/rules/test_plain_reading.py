"""The short cut for plain jobs and acks never reads a request differently from the long way."""

import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from jobgate.api import plain
from jobgate.api.reading import read_body
from jobgate.rules.errors import Problem
from jobgate.wire.jobs import NewJob, NewJobs
from jobgate.wire.work import AckItem, Settle

EDGES = [
    *(None, True, False, 0, 1, -1, 1.0, 0.5, 1000, 1001, -1001, 10**6, 10**6 + 1, 2**31 - 1, 2**31, 315_619_201),
    *("", "0", "5", "a", "a\n", "..", "a b", "A\\b", "é", "\x85", "waiting", "2030-01-01T00:00:00Z"),
    *("x" * length for length in (128, 129, 200, 201, 255, 256)),
    *([], {}, [1], {"tags": [1]}, {"tags": "a"}),
]


def read(model, field, item_model, items):
    try:
        found = getattr(read_body(model, json.dumps({field: items}).encode(), 200), field)
    except Problem as problem:
        return problem.code, problem.errors
    return [{name: getattr(item, name, "refused") for name in item_model.model_fields} for item in found]


def both_ways(*arguments):
    with patch.dict(plain.DECODERS, clear=True):
        long_way = read(*arguments)
    assert read(*arguments) == long_way, arguments


def test_each_field_is_read_alike_at_each_edge():
    for value in EDGES:
        for name in NewJob.model_fields:
            both_ways(NewJobs, "jobs", NewJob, [{"type": "t", name: value}])
        for name in AckItem.model_fields:
            both_ways(Settle, "ack", AckItem, [{"id": "a", "lease_token": "b", name: value}])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(["payload", "metadata"]), st.sampled_from([None, {}, {"a": 1}]))))
def test_a_document_is_never_carried_over_from_the_item_before(items):
    both_ways(NewJobs, "jobs", NewJob, [{"type": "t"} | item for item in items])
