"""Queues, their attributes and tags, and dead letters, through boto3."""

import json
from datetime import datetime, timedelta

import pytest

from jobgate.sqs.routes import ACTIONS
from tests.support.processes import eventually
from tests.support.sqs import SqsQueue, job_id_of, refused


def test_every_action_that_boto3_knows_is_answered(sqs, queue):
    assert set(ACTIONS) == set(sqs.meta.service_model.operation_names)
    for action in (queue.add_permission, queue.remove_permission):
        with refused("UnsupportedOperation"):
            action(Label="all")


def test_a_new_queue_has_the_defaults_of_sqs(api, sqs, queue):
    assert queue.url == sqs.get_queue_url(QueueName="mail")["QueueUrl"] == f"{api.url}/000000000000/mail"
    attributes = queue.attributes()
    assert int(attributes.pop("CreatedTimestamp")) == int(attributes.pop("LastModifiedTimestamp")) > 1_700_000_000
    assert attributes == {
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "QueueArn": queue.arn,
        "VisibilityTimeout": "30",
        "DelaySeconds": "0",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "false",
    }
    native = api.get("/v1/queues/mail")
    assert (native["max_attempts"], native["retry"]["initial_seconds"]) == (-1, 0)
    for address in ("mail", "https://elsewhere.example/123456789012/mail/", queue.arn):
        asked = sqs.get_queue_attributes(QueueUrl=address, AttributeNames=["QueueArn", "RedrivePolicy"])
        assert asked["Attributes"] == {"QueueArn": queue.arn}


def test_a_queue_can_be_made_again_unless_an_attribute_differs(sqs):
    url = SqsQueue(sqs, "mail", VisibilityTimeout=5).url
    assert SqsQueue(sqs, "mail").url == SqsQueue(sqs, "mail", VisibilityTimeout=5, DelaySeconds=0).url == url
    with pytest.raises(sqs.exceptions.QueueNameExists, match="QueueAlreadyExists"):
        SqsQueue(sqs, "mail", VisibilityTimeout=6)


def test_attributes_that_are_set_take_effect(api, queue):
    wanted = {"VisibilityTimeout": "0", "MaximumMessageSize": "1024", "MessageRetentionPeriod": "60"}
    queue.set_queue_attributes(Attributes=wanted)
    assert queue.attributes().items() >= wanted.items()
    with refused("InvalidParameterValue", "limit is 1024"):
        queue.send("x" * 1025)
    job = api.job(queue.send())
    kept = datetime.fromisoformat(job["expires_at"]) - datetime.fromisoformat(job["created_at"])
    assert timedelta(seconds=30) < kept < timedelta(seconds=62)
    assert [len(queue.receive_message()["Messages"]) for _ in range(2)] == [1, 1]


def test_a_bad_name_or_attribute_is_refused_and_makes_no_queue(sqs, queue):
    for name in ("", "a b", "a.b", "x" * 81, "a.fifo", "é"):
        with refused("InvalidParameterValue", "fifo"):
            SqsQueue(sqs, name)
    for attributes, code, saying in [
        ({"Colour": "red"}, "InvalidAttributeName", "Colour"),
        ({"Policy": "{}"}, "InvalidAttributeName", "Policy"),
        ({"KmsMasterKeyId": "alias/k"}, "InvalidAttributeName", "KmsMasterKeyId"),
        ({"ContentBasedDeduplication": True}, "InvalidAttributeName", "FIFO"),
        ({"SqsManagedSseEnabled": True}, "InvalidAttributeValue", "Encrypt"),
        ({"VisibilityTimeout": 43_201}, "InvalidAttributeValue", "VisibilityTimeout"),
        ({"DelaySeconds": "soon"}, "InvalidAttributeValue", "DelaySeconds"),
        ({"RedrivePolicy": "{"}, "InvalidAttributeValue", "RedrivePolicy"),
        ({"RedrivePolicy": queue.redrive_policy(0)}, "InvalidAttributeValue", "maxReceiveCount"),
        ({"RedrivePolicy": {"deadLetterTargetArn": "absent"}}, "InvalidParameterValue", "does not exist"),
    ]:
        with refused(code, saying):
            SqsQueue(sqs, "new", **attributes)
    with refused("InvalidParameterValue", "both be FIFO"):
        SqsQueue(sqs, "new.fifo", FifoQueue=True, RedrivePolicy=queue.redrive_policy(1))
    with refused("InvalidParameterValue", "for ever"):
        queue.set_queue_attributes(Attributes={"RedrivePolicy": json.dumps(queue.redrive_policy(1))})
    with refused("InvalidAttributeValue", "FifoQueue"):
        queue.set_queue_attributes(Attributes={"FifoQueue": "true"})
    with refused("InvalidAttributeName", "Colour"):
        queue.get_queue_attributes(AttributeNames=["Colour"])
    assert sqs.list_queues()["QueueUrls"] == [queue.url]


def test_no_action_but_create_makes_a_queue(sqs, queue):
    queue.delete_queue()
    handle = {"ReceiptHandle": "h"}
    for action, fields in {
        "send_message": {"MessageBody": "m"},
        "delete_message": handle,
        "change_message_visibility": handle | {"VisibilityTimeout": 1},
        "set_queue_attributes": {"Attributes": {}},
        "tag_queue": {"Tags": {"a": "b"}},
        "untag_queue": {"TagKeys": ["a"]},
        **{name: {} for name in ("receive_message", "purge_queue", "delete_queue", "list_queue_tags")},
        **{name: {} for name in ("get_queue_attributes", "list_dead_letter_source_queues", "send_message_batch")},
    }.items():
        with pytest.raises(sqs.exceptions.QueueDoesNotExist, match=r"AWS\.SimpleQueueService\.NonExistentQueue"):
            getattr(queue, action)(**fields)
    with refused("NonExistentQueue"):
        sqs.get_queue_url(QueueName="mail")
    assert "QueueUrls" not in sqs.list_queues()


def test_a_gateway_that_has_not_heard_of_a_delete_does_not_bring_the_queue_back(api, other_api, key, queue):
    other = key.client(other_api.url)
    other.send_message(QueueUrl="mail", MessageBody="m")
    queue.delete_queue()
    with refused("NonExistentQueue"):
        other.send_message(QueueUrl="mail", MessageBody="m")


def test_a_quota_is_answered_as_a_limit_of_sqs(api, sqs, queue):
    api.configure("mail", max_waiting=1)
    api.patch(f"/v1/tenants/{api.tenant}", {"max_queues": 1})
    queue.send()
    with refused("OverLimit", "max_waiting", status=403):
        queue.send()
    with refused("OverLimit", "max_waiting", status=403):
        queue.send_message_batch(Entries=[{"Id": "a", "MessageBody": "m"}])
    with refused("OverLimit", "max_queues", status=403):
        SqsQueue(sqs, "another")
    assert queue.counts() == (1, 0, 0)


def test_queues_are_listed_by_prefix_and_in_pages(sqs):
    urls = [SqsQueue(sqs, name).url for name in ("a-1", "a-2", "a-3", "b")]
    pages = sqs.get_paginator("list_queues").paginate(QueueNamePrefix="a-", PaginationConfig={"PageSize": 2})
    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:3]]
    with refused("InvalidParameterValue", "NextToken"):
        sqs.list_queues(NextToken="nonsense")


def test_tags_are_added_replaced_and_removed(api, sqs):
    sqs.create_queue(QueueName="mail", tags={"team": "a", "old": ""})
    queue = SqsQueue(sqs, "mail")
    queue.tag_queue(Tags={"team": "b", "é <&>": "😀\x00"})
    queue.untag_queue(TagKeys=["old", "absent"])
    api.configure("mail", concurrency=5)
    with refused("InvalidParameterValue", "50 tags"):
        queue.tag_queue(Tags={str(number): "" for number in range(49)})
    assert queue.list_queue_tags()["Tags"] == {"team": "b", "é <&>": "😀\x00"}


def test_a_purge_takes_hidden_and_delayed_messages_too_and_is_audited(api, queue):
    for delay in (0, 0, 900):
        queue.send(DelaySeconds=delay)
    held = queue.receive_one()
    assert queue.counts() == (1, 1, 1)
    queue.purge_queue()
    queue.delete(held)
    assert api.counts("mail") == {}
    [event] = [event for event in api.get("/v1/events")["events"] if event["kind"] == "jobs.purged"]
    assert (event["queue"], event["count"], event["key_name"], event["reason"]) == ("mail", 3, "sqs", "PurgeQueue")


def test_a_deleted_queue_takes_its_messages_and_its_memory_of_repeats(api, sqs):
    queue, keyed = SqsQueue(sqs, "a.fifo", FifoQueue=True), {"MessageGroupId": "g", "MessageDeduplicationId": "d"}
    queue.send("old", **keyed)
    api.settle("fail", api.reserve_one("a.fifo"), permanent=True)
    queue.send("waiting", MessageGroupId="g", MessageDeduplicationId="other")
    queue.delete_queue()
    SqsQueue(sqs, "a.fifo", FifoQueue=True).send("new", **keyed)
    assert queue.receive_one()["Body"] == "new" and api.counts("a.fifo") == {"reserved": 1}


def latest_task(sqs, dead):
    return sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"][0]


def ended_task(sqs, dead):
    return eventually(lambda: (task := latest_task(sqs, dead))["Status"] != "RUNNING" and task)


def test_a_message_received_too_often_is_a_dead_letter_until_it_is_moved_back(sqs):
    dead = SqsQueue(sqs, "dead")
    queue = SqsQueue(sqs, "mail", RedrivePolicy=dead.redrive_policy("2"))
    assert json.loads(queue.attributes()["RedrivePolicy"]) == dead.redrive_policy(2)
    assert dead.list_dead_letter_source_queues()["queueUrls"] == [queue.url]
    job_id = queue.send("poison")
    for _ in range(2):
        queue.hide(queue.receive_one(), 0)
    letter = dead.receive_one(VisibilityTimeout=0)
    assert (job_id_of(letter), letter["Attributes"]["DeadLetterQueueSourceArn"]) == (job_id, queue.arn)
    assert queue.counts() == (0, 0, 0)

    sqs.start_message_move_task(SourceArn=dead.arn)
    task = ended_task(sqs, dead)
    assert (task["Status"], task["ApproximateNumberOfMessagesMoved"]) == ("COMPLETED", 1)
    back = queue.receive_one()
    assert back["Attributes"]["ApproximateReceiveCount"] == "1" and "DeadLetterQueueSourceArn" not in back["Attributes"]

    dead.send("never failed anywhere")
    sqs.start_message_move_task(SourceArn=dead.arn)
    assert "no known source" in ended_task(sqs, dead)["FailureReason"] and dead.counts() == (1, 0, 0)
    tasks = sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert [task["Status"] for task in tasks] == ["FAILED", "COMPLETED"]
    queue.set_queue_attributes(Attributes={"RedrivePolicy": ""})
    assert dead.list_dead_letter_source_queues()["queueUrls"] == []


def test_once_its_dead_letter_queue_is_deleted_a_message_comes_back_without_end(sqs):
    dead = SqsQueue(sqs, "dead")
    queue = SqsQueue(sqs, "mail", RedrivePolicy=dead.redrive_policy(1))
    dead.delete_queue()
    queue.send()
    queue.hide(queue.receive_one(), 0)
    assert "RedrivePolicy" not in queue.attributes() and queue.counts() == (1, 0, 0)


def test_a_move_task_keeps_to_its_rate_and_can_be_cancelled(api, sqs):
    dead, elsewhere = SqsQueue(sqs, "dead"), SqsQueue(sqs, "elsewhere")
    queue = SqsQueue(sqs, "mail", RedrivePolicy=dead.redrive_policy(1))
    api.enqueue_many([{"queue": "dead"}] * 200)
    move = {"SourceArn": dead.arn, "DestinationArn": elsewhere.arn}
    handle = sqs.start_message_move_task(**move, MaxNumberOfMessagesPerSecond=1)["TaskHandle"]
    with refused("InvalidParameterValue", "already"):
        sqs.start_message_move_task(**move)
    eventually(lambda: latest_task(sqs, dead)["ApproximateNumberOfMessagesMoved"] >= 2)
    assert latest_task(sqs, dead).items() >= (move | {"TaskHandle": handle, "Status": "RUNNING"}).items()
    moved = sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    assert (latest_task(sqs, dead)["Status"], elsewhere.counts()[0], dead.counts()[0]) == (
        "CANCELLED",
        moved,
        200 - moved,
    )
    for unknown in (handle, "nonsense"):
        with refused("ResourceNotFoundException", status=404):
            sqs.cancel_message_move_task(TaskHandle=unknown)
    with refused("ResourceNotFoundException", status=404):
        sqs.start_message_move_task(SourceArn=dead.arn + "-absent")
    with refused("InvalidParameterValue", "not the dead-letter queue"):
        sqs.start_message_move_task(SourceArn=queue.arn)


def test_a_move_takes_grouped_and_unique_jobs_anywhere_and_leaves_a_workflows_members(api, sqs):
    dead, elsewhere = SqsQueue(sqs, "dead"), SqsQueue(sqs, "elsewhere")
    queue = SqsQueue(sqs, "mail", RedrivePolicy=dead.redrive_policy(1))
    dead.send("sent here", MessageGroupId="g")
    queue.send("failed", MessageGroupId="g")
    queue.hide(queue.receive_one(), 0)
    api.enqueue_many([{"queue": name, "unique_key": "k", "payload": name} for name in ("dead", "elsewhere")])
    steps = {"first": {"jobs": [{"type": "t"}]}, "then": {"after": ["first"], "jobs": [{"type": "t", "queue": "dead"}]}}
    api.post("/v1/workflows", {"name": "w", "steps": steps})
    sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=elsewhere.arn)
    assert ended_task(sqs, dead)["ApproximateNumberOfMessagesMoved"] == 3
    assert {message["Body"] for message in elsewhere.receive()} == {"sent here", "failed", "dead", "elsewhere"}
    assert api.counts("dead") == {"blocked": 1}


def test_a_fifo_queues_dead_letters_go_back_in_order(sqs):
    dead = SqsQueue(sqs, "dead.fifo", FifoQueue=True)
    queue = SqsQueue(sqs, "a.fifo", FifoQueue=True, RedrivePolicy=dead.redrive_policy(1))
    for body in "123":
        queue.send(body, MessageGroupId="g", MessageDeduplicationId=body)
        queue.hide(queue.receive_one(), 0)
    sqs.start_message_move_task(SourceArn=dead.arn)
    assert ended_task(sqs, dead)["ApproximateNumberOfMessagesMoved"] == 3
    assert [message["Body"] for message in queue.receive()] == list("123")
