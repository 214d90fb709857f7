"""An upgrade beside a running gateway of the latest release, and a gateway that meets a later format."""

import contextlib

import pytest

from bench import revisions
from tests.support.gateway import Gateway
from tests.support.processes import MissingProgram, eventually
from tests.support.sqs import SqsKey, SqsQueue

RELEASE = "dc30c4c"
ERROR = {"code": "bounced é", "message": "No such mailbox \x1f😀", "trace": "line 1\nline 2"}


@pytest.fixture
def old(server, shared):
    """A gateway of the release, on a database of its own."""
    try:
        sources = shared("the release's sources", lambda: revisions.exported(revisions.commit_of(RELEASE)))
    except ValueError as error:
        raise MissingProgram(f"{error}; fetch the whole history") from None
    gateway = Gateway(getattr(server, "undistributed_database", server.new_database)())
    gateway.environment["PYTHONPATH"] = revisions.python_path(sources)
    with gateway:
        yield gateway


def drain(api, queue):
    """Acks all that the queue hands out, one at a time, and returns the ids."""
    return [api.settle("ack", job)["id"] for [job] in iter(lambda: api.reserve(queue), [])]


def test_the_release_can_change_nothing_once_the_database_is_migrated(engine, old, start_gateway):
    before = old.api()
    before.enqueue_many(2)
    held = before.reserve_one()
    after = start_gateway(old.database_url).api(before.tenant)
    calls = [
        ("GET", "/readyz", None),
        ("POST", "/v1/jobs", {"type": "t"}),
        ("POST", "/v1/reserve", {"queues": ["default"]}),
        ("POST", f"/v1/jobs/{held['id']}/ack", {"lease_token": held["lease_token"]}),
        ("PATCH", "/v1/queues/default", {"max_attempts": 3}),
    ]
    replies = [old._http.request(method, path, json=body, headers=before.headers) for method, path, body in calls]
    assert {reply.status_code for reply in replies} == {503 if engine == "postgresql" else 500}
    assert after.counts() == {"ready": 1, "reserved": 1} and after.get("/v1/queues/default")["max_attempts"] == 25
    assert after.settle("ack", held)["state"] == "succeeded"


def test_work_under_way_goes_on(old, start_gateway):
    api = old.api()
    hour = {"jobs": 2, "per_seconds": 3600}
    api.configure("rated", rate_limit=hour)
    api.configure("customers", group_rate_limit=hour)
    api.configure("ordered", group_concurrency=1)
    api.configure("turns", group_ready=1)
    api.configure("mail", dead_letter_queue="dead", max_attempts=2)
    api.enqueue_many([{"queue": "rated"}] * 3 + [{"queue": "customers", "group": group} for group in "aaab"])
    assert (len(api.reserve("rated", max_jobs=9)), len(api.reserve("customers", max_jobs=9))) == (2, 3)
    in_order = api.enqueue_many([{"queue": "ordered", "group": "é"}] * 3)
    running = api.reserve_one("ordered")
    api.enqueue(queue="ordered", group="throttled")
    api.settle("fail", api.reserve_one("ordered"), permanent=True, delay_seconds=3600, delay_group=True)
    turns = api.enqueue_many([{"queue": "turns", "group": "g"}] * 4)
    taking_its_turn, backing_off = api.reserve("turns", max_jobs=2)
    api.settle("release", backing_off, delay_seconds=3600)
    dead_letter = api.enqueue(queue="mail")
    for _ in range(2):
        api.settle("fail", api.reserve_one("mail", wait_seconds=10), error=ERROR, delay_seconds=0.001)
    job = {"jobs": [{"type": "t", "queue": "orders"}]}
    workflow = api.post("/v1/workflows", {"steps": {"charge": job, "ship": job | {"after": ["charge"]}}})
    charging, key = api.reserve_one("orders"), SqsKey(api, "admin")
    with contextlib.closing(key.client()) as sqs:
        fifo = SqsQueue(sqs, "orders.fifo", FifoQueue="true", ContentBasedDeduplication="true")
        for body in "xy":
            fifo.send(body, MessageGroupId="g")
        received = fifo.receive_one()
    shown = api.job(dead_letter)
    assert len(shown["errors"]) == 2

    new = start_gateway(old.database_url)
    api = new.api(api.tenant)
    assert api.job(dead_letter).items() >= shown.items()
    api.settle("fail", api.reserve_one("dead"), error="again")
    assert [error["message"] for error in api.job(dead_letter)["errors"]] == [ERROR["message"]] * 2 + ["again"]
    assert api.reserve("rated") == api.reserve("customers") == api.reserve("ordered") == []
    fresh = api.enqueue_many([{"queue": "customers", "group": "b"}] * 2)
    assert drain(api, "customers") == fresh[:1]
    api.enqueue(queue="ordered", group="throttled")
    in_order.append(api.enqueue(queue="ordered", group="é"))
    api.settle("ack", running)
    assert drain(api, "ordered") == in_order[1:]
    [group] = api.get("/v1/queues/turns/groups")["groups"]
    assert group["counts"] == {"delayed": 1, "ready": 1, "blocked": 1, "reserved": 1}
    api.settle("release", taking_its_turn)
    api.post(f"/v1/jobs/{backing_off['id']}/retry")
    assert drain(api, "turns") == [*turns[2:], *turns[:2]]
    api.settle("ack", charging)
    api.settle("ack", api.reserve_one("orders", wait_seconds=30))
    assert api.get(f"/v1/workflows/{workflow['id']}", wait_seconds=30)["state"] == "succeeded"
    with contextlib.closing(key.client(new.url)) as sqs:
        fifo = SqsQueue(sqs, "orders.fifo", FifoQueue="true", ContentBasedDeduplication="true")
        assert fifo.receive() == []
        fifo.delete(received)
        assert fifo.receive_one()["Body"] == "y"


def test_a_gateway_stands_down_by_itself_when_it_finds_a_later_format(server, start_gateway):
    gateway = start_gateway(server.new_database())
    api = gateway.api()
    api.enqueue()
    parked = api.park("other", wait_seconds=60)
    server.sql("UPDATE jobgate_revision SET format = '9999'", gateway.database_url)
    for call in (("POST", "/v1/jobs", {"type": "t"}), ("GET", "/readyz"), ("GET", "/v1/jobs")):
        refusal = api.refused("shutting_down", *call)
        assert refusal["retryable"] and "Another version of Jobgate has migrated" in refusal["detail"]
    eventually(parked.done, seconds=30)
    [line] = [line for line in gateway.log_lines() if line["level"] == "error"]
    assert line["database_format"] == "9999"
    assert server.sql("SELECT state FROM jobgate_jobs", gateway.database_url) == [("ready",)]
