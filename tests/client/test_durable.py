"""What is Python's own in durable jobs. The scenarios that all libraries share are in tests/libraries."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from jobgate.client import AsyncClient, BatchJob, Context, JobgateError, PermanentFailure, WaitTimeout, Worker
from jobgate.testing import FakeBatchJob, FakeContext, skip_delays
from tests.client.support import one_engine, running

pytestmark = one_engine


class Quote(BaseModel):
    price: Decimal
    at: datetime


QUOTE = Quote(price=Decimal("0.10000000000000000001"), at=datetime(2030, 1, 1, tzinfo=UTC))


def get_quote() -> "Quote":
    return QUOTE


def buy(payload, context: Context):
    quote = context.once("quote", get_quote)
    try:
        limit = context.wait_for("limit", timedelta(days=3), returns=Decimal)
    except WaitTimeout:
        return "no answer"
    context.sleep("cool off", timedelta(days=1))
    return quote == QUOTE and quote.price < limit


def test_a_fake_context_runs_days_at_once_and_replays_what_another_saved():
    context = FakeContext(signals={"limit": "0.2"})
    assert (buy(None, context), context.slept) == (True, {"cool off": 86400})
    assert context.checkpoints == {"quote": {"price": "0.10000000000000000001", "at": "2030-01-01T00:00:00Z"}}
    assert buy(None, FakeContext()) == "no answer"
    assert FakeContext(checkpoints=context.checkpoints).once("quote", pytest.fail, returns=Quote) == QUOTE


def test_a_function_that_raised_may_be_tried_again_and_a_result_that_is_not_json_fails_for_good():
    context = FakeContext()
    with pytest.raises(ZeroDivisionError):
        context.once("step", lambda: 1 / 0)
    assert context.once("step", lambda: (1, {2: 3})) == [1, {"2": 3}]
    with pytest.raises(PermanentFailure, match=r"odd\.0 is not a finite number"):
        context.once("odd", lambda: [float("nan")])
    with pytest.raises(TypeError, match="once_async"):
        context.once("late", lambda: asyncio.sleep(0))
    with pytest.raises(JobgateError, match="batch cannot sleep"):
        FakeBatchJob(None).sleep("nap", 1)


def test_skip_delays_takes_a_real_job_through_its_days(api, client):
    worker = Worker(stop_when_empty=True)
    worker.handler("buy")(buy)
    answered, ignored = client.enqueue("buy"), client.enqueue("buy")
    api.post(f"/v1/jobs/{ignored.id}/signals/unread", '{"value":1E400}')
    worker.run()
    assert client.get(answered).waiting_for == "limit"
    asyncio.run(AsyncClient().signal(answered, "limit", Decimal("0.2")))
    worker.run()
    assert skip_delays(client) == 2
    worker.run()
    assert [client.result(job, 0) for job in (answered, ignored)] == [True, "no answer"]


def test_a_short_sleep_and_a_wait_of_no_time_end_by_themselves(client):
    worker = Worker()

    @worker.handler("t")
    def handle(payload, context: Context):
        context.sleep("nap", 0.05)
        with pytest.raises(WaitTimeout):
            context.wait_for("never", 0)
        return context.attempt

    with running(worker):
        assert client.result(client.enqueue("t"), 60) == 1


@pytest.mark.parametrize("in_a_group", [False, True])
def test_calls_that_run_together_are_each_saved_before_a_sleep(client, in_a_group):
    worker, calls = Worker(stop_when_empty=True), []

    @worker.handler("t")
    async def handle(payload, context: Context):
        both = asyncio.Barrier(2)

        async def pay(name):
            calls.append(name)
            await both.wait()
            await asyncio.sleep(0.05)
            await context.checkpoint_async(f"{name} paid", True)
            return name

        work = [context.once_async(name, lambda name=name: pay(name)) for name in "ab"]
        work.append(context.sleep_async("nap", 3600))
        if not in_a_group:
            return await asyncio.gather(*work)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
        return [task.result() for task in tasks]

    job = client.enqueue("t")
    worker.run()
    assert skip_delays(client) == 1
    worker.run()
    assert (client.result(job, 0), calls, client.get(job).errors) == (["a", "b", None], ["a", "b"], [])


def test_a_call_that_another_thread_has_begun_is_saved_before_a_sleep(api, client):
    worker, begun = Worker(stop_when_empty=True), threading.Event()

    def pay():
        begun.set()
        time.sleep(0.5)
        return "paid"

    @worker.handler("t")
    def handle(payload, context: Context):
        threading.Thread(target=context.once, args=("pay", pay)).start()
        begun.wait()
        context.sleep("nap", 3600)

    job = client.enqueue("t")
    worker.run()
    api.post(f"/v1/jobs/{job.id}/retry")
    assert api.reserve_one()["checkpoints"].get("pay") == "paid"


def test_an_async_handler_waits_and_is_told_of_a_call_that_would_block_its_loop(client):
    worker = Worker(stop_when_empty=True)

    @worker.handler("t")
    async def handle(payload, context: Context):
        with pytest.raises(TypeError, match="sleep_async"):
            context.sleep("nap", 1)
        return await context.wait_for_async("a/b ?", 3600)

    job = client.enqueue("t")
    worker.run()
    client.signal(job, "a/b ?", [1])
    worker.run()
    assert client.result(job, 0) == [1]


def test_each_job_of_a_batch_has_its_own_checkpoints(client):
    worker, calls = Worker(stop_when_empty=True), []

    @worker.batch_handler("t", wait_seconds=0)
    def handle(jobs: list[BatchJob[int]]):
        for job in jobs:
            job.set_result(job.once("pay", lambda job=job: calls.append(job.payload) or job.payload))
            if job.attempt == 1:
                job.fail("Not yet.")

    jobs = [client.enqueue("t", number) for number in (1, 2)]
    worker.run()
    skip_delays(client)
    worker.run()
    assert ([client.result(job, 0) for job in jobs], sorted(calls)) == ([1, 2], [1, 2])


def test_a_sleep_that_the_job_has_no_room_for_fails_the_attempt(api, client):
    worker = Worker(stop_when_empty=True)
    worker.handler("t")(lambda payload, context: context.sleep("nap", 1))
    job = client.enqueue("t", max_attempts=1)
    api.settle("release", api.reserve_one(), checkpoints=dict.fromkeys(map(str, range(1000)), 0))
    worker.run()
    assert [error.code for error in client.get(job).errors] == ["too_large"]


def test_a_job_that_runs_in_place_can_use_once_and_cannot_wait(client):
    worker = Worker()
    worker.handler("quote")(lambda payload, context: context.once("quote", get_quote))
    worker.handler("buy")(buy)
    assert client.enqueue_or_run("quote", worker=worker).result == QUOTE
    with pytest.raises(JobgateError, match="running in place"):
        client.enqueue_or_run("buy", worker=worker)
