"""Credentials, signatures and scopes, and the shape of every refusal."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest

from jobgate.rules.access import access_key_id, secret_access_key, secret_digest
from jobgate.sqs.routes import ACTIONS
from tests.client.support import JOBGATE, finish
from tests.project.test_deploy import Nginx
from tests.support.gateway import SQS_SECRET
from tests.support.sqs import SqsKey, SqsQueue, boto_client, json_headers, refused

LOOKING = {"GetQueueUrl", "ListQueues", "ListDeadLetterSourceQueues", "GetQueueAttributes", "ListQueueTags"}
SETTLING = {"DeleteMessage", "DeleteMessageBatch", "ChangeMessageVisibility", "ChangeMessageVisibilityBatch"}
ALLOWED = {
    "produce": {"CreateQueue", "SendMessage", "SendMessageBatch"},
    "consume": {"CreateQueue", "ReceiveMessage", *SETTLING},
    "observe": {"ListMessageMoveTasks"},
    "operate": {"ListMessageMoveTasks", "StartMessageMoveTask", "CancelMessageMoveTask"},
}


def error_of(reply):
    """The status and both names."""
    assert reply.headers["content-type"] == "application/x-amz-json-1.0" and reply.headers["x-amzn-requestid"]
    assert reply.json().keys() == {"__type", "message"}
    shape = reply.json()["__type"].removeprefix("com.amazonaws.sqs#")
    return reply.status_code, shape, reply.headers["x-amzn-query-error"]


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("scope", ALLOWED)
def test_each_scope_opens_its_own_actions_and_no_others(api, scope):
    key = SqsKey(api, scope)
    opened = {action for action in ACTIONS if key.post("{}", json_headers(action)).status_code != 403}
    assert opened == ALLOWED[scope] | LOOKING | {"AddPermission", "RemovePermission"}
    denied = key.post("{}", json_headers("PurgeQueue"))
    assert error_of(denied) == (403, "AccessDeniedException", "AccessDenied;Sender") and "admin" in denied.text


def test_a_key_reaches_only_its_own_queues_in_its_own_tenant(api, gateway, queue):
    queue.send()
    held = queue.receive_one()
    narrowed = SqsKey(api, "admin", queues=["mine"]).client()
    mine = SqsQueue(narrowed, "mine")
    assert narrowed.list_queues()["QueueUrls"] == [mine.url]
    for action in (narrowed.receive_message, narrowed.purge_queue, narrowed.get_queue_attributes):
        with refused("AccessDenied", "mine", status=403):
            action(QueueUrl=queue.url)
    with refused("AccessDenied", status=403):
        SqsQueue(narrowed, "another")
    with refused("AccessDenied", status=403):
        mine.set_queue_attributes(Attributes={"RedrivePolicy": json.dumps(queue.redrive_policy(1))})
    mine.delete({"ReceiptHandle": held["ReceiptHandle"].replace("mail", "mine")})
    SqsQueue(SqsKey(gateway.api(), "admin").client(), "mail").delete(held)
    assert queue.counts() == (0, 1, 0)


def test_wrong_and_revoked_credentials_are_refused(api, gateway, key, sqs):
    key_id, secret = key.credentials
    with refused("SignatureDoesNotMatch", status=403):
        boto_client(api.url, key_id, secret[::-1]).list_queues()
    with refused("InvalidClientTokenId", status=403):
        boto_client(api.url, "AKIAUNKNOWN", secret).list_queues()
    native_only = access_key_id(secret_digest(api.with_key("admin").key.encode()))
    with refused("InvalidClientTokenId", status=403):
        boto_client(api.url, native_only, secret_access_key(SQS_SECRET, native_only)).list_queues()
    sqs.list_queues()
    assert secret not in json.dumps([api.get("/v1/keys"), api.get("/v1/events")]) + gateway.log()
    api.delete(f"/v1/keys/{key.id}")
    with refused("InvalidClientTokenId", "revoked", status=403):
        sqs.list_queues()


@pytest.mark.engines("sqlite")
def test_a_signature_covers_the_body_the_action_and_the_path(api, key):
    headers = key.signed("{}", json_headers("ListQueues") | {"X-Note": " two  spaces".strip()})

    def post(path="/", body="{}", **changed):
        return api.http.post(path, content=body, headers=headers | changed)

    assert post().status_code == key.post("{}", json_headers("ListQueues"), "/0/a.b?y=%20&x=1").status_code == 200
    for reply in (post(body="{ }"), post("/0/a"), post("/?a=1"), post(**json_headers("PurgeQueue"))):
        assert error_of(reply) == (403, "SignatureDoesNotMatch", "SignatureDoesNotMatch;Sender")
    for authorization in ("Bearer " + api.key, headers["Authorization"].replace(";x-amz-target", "")):
        assert error_of(post(Authorization=authorization))[:2] == (400, "IncompleteSignature")
    assert error_of(post(**{"X-Amz-Date": "yesterday"}))[:2] == (400, "IncompleteSignature")
    assert error_of(api.http.post("/", headers=json_headers("ListQueues")))[:2] == (403, "MissingAuthenticationToken")


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(("minutes", "status"), [(-16, 403), (-10, 200), (10, 200), (20, 403)])
def test_a_signature_holds_for_fifteen_minutes(key, monkeypatch, minutes, status):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.now(UTC) + timedelta(minutes=minutes))
    reply = key.post("{}", json_headers("ListQueues"))
    assert (reply.status_code, "Signature expired" in reply.text) == (status, status == 403)


@pytest.mark.engines("sqlite")
def test_a_request_that_cannot_be_read_gets_an_error_of_sqs(key):
    invalid = (400, "InvalidParameterValueException", "InvalidParameterValue;Sender")
    for body in (b"{", b"[]", b"\xff", b'{"QueueUrl": 5}', b'{"a":' + b"[" * 100_000, b" " * 8_000_000):
        assert error_of(key.post(body, json_headers("PurgeQueue"))) == invalid
    assert error_of(key.post("{}", json_headers("PurgeQueue") | {"Content-Encoding": "gzip"})) == invalid
    assert error_of(key.post("", json_headers("PurgeQueue")))[2] == "MissingParameter;Sender"
    assert error_of(key.post("{}", json_headers("Dance")))[:2] == (400, "InvalidAction")


@pytest.mark.engines("sqlite")
def test_a_path_with_a_long_number_is_no_queue(api):
    api.refused("not_found", "POST", f"/{'9' * 5000}/mail")


@pytest.mark.engines("sqlite")
def test_a_database_that_does_not_answer_is_a_503_in_both_protocols(engine, start_gateway, sqlite_url):
    key = SqsKey(start_gateway(sqlite_url, database_timeout_seconds=1).api(), "admin")
    with contextlib.closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"), timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        in_json = key.post('{"QueueName": "mail"}', json_headers("CreateQueue"))
        in_xml = key.post("Action=CreateQueue&QueueName=mail", {})
    assert error_of(in_json) == (503, "ServiceUnavailable", "ServiceUnavailable;Receiver")
    assert in_xml.status_code == 503 and "<Code>ServiceUnavailable</Code>" in in_xml.text


@pytest.mark.engines("sqlite")
def test_requests_are_counted_by_action(api, queue):
    queue.send()
    lines = api.send("GET", "/metrics").text.splitlines()
    assert [line for line in lines if 'route="sqs:SendMessage"' in line and 'status="200"' in line]


@pytest.mark.engines("sqlite")
def test_the_command_line_makes_credentials_that_work(api, connected, spawn):
    out, _ = finish(spawn(*JOBGATE, "keys", "create", "celery", "--scope", "produce", "--sqs"))
    made = dict(line.split("=") for line in out.splitlines())
    SqsQueue(boto_client(api.url, made["AWS_ACCESS_KEY_ID"], made["AWS_SECRET_ACCESS_KEY"]), "mail").send()
    assert [(each["name"], each["sqs"]) for each in api.get("/v1/keys")["keys"]] == [("celery", True)]


@pytest.mark.engines("sqlite")
def test_open_mode_takes_any_credentials_under_its_usual_guards(engine, start_gateway, sqlite_url):
    gateway = start_gateway(sqlite_url, root_key=None, sqs_secret=None, public_url="https://jobs.example.com/")
    queue, api = SqsQueue(boto_client(gateway.url, "any", "thing"), "mail"), gateway.api("default")
    assert queue.url == "https://jobs.example.com/000000000000/mail"
    assert api.state(queue.send()) == "ready"
    for header in ({"Origin": "https://example.com"}, {"X-Forwarded-For": "192.0.2.1"}):
        reply = api.http.post("/", content="{}", headers=json_headers("ListQueues") | header)
        assert error_of(reply)[:2] == (403, "AccessDeniedException")


@pytest.mark.engines("sqlite")
def test_a_gateway_without_the_secret_says_so(api, gateway, key, start_gateway):
    other = start_gateway(gateway.database_url, sqs_secret=None)
    with refused("InvalidClientTokenId", "JOBGATE_SQS_SECRET", status=403):
        key.client(other.url).list_queues()
    wanted = {"name": "k", "scopes": ["produce"], "sqs": True}
    assert "JOBGATE_SQS_SECRET" in other.api().refused("invalid_request", "POST", "/v1/keys", wanted)["detail"]


@pytest.mark.engines("sqlite")
def test_signatures_hold_behind_a_proxy_that_takes_off_the_public_urls_prefix(engine, start_gateway, sqlite_url):
    gateway = start_gateway(sqlite_url, public_url="https://shop.example/jobgate/")
    key = SqsKey(gateway.api(), "admin")
    with Nginx(gateway.port) as nginx:
        queue = SqsQueue(key.client(f"{nginx.url}/jobgate/"), "mail")
        assert queue.url == "https://shop.example/jobgate/000000000000/mail"
        queue.send()
        assert queue.counts() == (1, 0, 0)

    def status(signed_for, arrives_at):
        headers = key.signed("{}", json_headers("ListQueues"), signed_for)
        return gateway.api().http.post(arrives_at, content="{}", headers=headers).status_code

    assert status("/", "/") == status("/jobgate", "/") == status("/jobgate/0/mail", "/0/mail") == 200
    assert status("/other/", "/") == status("/jobgate", "/0/mail") == 403
