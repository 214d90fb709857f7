"""Reading workflows and their jobs' results, and waiting for one to end."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Raw

from jobgate.rules import cursors
from jobgate.rules.access import Caller
from jobgate.rules.counts import Counts, no_jobs
from jobgate.rules.errors import invalid_field
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import rfc3339, rfc3339_or_none
from jobgate.rules.workflows.workflow import Workflow
from jobgate.service.gateway import Gateway
from jobgate.service.views import View
from jobgate.service.waiting.endings import read_until_ended
from jobgate.service.waiting.waiters import Peer, Waiter
from jobgate.store.jobs import rows as job_rows
from jobgate.store.records import step_counts
from jobgate.store.transaction import Tx
from jobgate.store.workflows import members, rows
from jobgate.wire.workflows import ResultsQuery, WorkflowsQuery

_PAGE_STEPS = 10_000
_Position = tuple[Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,128}\Z")], cursors.Id]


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
                "open": step.is_open,
                "error_code": step.error_code,
                "counts": counts.get(name) or no_jobs(),
            }
            for name, step in workflow.steps.items()
        },
    }


async def read(gateway: Gateway, caller: Caller, workflow_id: str) -> View:
    def both(tx: Tx) -> View:
        workflow = rows.read_for(tx, caller, workflow_id)
        return view(workflow, step_counts.read(tx, caller.tenant, [workflow_id])[workflow_id])

    return await gateway.db.read(both)


async def get(gateway: Gateway, caller: Caller, workflow_id: str, wait_seconds: float, peer: Peer) -> View:
    def has_ended(shown: View) -> bool:
        return bool(shown["state"] != "running")

    shown = await read(gateway, caller, workflow_id)
    if not wait_seconds or has_ended(shown):
        return shown
    waiter = Waiter(caller, peer, wait_seconds)
    with gateway.wakeups.workflows.watching((caller.tenant, workflow_id), waiter):
        return await read_until_ended(gateway, waiter, lambda: read(gateway, caller, workflow_id), has_ended)


async def find(gateway: Gateway, caller: Caller, query: WorkflowsQuery) -> View:
    """A page may be short, if its workflows have very many steps or a narrowed key may not see them."""
    before = cursors.read_cursor(query.cursor, cursors.Id) if query.cursor else None

    def page(tx: Tx) -> View:
        found = rows.newest(tx, caller.tenant, query.state, query.name, before, query.limit + 1)
        taken = found[: cursors.fitting([len(workflow.steps) for workflow in found[: query.limit]], _PAGE_STEPS)]
        seen = [workflow for workflow in taken if workflow.is_seen_by(caller)]
        counts = step_counts.read(tx, caller.tenant, [workflow.id for workflow in seen])
        return {
            "workflows": [view(workflow, counts[workflow.id]) for workflow in seen],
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
