"""The troubles of queues that have been reported. Each has a memo until the queue recovers."""

from collections.abc import Collection

from sqlalchemy import bindparam, delete, select

from jobgate.rules.times import NEVER
from jobgate.store.dialects.base import Merge
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import memos
from jobgate.store.transaction import Tx

_THESE = memos.c.kind == bindparam("of_kind"), memos.c.tenant == bindparam("of_tenant"), among(memos.c.name, "queues")


def report(tx: Tx, kind: str, tenant: str, queues: Collection[str]) -> list[str]:
    """Returns those that no gateway had reported yet."""
    lock_duty(tx, tenant, DutyLock.MEMO)
    known = tx.rows(select(memos.c.name).where(*_THESE), of_kind=kind, of_tenant=tenant, queues=queues)
    if new := sorted(set(queues) - {row.name for row in known}):
        same = {"kind": kind, "tenant": tenant, "until": NEVER, "value": "null"}
        tx.upsert(memos, [same | {"name": queue} for queue in new], Merge(put=("until",)))
    return new


def clear(tx: Tx, kind: str, tenant: str, queues: Collection[str]) -> None:
    tx.run(delete(memos).where(*_THESE), {"of_kind": kind, "of_tenant": tenant, "queues": queues})
