"""Groups whose first job is blocked with nothing to wait for. A second writer or a change by hand can leave one so."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import asc, func, select

from jobgate.rules.times import NEVER
from jobgate.store.jobs import changes, groups
from jobgate.store.jobs.rows import load
from jobgate.store.schema.columns import state_is
from jobgate.store.schema.tables import by_index, jobs, tallies
from jobgate.store.transaction import Tx

BATCH = 500
_TENANTS = select(tallies.c.tenant).group_by(tallies.c.tenant).having(func.sum(tallies.c.blocked) > 0)
_BLOCKED = by_index(
    select(*jobs.c["id", "queue", "group_key", "group_position", "due_at", "expires_at"]).where(
        state_is(jobs.c.state, "blocked")
    ),
    "set_aside",
)


class Findings(NamedTuple):
    stuck: list[str]  # the ids of the groups' first jobs
    reached: str | None  # None after the tenant's last blocked job


def tenants_with_blocked_jobs(tx: Tx) -> list[str]:
    return [row.tenant for row in tx.rows(_TENANTS)]


def find(tx: Tx, tenant: str, after: str) -> Findings:
    """Looks through one batch of the tenant's blocked jobs, without locks."""
    tx.dialect.begin_indexed_read(tx.connection)
    query = tx.dialect.within_tenant(_BLOCKED.where(jobs.c.id > after), tenant, asc)
    rows = tx.rows(query.order_by(jobs.c.id).limit(BATCH))
    by_queue: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in rows:
        if row.group_position is not None and row.due_at == row.expires_at:  # otherwise it waits for its gate
            by_queue[row.queue][row.id] = row
    stuck = []
    for queue, blocked in by_queue.items():
        beyond = -NEVER if tx.catalog.queue(tenant, queue).group_concurrency else 0
        heads = groups.heads(tx, (tenant, queue), {row.group_key: [] for row in blocked.values()}, beyond, limit=1)
        stuck += [head.id for found in heads.values() for head in found if head.id in blocked]
    return Findings(stuck, rows[-1].id if len(rows) == BATCH else None)


def free(tx: Tx, tenant: str, ids: Collection[str]) -> int:
    """Works out anew who is admitted in these jobs' groups, and returns how many of the jobs that has freed."""
    blocked = [job for job in load(tx, tenant, ids, lock=True).values() if job.state == "blocked"]
    for queue in {job.queue for job in blocked}:
        heads = [job for job in blocked if job.queue == queue]
        if tx.catalog.queue(tenant, queue).gated:
            changes.rearrange(tx, (tenant, queue), {job.group_key or "": [job] for job in heads})
        else:
            changes.save(tx, heads)
    return sum(job.state != "blocked" for job in blocked)
