"""The audit trail: one event for each change that an operator makes, in that change's transaction."""

from typing import Any

from jobgate.rules.access import Caller
from jobgate.store.transaction import Tx


def record(tx: Tx, caller: Caller, kind: str, queue: str | None, **details: Any) -> None:
    common = {"key_name": caller.name, "filter": None, "count": 1, "reason": None}
    tx.emit(caller.tenant, kind, queue, **(common | details))
