"""Deleting what is no longer needed, a batch at a time.

Finished jobs and the rows of side tables go once they have been kept long enough. Counts at zero and lapsed memos go
because they would make each look at a queue cost more as they pile up.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from sqlalchemy import Column, Table, and_, bindparam, delete, func, select, tuple_

from jobgate.rules.jobs.job import FINISHED, STATES, Job, QueueId
from jobgate.rules.times import DAY, HOUR, micros
from jobgate.store.jobs import consequences, entries
from jobgate.store.jobs.rows import as_jobs, job_columns
from jobgate.store.records.counts import OF_KINDS
from jobgate.store.records.locks import DutyLock, try_duty
from jobgate.store.schema import tables
from jobgate.store.schema.columns import among, in_queues
from jobgate.store.schema.tables import by_index, memos, tallies
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

BATCH = 1000
_FINISHED_BEFORE = {
    state: by_index(
        in_queues(select(*job_columns()), table.c.tenant, table.c.queue, table.c.state, state)
        .where(table.c.finished_at <= bindparam("before"), table.c.workflow_id.is_(None))
        .order_by(table.c.finished_at)
        .limit(bindparam("limit"))
        .with_for_update(skip_locked=True),
        "finished",
    )
    for state in FINISHED
}
TimeColumn = Column[int]
# Each side table's time column, and how long after that time a row is kept.
SIDE_TABLES: dict[TimeColumn, int] = {
    tables.idempotency.c.expires_at: 0,
    tables.groups.c.expires_at: HOUR,
    tables.events.c.at: 30 * DAY,
    tables.stats.c.minute: DAY + HOUR,
    tables.workers.c.seen_at: 13 * HOUR,  # longer than any lease
}
# A queue remembers this many kinds of which it has no job left, so that they stay in the inventory of types.
EMPTY_KINDS_KEPT = 50
_KIND = tallies.c["tenant", "queue", "type", "version"]
_EMPTY = (
    select(*_KIND).where(OF_KINDS).group_by(*_KIND).having(and_(*(func.sum(tallies.c[state]) == 0 for state in STATES)))
)
_ITS_QUEUE = _EMPTY.subquery().c["tenant", "queue"]
_CROWDED = select(*_ITS_QUEUE).group_by(*_ITS_QUEUE).having(func.count() > EMPTY_KINDS_KEPT)
_LAPSED = memos.c.kind.in_(["no_worker", "refusals", "moved_in"]), memos.c.until <= bindparam("now")


def prune_jobs(tx: Tx, tenant: str, due: Collection[tuple[str, State]]) -> int:
    """Deletes one batch from those queues and states, with one read for all that keep a state equally long.

    Returns how many, or BATCH if their entries filled the batch.
    """
    if not try_duty(tx, tenant, DutyLock.PRUNE):
        return 0
    alike: dict[tuple[State, float], list[str]] = defaultdict(list)
    for queue, state in due:
        if (keep := tx.catalog.queue(tenant, queue).keeps(state)) is not None:
            alike[state, keep].append(queue)
    doomed: list[Job] = []
    for (state, keep), queues in alike.items():
        if room := BATCH - len(doomed):
            doomed += _finished_before(tx, tenant, queues, state, tx.now() - micros(keep), room)
    consequences.delete(tx, tenant, taken := entries.deletable_at_once(doomed))
    return len(doomed) if len(taken) == len(doomed) else BATCH


def delete_finished_before(tx: Tx, queue: QueueId, state: State, before: int) -> int:
    tenant, name = queue
    doomed = entries.deletable_at_once(_finished_before(tx, tenant, [name], state, before, BATCH))
    consequences.delete(tx, tenant, doomed)
    return len(doomed)


def _finished_before(tx: Tx, tenant: str, queues: list[str], state: State, before: int, limit: int) -> list[Job]:
    query = _FINISHED_BEFORE[state]
    return as_jobs(tx.rows(query, tenant=tenant, queues=queues, names=queues, before=before, limit=limit))


def tenants_with_old_rows(tx: Tx, time: TimeColumn) -> Counter[str]:
    """Counts, by tenant, the oldest batch of a side table's rows that are due to be deleted."""
    oldest = select(time.table.c.tenant).where(time <= tx.now() - SIDE_TABLES[time]).order_by(time).limit(BATCH)
    return Counter(row.tenant for row in tx.rows(oldest))


def prune_side_table(tx: Tx, tenant: str, time: TimeColumn) -> None:
    if try_duty(tx, tenant, DutyLock.PRUNE):
        side: Table = time.table
        before, own = tx.now() - SIDE_TABLES[time], side.c.tenant == tenant
        edge = tx.run(select(time).where(own, time <= before).order_by(time).offset(BATCH).limit(1)).scalar()
        tx.run(delete(side).where(own, time <= (before if edge is None else edge)))


def queues_with_many_empty_kinds(tx: Tx) -> dict[str, str]:
    """One queue of each tenant that has any."""
    return dict(map(tuple, tx.rows(_CROWDED)))


def forget_empty_kinds(tx: Tx, tenant: str, queue: str) -> None:
    """Deletes a queue's surplus counts at zero. The caller holds the catalog exclusively, so that no count changes."""
    of_queue = tallies.c.tenant == tenant, tallies.c.queue == queue
    beyond = _EMPTY.where(*of_queue).order_by(*_KIND).offset(EMPTY_KINDS_KEPT).limit(BATCH)
    if kinds := [(row.type, row.version) for row in tx.rows(beyond)]:
        names = among(tallies.c.type, "names", {name for name, _ in kinds})
        tx.run(delete(tallies).where(*of_queue, names, tuple_(tallies.c.type, tallies.c.version).in_(kinds)))


def tenants_with_lapsed_memos(tx: Tx) -> list[str]:
    return [row.tenant for row in tx.rows(select(memos.c.tenant).distinct().where(*_LAPSED), now=tx.now())]


def forget_lapsed_memos(tx: Tx, tenant: str) -> None:
    tx.run(delete(memos).where(memos.c.tenant == tenant, *_LAPSED), {"now": tx.now()})
