"""Which jobs a purge may take. It must start no work, as it would if a step lost a job that it waits for."""

from collections.abc import Sequence

from jobgate.rules.errors import Problem
from jobgate.rules.jobs.job import Job
from jobgate.rules.workflows import members
from jobgate.store.calls import operations
from jobgate.store.calls.operations import Skipped
from jobgate.store.jobs import sqs_messages
from jobgate.store.transaction import Tx
from jobgate.store.workflows import rows as workflow_rows

STILL_NEEDED = "The job belongs to a running workflow. Cancel the workflow first, and then purge again."


def purge_unless_needed(tx: Tx, chosen: Sequence[Job]) -> Skipped:
    """Leaves every member of a running workflow, since later steps may also need a finished one's result."""
    ids = {job.workflow_id for job in chosen if job.workflow_id}
    workflows = workflow_rows.lock(tx, chosen[0].tenant, ids) if ids else {}
    running = {workflow.id for workflow in workflows.values() if workflow.state == "running"}
    skipped = {job.id: Problem("wrong_state", STILL_NEEDED) for job in chosen if job.workflow_id in running}
    failed = {workflow.id: workflow for workflow in workflows.values() if workflow.state == "failed"}
    for job in chosen:
        if job.workflow_id in failed:
            members.note_purged(job, failed[job.workflow_id])
    workflow_rows.save(tx, failed.values())
    if doomed := [job for job in chosen if job.id not in skipped]:
        sqs_messages.forget_repeats(tx, doomed[0].tenant, doomed)
    return skipped | operations.purge(tx, doomed)
