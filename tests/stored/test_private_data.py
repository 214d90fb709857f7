"""What an upgrade does to the events and the sensitive messages that the latest release stored."""

from tests.stored.test_upgrading import old  # noqa: F401
from tests.support.operating import events
from tests.support.sqs import SqsKey, SqsQueue


def test_an_upgrade_erases_private_values_and_takes_no_key_for_its_own_maker(old, server, start_gateway):  # noqa: F811
    before = old.api()
    before.enqueue(metadata={"email": "ada@example.com"})
    chosen = {"state": ["ready"], "metadata": {"email": "ada@example.com"}}
    before.post("/v1/jobs/purge", {"filter": chosen, "reason": "erasure é"})
    before.put("/v1/types/sqs.message", {"sensitive": True})
    queue = SqsQueue(SqsKey(before, "admin").client(), "mail")
    queue.send(MessageAttributes={"email": {"DataType": "String", "StringValue": "ada@example.com"}})
    queue.delete(queue.receive_one())
    old.stop()
    after = start_gateway(old.database_url).api(before.tenant)
    [purged], [created], [key] = (
        events(after, "jobs.purged"),
        events(after, "key.created"),
        after.get("/v1/keys")["keys"],
    )
    assert (purged["filter"], purged["reason"]) == ({"state": ["ready"], "metadata": ["email"]}, "erasure é")
    assert created["subject_key_id"] == key["id"] and "key_id" not in created and key["expires_at"] is None
    for query in ("SELECT details FROM jobgate_events", "SELECT metadata FROM jobgate_jobs"):
        assert "ada@" not in repr(server.sql(query, old.database_url))
