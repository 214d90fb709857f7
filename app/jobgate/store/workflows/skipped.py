"""Skipped jobs that a retry could bring back. They count as cancelled, but their versions are still in use."""

from sqlalchemy import bindparam, func, select

from jobgate.rules.jobs.job import JobKind
from jobgate.store.schema.tables import by_index, jobs, step_counts, workflows
from jobgate.store.transaction import Tx

# The steps' counts lead the way, so that only the members of steps with cancelled jobs are read.
_STEPS = (
    select(step_counts.c.tenant, step_counts.c.workflow_id, step_counts.c.step)
    .join(workflows, (workflows.c.tenant == step_counts.c.tenant) & (workflows.c.id == step_counts.c.workflow_id))
    .where(workflows.c.tenant == bindparam("of_tenant"), workflows.c.state.in_(["running", "failed"]))
    .group_by(step_counts.c.tenant, step_counts.c.workflow_id, step_counts.c.step)
    .having(func.sum(step_counts.c.cancelled) > 0)
    .subquery()
)
_REVIVABLE = (
    by_index(select(jobs.c.type, jobs.c.version, func.min(jobs.c.workflow_id)), "workflow")
    .join(_STEPS, (jobs.c.tenant == _STEPS.c.tenant) & (jobs.c.workflow_id == _STEPS.c.workflow_id))
    .where(jobs.c.step == _STEPS.c.step, jobs.c.workflow_id.is_not(None))
    .where(jobs.c.step_delay.is_not(None), jobs.c.error_code == "dependency_failed")
    .group_by(jobs.c.type, jobs.c.version)
)


def revivable(tx: Tx, tenant: str) -> dict[JobKind, str]:
    """Each kind of which there are such jobs, with one of their workflows."""
    return {(name, version): workflow_id for name, version, workflow_id in tx.rows(_REVIVABLE, of_tenant=tenant)}
