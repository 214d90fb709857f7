"""Rows that no longer count for anything, and would make each look at a queue cost more as they pile up."""

from sqlalchemy import and_, bindparam, delete, func, select, tuple_

from jobgate.rules.jobs.job import STATES
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import memos, tallies
from jobgate.store.transaction import Tx

# A queue remembers this many kinds of which it has no job left, so that they stay in the inventory of types.
EMPTY_KINDS_KEPT = 50
_BATCH = 1000
_KIND = tallies.c["tenant", "queue", "type", "version"]
_EMPTY = select(*_KIND).group_by(*_KIND).having(and_(*(func.sum(tallies.c[state]) == 0 for state in STATES)))
_ALL_EMPTY = _EMPTY.subquery()
_CROWDED = (
    select(*_ALL_EMPTY.c["tenant", "queue"])
    .group_by(*_ALL_EMPTY.c["tenant", "queue"])
    .having(func.count() > EMPTY_KINDS_KEPT)
)
_LAPSED = memos.c.kind == "no_worker", memos.c.until <= bindparam("now")


def queues_with_many_empty_kinds(tx: Tx) -> dict[str, str]:
    """One queue of each tenant that has any."""
    return dict(map(tuple, tx.rows(_CROWDED)))


def forget_empty_kinds(tx: Tx, tenant: str, queue: str) -> None:
    """Only with the catalog held exclusively, so that no count changes between the read and the deletion."""
    of_queue = tallies.c.tenant == tenant, tallies.c.queue == queue
    beyond = _EMPTY.where(*of_queue).order_by(*_KIND).offset(EMPTY_KINDS_KEPT).limit(_BATCH)
    if kinds := [(row.type, row.version) for row in tx.rows(beyond)]:
        names = among(tallies.c.type, "names", {name for name, _ in kinds})
        tx.run(delete(tallies).where(*of_queue, names, tuple_(tallies.c.type, tallies.c.version).in_(kinds)))


def tenants_with_lapsed_memos(tx: Tx) -> list[str]:
    return [row.tenant for row in tx.rows(select(memos.c.tenant).distinct().where(*_LAPSED), now=tx.now())]


def forget_lapsed_memos(tx: Tx, tenant: str) -> None:
    tx.run(delete(memos).where(memos.c.tenant == tenant, *_LAPSED), {"now": tx.now()})
