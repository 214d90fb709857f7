"""A queue's `concurrency` and `rate_limit`. They are exact for a transaction that holds the queue's lock."""

from typing import Any

from sqlalchemy import bindparam, delete, insert, select

from jobgate.rules.catalog import Rate
from jobgate.rules.jobs.gates import UNLIMITED, Allowance
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import NEVER, micros
from jobgate.store.schema.tables import handouts
from jobgate.store.transaction import Tx

_OF_QUEUE = (handouts.c.tenant == bindparam("of_tenant"), handouts.c.queue == bindparam("of_queue"))
_ENTRIES = select(handouts.c.at, handouts.c.jobs, handouts.c.total).where(*_OF_QUEUE).limit(1)
_FIRST = _ENTRIES.where(handouts.c.at > bindparam("since")).order_by(handouts.c.at)
_LAST = _ENTRIES.order_by(handouts.c.at.desc())
_FORGET = delete(handouts).where(*_OF_QUEUE, handouts.c.at <= bindparam("since"))
_RECORD = insert(handouts)


def _of(queue: QueueId, **more: int) -> dict[str, Any]:
    tenant, name = queue
    return {"of_tenant": tenant, "of_queue": name, **more}


def allowance(tx: Tx, queue: QueueId, reserved: int) -> Allowance:
    settings = tx.catalog.queue(*queue)
    if settings.paused:
        return Allowance(0)
    room = UNLIMITED if settings.concurrency is None else max(0, settings.concurrency - reserved)
    if settings.rate_limit is None or not room:
        return Allowance(room)
    window = micros(settings.rate_limit.per_seconds)
    first = tx.run(_FIRST, _of(queue, since=tx.now() - window)).first()
    last = first and tx.run(_LAST, _of(queue)).first()
    if first is None or last is None:
        return Allowance(min(room, settings.rate_limit.jobs))
    used = last.total - first.total + first.jobs
    return Allowance(max(0, min(room, settings.rate_limit.jobs - used)), first.at + window)


def record_handouts(tx: Tx, queue: QueueId, rate: Rate, count: int, now: int) -> None:
    last = tx.run(_LAST, _of(queue)).first()
    at, total = (max(now, last.at + 1), last.total) if last else (now, 0)
    tx.run(_FORGET, _of(queue, since=now - micros(rate.per_seconds)))
    tenant, name = queue
    tx.run(_RECORD, {"tenant": tenant, "queue": name, "at": at, "jobs": count, "total": total + count})


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    tx.run(_FORGET, _of((tenant, queue), since=NEVER))
