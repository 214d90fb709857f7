"""What programs that were written against Amazon's SQS rely on."""

import json

import pytest

from tests.support.processes import eventually
from tests.support.sqs import SqsKey, SqsQueue, json_headers, refused

on_sqlite = pytest.mark.engines("sqlite")


def fifo(sqs, name="a.fifo", **attributes):
    return SqsQueue(sqs, name, FifoQueue=True, ContentBasedDeduplication=True, **attributes)


def send_all(queue, bodies):
    """The first letter of each body is its group."""
    queue.send_message_batch(Entries=[{"Id": body, "MessageBody": body, "MessageGroupId": body[0]} for body in bodies])


def bodies_of(messages):
    return [message["Body"] for message in messages]


def test_a_purged_fifo_queue_takes_the_same_message_again_at_any_gateway(other_api, key, sqs):
    queue, other = fifo(sqs), key.client(other_api.url)
    message = {"QueueUrl": queue.name, "MessageBody": "m", "MessageGroupId": "g"}
    other.send_message(**message)
    queue.purge_queue()
    for client in (other, sqs):
        client.send_message(**message)
    assert queue.counts() == (1, 0, 0)


def test_a_native_purge_forgets_the_repeats_of_just_the_undelivered_messages_that_it_takes(api, sqs):
    queue = fifo(sqs, DeduplicationScope="messageGroup")
    send_all(queue, ["a1", "a2", "a3", "b1"])
    queue.delete(queue.receive_one())
    which = {"queue": queue.name, "group": "a", "state": ["succeeded", "ready", "blocked"]}
    assert api.post("/v1/jobs/purge", {"filter": which, "reason": "test"})["affected"] == 3
    send_all(queue, ["a1", "a2", "a3", "b1"])
    assert bodies_of(queue.receive()) == ["b1", "a2", "a3"]


def test_retention_deletes_and_counts_messages_and_keeps_an_expired_native_job(start_gateway, server):
    gateway = start_gateway(server.new_database())  # alone, since a gateway counts only what it has done itself
    api = gateway.api()
    queue = SqsQueue(SqsKey(api, "admin").client(), "mail")
    queue.send()
    queue.send(MessageAttributes={"jobgate.type": {"DataType": "String", "StringValue": "t"}})
    native = api.enqueue("sqs.message", queue="mail", expires_at="2200-01-01T00:00:00Z")
    server.sql(
        f"UPDATE jobgate_jobs SET expires_at = 1, due_at = 1 WHERE tenant = '{api.tenant}'", gateway.database_url
    )
    api.enqueue(queue="other", delay_seconds=0.01)  # which wakes the timers
    # A gateway counts once the commit has been confirmed, and a read can see the change before that.
    counted = f'jobgate_jobs_expired_total{{queue="mail",tenant="{api.tenant}"}} 3'
    eventually(lambda: counted in api.send("GET", "/metrics").text)
    assert api.counts("mail") == {"failed": 1} and ids_in(api, "mail") == [native]


@on_sqlite
def test_a_purge_takes_the_jobs_that_failed_by_expiring_and_leaves_other_failures(api, queue):
    for code in ("expired", "declined"):
        queue.send()
        api.settle("fail", api.reserve_one("mail"), permanent=True, error={"code": code, "message": "m"})
    queue.purge_queue()
    assert [job["errors"][-1]["code"] for job in map(api.job, ids_in(api, "mail"))] == ["declined"]


def ids_in(api, queue):
    return [job["id"] for job in api.get(f"/v1/jobs?queue={queue}")["jobs"]]


@on_sqlite
@pytest.mark.parametrize(
    ("headers", "scheme"),
    [
        ({"X-Forwarded-Proto": "https, http"}, "https"),
        ({"Forwarded": 'for=127.0.0.1;Proto="https", proto=http'}, "https"),
        ({"X-Forwarded-Proto": "gopher"}, "http"),
    ],
)
def test_queue_urls_have_the_scheme_that_a_proxy_was_called_with(key, queue, headers, scheme):
    reply = key.post('{"QueueName": "mail"}', json_headers("GetQueueUrl") | headers)
    assert reply.json()["QueueUrl"] == queue.url.replace("http", scheme)


@on_sqlite
def test_a_fifo_batch_is_refused_whole_if_an_entry_lacks_its_group_or_its_deduplication_id(sqs):
    queue = SqsQueue(sqs, "a.fifo", FifoQueue=True)
    good = {"Id": "a", "MessageBody": "m", "MessageGroupId": "g", "MessageDeduplicationId": "d"}
    for lacking, code in (("MessageGroupId", "MissingParameter"), ("MessageDeduplicationId", "InvalidParameterValue")):
        with refused(code, lacking):
            queue.send_message_batch(Entries=[good, {n: v for n, v in (good | {"Id": "b"}).items() if n != lacking}])
    assert queue.counts() == (0, 0, 0)


@on_sqlite
def test_a_senders_trace_reaches_the_receiver(api, key, queue):
    root, parent = "Root=1-5759e988-bd862e3fe1be46a994272793", f"00-{'a' * 32}-{'b' * 16}-01"
    own = {"MessageSystemAttributes": {"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=own"}}}
    headers = json_headers("SendMessage") | {"X-Amzn-Trace-Id": root, "traceparent": parent}
    for fields in ({}, own):
        reply = key.post(json.dumps({"QueueUrl": "mail", "MessageBody": "m"} | fields), headers).json()
        assert ("MD5OfMessageSystemAttributes" in reply) == bool(fields)
    assert [message["Attributes"].get("AWSTraceHeader") for message in queue.receive()] == [root, "Root=own"]
    assert [api.job(job_id)["traceparent"] for job_id in ids_in(api, "mail")] == [parent] * 2


@on_sqlite
def test_amazons_defaults_are_accepted_and_read_back(sqs, queue):
    defaults = {"KmsDataKeyReusePeriodSeconds": "300", "RedriveAllowPolicy": '{"redrivePermission":"allowAll"}'}
    assert SqsQueue(sqs, "new", **defaults).attributes().items() >= defaults.items()
    assert SqsQueue(sqs, "mail", **defaults).url == queue.url
    queue.set_queue_attributes(Attributes=defaults)
    queue.set_queue_attributes(Attributes={"RedriveAllowPolicy": ""})
    assert queue.attributes().keys() & defaults.keys() == {"KmsDataKeyReusePeriodSeconds"}
    with refused("InvalidAttributeValue", "allowAll"):
        SqsQueue(sqs, "strict", RedriveAllowPolicy={"redrivePermission": "denyAll"})


@on_sqlite
def test_an_attributes_name_may_have_any_letters(queue):
    attributes = {"größe": {"DataType": "String", "StringValue": "XL"}}
    queue.send(MessageAttributes=attributes)
    assert queue.receive_one()["MessageAttributes"] == attributes
    queue.set_queue_attributes(Attributes={"MaximumMessageSize": "1024"})
    with refused("InvalidParameterValue", "1025 bytes"):
        queue.send("x" * 1010, MessageAttributes=attributes)


def test_what_no_receive_could_give_yet_is_counted_as_delayed(api, sqs, queue):
    delayed = fifo(sqs)
    send_all(delayed, ["a1", "a2"])
    delayed.set_queue_attributes(Attributes={"DelaySeconds": "900"})
    send_all(delayed, ["a3", "b1", "b2"])
    assert delayed.counts() == (2, 0, 3)
    steps = {"first": {"jobs": [{"type": "t"}]}, "then": {"after": ["first"], "jobs": [{"type": "t", "queue": "mail"}]}}
    api.post("/v1/workflows", {"name": "w", "steps": steps})
    assert queue.counts() == (0, 0, 1)


@on_sqlite
def test_a_refused_send_leaves_the_queues_settings_alone(api, queue):
    api.configure("mail", max_waiting=1)
    queue.send()
    with refused("InvalidMessageContents"):
        queue.send("\x00", MessageGroupId="g")
    with refused("OverLimit", status=403):
        queue.send(MessageGroupId="g")
    assert api.get("/v1/queues/mail")["group_ready"] is None


@on_sqlite
def test_a_refused_delete_of_a_queue_leaves_its_messages(api, sqs):
    dead = SqsQueue(sqs, "dead")
    SqsQueue(sqs, "mail", RedrivePolicy=dead.redrive_policy(1))
    dead.send()
    with refused("AccessDenied", "dead letters", status=403):
        SqsKey(api, "admin", queues=["dead"]).client().delete_queue(QueueUrl="dead")
    assert dead.counts() == (1, 0, 0)


def test_a_move_task_keeps_a_groups_order_across_its_batches(api, sqs):
    dead = fifo(sqs, "dead.fifo")
    queue = fifo(sqs, RedrivePolicy=dead.redrive_policy(1))
    queue.send("older, and dead later", MessageGroupId="g")
    dead.send("first in line", MessageGroupId="g")
    queue.hide(queue.receive_one(), 0)
    sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=queue.arn, MaxNumberOfMessagesPerSecond=1)
    for body in ("first in line", "older, and dead later"):
        queue.delete(message := queue.receive_one())
        assert message["Body"] == body


def test_a_fifo_batch_keeps_to_a_shared_rate_and_to_its_groups_own_settings(api, sqs):
    queue = fifo(sqs)
    api.put("/v1/limits/vendor", {"rate_limit": {"units": 5, "per_seconds": 3600}})
    api.configure(queue.name, limits=["vendor"])
    api.put(f"/v1/queues/{queue.name}/groups/a", {"group_rate_limit": {"jobs": 2, "per_seconds": 3600}})
    send_all(queue, ["a1", "a2", "a3", "b1", "b2", "b3", "b4"])
    batch = queue.receive()
    assert bodies_of(batch) == ["a1", "a2", "b1", "b2", "b3"]
    for message in batch:
        queue.delete(message)
    assert queue.receive() == []
