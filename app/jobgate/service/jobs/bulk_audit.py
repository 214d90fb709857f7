"""The audit event of a bulk call, which takes many transactions and still makes one event.

Each transaction adds its count to a memo, and the last turns the memo into the event. If the call never
gets that far, any gateway does it instead, so the trail is exact even after a kill.
"""

import secrets
from typing import Any

from jobgate.rules.times import SECOND
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

_ABANDONED_AFTER = 15 * SECOND


class BulkAudit:
    def __init__(self, tenant: str, kind: str, queue: str | None, **details: Any) -> None:
        self._tenant, self._name = tenant, secrets.token_hex(16)
        self._event = {"kind": kind, "queue": queue, **details}

    def add(self, tx: Tx, count: int, last: bool) -> None:
        earlier = memos.get(tx, "bulk", self._tenant, self._name, lock=True)
        count += earlier.value["count"] if earlier else 0
        event: dict[str, Any] = self._event | {"count": count}
        if count and last:
            memos.clear(tx, "bulk", self._tenant, self._name)
            tx.emit(self._tenant, **event)
        elif count:
            memos.put(tx, "bulk", self._tenant, self._name, tx.now() + _ABANDONED_AFTER, event)


def abandoned(tx: Tx) -> list[tuple[str, str]]:
    return [call for call, memo in memos.every(tx, "bulk").items() if memo.until <= tx.now()]


def close(tx: Tx, call: tuple[str, str]) -> None:
    tenant, name = call
    if memo := memos.get(tx, "bulk", tenant, name, lock=True):
        memos.clear(tx, "bulk", tenant, name)
        tx.emit(tenant, **memo.value)
