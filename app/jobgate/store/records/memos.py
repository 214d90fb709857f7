"""Memos: how far some shared work has got, so that any gateway can go on with it and none repeats it."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, select

from jobgate.store.dialects.base import Merge
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import memos as table
from jobgate.store.transaction import Tx

MemoKind = Literal[
    "alerted",
    "no_worker",
    "regroup",
    "conceal",
    "bulk",
    "redrive",
    "redriven",
    "outages",
    "written",
    "key_used",
    "limit",
    "moved_in",
]

_THIS = [table.c[name] == bindparam(f"of_{name}") for name in ("kind", "tenant", "name")]
_EVERY = select(table).where(_THIS[0])
_OF_EACH = _EVERY.where(among(table.c.tenant, "tenants"), _THIS[2])
_OF_TENANT = select(table.c.name, table.c.until).where(*_THIS[:2])
_GET = select(table.c.until, table.c.value).where(*_THIS)
_LOCK = _GET.with_for_update()
_CLEAR = delete(table).where(*_THIS)


class Memo(NamedTuple):
    until: int
    value: Any


def every(tx: Tx, kind: MemoKind) -> dict[tuple[str, str], Memo]:
    rows = tx.rows(_EVERY, of_kind=kind)
    return {(row.tenant, row.name): Memo(row.until, msgspec.json.decode(row.value)) for row in rows}


def of_each(tx: Tx, kind: MemoKind, tenants: Collection[str], name: str) -> dict[str, Memo]:
    rows = tx.rows(_OF_EACH, of_kind=kind, tenants=tenants, of_name=name)
    return {row.tenant: Memo(row.until, msgspec.json.decode(row.value)) for row in rows}


def times(tx: Tx, kind: MemoKind, tenant: str) -> dict[str, int]:
    """The time on each of a tenant's memos, by name."""
    return dict(map(tuple, tx.rows(_OF_TENANT, of_kind=kind, of_tenant=tenant)))


def get(tx: Tx, kind: MemoKind, tenant: str, name: str, lock: bool = False) -> Memo | None:
    rows = tx.rows(_LOCK if lock else _GET, of_kind=kind, of_tenant=tenant, of_name=name)
    return Memo(rows[0].until, msgspec.json.decode(rows[0].value)) if rows else None


def put(tx: Tx, kind: MemoKind, tenant: str, name: str, until: int = 0, value: object = None) -> None:
    put_each(tx, kind, name, {tenant: Memo(until, value)})


def put_each(tx: Tx, kind: MemoKind, name: str, by_tenant: Mapping[str, Memo]) -> None:
    rows = [
        {"kind": kind, "name": name, "until": until, "value": msgspec.json.encode(value).decode(), "tenant": tenant}
        for tenant, (until, value) in sorted(by_tenant.items())
    ]
    tx.upsert(table, rows, Merge(put=("until", "value")))


def take(tx: Tx, kind: MemoKind, tenant: str, name: str, until: int) -> bool:
    """Sets a memo unless one is in force. Of several gateways that try, one succeeds."""
    lock_duty(tx, tenant, DutyLock.MEMO)
    memo = get(tx, kind, tenant, name)
    if memo is not None and memo.until > tx.now():
        return False
    put(tx, kind, tenant, name, until, memo and memo.value)
    return True


def clear(tx: Tx, kind: MemoKind, tenant: str, name: str) -> None:
    tx.run(_CLEAR, {"of_kind": kind, "of_tenant": tenant, "of_name": name})
