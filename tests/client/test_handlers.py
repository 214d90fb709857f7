import asyncio
import enum
import functools
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from jobgate.client import Context, NewJob, PermanentFailure, RawJson, Snooze, Worker, job
from jobgate.transport.raw_json import loads_reserved
from tests.client.support import AWKWARD, enqueue_text, one_engine

pytestmark = one_engine


class Size(enum.Enum):
    SMALL = "s"


class Line(BaseModel):
    model_config = ConfigDict(strict=True)
    size: Size
    price: Decimal


@job("order.ship")
class Ship(BaseModel):
    lines: list[Line]
    due: date = Field(alias="dueOn")
    note: str | None = None


@job("order.ship", version=2)
@dataclass
class ShipLater:
    line: Line
    due: date | None


LINE = Line(size=Size.SMALL, price=Decimal("0.10"))


def drain(function, **options):
    worker = Worker()
    worker.handler("t")(function)
    return worker.run(stop_when_empty=True, **options)


def test_each_handler_gets_its_own_version_hydrated_and_other_jobs_wait(client, api):
    sent = [Ship(lines=[LINE], dueOn=date(2030, 1, 31)), ShipLater(LINE, None)]
    others = [api.enqueue("order.ship", version=3), api.enqueue("other")]
    client.enqueue_many(sent)
    worker, got = Worker(), []

    @worker.handler
    def first(order: "Ship"):
        got.append(order)

    @worker.handler
    async def second(order: ShipLater):
        got.append(order)

    assert worker.run(stop_when_empty=True) == 2
    assert got == sent
    assert [api.job(other)["attempt"] for other in others] == [0, 0]


def test_a_payload_that_does_not_fit_fails_for_good_before_the_handler_runs(client):
    sent, worker = client.enqueue("order.ship", {"lines": [{"size": "secret", "price": 1}]}), Worker()

    @worker.handler
    def ship(order: Ship):
        raise AssertionError

    worker.run(once=True)
    failed = client.get(sent)
    [error] = failed.errors
    assert (failed.state, error.code) == ("failed", "invalid_payload")
    assert "/payload/lines/0/size" in error.message and "/payload/dueOn" in error.message
    assert "secret" not in error.message + error.trace


def test_a_handler_by_name_gets_plain_data_and_its_context(client):
    payload = {"__class__": "os.system", "py/object": "Ship"}
    sent = client.enqueue("t", payload, version=9, metadata={"a": 1}, max_attempts=4)

    def handle(data, context: Context):
        context.progress({"done": 1})
        return [
            type(data).__name__,
            data,
            context.id,
            context.version,
            context.metadata,
            context.attempt,
            context.max_attempts,
        ]

    drain(handle)
    assert client.result(sent) == ["dict", payload, sent.id, 9, {"a": 1}, 1, 4]
    assert client.get(sent).progress == {"done": 1}


def test_a_handler_may_ask_for_the_payloads_own_text(connected, api):
    texts, got = [AWKWARD, "9" * 5000, "null", '[{"payload":1},\n "}"]'], []
    for text in texts:
        enqueue_text(api, text, '"type":"t","metadata":{"a":0,"payload":"decoy"}')

    def handle(raw: RawJson):
        got.append(raw.text)

    drain(handle)
    assert got == texts


def test_numbers_of_any_size_reach_a_handler_as_python_reads_them(connected, api):
    got = []
    for text in (AWKWARD, "9" * 5000):
        enqueue_text(api, text, '"type":"t","metadata":{"huge":1e999,"long":0.10000000000000000001}')

    def handle(data, context):
        got.append((data, context.metadata))

    drain(handle)
    metadata = {"huge": float("inf"), "long": 0.1}
    assert repr(got) == repr([(json.loads(AWKWARD), metadata), (Decimal("9" * 5000), metadata)])


@pytest.mark.parametrize("indent", [None, 2])
def test_payloads_are_found_whatever_the_order_and_spacing_of_a_reply(indent):
    reply = {"jobs": [{"metadata": {"a": 0, "payload": 1}, "payload": 2}, {"payload": "x", "id": ',"payload":3'}]}
    text = json.dumps(reply, indent=indent, separators=(",", ":"))
    assert [job["payload"] for job in loads_reserved(text)["jobs"]] == ["2", '"x"']


def test_a_field_that_a_reserved_job_gains_reaches_the_worker():
    for added in ({}, {"novel": {"a": [1.5, None]}}, {"later": "x"}, {}):
        jobs = [{"id": "a", "payload": 1}, {"id": "b", "payload": 1} | added]
        read = loads_reserved(json.dumps({"jobs": jobs}))["jobs"]
        assert read == [sent | {"payload": "1", "metadata": "{}"} for sent in jobs]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("is_async", [False, True])
def test_what_a_handler_raises_decides_what_becomes_of_its_job(client, is_async):
    cases = [
        (ValueError("\x00\ud800" + "😀" * 100_000), ("delayed", 1, ["ValueError"])),
        (SystemExit(0), ("delayed", 1, ["SystemExit"])),
        (asyncio.CancelledError(), ("delayed", 1, ["CancelledError"])),
        (Unprintable(), ("delayed", 1, ["Unprintable"])),
        (PermanentFailure("No.", code="bad_address"), ("failed", 1, ["bad_address"])),
        (PermanentFailure("caf\udce9", code="caf\udce9"), ("failed", 1, ["caf\ufffd"])),
        (Snooze(600), ("delayed", 0, [])),
    ]
    client.configure_queue("default", retry={"initial_seconds": 600})
    sent = [client.enqueue("t", n) for n in range(len(cases))]

    def handle(n):
        raise cases[n][0]

    async def handle_async(n):
        handle(n)

    assert drain(handle_async if is_async else handle) == 0
    jobs = list(map(client.get, sent))
    assert [(j.state, j.attempt, [e.code for e in j.errors]) for j in jobs] == [wanted for _, wanted in cases]
    assert "in handle" in jobs[1].errors[0].trace


def test_a_result_that_cannot_be_stored_fails_its_own_job_for_good_and_no_other(client):
    deep = functools.reduce(lambda inner, _: [inner], range(80), 0)
    unfit = [object(), float("nan"), "\ud800", "x" * 2_000_000, "x" * 9_000_000, deep]
    results = [*range(10), *unfit, LINE]
    sent = client.enqueue_many([NewJob("t", n) for n in range(len(results))])
    drain(lambda n: results[n], concurrency=4)
    jobs = list(map(client.get, sent))
    assert [j.result for j in jobs if j.state == "succeeded"] == [*range(10), {"size": "s", "price": "0.10"}]
    assert [j.errors[0].code for j in jobs if j.state == "failed"] == ["invalid_result"] * len(unfit)


def test_an_async_handler_under_a_plain_decorator_is_awaited_before_the_ack(client):
    async def handle(payload):
        return "ran"

    sent = client.enqueue("t")
    drain(lambda payload: handle(payload))
    assert client.result(sent) == "ran"


def test_a_handler_that_could_not_work_is_refused_when_it_is_added():
    def ship(order: Ship): ...
    def unannotated(order): ...
    def undeclared(line: Line): ...
    def greedy(order: Ship, context, database): ...
    def lazy(order: ShipLater):
        yield

    worker = Worker()
    worker.handler(ship)
    causes = {ship: "already", unannotated: "Annotate", undeclared: "@job", greedy: "must take", lazy: "generator"}
    for function, cause in causes.items():
        with pytest.raises(TypeError, match=cause):
            worker.handler(function)
