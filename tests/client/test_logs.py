"""What only the Python library does with a job's log. tests/libraries has what all three do."""

import asyncio
import logging
import threading

import pytest

from jobgate.client import AsyncClient, Context, JobLogHandler, WaitTimeout, Worker
from jobgate.testing import FakeBatchJob, FakeContext
from tests.client.support import one_engine

pytestmark = [one_engine, pytest.mark.usefixtures("connected")]
logger = logging.getLogger("shop")


def lines(client, job_id):
    return [(entry.level, entry.message) for entry in client.history(job_id) if entry.kind == "log"]


def test_records_reach_their_own_job_only_through_a_handler_that_was_added(api, client):
    worker = Worker(concurrency=4, log_exceptions=True)

    @worker.handler("sync")
    def in_a_thread(payload):
        logger.warning("for %s", payload)
        raise ValueError("not for a producer's eyes")

    @worker.handler("async")
    async def in_a_task(payload):
        await asyncio.to_thread(logger.critical, "for %s", payload)

    @worker.batch_handler("batch")
    def in_a_batch(jobs):
        logger.warning("about all of them")
        for job in jobs:
            job.log(f"for {job.payload}")

    unasked = api.enqueue("async", payload="nobody")
    worker.run(stop_when_empty=True)
    assert (api.state(unasked), lines(client, unasked)) == ("succeeded", [])

    kinds = [("sync", "warning"), ("async", "error"), ("batch", "info")] * 2
    ids = api.enqueue_many([{"type": kind, "payload": n, "max_attempts": 1} for n, (kind, _) in enumerate(kinds)])
    logging.getLogger().addHandler(handler := JobLogHandler())
    try:
        logger.warning("outside any job")
        worker.run(stop_when_empty=True)
    finally:
        logging.getLogger().removeHandler(handler)
    assert [lines(client, job_id) for job_id in ids] == [[(level, f"for {n}")] for n, (_, level) in enumerate(kinds)]


def test_the_log_outlives_a_refused_result_and_a_thread_that_logs_on_holds_up_no_ack(api, client):
    worker, over = Worker(), threading.Event()

    def log_for_ever(context):
        while not over.wait(0.001):
            for _ in range(600):
                context.log("more")

    @worker.handler("t")
    def handle(payload, context: Context):
        context.log("kept")
        if payload == "oversized":
            return "x" * (2**20 + 1)
        threading.Thread(target=log_for_ever, args=(context,)).start()
        for _ in range(600):
            context.log("more")
        return "done"

    oversized, noisy = api.enqueue_many([{"payload": "oversized"}, {}])
    try:
        worker.run(stop_when_empty=True)
    finally:
        over.set()
    assert (api.job(oversized)["errors"][0]["code"], lines(client, oversized)) == ("invalid_result", [("info", "kept")])
    assert api.state(noisy) == "succeeded"


def test_following_ends_at_its_timeout_after_what_there_is(api):
    job_id, kinds = api.enqueue(), []

    async def follow():
        async with AsyncClient() as client:
            async for entry in client.history(job_id, follow=True, timeout=0):
                kinds.append(entry.kind)

    with pytest.raises(WaitTimeout, match=job_id):
        asyncio.run(follow())
    assert kinds == ["enqueued"]


def test_a_fake_context_keeps_what_was_logged():
    for context in (FakeContext(), FakeBatchJob(None)):
        context.log("one")
        context.log(2, logging.WARNING)
        assert context.logs == [("info", "one"), ("warning", "2")]
