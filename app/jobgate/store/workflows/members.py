"""Finding a workflow's jobs, by the index that has them in the order of their steps and ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, func, select

from jobgate.store.schema.columns import Query, equal_in_order, state_is
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

Position = tuple[str, str]  # a step, and the id of a job in it
MEMBERS = by_index(select(jobs.c.workflow_id, jobs.c.step, jobs.c.id), "workflow").where(
    jobs.c.tenant == bindparam("tenant"), jobs.c.workflow_id.is_not(None)
)
_IN_ORDER = MEMBERS.order_by(jobs.c.step, jobs.c.id).limit(bindparam("limit"))


def _of_workflow(dialect: object, workflow_id: Any) -> Query:
    return _IN_ORDER.where(jobs.c.workflow_id == workflow_id)


def _of_step(dialect: object, workflow_id: Any, step: Any, id: Any) -> Query:
    return _IN_ORDER.where(jobs.c.workflow_id == workflow_id, equal_in_order(jobs.c.step, step), jobs.c.id > id)


def first_of_each(tx: Tx, tenant: str, workflow_ids: Sequence[str], limit: int) -> list[Any]:
    shared = {"tenant": tenant, "limit": limit}
    return tx.dialect.for_each(tx.connection, _of_workflow, {"workflow_id": workflow_ids}, shared)


def next_of_each(tx: Tx, tenant: str, cursors: Mapping[tuple[str, str], str], limit: int) -> list[Any]:
    """`cursors` has, for each workflow and step, the id to go on after."""
    workflow_ids, steps = zip(*cursors, strict=True)
    keys = {"workflow_id": list(workflow_ids), "step": list(steps), "id": list(cursors.values())}
    return tx.dialect.for_each(tx.connection, _of_step, keys, {"tenant": tenant, "limit": limit})


def listed(tx: Tx, tenant: str, workflow_id: str, after: Position, one_step: bool, limit: int) -> list[Any]:
    """A page of the members, each with the size of its result."""
    size = func.coalesce(func.length(jobs.c.result), 0).label("size")
    step, job_id = after
    parts = [_of_step(None, workflow_id, step, job_id), _of_workflow(None, workflow_id).where(jobs.c.step > step)]
    tx.dialect.begin_indexed_read(tx.connection)
    found: list[Any] = []
    for part in parts[:1] if one_step else parts:
        found += tx.rows(part.add_columns(size), tenant=tenant, limit=limit - len(found))
    return found


def to_retry(tx: Tx, tenant: str, workflow_id: str, step: str, after: str, limit: int) -> list[str]:
    """A step's failed and cancelled jobs. Those that were only skipped come back by themselves, unless they expired."""
    not_skipped = jobs.c.step_delay.is_(None) | jobs.c.error_code.is_distinct_from("dependency_failed")
    query = _of_step(None, workflow_id, step, after).where(
        state_is(jobs.c.state, "failed", "cancelled"), not_skipped | (jobs.c.expires_at <= tx.now())
    )
    return [row.id for row in tx.rows(query, tenant=tenant, limit=limit)]


def has_any(tx: Tx, tenant: str, workflow_id: str, step: str, states: Sequence[State]) -> bool:
    query = _of_step(None, workflow_id, step, "").where(state_is(jobs.c.state, *states))
    return bool(tx.rows(query, tenant=tenant, limit=1))


def workflow_in_queue(tx: Tx, tenant: str, queue: str) -> str | None:
    """Any one workflow that has a job there. This may read all of the tenant's members."""
    return tx.run(MEMBERS.where(jobs.c.queue == queue).limit(1), {"tenant": tenant}).scalar()
