"""Reading, locking and writing workflows' own rows."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import bindparam, delete, func, select

from jobgate.rules.access import Caller
from jobgate.rules.workflows import decisions, handling
from jobgate.rules.workflows.workflow import Step, Workflow, WorkflowId, the_callers
from jobgate.store.dialects.base import Merge
from jobgate.store.jobs.rows import storable_ids
from jobgate.store.records.locks import lock_queues
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import workflows as table
from jobgate.store.transaction import Tx
from jobgate.wire.workflows import WorkflowState

_OF_TENANT = table.c.tenant == bindparam("of_tenant")
_READ = select(table).where(_OF_TENANT).with_hint(table, "FORCE INDEX (PRIMARY)", "mysql")
_LOCK = _READ.order_by(table.c.id).with_for_update()
_LOCK_FREE = _READ.order_by(table.c.id).with_for_update(skip_locked=True)
_DELETE = delete(table).where(_OF_TENANT, among(table.c.id, "ids"))
_RUNNING = select(table.c.tenant, table.c.id).where(
    table.c.state == "running", among(table.c.tenant, "tenants"), among(table.c.id, "ids")
)
_KEPT = select(table.c.id).where(_OF_TENANT, table.c.state != "deleting")
_DUE = (
    select(table.c.tenant, table.c.id)
    .where(table.c.due_at <= bindparam("now"))
    .order_by(table.c.due_at)
    .limit(bindparam("limit"))
)
_CHANGING = ("state", "finished_at", "due_at", "queues", "steps")
_decode_steps = msgspec.json.Decoder(dict[str, Step]).decode


def _as_steps(stored: str) -> dict[str, Step]:
    steps = _decode_steps(stored)
    handling.fill_in_causes(steps)
    return steps


def _as_workflow(row: Any) -> Workflow:
    queues = {"queues": set(row.queues.split()), "key_queues": msgspec.json.decode(row.key_queues or "[]")}
    return Workflow(**row._asdict() | queues | {"steps": _as_steps(row.steps)})


def _as_row(workflow: Workflow) -> dict[str, Any]:
    documents = {name: msgspec.json.encode(getattr(workflow, name)).decode() for name in ("steps", "key_queues")}
    return asdict(workflow) | documents | {"queues": " ".join(sorted(workflow.queues))}


def read(tx: Tx, tenant: str, workflow_id: str) -> Workflow | None:
    rows = tx.rows_by(_READ, table.c.id, storable_ids([workflow_id]), of_tenant=tenant)
    return next(map(_as_workflow, rows), None)


def lock(tx: Tx, tenant: str, ids: Collection[str], skip_locked: bool = False) -> dict[str, Workflow]:
    if not ids:
        return {}
    lock_queues(tx, tx.queues_ahead)  # they come first in the order of locks
    tx.has_locked_workflows = True
    rows = tx.rows_by(_LOCK_FREE if skip_locked else _LOCK, table.c.id, storable_ids(ids), of_tenant=tenant)
    return {row.id: _as_workflow(row) for row in rows}


def read_for(tx: Tx, caller: Caller, workflow_id: str) -> Workflow:
    """Refuses one that is not there, or that the caller may not see."""
    return the_callers(caller, workflow_id, read(tx, caller.tenant, workflow_id))


def lock_for(tx: Tx, caller: Caller, workflow_id: str) -> Workflow:
    return the_callers(caller, workflow_id, lock(tx, caller.tenant, [workflow_id]).get(workflow_id))


def still_kept(tx: Tx, tenant: str, ids: Collection[str]) -> set[str]:
    """Those whose deletion has not begun."""
    return {row.id for row in tx.rows_by(_KEPT, table.c.id, ids, of_tenant=tenant)}


def hidden_from(tx: Tx, caller: Caller, ids: Collection[str]) -> set[str]:
    """Those of these workflows that reach beyond the caller's queues."""
    if caller.queues is None or not ids:
        return set()
    found = tx.rows_by(_READ, table.c.id, ids, of_tenant=caller.tenant)
    return {row.id for row in found if not _as_workflow(row).is_seen_by(caller)}


def save(tx: Tx, changed: Collection[Workflow]) -> None:
    """Writes workflows that are new or locked, each with the time at which it next needs a look."""
    for workflow in changed:
        workflow.due_at = decisions.next_due(workflow, tx.now())
        if workflow.due_at is not None:
            tx.effects.next_workflow_due = min(tx.effects.next_workflow_due, workflow.due_at)
    tx.upsert(table, list(map(_as_row, changed)), Merge(put=_CHANGING))


def remove(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    tx.run(_DELETE, {"of_tenant": tenant, "ids": ids})


def newest(
    tx: Tx, tenant: str, states: Sequence[WorkflowState] | None, name: str | None, before: str | None, limit: int
) -> list[Workflow]:
    query = select(table).where(table.c.tenant == tenant).order_by(table.c.id.desc()).limit(limit)
    if name is not None:
        query = query.where(table.c.name == name)
    if before:
        query = query.where(table.c.id < before)
    # One state at a time, because only then is the index in the order of ids.
    conditions = [table.c.state == state for state in set(states)] if states else [table.c.state != "deleting"]
    found = [_as_workflow(row) for condition in conditions for row in tx.rows(query.where(condition))]
    return sorted(found, key=lambda workflow: workflow.id, reverse=True)[:limit]


def due(tx: Tx, limit: int) -> list[WorkflowId]:
    return [(row.tenant, row.id) for row in tx.rows(_DUE, now=tx.now(), limit=limit)]


def no_longer_running(tx: Tx, watched: Collection[WorkflowId]) -> set[WorkflowId]:
    tenants, ids = map(set, zip(*watched, strict=True))
    return set(watched) - {(row.tenant, row.id) for row in tx.rows(_RUNNING, tenants=tenants, ids=ids)}


def running_and_failed(tx: Tx) -> dict[tuple[str, WorkflowState], int]:
    """How many there are, by tenant and state."""
    key = table.c.tenant, table.c.state
    query = select(*key, func.count()).where(table.c.state.in_(["running", "failed"])).group_by(*key)
    return {(tenant, state): count for tenant, state, count in tx.rows(query)}
