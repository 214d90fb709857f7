"""The calls about workflows: making and reading one, adding jobs to it, and what an operator does to it."""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Raw

from jobgate.rules import cursors
from jobgate.rules.access import Caller
from jobgate.rules.counts import Counts, no_jobs
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.events import touching
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import rfc3339, rfc3339_or_none
from jobgate.rules.workflows import decisions, handling
from jobgate.rules.workflows.members import is_skipped
from jobgate.rules.workflows.workflow import Workflow, in_order, jobs_for_step, jobs_of_steps, no_such_workflow
from jobgate.service import audit
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.service.views import View
from jobgate.service.waiting.waiters import Peer, Waiter
from jobgate.store.calls import operations
from jobgate.store.jobs import rows as job_rows
from jobgate.store.jobs.enqueue import EnqueueCall, Receipt
from jobgate.store.records import step_counts
from jobgate.store.transaction import Tx
from jobgate.store.workflows import adding, members, resolver, rows
from jobgate.wire.fields import MAX_JOBS, State
from jobgate.wire.operations import BulkRetry
from jobgate.wire.workflows import NewWorkflow, ResultsQuery, RetryWorkflow, WorkflowsQuery

_PAGE_STEPS = 10_000
_Position = tuple[Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,128}\Z")], cursors.Id]
_PATIENCE_SECONDS = 5  # for a large workflow's jobs to follow a change; after that the sweep goes on with them
_RETRY_CHUNK = 200


def view(workflow: Workflow, counts: Mapping[str, Counts]) -> View:
    return {
        "id": workflow.id,
        "name": workflow.name,
        "state": workflow.state,
        "metadata": Raw(workflow.metadata or "{}"),
        "created_at": rfc3339(workflow.created_at),
        "finished_at": rfc3339_or_none(workflow.finished_at),
        "steps": {
            name: {
                "state": step.state,
                "after": step.after,
                "when": step.when,
                "allows_retry": step.allows_retry,
                "started_by": step.started_by,
                "open": step.is_open,
                "error_code": step.error_code,
                "counts": counts.get(name) or no_jobs(),
            }
            for name, step in workflow.steps.items()
        },
    }


def views_of(tx: Tx, tenant: str, workflows: Sequence[Workflow]) -> list[View]:
    """Leaves out any that was deleted after it was read, since its counts have gone with it."""
    counts = step_counts.read(tx, tenant, ids := [workflow.id for workflow in workflows])
    kept = rows.still_kept(tx, tenant, ids)
    return [view(workflow, counts[workflow.id]) for workflow in workflows if workflow.id in kept]


async def read(gateway: Gateway, caller: Caller, workflow_id: str) -> View:
    def both(tx: Tx) -> View:
        if shown := views_of(tx, caller.tenant, [rows.read_for(tx, caller, workflow_id)]):
            return shown[0]
        raise no_such_workflow(workflow_id)

    return await gateway.db.read(both)


async def get(gateway: Gateway, caller: Caller, workflow_id: str, wait_seconds: float, peer: Peer) -> View:
    def has_ended(shown: View) -> bool:
        return bool(shown["state"] != "running")

    shown = await read(gateway, caller, workflow_id)
    if not wait_seconds or has_ended(shown):
        return shown
    waiter = Waiter(caller, peer, wait_seconds)
    with gateway.wakeups.workflows.watching((caller.tenant, workflow_id), waiter):
        return await gateway.read_until_ended(waiter, lambda: read(gateway, caller, workflow_id), has_ended)


async def find(gateway: Gateway, caller: Caller, query: WorkflowsQuery) -> View:
    """Lists workflows, newest first. A page is cut short by very many steps, or by those that the key may not see."""
    before = cursors.read_cursor(query.cursor, cursors.Id) if query.cursor else None

    def page(tx: Tx) -> View:
        found = rows.newest(tx, caller.tenant, query.state, query.name, before, query.limit + 1)
        taken = found[: cursors.fitting([len(workflow.steps) for workflow in found[: query.limit]], _PAGE_STEPS)]
        seen = [workflow for workflow in taken if workflow.is_seen_by(caller)]
        return {
            "workflows": views_of(tx, caller.tenant, seen),
            "next_cursor": cursors.write_cursor(taken[-1].id) if len(taken) < len(found) else None,
        }

    return await gateway.db.scan(page, caller.tenant)


async def results(gateway: Gateway, caller: Caller, workflow_id: str, query: ResultsQuery) -> View:
    after = cursors.read_cursor(query.cursor, _Position) if query.cursor else (query.step or "", "")
    if query.step not in (None, after[0]):
        raise invalid_field("/cursor", "This cursor belongs to the listing of another step.")

    def page(tx: Tx) -> View:
        workflow = rows.read_for(tx, caller, workflow_id)
        if query.step:
            workflow.step(query.step)
        found = members.listed(tx, caller.tenant, workflow_id, after, query.step is not None, query.limit + 1)
        taken = found[: cursors.fitting([row.size for row in found[: query.limit]], cursors.PAGE_BYTES)]
        jobs = job_rows.read(tx, caller.tenant, [row.id for row in taken], ("result",))
        return {
            "results": [_result(job) for job in sorted(jobs, key=lambda job: (job.step, job.id))],
            "next_cursor": cursors.write_cursor([taken[-1].step, taken[-1].id]) if len(taken) < len(found) else None,
        }

    return await gateway.db.read(page)


def _result(job: Job) -> View:
    error_code = None if job.state == "succeeded" else job.error_code
    result = Raw(job.result or "null")
    return {"id": job.id, "step": job.step, "state": job.state, "result": result, "error_code": error_code}


async def create(
    gateway: Gateway, caller: Caller, sent: NewWorkflow, size: int, traceparent: str | None, dry_run: bool
) -> tuple[View, bool]:
    """Stores a workflow, and returns it with whether it is new. A dry run only checks it, and returns an empty view."""
    in_order(sent.steps)
    jobs = jobs_of_steps(sent.steps)
    call = EnqueueCall(caller, [each.job for each in jobs], None, [each.pointer for each in jobs], traceparent, dry_run)
    created = await producing.check_and_store(
        gateway,
        call,
        lambda checked: gateway.new_workflows.submit(
            caller.tenant, adding.WorkflowCall(sent, checked), len(jobs) + len(sent.steps), size
        ),
    )
    if dry_run:
        return {}, False
    workflow = created.workflow
    shown = view(workflow, created.counts) if workflow else await read(gateway, caller, created.id)
    for step in shown["steps"].values():
        step["job_ids"] = []
    for job_id, name in created.jobs:
        shown["steps"][name]["job_ids"].append(job_id)
    return shown, workflow is not None


async def add_page(gateway: Gateway, workflow_id: str, step: str, call: EnqueueCall) -> list[Receipt]:
    jobs_for_step(step, call.jobs, "/jobs")
    return await producing.check_and_store(
        gateway,
        call,
        lambda checked: gateway.db.write(
            lambda tx: adding.add_page(tx, workflow_id, step, checked), call.caller.tenant
        ),
    )


async def close(gateway: Gateway, caller: Caller, workflow_id: str, step: str) -> View:
    await _change(gateway, caller, workflow_id, lambda _, workflow: decisions.close(step, workflow.step(step)))
    return await read(gateway, caller, workflow_id)


async def cancel(gateway: Gateway, caller: Caller, workflow_id: str) -> View:
    def change(tx: Tx, workflow: Workflow) -> None:
        if workflow.state != "cancelled":
            decisions.cancel(workflow)
            resolver.announce_end(tx, workflow)
            _record(tx, caller, "workflow.cancelled", workflow)

    await _change(gateway, caller, workflow_id, change)
    return await read(gateway, caller, workflow_id)


async def delete(gateway: Gateway, caller: Caller, workflow_id: str) -> None:
    def change(tx: Tx, workflow: Workflow) -> None:
        decisions.delete(workflow)
        _record(tx, caller, "workflow.deleted", workflow)

    await _change(gateway, caller, workflow_id, change)


async def retry(gateway: Gateway, caller: Caller, workflow_id: str, request: RetryWorkflow) -> View:
    """Retries the failed jobs, a chunk at a time."""

    def begin(tx: Tx, workflow: Workflow) -> None:
        decisions.check_retry(workflow)
        if workflow.state == "succeeded":
            raise Problem("wrong_state", "The workflow has succeeded, so it has nothing to retry.")
        decisions.check_can_succeed(workflow)
        if not decisions.reopen_unclosed(workflow, tx.now(), request.resume_handled) and not request.resume_handled:
            _check_not_all_handled(tx, workflow, request.include_cancelled)
        choices = request.model_dump(include={"resume_handled", "include_cancelled"})
        _record(tx, caller, "workflow.retried", workflow, **choices)

    await _change(gateway, caller, workflow_id, begin)
    retried = 0
    listed: list[View] = []
    async for ids in _chunks_to_retry(gateway, caller, workflow_id):
        count, refused = await gateway.db.write(partial(_retry_some, caller, workflow_id, ids, request), caller.tenant)
        retried += count
        listed += [{"id": job_id, "code": code} for job_id, code in refused.items()][: MAX_JOBS - len(listed)]
    await _change(gateway, caller, workflow_id, lambda tx, workflow: None)  # for the skipped steps' jobs to come back
    return await read(gateway, caller, workflow_id) | {"retried": retried, "skipped": listed}


def _check_not_all_handled(tx: Tx, workflow: Workflow, include_cancelled: bool) -> None:
    """Refuses a retry if a failure has been handled, and no other job is there to retry."""
    refusals = {name: handling.refusal(workflow, name) for name in workflow.steps}
    handled = [refusal for name, refusal in refusals.items() if refusal and workflow.steps[name].state == "failed"]
    if not handled:
        return
    states: list[State] = ["failed", "cancelled"] if include_cancelled else ["failed"]
    counts = step_counts.read(tx, workflow.tenant, [workflow.id])[workflow.id]
    for name, step in workflow.steps.items():
        may_have = not refusals[name] and step.state != "skipped" and any(counts[name][state] for state in states)
        if may_have and members.has_any(tx, workflow.tenant, workflow.id, name, states):  # the counts keep purged jobs
            return
    raise handled[0]


async def _chunks_to_retry(gateway: Gateway, caller: Caller, workflow_id: str) -> AsyncIterator[list[str]]:
    """Yields the ids of the jobs to retry, a transaction's worth at a time.

    They come in the order of the steps, so that a skipped step has been resumed before its own jobs are retried.
    A chunk spans steps, or a small workflow could fail again between the retry of one step and that of the next.
    """
    chunk: list[str] = []
    for name, step in (await read(gateway, caller, workflow_id))["steps"].items():
        if step["error_code"] == "not_needed" or not step["counts"]["failed"] + step["counts"]["cancelled"]:
            continue
        find, after = partial(members.to_retry, tenant=caller.tenant, workflow_id=workflow_id, step=name), ""
        while True:
            chunk += await gateway.db.scan(partial(find, after=after, limit=_RETRY_CHUNK - len(chunk)), caller.tenant)
            if len(chunk) < _RETRY_CHUNK:
                break
            yield chunk
            after, chunk = chunk[-1], []
    if chunk:
        yield chunk


def _retry_some(
    caller: Caller, workflow_id: str, ids: list[str], request: RetryWorkflow, tx: Tx
) -> tuple[int, dict[str, str]]:
    """Returns how many jobs were retried, and a code for each that was not."""
    rows.lock_for(tx, caller, workflow_id)
    found = job_rows.load(tx, caller.tenant, ids)
    jobs = [found[job_id] for job_id in ids if job_id in found and found[job_id].state in ("failed", "cancelled")]
    on_purpose = (job.id for job in jobs if job.state == "cancelled" and not is_skipped(job))
    skipped = dict.fromkeys(() if request.include_cancelled else on_purpose, "cancelled")
    how = BulkRetry(ignore_expiry=request.ignore_expiry, from_start=request.from_start)
    chosen = [job for job in jobs if job.id not in skipped]
    refused = operations.retry(tx, chosen, how, request.resume_handled, caller.name)
    skipped |= {job_id: problem.skip_code for job_id, problem in refused.items()}
    return len(jobs) - len(skipped), skipped


def _record(tx: Tx, caller: Caller, kind: str, workflow: Workflow, **details: bool) -> None:
    audit.record(
        tx,
        caller,
        kind,
        None,
        workflow_id=workflow.id,
        name=workflow.name,
        touched=touching(workflow.queues),
        **details,
    )


async def _change(gateway: Gateway, caller: Caller, workflow_id: str, change: Callable[[Tx, Workflow], None]) -> None:
    """Makes the change, and then stays for a while to see its jobs follow."""

    def first(tx: Tx) -> bool:
        workflow = rows.lock_for(tx, caller, workflow_id)
        change(tx, workflow)
        return resolver.advance(tx, caller.tenant, [workflow])

    more = await gateway.db.write(first, caller.tenant)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while more and time.monotonic() < deadline and not gateway.closing:
        more = await gateway.db.write(lambda tx: resolver.resolve(tx, caller.tenant, [workflow_id]), caller.tenant)
