"""The queues that have been reported as short of workers. Each has a memo until it recovers."""

from collections.abc import Collection

from sqlalchemy import bindparam, delete, select

from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import NEVER
from jobgate.store.dialects.base import Merge
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import memos
from jobgate.store.transaction import Tx

_KIND = "worker_missing"
_REPORTED = select(memos.c.tenant, memos.c.name).where(memos.c.kind == _KIND)
_THESE = memos.c.kind == _KIND, memos.c.tenant == bindparam("of_tenant"), among(memos.c.name, "queues")


def reported(tx: Tx) -> set[QueueId]:
    return set(map(tuple, tx.rows(_REPORTED)))


def report(tx: Tx, tenant: str, queues: Collection[str]) -> list[str]:
    """Returns those that no gateway had reported yet."""
    lock_duty(tx, tenant, DutyLock.MEMO)
    known = {row.name for row in tx.rows(select(memos.c.name).where(*_THESE), of_tenant=tenant, queues=queues)}
    if new := sorted(set(queues) - known):
        same = {"kind": _KIND, "tenant": tenant, "until": NEVER, "value": "null"}
        tx.upsert(memos, [same | {"name": queue} for queue in new], Merge(put=("until",)))
    return new


def clear(tx: Tx, tenant: str, queues: Collection[str]) -> None:
    tx.run(delete(memos).where(*_THESE), {"of_tenant": tenant, "queues": queues})
