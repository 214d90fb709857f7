"""Schedules. A tick is taken under a lock on its row, so that of any number of gateways one makes its job."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, func, select, union_all, update

from jobgate.rules.cron import STEP_WAITED_OUT, Outline, Schedule
from jobgate.store.dialects.base import Merge
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import schedules
from jobgate.store.transaction import Tx

_COLUMNS = tuple(column.name for column in schedules.c if not column.primary_key)
_WHOLE = select(*schedules.c[Schedule.__struct_fields__])
_OUTLINES = select(*schedules.c[Outline._fields])
_PROGRESS = ("revision", "next_run_at", "last_run_at", "planned_at", "last_error")
_KEYS = select(
    schedules.c.tenant, schedules.c.name, func.length(schedules.c.job).label("size"), schedules.c.next_run_at
)
_AHEAD = schedules.c.planned_at > bindparam("ahead")
_WAITING = union_all(
    _KEYS.where(schedules.c.next_run_at <= bindparam("now")),
    _KEYS.where(_AHEAD, schedules.c.next_run_at > bindparam("now")),
).subquery()
_PLACE_IN_TENANT = func.row_number().over(partition_by=_WAITING.c.tenant, order_by=_WAITING.c.next_run_at)
_IN_TURN = (
    select(*_WAITING.c["tenant", "name", "size"])
    .order_by(_PLACE_IN_TENANT, _WAITING.c.next_run_at)
    .limit(bindparam("limit"))
)
_NAMED = _WHOLE.where(
    among(schedules.c.tenant, "tenants"),
    among(schedules.c.name, "names"),
    among(schedules.c.tenant + "/" + schedules.c.name, "paths"),
)
_LOCK = (
    select(schedules.c.name, schedules.c.revision)
    .where(schedules.c.tenant == bindparam("tenant"), among(schedules.c.name, "names"))
    .with_for_update(skip_locked=True)
)


class Sized(NamedTuple):
    tenant: str
    name: str
    size: int  # of its job


class _Address(msgspec.Struct, rename=lambda name: name.removeprefix("job_")):
    job_type: str
    job_version: int = 1
    job_queue: str | None = None


def _as_row(schedule: Schedule) -> dict[str, Any]:
    return msgspec.structs.asdict(schedule) | msgspec.structs.asdict(msgspec.json.decode(schedule.job, type=_Address))


def outline(schedule: Schedule) -> Outline:
    row = _as_row(schedule)
    return Outline(*(row[name] for name in Outline._fields))


def of_tenant(tx: Tx, tenant: str, after: str = "", limit: int | None = None) -> list[Outline]:
    """In the order of their names."""
    query = _OUTLINES.where(schedules.c.tenant == tenant, schedules.c.name > after)
    return [Outline(*row) for row in tx.rows(query.order_by(schedules.c.name).limit(limit))]


def sized(tx: Tx, tenant: str, names: Collection[str]) -> list[Sized]:
    """In the order of their names."""
    query = _KEYS.where(schedules.c.tenant == tenant, among(schedules.c.name, "names")).order_by(schedules.c.name)
    return [Sized(row.tenant, row.name, row.size) for row in tx.rows(query, names=names)] if names else []


def get(tx: Tx, tenant: str, name: str) -> Schedule | None:
    row = tx.run(_WHOLE.where(schedules.c.tenant == tenant, schedules.c.name == name)).first()
    return None if row is None else Schedule(**row._asdict())


def running(tx: Tx) -> list[Outline]:
    """Of every tenant."""
    return [Outline(*row) for row in tx.rows(_OUTLINES.where(schedules.c.next_run_at.is_not(None)))]


def waiting(tx: Tx, limit: int) -> list[Sized]:
    """Those that are due, or were planned by a clock that has since been set back. Tenants come in turn."""
    now = tx.now()
    return [Sized(*row) for row in tx.rows(_IN_TURN, now=now, ahead=now + STEP_WAITED_OUT, limit=limit)]


def load(tx: Tx, wanted: Sequence[Sized]) -> list[Schedule]:
    """In the order given, without those that have been deleted."""
    if not wanted:
        return []
    tenants, names, _ = map(set, zip(*wanted, strict=True))
    rows = tx.rows(_NAMED, tenants=tenants, names=names, paths=[f"{one.tenant}/{one.name}" for one in wanted])
    found = {(row.tenant, row.name): Schedule(**row._asdict()) for row in rows}
    return [found[one.tenant, one.name] for one in wanted if (one.tenant, one.name) in found]


def put(tx: Tx, schedule: Schedule) -> None:
    tx.upsert(schedules, [_as_row(schedule)], Merge(put=_COLUMNS))


def remove(tx: Tx, tenant: str, name: str) -> None:
    tx.run(delete(schedules).where(schedules.c.tenant == tenant, schedules.c.name == name))


def clear_error(tx: Tx, schedule: Schedule) -> None:
    """Unless a later tick has been refused since it was read."""
    this = schedules.c.tenant == schedule.tenant, schedules.c.name == schedule.name
    if schedule.last_error:
        tx.run(update(schedules).where(*this, schedules.c.last_error == schedule.last_error).values(last_error=None))


def lock(tx: Tx, tenant: str, names: Collection[str]) -> dict[str, int]:
    """Returns each one's revision, passing over any that another transaction holds."""
    return dict(map(tuple, tx.rows(_LOCK, tenant=tenant, names=names)))


def advance(tx: Tx, locked: Sequence[Schedule]) -> None:
    """An upsert, because that is the one write of many different rows that every driver sends at once."""
    tx.upsert(schedules, list(map(_as_row, locked)), Merge(put=_PROGRESS))
