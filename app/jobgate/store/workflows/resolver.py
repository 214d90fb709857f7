"""Moving workflows on. Every decision is made here, under the workflow's lock and after the acks have committed.

An ack that decided for itself would need that lock, or else the last two would each see the other as unfinished.
A transaction changes a bounded number of jobs. A workflow with more to do stays due, and any gateway goes on with it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from jobgate.rules.events import touching
from jobgate.rules.jobs import admission
from jobgate.rules.workflows import decisions
from jobgate.rules.workflows.members import follow, is_skipped, keep_retired
from jobgate.rules.workflows.workflow import Workflow
from jobgate.store.jobs import changes, consequences, entries
from jobgate.store.jobs.rows import load
from jobgate.store.records import step_counts
from jobgate.store.transaction import Tx
from jobgate.store.workflows import members, rows

MOST_WORKFLOWS = 200
BATCH = 1000


def resolve(tx: Tx, tenant: str, ids: Collection[str]) -> bool:
    locked = rows.lock(tx, tenant, ids)
    return bool(locked) and advance(tx, tenant, locked.values())


def resolve_free(tx: Tx, tenant: str, ids: Collection[str]) -> bool:
    """Passes over the workflows that another transaction holds. Returns whether it had them all."""
    if locked := rows.lock(tx, tenant, ids, skip_locked=True):
        advance(tx, tenant, locked.values())
    return len(locked) == len(ids)


def advance(tx: Tx, tenant: str, locked: Collection[Workflow]) -> bool:
    """Decides what can be decided, makes jobs follow, and saves. Returns whether some jobs have still to follow."""
    ids = {workflow.id for workflow in locked}
    stored = step_counts.read(tx, tenant, ids, note_as_seen=True)
    room = BATCH
    decide(tx, locked, stored)
    while room > 0 and any(workflow.is_catching_up() for workflow in locked):
        room -= _catch_up(tx, tenant, locked, room)
        decide(tx, locked, stored)
    # The jobs that were finished here have been seen already.
    tx.effects.steps_to_decide = {step for step in tx.effects.steps_to_decide if step.workflow_id not in ids}
    gone = _delete_some(tx, tenant, [workflow.id for workflow in locked if workflow.state == "deleting"])
    kept = [workflow for workflow in locked if workflow.id not in gone]
    rows.save(tx, kept)
    return any(workflow.state == "deleting" or workflow.is_catching_up() for workflow in kept)


def decide(tx: Tx, workflows: Iterable[Workflow], stored: step_counts.StepCounts) -> step_counts.StepCounts:
    current = step_counts.with_own_changes(tx, stored)
    for workflow in workflows:
        running = workflow.state == "running"
        decisions.decide(workflow, current[workflow.id], tx.now())
        if running and workflow.state != "running":
            announce_end(tx, workflow)
    return current


def announce_end(tx: Tx, workflow: Workflow) -> None:
    tx.effects.workflows_ended[workflow.tenant, workflow.state] += 1
    if workflow.state == "failed":
        failed = [name for name, step in workflow.steps.items() if step.state == "failed"]
        details = {"workflow_id": workflow.id, "name": workflow.name, "steps": failed}
        tx.emit(workflow.tenant, "workflow.failed", None, **details, touched=touching(workflow.queues))


def _catch_up(tx: Tx, tenant: str, locked: Iterable[Workflow], room: int) -> int:
    """Makes some jobs follow their steps, sharing the room among the steps. Returns how much of it was used."""
    behind = (
        ((workflow.id, name), step)
        for workflow in locked
        for name, step in workflow.steps.items()
        if step.cursor is not None
    )
    steps = dict(islice(behind, MOST_WORKFLOWS))
    share = max(2, room // len(steps))
    found = defaultdict(list)
    for row in members.next_of_each(tx, tenant, {key: step.cursor or "" for key, step in steps.items()}, share):
        found[row.workflow_id, row.step].append(row.id)
    jobs = load(tx, tenant, [job_id for ids in found.values() for job_id in ids])
    in_order, now = [jobs[job_id] for job_id in sorted(jobs)], tx.now()
    for job in in_order:
        if is_skipped(job) and admission.is_retired(tx.catalog, tenant, job.type, job.version):
            keep_retired(job, now)
        follow(job, steps[job.workflow_id or "", job.step or ""], now)
    changes.save(tx, in_order)
    for key, step in steps.items():
        step.cursor = max(found[key]) if len(found[key]) == share else None
    return max(len(jobs), len(steps))


def _delete_some(tx: Tx, tenant: str, ids: list[str]) -> set[str]:
    """Deletes a batch of these workflows' jobs, and then each workflow that has none left. Returns those."""
    if not ids:
        return set()
    share = BATCH // len(ids) + 1
    found = members.first_of_each(tx, tenant, ids, share)
    jobs = list(load(tx, tenant, [row.id for row in found], lock=True).values())
    consequences.delete(tx, tenant, doomed := entries.deletable_at_once(jobs))
    unfinished = {job.workflow_id for job in jobs[len(doomed) :]}
    taken = Counter(row.workflow_id for row in found)
    if gone := {workflow_id for workflow_id in ids if taken[workflow_id] < share} - unfinished:
        step_counts.forget(tx, tenant, gone)
        rows.remove(tx, tenant, gone)
    return gone
