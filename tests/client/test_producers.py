import asyncio
import inspect
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from jobgate.client import (
    ApiError,
    AsyncClient,
    Client,
    JobFailed,
    JobgateError,
    NewJob,
    OutcomeUnknown,
    RanInPlace,
    RawJson,
    Unreachable,
    WaitTimeout,
    Worker,
    job,
)
from tests.client.support import AWKWARD, finish, one_engine, running
from tests.support.processes import eventually, free_port

pytestmark = one_engine


@job("email.send", version=2, queue="mail")
class SendEmail(BaseModel):
    to: str


@job("App\\Jobs\\Resize")
@dataclass
class Resize:
    width: int


@pytest.fixture
def mailer():
    worker = Worker()
    worker.sent = []

    @worker.handler
    def send(email: SendEmail):
        worker.sent.append(email)
        return "sent"

    return worker


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def test_a_class_declares_its_type_version_and_queue(client, api):
    later = datetime.now(UTC) + timedelta(hours=1)
    stored = api.job(client.enqueue(SendEmail(to="é@x"), metadata={"tags": ["a"]}, run_at=later, priority=3).id)
    wanted = {"type": "email.send", "version": 2, "queue": "mail", "payload": {"to": "é@x"}, "priority": 3}
    assert stored == stored | wanted | {"metadata": {"tags": ["a"]}, "state": "delayed"}


def test_a_batch_keeps_its_order_and_each_jobs_options(client):
    sent = client.enqueue_many([Resize(1), NewJob(Resize(2), priority=5), NewJob("plain", [3], version=7)])
    seen = [(j.payload, j.priority, j.version) for j in map(client.get, sent)]
    assert seen == [({"width": 1}, 0, 1), ({"width": 2}, 5, 1), ([3], 0, 7)]


def test_raw_json_is_sent_byte_for_byte(client, api):
    assert AWKWARD in api.send("GET", f"/v1/jobs/{client.enqueue('t', RawJson(AWKWARD)).id}").text


def test_what_is_not_a_job_is_refused_before_anything_is_sent(client, api):
    class Child(SendEmail):
        cc: str

    for error, cause, arguments, options in [
        (TypeError, "Child is not a job type", [Child(to="a", cc="b")], {}),
        (TypeError, "no option delay", ["t"], {"delay": 3}),
        (TypeError, "declares its version", [Resize(1)], {"version": 3}),
        (ValueError, "JSON", ["t", [float("nan")]], {}),
        (ValueError, "Extra data", ["t", RawJson('1,"queue":"other"')], {}),
    ]:
        with pytest.raises(error, match=cause):
            client.enqueue(*arguments, **options)
    assert api.get("/v1/jobs")["jobs"] == []


def test_a_retry_after_a_lost_reply_makes_no_second_job(connected, api, middleman):
    middleman.loses = lambda path: len(middleman.paths) % 2
    with Client(middleman.url) as client:
        ids = [client.enqueue(Resize(1)).id, *(sent.id for sent in client.enqueue_many([Resize(2), Resize(3)]))]
    assert len(middleman.paths) == 4
    assert sorted(job["id"] for job in api.get("/v1/jobs")["jobs"]) == sorted(ids)


def test_an_unknown_outcome_carries_the_key_that_makes_a_resend_safe(client, middleman):
    middleman.loses = lambda path: True
    with Client(middleman.url, retry_seconds=0) as unlucky, pytest.raises(OutcomeUnknown) as raised:
        unlucky.enqueue(Resize(1))
    assert client.enqueue(Resize(1), idempotency_key=raised.value.idempotency_key).duplicate


def test_a_post_with_no_key_is_never_sent_twice(connected, middleman):
    middleman.loses = lambda path: True
    with Client(middleman.url) as client, pytest.raises(OutcomeUnknown):
        client.request("POST", "/v1/jobs", {"type": "t"})
    assert middleman.paths == ["/v1/jobs"]


def test_a_gateway_that_is_down_is_passed_over(connected, api):
    with Client(f"{nowhere()}, {api.url}/", retry_seconds=0) as client:
        assert client.enqueue(Resize(1)).state == "ready"
    with Client([nowhere(), nowhere()], retry_seconds=0) as client, pytest.raises(Unreachable):
        client.enqueue(Resize(1))
    with pytest.raises(JobgateError, match="must look like http://"):
        Client("localhost:7470")


def test_waiting_gives_the_result_the_failure_or_a_timeout(client, api):
    good, bad, slow = client.enqueue_many([Resize(1)] * 3)
    api.settle("ack", api.reserve_one(), result={"n": 1})
    api.settle("fail", api.reserve_one(), error={"code": "broken", "message": "No."}, permanent=True)
    assert client.result(good) == {"n": 1}
    with pytest.raises(JobFailed, match="failed with broken: No"):
        client.result(bad)
    with pytest.raises(WaitTimeout, match="still ready"):
        client.wait(slow, timeout=0.05)
    assert client.cancel(slow).state == client.wait(slow).state == "cancelled"


def test_a_registered_schema_refuses_other_producers_and_leaves_the_status_alone(client, api):
    client.register(SendEmail, Resize)
    with pytest.raises(ApiError) as raised:
        client.enqueue("email.send", {"to": 5}, version=2)
    assert (raised.value.code, raised.value.errors[0]["pointer"]) == ("invalid_payload", "/payload/to")
    assert client.enqueue("email.send", {"to": "a"}, version=2).queue == "mail"
    api.patch("/v1/types/email.send/versions/2", {"status": "draining"})
    client.register(SendEmail)
    assert api.get("/v1/types/email.send")["versions"][0]["status"] == "draining"


def test_groups_limits_and_schedules_are_set_from_python(client, api):
    queue = client.configure_queue("default", group_concurrency=1, rate_limit={"jobs": 5, "per_seconds": 1})
    assert queue["rate_limit"] == {"jobs": 5, "per_seconds": 1}
    assert [client.enqueue(Resize(n), group="g").state for n in (1, 2)] == ["ready", "blocked"]
    client.schedule("daily", "0 7 * * *", NewJob(SendEmail(to="a"), priority=2), timezone="Europe/Paris")
    made = client.get(client.request("POST", "/v1/schedules/daily/run")["id"])
    assert (made.queue, made.version, made.payload, made.priority) == ("mail", 2, {"to": "a"}, 2)
    client.unschedule("daily")
    assert api.get("/v1/schedules")["schedules"] == []


def test_a_job_runs_in_place_when_no_worker_is_active_or_no_connection_can_be_made(client, api, mailer):
    assert client.enqueue_or_run(SendEmail(to="a"), worker=mailer) == RanInPlace("sent")
    assert Client(nowhere()).enqueue_or_run(SendEmail(to="b"), worker=mailer) == RanInPlace("sent")
    assert [email.to for email in mailer.sent] == ["a", "b"]
    assert api.get("/v1/jobs")["jobs"] == []


def test_a_job_is_enqueued_and_not_run_in_place_when_a_worker_is_active(client, api, mailer):
    with running(mailer):
        eventually(api.worker_ids)
        assert client.result(client.enqueue_or_run(SendEmail(to="a"), worker=mailer)) == "sent"
    assert len(mailer.sent) == 1


@pytest.mark.parametrize("then", ["no worker", "no connection"])
def test_a_job_never_runs_in_place_after_a_send_of_unknown_outcome(connected, api, middleman, mailer, then):
    middleman.loses = lambda path: True
    client = Client([middleman.url, api.url if then == "no worker" else nowhere()], retry_seconds=0)
    with pytest.raises(OutcomeUnknown):
        client.enqueue_or_run(SendEmail(to="a"), worker=mailer)
    assert mailer.sent == []


@pytest.mark.parametrize("then", ["no worker", "no connection", "the same"])
def test_a_job_runs_in_place_after_a_gateway_that_is_shutting_down_refused_it(connected, api, stopping, mailer, then):
    other = {"no worker": api.url, "no connection": nowhere(), "the same": stopping}[then]
    assert Client([stopping, other], retry_seconds=0).enqueue_or_run(SendEmail(to="a"), worker=mailer) == RanInPlace(
        "sent"
    )


def test_a_quotas_refusal_is_certain_after_that_of_a_gateway_that_is_shutting_down(connected, api, stopping):
    api.configure(max_waiting=1)
    api.enqueue()
    with pytest.raises(ApiError, match="quota_exceeded"):
        Client([stopping, api.url], retry_seconds=0).enqueue("t")


def test_the_async_client_retries_waits_and_runs_in_place(connected, api, middleman, mailer):
    middleman.loses = lambda path: len(middleman.paths) == 1

    async def scenario():
        async with AsyncClient(middleman.url) as client:
            sent = await client.enqueue(Resize(1))
            api.settle("ack", api.reserve_one(max_jobs=5), result=7)
            return await client.result(sent), await client.enqueue_or_run(SendEmail(to="a"), worker=mailer)

    assert asyncio.run(scenario()) == (7, RanInPlace("sent"))


def test_both_clients_have_the_same_methods():
    def methods(cls):
        return {name: str(inspect.signature(method)) for name, method in vars(cls).items() if name[0] != "_"}

    as_async = {name: text.replace("abc.Iterator[", "abc.AsyncIterator[") for name, text in methods(Client).items()}
    assert as_async == methods(AsyncClient)


def test_the_library_loads_no_server_code_and_no_tracing(connected, spawn):
    script = """
import sys
from jobgate.client import *
Client().enqueue("t")
worker = Worker()
worker.handler("t")(lambda payload: None)
assert worker.run(once=True) == 1
print(*sys.modules)
"""
    loaded = set(finish(spawn(sys.executable, "-c", script))[0].split())
    assert not loaded & {"jobgate.rules", "fastapi", "sqlalchemy", "opentelemetry"}


def test_the_number_zero_is_a_key_like_any_other(client, api):
    for name in ("unique_key", "idempotency_key"):
        first = client.enqueue("t", **{name: 0})
        assert client.enqueue_many([NewJob("t", **{name: 0})])[0].id == first.id
        assert api.post("/v1/jobs", {"type": "t", name: "0"})["id"] == first.id
        api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t", name: 0})
    api.configure("ordered", group_concurrency=1)
    assert [client.enqueue("t", queue="ordered", group=0).state for _ in range(2)] == ["ready", "blocked"]
    assert client.schedule("s", "0 0 1 1 *", NewJob("t", unique_key=0))["job"]["unique_key"] == "0"


def test_the_number_zero_is_a_batchs_key_too(client):
    assert [client.enqueue_many([NewJob("t")], idempotency_key=0)[0].duplicate for _ in range(2)] == [False, True]


def test_part_of_a_schedule_is_changed(client):
    before = client.schedule("s", "0 7 29 2 *", NewJob("t", 1), missed="all", paused=True)
    after = client.change_schedule("s", cron="0 8 29 2 *")
    assert after | {"next_runs": None} == before | {"cron": "0 8 29 2 *", "next_runs": None}
    assert client.change_schedule("s", job=NewJob("u"))["job"]["type"] == "u"


def test_a_deploy_leaves_a_paused_schedule_paused_unless_it_says_otherwise(client, api):
    assert client.schedule("s", "0 7 * * *", NewJob("t"))["paused"] is False
    api.post("/v1/schedules/s/pause")
    assert client.schedule("s", "0 8 * * *", NewJob("t"))["paused"] is True
    assert client.schedule("s", "0 8 * * *", NewJob("t"), paused=False)["paused"] is False
