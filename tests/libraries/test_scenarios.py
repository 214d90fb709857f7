"""One set of scenarios for the workers of all three libraries. The slowest run the three side by side."""

import os
import signal
import time
from datetime import datetime, timedelta

import pytest

from tests.client.support import finish, one_engine
from tests.support.processes import eventually, free_port
from tests.support.proxy import Proxy

pytestmark = one_engine
LIBRARIES = ("python", "typescript", "php")
each_library = pytest.mark.parametrize("library", LIBRARIES)
ORDER = {
    "order_id": 2**63 - 1,
    "speed": "express",
    "placed_at": "2030-01-31T09:00:00.123+01:00",
    "lines": [{"sku": 'Zoë "x" \\ 😀 12345678901234567890', "quantity": 2}],
    "discounts": {},
    "note": None,
    "route": [],
}


def finished(api, job_id):
    return api.get(f"/v1/jobs/{job_id}", wait_seconds=60)


def outcome(api, job_id):
    job = finished(api, job_id)
    return job["state"], job["attempt"], [error["code"] for error in job["errors"]], job["result"]


def test_a_job_longer_than_its_lease_runs_once_and_reports_progress(api, start_worker):
    ids = {library: api.enqueue("hold", queue=library) for library in LIBRARIES}
    workers = {library: start_worker(library, lease_seconds=3) for library in LIBRARIES}
    for worker in workers.values():
        worker.wait_for_note("started")

    def lease_end(job_id):
        job = api.job(job_id)
        assert job["state"] == "reserved", job
        return datetime.fromisoformat(job["lease_expires_at"])

    renewed_after_its_end = {job_id: lease_end(job_id) + timedelta(seconds=3) for job_id in ids.values()}
    eventually(lambda: all(lease_end(job_id) > end for job_id, end in renewed_after_its_end.items()), 60, every=0.2)
    for library, job_id in ids.items():
        assert api.job(job_id)["progress"] == {"done": 1}, library
        workers[library].proceed()
        assert outcome(api, job_id) == ("succeeded", 1, [], "held"), library
        assert api.job(job_id)["progress"] == {"done": 2}, library


@each_library
def test_each_end_of_a_handler_settles_its_job(api, start_worker, library):
    api.configure(library, retry={"initial_seconds": 0.05}, group_ready=1)
    unknown = [api.enqueue("other", queue=library), api.enqueue("order.place", version=1, queue=library)]
    snoozed = api.enqueue("snooze", queue=library, group="g")
    refused, flaky = (api.enqueue(name, queue=library) for name in ("refuse", "flaky"))
    oversized = api.enqueue("repeat", payload=2**20 + 1, queue=library)
    worker = start_worker(library)

    assert outcome(api, flaky) == ("succeeded", 2, ["Flake"], 2)
    [error] = api.job(flaky)["errors"]
    assert error["message"] == "secret text" and "worker." in error["trace"]
    assert outcome(api, refused) == ("failed", 1, ["no_customer"], None)
    assert outcome(api, oversized) == ("failed", 1, ["invalid_result"], None)
    assert api.wait_for(snoozed, "delayed")["attempt"] == 0
    assert api.state(api.enqueue("other", queue=library, group="g")) == "blocked"
    assert [api.job(job_id)["attempt"] for job_id in unknown] == [0, 0]

    worker.process.terminate()
    log = "".join(finish(worker.process))
    assert flaky in log and "secret text" not in log
    assert api.worker_ids() == []


@each_library
def test_an_ack_that_a_quota_refuses_fails_its_job_with_that_cause_and_the_worker_goes_on(api, start_worker, library):
    api.configure("second")
    api.configure(library)
    assert api.send("PATCH", f"/v1/tenants/{api.tenant}", {"max_queues": 2}).is_success
    refused, fits = (api.enqueue("pass.on", queue=library, payload=queue) for queue in ("third", "second"))
    start_worker(library)
    assert outcome(api, refused) == ("failed", 1, ["quota_exceeded"], None)
    assert "max_queues" in api.job(refused)["errors"][0]["message"]
    assert outcome(api, fits) == ("succeeded", 1, [], None)
    assert api.counts("second") == {"ready": 1}


@each_library
def test_a_payload_that_does_not_fit_fails_for_good_before_the_handler_runs(api, start_worker, library):
    misfits = {
        "/payload/speed": ORDER | {"speed": "secret"},
        "/payload/lines/0/quantity": ORDER | {"lines": [{"sku": "a", "quantity": "secret"}]},
        "/payload/placed_at": ORDER | {"placed_at": "2030-02-30T09:00:00Z"},
        "/payload/order_id": ORDER | {"order_id": 1.5},
        "/payload": "secret",
    }
    ids = {at: api.enqueue("order.place", version=2, queue=library, payload=bad) for at, bad in misfits.items()}
    worker = start_worker(library)
    for pointer, job_id in ids.items():
        assert outcome(api, job_id) == ("failed", 1, ["invalid_payload"], None)
        message = api.job(job_id)["errors"][0]["message"]
        assert message.startswith(f"{pointer}: ") and "secret" not in message
    assert worker.notes() == []


def test_a_cancel_reaches_the_handler(api, start_worker):
    ids = {library: api.enqueue("watch", queue=library) for library in LIBRARIES}
    workers = {library: start_worker(library) for library in LIBRARIES}
    for library, job_id in ids.items():
        workers[library].wait_for_note("started")
        api.post(f"/v1/jobs/{job_id}/cancel")
    for library, job_id in ids.items():
        assert outcome(api, job_id) == ("cancelled", 1, ["cancelled"], None), library
        assert workers[library].notes() == ["started", "interrupted"], library


def test_a_handler_is_stopped_at_its_time_limit_and_the_job_is_tried_again(api, start_worker):
    ids, workers = {}, {}
    for library in LIBRARIES:
        api.configure(library, retry={"initial_seconds": 0.05})
        ids[library] = api.enqueue("watch", queue=library, timeout_seconds=2)
        workers[library] = start_worker(library)
    for library, job_id in ids.items():
        state, _, codes, result = outcome(api, job_id)
        assert (state, set(codes), result) == ("succeeded", {"timed_out"}, "second try"), library
        workers[library].wait_for_note("interrupted")


@each_library
def test_an_ack_whose_reply_is_lost_is_sent_again_and_the_job_runs_once(api, gateway, start_worker, library):
    acks = []

    def loses_the_first_ack(sent):
        if b"lease_token" in sent and b"only once" in sent:
            acks.append(sent)
            return len(acks) == 1
        return False

    with Proxy(gateway.port) as proxy:
        proxy.loses = loses_the_first_ack
        job_id = api.enqueue("echo", queue=library, payload="only once")
        worker = start_worker(library, JOBGATE_URL=f"http://127.0.0.1:{free_port()},http://127.0.0.1:{proxy.port}/")
        eventually(lambda: len(acks) > 1, seconds=60)
        assert outcome(api, job_id) == ("succeeded", 1, [], "only once")
        assert worker.notes() == ["started"]
        assert outcome(api, api.enqueue("echo", queue=library, payload=1))[0] == "succeeded"


def test_a_worker_rides_out_a_gateway_that_is_killed_in_the_middle_of_a_job(start_gateway, sqlite_url, start_worker):
    gateway = start_gateway(sqlite_url)
    api = gateway.api()
    there = {"JOBGATE_URL": api.url, "JOBGATE_TENANT": api.tenant}
    ids = {library: api.enqueue("hold", queue=library) for library in LIBRARIES}
    workers = [start_worker(library, lease_seconds=600, **there) for library in LIBRARIES]
    for worker in workers:
        worker.wait_for_note("started")
    gateway.kill()
    for worker in workers:
        worker.proceed()
    gateway.start()
    for library, job_id in ids.items():
        assert outcome(api, job_id) == ("succeeded", 1, [], "held"), library
        assert outcome(api, api.enqueue("echo", queue=library, payload=1)) == ("succeeded", 1, [], 1), library


@each_library
def test_sigterm_lets_the_running_job_finish_under_its_lease_and_starts_no_other(api, start_worker, library):
    running = api.enqueue("hold", queue=library)
    worker = start_worker(library, lease_seconds=3)
    worker.wait_for_note("started")
    waiting = api.enqueue("echo", queue=library)
    os.killpg(worker.process.pid, signal.SIGTERM)  # the whole group, as systemd does
    lease_ends = set()
    eventually(lambda: lease_ends.add(api.job(running)["lease_expires_at"]) or len(lease_ends) > 2, 60, every=0.1)
    worker.proceed()
    finish(worker.process)
    assert outcome(api, running) == ("succeeded", 1, [], "held")
    assert (api.state(waiting), api.job(waiting)["attempt"]) == ("ready", 0)


def wait_for_renewals(api, job_ids, count):
    lease_ends = {job_id: set() for job_id in job_ids}

    def renewed():
        for job_id, ends in lease_ends.items():
            job = api.job(job_id)
            assert (job["state"], job["attempt"]) == ("reserved", 1), job
            ends.add(job["lease_expires_at"])
        return all(len(ends) > count for ends in lease_ends.values())

    eventually(renewed, 60, every=0.1)


def test_nothing_that_a_handler_reports_costs_its_lease(api, start_worker):
    """First half an emoji, and then ever new progress that the gateway refuses as too deep."""
    ids = {library: api.enqueue("report", queue=library) for library in LIBRARIES}
    workers = {library: start_worker(library, lease_seconds=3) for library in LIBRARIES}
    for library, job_id in ids.items():
        eventually(lambda job_id=job_id: api.job(job_id)["progress"] or api.job(job_id)["errors"], 60, every=0.1)
        assert api.job(job_id)["progress"] == {"name": "Zoë \ufffd"}, library
        workers[library].proceed()
        workers[library].wait_for_note("started")
    wait_for_renewals(api, ids.values(), 2)
    for library, job_id in ids.items():
        (workers[library].folder / "finish").touch()
        assert outcome(api, job_id) == ("succeeded", 1, [], "reported"), library


@pytest.mark.parametrize("then", ["the job ends", "a later signal comes"])
def test_signals_within_a_second_count_as_one(api, start_worker, then):
    ids = {library: api.enqueue("hold", queue=library) for library in LIBRARIES}
    workers = {library: start_worker(library, lease_seconds=3) for library in LIBRARIES}
    for worker in workers.values():
        worker.wait_for_note("started")
    for worker in workers.values():
        os.killpg(worker.process.pid, signal.SIGTERM)
        time.sleep(0.02)  # or the kernel would merge the two
        worker.process.terminate()  # as npm passes on the one that it got
    wait_for_renewals(api, ids.values(), 2)
    for library, worker in workers.items():
        if then == "the job ends":
            worker.proceed()
            finish(worker.process)
            assert outcome(api, ids[library]) == ("succeeded", 1, [], "held"), library
        else:
            os.killpg(worker.process.pid, signal.SIGTERM)
            assert worker.process.wait(60) != 0, library


def test_a_worker_says_truly_what_a_stopping_gateway_did(start_worker, stopping):
    workers = [start_worker(library, JOBGATE_URL=stopping) for library in LIBRARIES]
    warnings = [worker.process.stderr.readline().strip().removeprefix("jobgate: ") for worker in workers]
    assert warnings == ["The gateway answered shutting_down, so the worker will try again."] * 3


@each_library
def test_a_refused_key_ends_the_worker(start_worker, library):
    _, errors = finish(start_worker(library, JOBGATE_KEY="wrong").process, code=255 if library == "php" else 1)
    assert "ApiError" in errors


def test_a_typed_job_crosses_from_each_library_to_each_other_unchanged(api, start_worker):
    """Each worker sends the order on as a typed job to the next queue of its route, and the last returns it."""
    route = ["typescript", "php", "python", "php", "typescript", "python"]
    job_id = api.enqueue("order.place", version=2, queue="python", payload=ORDER | {"route": route})
    for library in LIBRARIES:
        start_worker(library)
    for queue in route:
        job_id = finished(api, job_id)["result"]
        assert api.job(job_id)["queue"] == queue
    arrived = finished(api, job_id)["result"]
    assert datetime.fromisoformat(arrived["placed_at"]) == datetime.fromisoformat(ORDER["placed_at"])
    assert arrived == ORDER | {"placed_at": arrived["placed_at"]}
