"""A message's attributes are as private as its body."""

import pytest

from tests.support.operating import ids_of
from tests.support.processes import eventually

ATTRIBUTES = {"email": {"DataType": "String", "StringValue": "ada@example.com"}}


@pytest.fixture
def stored(api, server, gateway):
    query = f"SELECT metadata FROM jobgate_jobs WHERE tenant = '{api.tenant}'"
    return lambda: repr(server.sql(query, gateway.database_url))


def test_attributes_are_shown_only_by_a_receive_and_are_erased_by_the_delete(api, queue, stored):
    api.put("/v1/types/sqs.message", {"sensitive": True})
    queue.send(MessageAttributes=ATTRIBUTES)
    [job_id] = ids_of(api.get("/v1/jobs")["jobs"])
    for reader in (api, api.with_key("observe")):
        assert "ada@" not in repr([reader.job(job_id), reader.get("/v1/jobs")])
    message = queue.receive_one(MessageAttributeNames=["All"])
    assert message["MessageAttributes"] == ATTRIBUTES
    queue.delete(message)
    assert api.state(job_id) == "succeeded" and "ada@" not in stored()


def test_marking_the_type_erases_the_attributes_of_deleted_messages_and_no_other_metadata(api, queue, stored):
    queue.send(MessageAttributes=ATTRIBUTES)
    queue.delete(queue.receive_one())
    assert "ada@" in repr(api.get("/v1/jobs"))
    native = api.enqueue("sqs.message", metadata={"order": 7})
    api.put("/v1/types/sqs.message", {"sensitive": True})
    api.settle("ack", api.reserve_one())
    eventually(lambda: "ada@" not in stored())
    assert api.job(native)["metadata"] == {"order": 7}
