"""Handlers that take several jobs at once."""

import asyncio
import json
import sys
import threading

import pytest
from pydantic import BaseModel

from jobgate.client import BatchJob, NewWorkflow, PermanentFailure, Snooze, Worker, job
from jobgate.testing import FakeBatchJob
from tests.client.support import finish, one_engine, running
from tests.support.processes import eventually

pytestmark = [one_engine, pytest.mark.usefixtures("connected")]
LONG = 3600  # a batch that waited this out would fail its test


@job("t")
class Row(BaseModel):
    n: int


def rows(api, *numbers, **fields):
    return api.enqueue_many([{"payload": {"n": n}, **fields} for n in numbers])


def codes(api, job_id):
    return [error["code"] for error in api.job(job_id)["errors"]]


def recording(**options):
    worker, batches = Worker(), []

    @worker.batch_handler(**options)
    def record(jobs: list[BatchJob[Row]]):
        batches.append([each.payload.n for each in jobs])

    return worker, batches


def judge(jobs: list[BatchJob[Row]]):
    for each in jobs:
        each.enqueue("next", each.payload.n, queue="later")
        each.set_result(object() if each.payload.n == 5 else each.payload.n * 10)
        errors = {1: KeyError("k"), 2: PermanentFailure(code="no"), 3: Snooze(LONG), 4: "in words"}
        if each.payload.n in errors:
            each.fail(errors[each.payload.n])
    return object()


async def judge_async(jobs: list[BatchJob[Row]]):
    return judge(jobs)


@pytest.mark.parametrize("handler", [judge, judge_async])
def test_each_job_of_a_batch_has_an_outcome_of_its_own(api, handler):
    api.configure(retry={"initial_seconds": LONG})
    ids, worker, wrapped, reported = rows(api, 0, 1, 2, 3, 4, 5, "misfit", 7), Worker(), [], []
    worker.batch_handler(handler)
    worker.on_error(lambda error, context: reported.append(context.id))

    @worker.middleware
    def wrap(context):
        wrapped.append(context.id)
        yield

    assert worker.run(stop_when_empty=True) == 2
    assert [(api.state(each), *codes(api, each)) for each in ids] == [
        ("succeeded",), ("delayed", "KeyError"), ("failed", "no"), ("delayed",), ("delayed", "error"),
        ("failed", "invalid_result"), ("failed", "invalid_payload"), ("succeeded",),
    ]  # fmt: skip
    assert api.job(ids[7])["result"] == 70
    assert sorted(each["payload"] for each in api.reserve("later", max_jobs=10)) == [0, 7]
    assert (wrapped, reported) == (ids[:1], [ids[n] for n in (1, 2, 4, 5, 6)])


def test_what_the_handler_raises_fails_every_job_that_it_has_not_failed_itself(api):
    first, second = rows(api, 1, 2, max_attempts=1)
    worker = Worker()

    @worker.batch_handler("t")
    def handle(jobs):
        jobs[0].set_result("rolled back")
        jobs[1].fail(KeyError())
        raise OSError

    assert worker.run(stop_when_empty=True) == 0
    assert (codes(api, first), codes(api, second)) == (["OSError"], ["KeyError"])


def test_a_backlog_makes_full_batches_and_max_jobs_counts_jobs(api):
    rows(api, *range(12))
    worker, batches = recording(max_jobs=4, wait_seconds=LONG)
    assert worker.run(once=True) == 1
    assert worker.run(max_jobs=10) == 10
    assert batches == [[0], [1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]
    assert api.counts() == {"succeeded": 11, "ready": 1}


def test_gathering_keeps_leases_holds_up_no_other_job_and_ends_with_the_worker(api):
    worker, batches = recording(max_jobs=3, wait_seconds=LONG)
    worker.handler("single")(lambda payload: None)
    with running(worker, lease_seconds=3):
        first, cancelled = rows(api, 1, 2)
        api.wait_for(api.enqueue("single"), "succeeded")
        expiry = api.job(first)["lease_expires_at"]
        api.post(f"/v1/jobs/{cancelled}/cancel")
        api.wait_for(cancelled, "cancelled")
        eventually(lambda: api.job(first)["lease_expires_at"] > expiry)
        *_, left = rows(api, 3, 4, 5)
        api.wait_for(first, "succeeded")
        api.wait_for(left, "reserved")
    assert batches == [[1, 3, 4]]
    assert (api.state(left), api.reserve_one()["attempt"]) == ("ready", 1)


@pytest.mark.parametrize(("wait_seconds", "limit"), [(0.05, None), (LONG, 5)])
def test_a_batch_that_is_not_full_starts_after_its_wait_or_early_in_a_time_limit(api, wait_seconds, limit):
    worker, batches = recording(wait_seconds=wait_seconds)
    _, last = rows(api, 1, 2, timeout_seconds=limit)
    with running(worker):
        api.wait_for(last, "succeeded")
    assert batches == [[1, 2]]


def test_a_batch_that_finds_no_place_gives_back_a_job_before_its_time_limit(api):
    (worker, batches), proceed = recording(wait_seconds=LONG), threading.Event()
    worker.handler("single")(lambda payload: proceed.wait(60))
    [limited], single = rows(api, 1, timeout_seconds=5), api.enqueue("single")
    with running(worker):
        api.wait_for(single, "reserved")
        api.wait_for(limited, "ready")
        proceed.set()
        api.wait_for(limited, "succeeded")
    assert (batches, codes(api, limited)) == ([[1]], [])


def test_a_cancel_or_a_time_limit_of_one_job_costs_the_others_nothing(api):
    [cancelled, other], [limited] = rows(api, 1, 2), rows(api, 3, timeout_seconds=1, max_attempts=1)
    worker, attempts = Worker(), []

    @worker.batch_handler
    async def handle(jobs: list[BatchJob[Row]]):
        attempts.append([each.attempt for each in jobs])
        if len(jobs) > 1:
            await asyncio.to_thread(api.post, f"/v1/jobs/{cancelled}/cancel")
            await asyncio.to_thread(eventually, lambda: jobs[0].cancelled and jobs[2].cancelled)
            jobs[0].raise_if_cancelled()

    assert worker.run(stop_when_empty=True, lease_seconds=3) == 1
    assert [api.state(each) for each in (cancelled, other, limited)] == ["cancelled", "succeeded", "failed"]
    assert (attempts, codes(api, other), codes(api, limited)) == ([[1, 1, 1], [1]], [], ["timed_out"])


@pytest.mark.parametrize("hangs", [False, True])
def test_a_batch_that_outlasts_the_grace_is_released(api, hangs):
    worker, proceed = Worker(), threading.Event()
    rows(api, 1, 2)

    def hang(jobs):
        worker.stop()
        proceed.wait(60)

    async def sleep(jobs):
        worker.stop()
        await asyncio.sleep(60)

    worker.batch_handler("t")(hang if hangs else sleep)
    assert worker.run(grace_seconds=0, stop_when_empty=True) == 0
    proceed.set()
    assert [each["attempt"] for each in api.reserve(max_jobs=10)] == [1, 1]


def test_a_batch_has_one_job_of_each_ordered_group(api):
    api.configure(group_concurrency=1)
    rows(api, 1, 2, group="a")
    rows(api, 11, 12, group="b")
    worker, batches = recording()
    assert worker.run(stop_when_empty=True) == 4
    assert list(map(sorted, batches)) == [[1, 11], [2, 12]]


def test_a_batch_ends_a_step_of_a_workflow(client):
    workflow = NewWorkflow()
    workflow.step("last", Row(n=3), after=workflow.step("first", [Row(n=1), Row(n=2)]))
    client.submit(workflow)
    worker, batches = recording()
    assert worker.run(max_jobs=3) == 3
    assert batches == [[1, 2], [3]]


@pytest.mark.parametrize("awaits", [False, True])
def test_a_batch_handler_runs_in_place(client, awaits):
    worker = Worker()

    @worker.batch_handler
    def halve(jobs: list[BatchJob[Row]]):
        jobs[0].set_result(jobs[0].payload.n / 2) if jobs[0].payload.n else jobs[0].fail(KeyError())
        return asyncio.sleep(0) if awaits else None

    assert client.enqueue_or_run(Row(n=4), worker=worker).result == 2
    with pytest.raises(KeyError):
        client.enqueue_or_run(Row(n=0), worker=worker)


def test_a_batch_handler_can_be_called_directly():
    judge(jobs := [FakeBatchJob(Row(n=7), attempt=2), FakeBatchJob(Row(n=1))])
    assert (jobs[0].attempt, jobs[0].verdict.result, jobs[0].verdict.error) == (2, 70, None)
    assert isinstance(jobs[1].verdict.error, KeyError)


def test_a_batch_handler_that_cannot_work_is_refused():
    def of_payloads(jobs: list[Row]): ...

    for options, handler, cause in [
        ({}, of_payloads, r"must be a list\[BatchJob"),
        ({}, lambda jobs: None, "Annotate"),
        ({}, lambda jobs, context: None, "its own Context"),
        ({"max_jobs": 1001}, judge, "from 1 to 1000"),
        ({"wait_seconds": float("nan")}, judge, "from 0 to 3600"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            Worker().batch_handler(**options)(handler)


TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from jobgate.client import Client, Worker

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda s: s.to_json(None) + "\\n")))
trace.set_tracer_provider(provider)
for _ in range(2):
    with trace.get_tracer("shop").start_as_current_span("checkout"):
        Client().enqueue("t")
worker = Worker()
worker.batch_handler("t")(lambda jobs: None)
worker.run(stop_when_empty=True)
"""


def test_a_batch_has_one_span_that_links_to_every_producer(spawn):
    output, _ = finish(spawn(sys.executable, "-c", TRACED))
    *producers, batch = map(json.loads, output.splitlines())
    assert [link["context"] for link in batch["links"]] == [span["context"] for span in producers]
    assert batch["attributes"]["messaging.batch.message_count"] == 2


def test_a_worker_that_tops_up_one_version_is_still_shown_to_take_all(api):
    worker, job_id = Worker(), api.enqueue()
    worker.batch_handler("t", wait_seconds=0)(lambda jobs: None)
    with running(worker):
        api.wait_for(job_id, "succeeded")
        [shown] = api.get("/v1/workers")["workers"]
    assert shown["accepts"] == [{"type": "t", "versions": None}]
