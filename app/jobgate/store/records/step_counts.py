"""Exact counts of each step's jobs, spread over slots as a queue's are, so that acks do not queue for one row.

A slot's `unseen` rises with each transaction that finishes one of the step's jobs, and the resolver takes off what it
has seen. So if a gateway dies between an ack and the decision, the others find that step by its `unseen`.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import bindparam, delete, func, literal_column, select

from jobgate.rules.counts import Counts, no_jobs
from jobgate.rules.jobs.effects import StepId
from jobgate.rules.jobs.job import STATES, UNFINISHED
from jobgate.rules.workflows.workflow import WorkflowId
from jobgate.store.dialects.base import Merge
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import step_counts as table
from jobgate.store.transaction import Tx

StepCounts = defaultdict[str, defaultdict[str, Counts]]  # by workflow and step
_KEY = ("tenant", "workflow_id", "step", "slot")
_SUMMED = (*STATES, "unseen")
_OF_TENANT = table.c.tenant == bindparam("of_tenant")
_SLOTS = select(table).where(_OF_TENANT)
_FORGET = delete(table).where(_OF_TENANT, among(table.c.workflow_id, "ids"))
_UNSEEN = (
    select(table.c.tenant, table.c.workflow_id).where(table.c.unseen > literal_column("0")).limit(bindparam("limit"))
)
_DRAINED = (
    select(table.c.workflow_id, table.c.step)
    .where(_OF_TENANT)
    .group_by(table.c.workflow_id, table.c.step)
    .having(func.sum(sum(table.c[state] for state in sorted(UNFINISHED))) == 0)
)


def flush(tx: Tx, slot: int) -> None:
    effects = tx.effects
    if not (effects.step_moves or effects.finishes_seen):
        return
    changes: dict[tuple[Any, ...], dict[str, int]] = defaultdict(lambda: dict.fromkeys(_SUMMED, 0))
    for (step, state), count in effects.step_moves.items():
        changes[*step, slot][state] += count
    for step in effects.steps_to_decide:
        changes[*step, slot]["unseen"] += 1
    for (step, its_slot), seen in effects.finishes_seen.items():
        changes[*step, its_slot]["unseen"] -= seen
    rows = [
        dict(zip(_KEY, key, strict=True), **change) for key, change in sorted(changes.items()) if any(change.values())
    ]
    if rows:
        tx.send_with_commit([tx.dialect.upsert(table, rows, Merge(add=_SUMMED))])


def read(tx: Tx, tenant: str, ids: Collection[str], note_as_seen: bool = False) -> StepCounts:
    """As they are stored. Only the holder of the workflows' locks may note their finishes as seen."""
    found = nothing()
    for _, workflow_id, step, slot, *by_state, unseen in tx.rows_by(_SLOTS, table.c.workflow_id, ids, of_tenant=tenant):
        counts = found[workflow_id][step]
        for state, count in zip(STATES, by_state, strict=True):
            if count:
                counts[state] += count
        if note_as_seen and unseen:
            tx.effects.finishes_seen[StepId(tenant, workflow_id, step), slot] = unseen
    return found


def nothing() -> StepCounts:
    return defaultdict(lambda: defaultdict(no_jobs))


def with_own_changes(tx: Tx, stored: StepCounts) -> StepCounts:
    """Adds what this transaction has done so far."""
    found = nothing()
    for workflow_id, steps in stored.items():
        found[workflow_id].update({step: dict(counts) for step, counts in steps.items()})
    for ((_, workflow_id, step), state), count in tx.effects.step_moves.items():
        found[workflow_id][step][state] += count
    return found


def drained(tx: Tx, tenant: str, steps: Collection[tuple[str, str]]) -> set[str]:
    """Takes pairs of a workflow and a step. Returns the workflows in which such a step has no unfinished job."""
    rows = tx.rows_by(_DRAINED, table.c.workflow_id, (workflow_id for workflow_id, _ in steps), of_tenant=tenant)
    return {workflow_id for workflow_id, step in rows if (workflow_id, step) in steps}


def with_unseen_finishes(tx: Tx, limit: int) -> list[WorkflowId]:
    return [(row.tenant, row.workflow_id) for row in tx.rows(_UNSEEN, limit=limit)]


def forget(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    tx.run(_FORGET, {"of_tenant": tenant, "ids": ids})
    seen = tx.effects.finishes_seen
    tx.effects.finishes_seen = {(step, slot): seen[step, slot] for step, slot in seen if step.workflow_id not in ids}
