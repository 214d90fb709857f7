"""The audit trail: one event for each change that an operator makes, in that change's transaction."""

import secrets
from collections import Counter
from collections.abc import Iterable
from typing import Any

from jobgate.rules.access import Caller
from jobgate.rules.events import touching
from jobgate.rules.times import SECOND
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

_ABANDONED_AFTER = 15 * SECOND


def record(tx: Tx, caller: Caller, kind: str, queue: str | None, **details: Any) -> None:
    if queue and details.get("to_queue"):
        details["touched"] = touching({queue, details["to_queue"]}, details.get("count", 1))
    tx.emit(caller.tenant, kind, queue, **(_common(caller) | details))


def _common(caller: Caller) -> dict[str, Any]:
    return {"key_name": caller.name, "key_id": caller.key_id, "filter": None, "count": 1, "reason": None}


class BulkAudit:
    """The audit event of a bulk call, which takes many transactions and still makes one event.

    Each transaction adds its counts to a memo, and the last turns the memo into the event. If the call never
    gets that far, any gateway does it instead, so the trail is exact even after a kill.
    """

    def __init__(
        self, caller: Caller, kind: str, queue: str | None, asked: dict[str, Any], details: dict[str, Any]
    ) -> None:
        self._tenant, self._name = caller.tenant, secrets.token_hex(16)
        if asked.get("metadata"):  # its values may be the very data that the call is to erase
            asked = asked | {"metadata": sorted(asked["metadata"])}
        if "error_line" in asked:  # `observe` reads events, and no error's text
            asked = asked | {"error_line": "(hidden)"}
        self._event = {"kind": kind, "queue": queue, **_common(caller), "filter": asked, **details}

    def add(self, tx: Tx, done: Iterable[tuple[str, str]], last: bool) -> None:
        """Counts a transaction's jobs. Each is given as the queue that it was in, and the one that it is in now."""
        touched = Counter(done)
        if earlier := memos.get(tx, "bulk", self._tenant, self._name, lock=True):
            touched.update({tuple(queues): count for queues, count in earlier.value["touched"]})
        event: dict[str, Any] = self._event | {"count": touched.total(), "touched": sorted(touched.items())}
        if touched and last:
            memos.clear(tx, "bulk", self._tenant, self._name)
            tx.emit(self._tenant, **event)
        elif touched:
            memos.put(tx, "bulk", self._tenant, self._name, tx.now() + _ABANDONED_AFTER, event)


def abandoned_audits(tx: Tx) -> list[tuple[str, str]]:
    return [call for call, memo in memos.every(tx, "bulk").items() if memo.until <= tx.now()]


def close_audit(tx: Tx, call: tuple[str, str]) -> None:
    tenant, name = call
    if memo := memos.get(tx, "bulk", tenant, name, lock=True):
        memos.clear(tx, "bulk", tenant, name)
        tx.emit(tenant, **memo.value)
