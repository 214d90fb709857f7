import asyncio
import threading
import time

import pytest

from jobgate.client import ApiError, Unreachable, Worker
from tests.client.support import one_engine, running
from tests.support.processes import eventually, free_port

pytestmark = one_engine


def worker_of(function):
    worker = Worker()
    worker.handler("t")(function)
    return worker


class Gate:
    """A handler that blocks on jobs whose payload is true, until the gate is opened."""

    def __init__(self):
        self.opened, self.entered = threading.Event(), []

    def __call__(self, blocks, context):
        if blocks:
            self.entered.append(context)
            assert self.opened.wait(60)


@pytest.mark.parametrize("blocks_the_loop", [False, True])
def test_a_lease_is_renewed_while_the_handler_blocks_and_acked_only_after(connected, api, blocks_the_loop):
    gate, job_id, ends = Gate(), api.enqueue(payload=True), set()

    async def in_the_loop(payload, context):
        gate(payload, context)

    with running(worker_of(in_the_loop if blocks_the_loop else gate), lease_seconds=1.5):
        eventually(lambda: gate.entered)
        eventually(lambda: ends.add(api.job(job_id)["lease_expires_at"]) or len(ends) > 4, every=0.2)
        assert api.state(job_id) == "reserved"
        gate.opened.set()
        done = api.wait_for(job_id, "succeeded")
    assert (done["attempt"], done["errors"]) == (1, [])


def test_progress_is_seen_and_a_cancel_reaches_the_handler_while_it_runs(client, api):
    def handle(payload, context):
        while True:
            context.progress({"at": time.time()})
            context.raise_if_cancelled()
            time.sleep(0.02)

    sent = client.enqueue("t")
    with running(worker_of(handle)):
        eventually(lambda: client.get(sent).progress)
        client.cancel(sent)
        assert client.wait(sent, 30).state == "cancelled"


@pytest.mark.parametrize("is_async", [False, True])
def test_concurrency_is_reached_and_never_passed(connected, api, is_async):
    gate = Gate()

    async def in_a_task(payload, context):
        await asyncio.to_thread(gate, payload, context)

    api.enqueue_many([{"payload": True}] * 5)
    with running(worker_of(in_a_task if is_async else gate), concurrency=3, stop_when_empty=True) as run:
        eventually(lambda: len(gate.entered) == 3)
        assert api.counts() == {"reserved": 3, "ready": 2}
        gate.opened.set()
        assert run.result(60) == 5


def test_short_jobs_share_calls_and_keep_their_order(connected, api, middleman):
    api.enqueue_many([{"payload": n} for n in range(1000)])
    seen = []
    worker_of(seen.append).run(url=middleman.url, stop_when_empty=True)
    assert seen == list(range(1000))
    assert api.counts() == {"succeeded": 1000}
    assert len(middleman.paths) < 200


def test_jobs_reserved_ahead_go_back_when_they_cannot_start_soon(connected, api):
    gate = Gate()
    ids = api.enqueue_many([{}] * 50 + [{"payload": True}] + [{}] * 50)
    with running(worker_of(gate)):
        eventually(lambda: gate.entered and api.counts() == {"succeeded": 50, "reserved": 1, "ready": 50})
        assert api.job(ids[51])["attempt"] == 0
        gate.opened.set()
        eventually(lambda: api.counts() == {"succeeded": 101})


def test_a_busy_worker_has_no_waiting_poll_to_take_back_what_it_releases(client, api):
    gate = Gate()
    last = api.enqueue_many([{}] * 30 + [{"payload": True}, {}])[-1]
    with running(worker_of(gate)):
        eventually(lambda: gate.entered and api.counts() == {"succeeded": 30, "reserved": 1, "ready": 1})
        kinds = [entry.kind for entry in client.history(last)]
        gate.opened.set()
    assert kinds.count("started") <= 1


def test_stopping_finishes_what_runs_releases_the_rest_and_says_goodbye(connected, api):
    worker = worker_of(lambda stops: stops and worker.stop())
    ids = api.enqueue_many([{}] * 50 + [{"payload": True}] + [{}] * 50)
    assert worker.run() == 51
    assert api.counts() == {"succeeded": 51, "ready": 50}
    assert api.job(ids[51])["attempt"] == 0
    assert api.worker_ids() == []


def test_a_stopped_worker_leaves_no_poll_behind_to_take_a_job(connected, api):
    with running(worker_of(print), slot=4):
        assert eventually(api.worker_ids) == [f"{api.tenant}.default.4"]
    api.enqueue()
    assert api.reserve_one()["attempt"] == 1


def test_max_jobs_counts_successes_and_takes_no_job_beyond_them(connected, api):
    ids = api.enqueue_many([{"payload": n, "max_attempts": 1} for n in (1, 0, 1, 0, 1, 1, 1)])
    assert worker_of(lambda n: 1 / n).run(max_jobs=3, concurrency=2) == 3
    assert api.counts() == {"succeeded": 3, "failed": 2, "ready": 2}
    assert api.job(ids[5])["worker_id"] is None


def test_sleep_rests_after_a_failure(connected, api):
    api.enqueue_many([{"payload": n, "max_attempts": 1} for n in (0, 1)])
    starts = []
    worker_of(lambda n: starts.append(time.monotonic()) or 1 / n).run(sleep=0.5, stop_when_empty=True)
    assert starts[1] - starts[0] >= 0.5


def test_stop_when_empty_takes_the_jobs_that_handlers_and_groups_make_ready(client, api):
    client.configure_queue("default", group_concurrency=1)
    api.enqueue_many([{"payload": n, "group": "g"} for n in range(5)])
    seen = []

    def handle(n):
        seen.append(n)
        if n == 4:
            client.enqueue("t", 5)

    worker_of(handle).run(stop_when_empty=True, concurrency=4)
    assert seen == list(range(6))


def test_an_ack_whose_reply_is_lost_is_sent_again(connected, api, middleman):
    job_id, runs = api.enqueue(), []
    middleman.loses = lambda path: len(middleman.paths) == 2
    worker_of(runs.append).run(url=middleman.url, once=True)
    assert middleman.paths[:3] == ["/v1/reserve", "/v1/settle", "/v1/settle"]
    assert (len(runs), api.state(job_id)) == (1, "succeeded")


def test_a_worker_rides_out_a_restart_and_settles_what_finished_meanwhile(engine, start_gateway, sqlite_url):
    gateway, gate = start_gateway(sqlite_url), Gate()
    api = gateway.api()
    first = api.enqueue(payload=True)
    with running(worker_of(gate), url=api.url, key=api.key, tenant=api.tenant, concurrency=2):
        eventually(lambda: gate.entered)
        gateway.kill()
        gate.opened.set()
        gateway.start()
        assert api.wait_for(first, "succeeded")["attempt"] == 1
        api.wait_for(api.enqueue(), "succeeded")
    assert len(gate.entered) == 1


def test_trouble_that_waiting_cannot_mend_ends_the_run(connected):
    with pytest.raises(ApiError, match="unauthenticated"):
        worker_of(print).run(key="wrong")
    with pytest.raises(ApiError, match="invalid_request"):
        worker_of(print).run(queues="no spaces")
    with pytest.raises(Unreachable):
        worker_of(print).run(url=f"http://127.0.0.1:{free_port()}", once=True, retry_seconds=0)


def test_cancelling_run_async_lets_the_running_handler_finish(connected, api):
    job_id = api.enqueue()

    async def scenario():
        async def handle(payload):
            run.cancel()
            await asyncio.sleep(0.05)

        run = asyncio.create_task(worker_of(handle).run_async())
        await asyncio.wait([run])
        return run.cancelled()

    assert asyncio.run(scenario())
    assert api.state(job_id) == "succeeded"


@pytest.mark.parametrize(("limit", "group"), [("rate_limit", None), ("group_rate_limit", "g")])
def test_no_job_is_reserved_ahead_under_a_rate_limit(connected, api, limit, group):
    api.configure(**{limit: {"jobs": 30, "per_seconds": 3600}})
    api.enqueue_many([{"payload": n == 5, "group": group} for n in range(30)])
    assert worker_of(lambda slow: slow and time.sleep(0.7)).run(stop_when_empty=True) == 30


def test_queues_with_weights_take_turns_by_them(connected, api):
    api.enqueue_many([{"queue": queue, "payload": queue} for queue in ("bulk", "urgent") for _ in range(200)])
    seen = []
    worker_of(seen.append).run(queues={"bulk": 1, "urgent": 3}, prefetch=0, max_jobs=200)
    assert 15 < seen.count("bulk") < 90  # 50 is expected, and either bound is over five deviations away
