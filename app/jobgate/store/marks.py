"""Notes that gateways leave for each other."""

from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import delete, select

from jobgate.store.locks import Duty, lock_duty
from jobgate.store.schema import marks
from jobgate.store.transaction import Tx

Kind = Literal["alerted", "no_worker", "worker_missing", "regroup", "conceal", "bulk"]


class Mark(NamedTuple):
    until: int
    value: Any


def every(tx: Tx, kind: Kind) -> dict[tuple[str, str], Mark]:
    rows = tx.rows(select(marks).where(marks.c.kind == kind))
    return {(row.tenant, row.name): Mark(row.until, msgspec.json.decode(row.value)) for row in rows}


def get(tx: Tx, kind: Kind, tenant: str, name: str, lock: bool = False) -> Mark | None:
    query = select(marks).where(marks.c.kind == kind, marks.c.tenant == tenant, marks.c.name == name)
    row = tx.run(query.with_for_update() if lock else query).first()
    return None if row is None else Mark(row.until, msgspec.json.decode(row.value))


def put(tx: Tx, kind: Kind, tenant: str, name: str, until: int = 0, value: object = None) -> None:
    row = {"kind": kind, "tenant": tenant, "name": name, "until": until, "value": msgspec.json.encode(value).decode()}
    tx.run(tx.dialect.upsert(marks, put=("until", "value")), row)


def take(tx: Tx, kind: Kind, tenant: str, name: str, until: int) -> bool:
    """Sets a mark unless one is in force. Of several gateways that try, one succeeds."""
    lock_duty(tx, Duty.MARK)
    mark = get(tx, kind, tenant, name)
    if mark is not None and mark.until > tx.now():
        return False
    put(tx, kind, tenant, name, until, mark and mark.value)
    return True


def clear(tx: Tx, kind: Kind, tenant: str, name: str) -> None:
    tx.run(delete(marks).where(marks.c.kind == kind, marks.c.tenant == tenant, marks.c.name == name))
