"""Workflows in the library, and the two examples that use them."""

import asyncio
import sys

import pytest

from jobgate.client import AsyncClient, JobgateError, NewJob, NewWorkflow, Snooze, WaitTimeout, Worker, WorkflowResult
from jobgate.testing import FakeContext
from tests.client.support import JOBGATE, finish, one_engine, running
from tests.support.api import ROOT

pytestmark = one_engine
EXAMPLES = ROOT / "examples/python"


def test_only_the_attempt_that_succeeds_adds_its_jobs(client, api):
    worker, seen = Worker(), []

    @worker.handler("split")
    def split(_, context):
        context.add("rows", (NewJob("row", n) for n in (1, 2, 3)))
        context.enqueue("aside", priority=5)
        seen.append((context.workflow_id, context.step))
        if len(seen) == 1:
            raise Snooze(0)

    @worker.handler("row")
    def row(number):
        return number * 10

    @worker.handler("sum")
    async def total(_, context):
        return sum(each.result for each in await context.results_async("rows"))

    new = NewWorkflow("sum", metadata={"n": 1})
    new.step("sum", "sum", after=new.step("rows", after=new.step("split", NewJob("split"))))
    workflow = client.submit(new)
    with pytest.raises(WaitTimeout):
        client.wait_for_workflow(workflow, timeout=0.01)
    with running(worker):
        assert client.wait_for_workflow(workflow, timeout=60).state == "succeeded"
    assert seen == [(workflow.id, "split")] * 2
    assert client.workflow_results(workflow, "sum")[0].result == 60
    assert [job["priority"] for job in api.get("/v1/jobs", type="aside")["jobs"]] == [5]


@pytest.mark.parametrize(("scopes", "code"), [(["consume"], "forbidden"), (["consume", "produce"], "invalid_request")])
def test_a_job_whose_new_jobs_are_refused_fails_with_the_reason(client, api, scopes, code):
    worker = Worker(key=api.with_key(*scopes).key)
    worker.handler("t")(lambda _, context: context.enqueue("next", group="g"))
    job = client.enqueue("t")
    with running(worker):
        [error] = client.wait(job, timeout=60).errors
    assert error.code == code and "new jobs" in error.message


def test_a_worker_that_stops_when_empty_goes_on_to_the_next_steps(client):
    worker, new, last = Worker(), NewWorkflow(), ()
    worker.handler("t")(lambda _: None)
    for number in range(8):
        last = new.step(f"s{number}", "t", after=last)
    workflow = client.submit(new)
    assert worker.run(stop_when_empty=True) == 8
    assert client.wait_for_workflow(workflow, timeout=60).state == "succeeded"


def test_a_fake_context_stands_in_a_workflow(engine):
    lost = WorkflowResult(id="1", step="rows", state="failed", result=None, error_code="bad_address")
    context = FakeContext(step="report", results={"charge": [{"receipt": 7}], "rows": [1, lost]})
    context.add("mail", NewJob("email", {"to": "ada"}))
    context.enqueue("aside")
    assert (context.step, context.result("charge")) == ("report", {"receipt": 7})
    assert [each.state for each in context.results("rows")] == ["succeeded", "failed"]
    assert {step: [job["payload"] for job in jobs] for step, jobs in context.added.items()} == {"mail": [{"to": "ada"}]}


def test_a_job_outside_a_workflow_is_told_so(client):
    worker = Worker()
    worker.handler("t")(lambda _, context: context.add("rows", "row"))
    with pytest.raises(JobgateError, match="no workflow"):
        client.enqueue_or_run("t", worker=worker)


def test_an_open_step_takes_any_number_of_jobs_and_lost_replies_add_none(connected, middleman):
    middleman.loses = lambda path: middleman.paths.count(path) == 1

    async def feed():
        async with AsyncClient(middleman.url) as client:
            new = NewWorkflow()
            new.step("rows", open=True)
            workflow = await client.submit(new)
            receipts = await client.add_to_step(workflow, "rows", (NewJob("row", n) for n in range(1001)))
            closed = await client.close_step(workflow, "rows")
            assert (closed.steps["rows"].open, closed.steps["rows"].counts.ready) == (False, 1001)
            assert [each.id for each in await client.workflow_results(workflow)] == [each.id for each in receipts]
            assert (await client.cancel_workflow(workflow)).steps["rows"].counts.cancelled == 1001
            assert len((await client.request("GET", "/v1/workflows"))["workflows"]) == 1

    asyncio.run(feed())


def test_the_order_example_emails_or_refunds(connected, spawn):
    spawn(*JOBGATE, "work", "orders:worker", cwd=EXAMPLES)
    book, piano = (spawn(sys.executable, "orders.py", item, cwd=EXAMPLES) for item in ("book", "piano"))
    assert finish(book)[0] == "The order succeeded. Sent invoice-for-book.pdf to ada@example.com.\n"
    assert finish(piano)[0].startswith("The order failed. Refunded receipt-")


def test_the_import_example_reports_progress_and_bad_rows(connected, spawn, tmp_path):
    rows = [f"Person {n},{'nobody' if n == 7 else 'p@example.com'}" for n in range(520)]
    (tmp_path / "people.csv").write_text("\n".join(["name,email", *rows]))
    spawn(*JOBGATE, "work", "csv_import:worker", cwd=EXAMPLES)
    lines = finish(spawn(sys.executable, EXAMPLES / "csv_import.py", "people.csv"))[0].splitlines()
    assert lines[-2:] == ["519 imported, 1 failed, 0 waiting", "Imported 519 of 520 rows."]


def test_a_step_can_allow_a_retry(client):
    new = NewWorkflow()
    new.step("alert", "alert", after=new.step("ship", "ship"), when="failed", allows_retry=True)
    assert [step.allows_retry for step in client.submit(new).steps.values()] == [False, True]
