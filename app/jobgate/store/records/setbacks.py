"""Each queue's memos of its failed attempts, its refused jobs, its last success and the last move into it."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import and_, bindparam, delete, func, or_, select

from jobgate.rules.jobs.job import QueueId
from jobgate.rules.topology.setbacks import LATELY, Setbacks
from jobgate.store.dialects.base import Merge
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import memos
from jobgate.store.transaction import Tx

Kind = Literal["failures", "refusals"]
_KINDS = ("failures", "refusals")
_SUCCESS = memos.alias("success")
_SUCCEEDED_AT = func.coalesce(_SUCCESS.c.until, 0)
_OF_THAT_QUEUE = _SUCCESS.c.kind == "success", _SUCCESS.c.tenant == memos.c.tenant, _SUCCESS.c.name == memos.c.name
_NO_SUCCESS_SINCE = and_(memos.c.kind == "failures", memos.c.until - LATELY > _SUCCEEDED_AT)
_CURRENT = (
    select(*memos.c["kind", "tenant", "name", "value"], _SUCCEEDED_AT)
    .select_from(memos.outerjoin(_SUCCESS, and_(*_OF_THAT_QUEUE)))
    .where(among(memos.c.kind, "kinds"), or_(memos.c.until > bindparam("now"), _NO_SUCCESS_SINCE))
)
_OF_TENANTS = _CURRENT.where(among(memos.c.tenant, "tenants"))
_THESE = among(memos.c.kind, "kinds"), memos.c.tenant == bindparam("of_tenant"), among(memos.c.name, "queues")
_decode = msgspec.json.Decoder(Setbacks).decode


class Noted(NamedTuple):
    failures: dict[QueueId, tuple[Setbacks, int]]  # each with the time of the queue's last success
    refusals: dict[QueueId, Setbacks]
    waits_from: dict[QueueId, int]  # no wait in the queue counts from before then (store/jobs/arrivals.py)
    others: set[tuple[str, QueueId]]


def current(tx: Tx, tenants: Collection[str] | None = None, other_kinds: Collection[str] = ()) -> Noted:
    """Those that may still be a symptom. The same statement finds the queues' memos of `other_kinds`."""
    noted = Noted({}, {}, {}, set())
    query = _CURRENT if tenants is None else _OF_TENANTS
    rows = tx.rows(query, kinds=(*_KINDS, "moved_in", *other_kinds), tenants=tenants, now=tx.now())
    for kind, tenant, queue, value, succeeded_at in rows:
        if kind == "failures":
            noted.failures[tenant, queue] = _decode(value), succeeded_at
        elif kind == "refusals":
            noted.refusals[tenant, queue] = _decode(value)
        elif kind == "moved_in":
            noted.waits_from[tenant, queue] = int(value)
        else:
            noted.others.add((kind, (tenant, queue)))
    return noted


def note_successes(tx: Tx, times: Mapping[QueueId, int]) -> None:
    rows = [
        {"kind": "success", "tenant": tenant, "name": queue, "until": at, "value": "null"}
        for (tenant, queue), at in sorted(times.items())
    ]
    tx.upsert(memos, rows, Merge(most=("until",)))


def add(tx: Tx, tenant: str, new: Mapping[tuple[Kind, str], Setbacks]) -> None:
    """`new` is by kind and queue."""
    lock_duty(tx, tenant, DutyLock.MEMO)
    query = select(*memos.c["kind", "name", "value"]).where(*_THESE)
    found = tx.rows(query, kinds=_KINDS, of_tenant=tenant, queues={queue for _, queue in new})
    stored, rows = {(kind, queue): _decode(value) for kind, queue, value in found}, []
    for kind, queue in sorted(new):
        merged = stored.get((kind, queue)) or Setbacks()
        merged.merge(new[kind, queue])
        value = msgspec.json.encode(merged).decode()
        rows.append({"kind": kind, "tenant": tenant, "name": queue, "until": merged.last_at + LATELY, "value": value})
    tx.upsert(memos, rows, Merge(put=("until", "value")))


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    tx.run(
        delete(memos).where(*_THESE),
        {"kinds": (*_KINDS, "success", "moved_in"), "of_tenant": tenant, "queues": [queue]},
    )
