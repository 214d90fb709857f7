"""Groups whose first job is blocked with nothing to wait for. A second writer or a change by hand can leave one so."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import asc, func, select

from jobgate.store.jobs import groups
from jobgate.store.jobs.rows import read
from jobgate.store.maintenance.recount import recount_groups
from jobgate.store.records import group_rows
from jobgate.store.schema.columns import Query, state_is
from jobgate.store.schema.tables import by_index, jobs, tallies
from jobgate.store.transaction import Tx

BATCH = 500
_TENANTS = select(tallies.c.tenant).group_by(tallies.c.tenant).having(func.sum(tallies.c.blocked) > 0)
_COLUMNS = jobs.c["id", "queue", "group_key", "group_position", "due_at", "expires_at"]
_BLOCKED = by_index(select(*_COLUMNS).where(state_is(jobs.c.state, "blocked")), "set_aside")


class Findings(NamedTuple):
    stuck: list[str]  # the ids of the groups' first jobs
    reached: str | None  # None after the tenant's last blocked job


def _first_member(dialect: object, group_key: Any) -> Query:
    return groups.MEMBERS.where(jobs.c.group_key == group_key).order_by(jobs.c.group_position).limit(1)


def tenants_with_blocked_jobs(tx: Tx) -> list[str]:
    return [row.tenant for row in tx.rows(_TENANTS)]


def find(tx: Tx, tenant: str, after: str) -> Findings:
    """Looks through one batch of the tenant's blocked jobs, without locks."""
    tx.dialect.begin_indexed_read(tx.connection)
    query = tx.dialect.within_tenant(_BLOCKED.where(jobs.c.id > after), tenant, asc)
    rows = tx.rows(query.order_by(jobs.c.id).limit(BATCH))
    by_queue: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in rows:
        if row.group_position is not None and row.due_at == row.expires_at:  # otherwise it waits for a timer
            by_queue[row.queue][row.id] = row
    stuck = []
    for queue, blocked in by_queue.items():
        rows_of = group_rows.read(tx, (tenant, queue), {row.group_key for row in blocked.values()})
        if not (names := [name for name, group in rows_of.items() if not group.paused]):
            continue
        keys = {"group_key": names}
        heads = tx.dialect.for_each(tx.connection, _first_member, keys, {"tenant": tenant, "queue": queue})
        stuck += [head.id for head in heads if head.id in blocked]
    return Findings(stuck, rows[-1].id if len(rows) == BATCH else None)


def free(tx: Tx, tenant: str, ids: Collection[str]) -> int:
    """Counts these jobs' groups anew and plans them, and returns how many jobs that has freed."""
    heads = read(tx, tenant, ids)
    for queue in sorted({job.queue for job in heads}):
        recount_groups(tx, (tenant, queue), {job.group_key for job in heads if job.queue == queue and job.group_key})
    return groups.arrange(tx)
