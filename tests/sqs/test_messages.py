"""Sending, receiving, deleting and hiding messages, through boto3."""

import json
import socket
import time
import uuid
from hashlib import md5

import pytest

from tests.support.api import in_background
from tests.support.processes import eventually
from tests.support.sqs import SqsQueue, job_id_of, json_headers, refused

MIB = 1024 * 1024
BODIES = [
    "plain",
    '{"b": 1.0,  "a":[9007199254740993,1E400,"\\u0000\\u00e9"]}',
    ' {"space": "around"}\n',
    '"quoted"',
    "null",
    "{not json}",
    '["\\ud800"]',
    "[" * 70 + "]" * 70,
    "[" * 20_000 + "]" * 20_000,
    "<a>&amp;]]>\r\n\t\\ é 😀 '; DROP TABLE x",
]


def text(value, data_type="String"):
    return {"DataType": data_type, "StringValue": value}


def entries(*fields):
    return [{"Id": f"e{number}", **entry} for number, entry in enumerate(fields)]


def outcomes(reply):
    assert all(entry["SenderFault"] and entry["Message"] for entry in reply["Failed"])
    return {entry["Id"]: entry.get("Code", "ok") for entry in reply["Successful"] + reply["Failed"]}


def test_every_body_comes_back_byte_for_byte(api, queue):
    sent = queue.send_message_batch(Entries=entries(*({"MessageBody": body} for body in BODIES)))["Successful"]
    received = queue.receive()
    assert [message["Body"] for message in received] == BODIES
    digests = [md5(body.encode()).hexdigest() for body in BODIES]
    assert [each["MD5OfMessageBody"] for each in sent] == [message["MD5OfBody"] for message in received] == digests
    deleted = queue.delete_message_batch(Entries=entries(*({"ReceiptHandle": m["ReceiptHandle"]} for m in received)))
    assert set(outcomes(deleted).values()) == {"ok"}
    assert api.counts("mail") == {"succeeded": len(BODIES)}
    assert "Messages" not in queue.receive_message()


def test_a_message_id_is_its_jobs_id_written_as_a_uuid(api, queue):
    sent = queue.send_message(MessageBody="m")["MessageId"]
    [job] = api.get("/v1/jobs")["jobs"]
    assert sent == queue.receive_one()["MessageId"] == str(uuid.UUID(job["id"]))
    assert job["id"] in api.refused("not_found", "GET", f"/v1/jobs/{sent}")["detail"]


def test_a_message_may_fill_a_mebibyte_and_no_more(queue):
    queue.send('"' * MIB)
    assert queue.receive_one()["Body"] == '"' * MIB
    with refused("InvalidParameterValue", f"{MIB + 8} bytes"):
        queue.send("x" * MIB, MessageAttributes={"a": text("b")})
    with refused("BatchRequestTooLong"):
        queue.send_message_batch(Entries=entries(*[{"MessageBody": "x" * (MIB // 2 + 1)}] * 2))
    assert queue.counts() == (0, 1, 0)


def test_attributes_come_back_with_the_digest_of_those_asked_for(queue):
    attributes = {
        "Foo": text("Bar"),
        "Hello": text("There"),
        "n": text("-1.50e3", "Number.float"),
        "raw": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
    }
    trace = {"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793")}
    sent = queue.send_message(MessageBody="m", MessageAttributes=attributes, MessageSystemAttributes=trace)
    assert len({sent["MD5OfMessageAttributes"], sent["MD5OfMessageSystemAttributes"]}) == 2

    def asking(*names):
        message = queue.receive_one(MessageAttributeNames=names, VisibilityTimeout=0)
        assert message["Attributes"]["AWSTraceHeader"] == trace["AWSTraceHeader"]["StringValue"]
        return message.get("MessageAttributes"), message.get("MD5OfMessageAttributes")

    assert asking("All") == asking(".*") == (attributes, sent["MD5OfMessageAttributes"])
    # These two digests are what SQS itself gives.
    assert asking("Foo") == ({"Foo": text("Bar")}, "ae7155c6026991b6d54b11589678bf9c")
    assert asking("Hel.*") == ({"Hello": text("There")}, "a311262e065454b75da111d535b8dacd")
    assert asking() == asking("other") == (None, None)


def test_a_message_comes_back_when_its_visibility_ends_and_counts_its_receives(queue):
    before = time.time() * 1000 - 1000
    queue.send(MessageGroupId="customer-7")
    first = queue.receive_one(VisibilityTimeout=1)
    second = queue.receive_one()
    queue.hide(second, 0)
    [third] = queue.receive()
    seen = [message["Attributes"] for message in (first, second, third)]
    assert [each.pop("ApproximateReceiveCount") for each in seen] == ["1", "2", "3"]
    assert seen[0] == seen[1] == seen[2] and seen[0]["MessageGroupId"] == "customer-7"
    assert before < int(seen[0]["SentTimestamp"]) <= int(seen[0]["ApproximateFirstReceiveTimestamp"])
    queue.hide(third, 0)
    only = queue.receive_one(AttributeNames=[], MessageSystemAttributeNames=["ApproximateReceiveCount"])
    assert only["Attributes"] == {"ApproximateReceiveCount": "4"}


def test_a_late_or_repeated_call_is_answered_as_sqs_answers_it(sqs, queue):
    queue.send()
    stale = queue.receive_one(VisibilityTimeout=0)
    current = queue.receive_one(VisibilityTimeout=0)
    queue.delete(stale)
    assert queue.counts() == (1, 0, 0)
    queue.hide(current, 600)
    assert queue.counts() == (0, 1, 0)
    with refused("InvalidParameterValue", "received again"):
        queue.hide(stale, 0)
    queue.hide(current, 0)
    queue.delete(current)
    queue.delete(current)
    assert queue.counts() == (0, 0, 0)
    with refused("InvalidParameterValue", "was deleted"):
        queue.hide(current, 10)
    with refused("ReceiptHandleIsInvalid"):
        queue.delete({"ReceiptHandle": "nonsense"})
    with refused("ReceiptHandleIsInvalid"):
        SqsQueue(sqs, "other").delete(current)


def test_a_batch_answers_for_each_entry(api, queue):
    api.put("/v1/types/typed/versions/1", {"schema": {"type": "object"}})
    sent = queue.send_message_batch(
        Entries=entries(
            {"MessageBody": "first"},
            {"MessageBody": "m", "DelaySeconds": 901},
            {"MessageBody": "\x00"},
            {"MessageBody": "not an object", "MessageAttributes": {"jobgate.type": text("typed")}},
            {"MessageBody": "last"},
        )
    )
    bad = "InvalidParameterValue"
    assert outcomes(sent) == {"e0": "ok", "e1": bad, "e2": "InvalidMessageContents", "e3": bad, "e4": "ok"}
    first, last = ({"ReceiptHandle": message["ReceiptHandle"]} for message in queue.receive())
    wrong = {"ReceiptHandle": "nonsense", "VisibilityTimeout": 1}
    changes = entries(first | {"VisibilityTimeout": 0}, wrong, last | {"VisibilityTimeout": 43_201}, last)
    changed = outcomes(queue.change_message_visibility_batch(Entries=changes))
    assert changed == {"e0": "ok", "e1": "ReceiptHandleIsInvalid", "e2": bad, "e3": "MissingParameter"}
    deleted = queue.delete_message_batch(Entries=entries({"ReceiptHandle": "nonsense"}, last))
    assert outcomes(deleted) == {"e0": "ReceiptHandleIsInvalid", "e1": "ok"}
    assert [message["Body"] for message in queue.receive()] == ["first"]


def test_bad_input_is_refused_with_its_cause_and_stores_nothing(api, queue):
    for fields, code, saying in [
        ({"MessageBody": ""}, "MissingParameter", "MessageBody"),
        ({"MessageBody": "\uffff"}, "InvalidMessageContents", "XML"),
        ({"DelaySeconds": -1}, "InvalidParameterValue", "DelaySeconds"),
        ({"MessageDeduplicationId": "d"}, "InvalidParameterValue", "FIFO"),
        ({"MessageGroupId": "a b"}, "InvalidParameterValue", "MessageGroupId"),
        ({"MessageSystemAttributes": {"Other": text("x")}}, "InvalidParameterValue", "AWSTraceHeader"),
    ]:
        with refused(code, saying):
            queue.send_message(**{"MessageBody": "m"} | fields)
    for attributes, saying in [
        ({"AWS.x": text("x")}, "needs a name"),
        ({"a..b": text("x")}, "needs a name"),
        ({"a": text("x", "Text")}, "DataType"),
        ({"a": text("")}, "not empty"),
        ({"a": text("x", "Binary")}, "BinaryValue"),
        ({"a": text("1,5", "Number")}, "Number"),
        ({"a": text("\x01")}, "XML"),
        ({"a": text("x" * 70_000)}, "65536"),
        ({f"a{number}": text("x") for number in range(11)}, "at most 10"),
        ({"jobgate.type": text("a b")}, "jobgate.type"),
    ]:
        with refused("InvalidParameterValue", saying):
            queue.send(MessageAttributes=attributes)
    for name, value in {"MaxNumberOfMessages": 11, "WaitTimeSeconds": 21, "VisibilityTimeout": 43_201}.items():
        with refused("InvalidParameterValue", name):
            queue.receive_message(**{name: value})
    for action in (queue.send_message_batch, queue.delete_message_batch, queue.change_message_visibility_batch):
        for code, batch in {
            "EmptyBatchRequest": [],
            "TooManyEntriesInBatchRequest": entries(*[{}] * 11),
            "InvalidBatchEntryId": [{"Id": "a.b"}],
            "BatchEntryIdsNotDistinct": [{"Id": "a"}, {"Id": "a"}],
        }.items():
            with refused(code):
                action(Entries=batch)
    assert api.counts("mail") == {}


def test_a_message_stays_hidden_for_at_most_twelve_hours_in_all(queue):
    queue.send()
    job_id, token, received_at, name = queue.receive_one()["ReceiptHandle"].split(":")
    an_hour_old = {"ReceiptHandle": f"{job_id}:{token}:{int(received_at) - 3_600_000_000}:{name}"}
    queue.hide(an_hour_old, 10 * 3600)
    with refused("InvalidParameterValue", "12 hours"):
        queue.hide(an_hour_old, 11 * 3600 + 1)


def test_the_delay_and_the_wait_of_the_queue_hold_unless_the_call_has_its_own(api, sqs):
    queue = SqsQueue(sqs, "slow", DelaySeconds=900, ReceiveMessageWaitTimeSeconds=20)
    queue.send("later")
    assert queue.receive(WaitTimeSeconds=0) == [] and queue.counts() == (0, 0, 1)
    waiting = in_background(queue.receive)
    queue.send("soon", DelaySeconds=1)
    assert [message["Body"] for message in waiting.result()] == ["soon"]


def test_a_fifo_queue_keeps_each_groups_order_and_drops_repeats(sqs):
    queue = SqsQueue(sqs, "orders.fifo", FifoQueue=True, ContentBasedDeduplication=True)
    sent = [queue.send_message(MessageBody=body, MessageGroupId=body[0]) for body in ("a1", "a2", "b1", "a1")]
    numbers = [each["SequenceNumber"] for each in sent]
    assert numbers[0] < numbers[1] < numbers[2] and sent[3]["MessageId"] == sent[0]["MessageId"]
    keyed = {"MessageGroupId": "a", "MessageDeduplicationId": "once"}
    assert queue.send("a3", **keyed) == queue.send("another body", **keyed)
    assert queue.counts() == (4, 0, 0)

    a1, a2, a3, _ = batch = queue.receive()
    assert [message["Body"] for message in batch] == ["a1", "a2", "a3", "b1"]
    assert (a1["Attributes"]["SequenceNumber"], a3["Attributes"]["MessageDeduplicationId"]) == (numbers[0], "once")
    queue.send("a4", MessageGroupId="a")
    queue.hide(a3, 0)
    queue.delete(a1)
    assert queue.receive() == []
    queue.hide(a2, 0)
    assert [message["Body"] for message in queue.receive()] == ["a2", "a3", "a4"]

    queue.set_queue_attributes(Attributes={"ContentBasedDeduplication": "false", "DeduplicationScope": "messageGroup"})
    assert len({queue.send(MessageGroupId=group, MessageDeduplicationId="d") for group in "xyx"}) == 2
    with refused("MissingParameter", "MessageGroupId"):
        queue.send(MessageDeduplicationId="d")
    with refused("InvalidParameterValue", "MessageDeduplicationId"):
        queue.send(MessageGroupId="a")
    with refused("InvalidParameterValue", "DelaySeconds"):
        queue.send(DelaySeconds=1, **keyed)


def test_a_fifo_queue_whose_native_settings_keep_no_order_refuses_messages(api, sqs):
    api.configure("orders.fifo", group_ready=10)
    queue = SqsQueue(sqs, "orders.fifo", FifoQueue=True)
    with refused("InvalidParameterValue", "group_concurrency=1"):
        queue.send(MessageGroupId="g", MessageDeduplicationId="d")


def test_groups_take_turns_on_a_standard_queue_and_promise_no_order(api, queue):
    assert api.get("/v1/queues/mail")["group_ready"] is None
    queue.send(MessageGroupId="busy")
    api.enqueue_many([{"queue": "mail", "group": "busy"}] * 299)
    quiet = queue.send(MessageGroupId="quiet")
    assert queue.counts() == (301, 0, 0)
    assert quiet in [job_id_of(message) for _ in range(11) for message in queue.receive()]
    assert queue.counts() == (191, 110, 0)


def test_a_repeat_is_dropped_for_five_minutes(api, gateway, server, sqs):
    job = api.job(SqsQueue(sqs, "a.fifo", FifoQueue=True).send(MessageGroupId="g", MessageDeduplicationId="d"))
    query = f"SELECT expires_at FROM jobgate_idempotency WHERE tenant = '{api.tenant}'"
    [(expires_at,)] = server.sql(query, gateway.database_url)
    assert 300 <= (expires_at - int(job["id"][:14], 16)) / 1e6 < 360


def test_a_native_worker_takes_a_message(api, queue):
    typed = {"jobgate.type": text("email.send"), "jobgate.version": text("2", "Number")}
    ids = [queue.send('{"to": "a@example.com"}', MessageAttributes=typed), queue.send("plain")]
    jobs = api.reserve("mail", max_jobs=2)
    assert [(job["id"], job["type"], job["version"], job["payload"]) for job in jobs] == [
        (ids[0], "email.send", 2, {"to": "a@example.com"}),
        (ids[1], "sqs.message", 1, "plain"),
    ]
    assert [job["metadata"] for job in jobs] == [{"sqs": {"attributes": typed}}, {"sqs": {}}]
    for job in jobs:
        api.settle("ack", job)
    assert queue.counts() == (0, 0, 0)


def test_an_sqs_worker_takes_a_native_job(api, sqs):
    payloads = [{"n": 1}, "text", None, "", "nul\x00"]
    ids = api.enqueue_many([{"payload": each, "metadata": {"sqs": {"attributes": 5}}} for each in payloads])
    queue = SqsQueue(sqs, "default")
    received = queue.receive()
    assert [message["Body"] for message in received] == ['{"n": 1}', "text", "null", '""', '"nul\\u0000"']
    assert received[0]["MessageAttributes"] == {"jobgate.type": text("t")}
    queue.delete(received[0])
    assert api.state(ids[0]) == "succeeded"


@pytest.mark.engines("sqlite")
def test_a_poll_whose_caller_has_gone_takes_no_message(api, gateway, key, queue):
    body = json.dumps({"QueueUrl": queue.url, "WaitTimeSeconds": 20})
    headers = key.signed(body, json_headers("ReceiveMessage")) | {"Host": f"127.0.0.1:{gateway.port}"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", gateway.port)) as caller:
        caller.sendall(f"POST / HTTP/1.1\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(api.worker_ids)
    queue.send()
    assert queue.receive_one()["Attributes"]["ApproximateReceiveCount"] == "1"
