"""A PHP worker whose handler is hard to stop, or ends the process."""

import signal

import pytest

from tests.client.support import finish, one_engine

pytestmark = one_engine


@pytest.mark.parametrize("limit", [{}, {"timeout_seconds": 600}], ids=["no time limit", "a time limit"])
def test_sigterm_is_heard_during_a_call_that_then_throws(api, start_worker, limit):
    job_id = api.enqueue("call", queue="php", payload=1, **limit)
    worker = start_worker("php")
    worker.wait_for_note("started")
    worker.process.terminate()
    finish(worker.process)
    assert (api.job(job_id)["result"], worker.notes()) == ("called", ["started", "caught"])


def test_sigterm_ends_a_program_that_a_handler_with_a_time_limit_starts_and_the_worker_goes_on(api, start_worker):
    ids = [api.enqueue("start.program", queue="php", timeout_seconds=600) for _ in range(2)]
    start_worker("php")
    assert [api.get(f"/v1/jobs/{job_id}", wait_seconds=30)["result"] for job_id in ids] == [signal.SIGTERM] * 2


def test_the_time_limit_is_heard_after_a_call_that_throws_and_passes_a_catch_of_exception(api, start_worker):
    api.enqueue("call.then.sleep", queue="php", timeout_seconds=1, max_attempts=1)
    following = api.enqueue("echo", queue="php")
    worker = start_worker("php")
    assert api.get(f"/v1/jobs/{following}", wait_seconds=30)["state"] == "succeeded"
    assert "swallowed" not in worker.notes()


def test_a_worker_whose_handler_cannot_be_interrupted_is_ended(api, start_worker):
    # An alarm that happens to come between two calls does stop the handler, and then the next job has its turn.
    ids = [api.enqueue("call", queue="php", payload=1000, timeout_seconds=1, max_attempts=1) for _ in range(5)]
    worker = start_worker("php")
    assert worker.process.wait(90) == -signal.SIGKILL
    report = worker.process.stderr.read()
    assert any(f"{job_id} ignores its time limit" in report for job_id in ids)


@pytest.mark.parametrize(
    ("kind", "code", "words", "status"),
    [
        ("hoard", "fatal_error", "Allowed memory size", 255),
        ("recurse", "fatal_error", "Allowed memory size", 255),
        ("exit", "exited", "called exit", 3),
    ],
)
def test_what_ends_the_process_is_the_jobs_error(api, start_worker, kind, code, words, status):
    job_id = api.enqueue(kind, queue="php", max_attempts=1)
    finish(start_worker("php").process, code=status)
    [error] = api.job(job_id)["errors"]
    assert error["code"] == code and words in error["message"]
