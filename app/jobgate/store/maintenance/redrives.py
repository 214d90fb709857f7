"""Redrives: moving the waiting jobs of a dead-letter queue back, a batch at a time. Any gateway can go on with one.

A queue has at most one running, in a memo that says when its next batch is due. Another holds those that ended.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.rules.counts import count_in
from jobgate.rules.jobs.filters import JobFilter
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import SECOND
from jobgate.store.calls import moving
from jobgate.store.jobs import search
from jobgate.store.jobs.rows import load
from jobgate.store.records import counts, memos
from jobgate.store.records.locks import DutyLock, lock_duty
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State
from jobgate.wire.operations import Conditions

_BATCH = 500
_REMEMBERED = 10
_MOVABLE: frozenset[State] = frozenset({"ready", "blocked"})


class Redrive(Struct, frozen=True):
    started_at: int
    destination: str | None  # by default each job goes back to where it failed
    per_second: int | None
    allowed_queues: tuple[str, ...] | None  # of the key that started it
    total: int
    status: Literal["running", "completed", "cancelled", "failed"] = "running"
    moved: int = 0
    skipped: int = 0
    after: str = ""  # the id of the last job that it has dealt with

    @property
    def batch_size(self) -> int:
        return self.per_second or _BATCH


def start(tx: Tx, caller: Caller, source: str, destination: str | None, per_second: int | None) -> Redrive | None:
    """None if the queue has one running."""
    lock_duty(tx, caller.tenant, DutyLock.MEMO)
    if _running(tx, (caller.tenant, source)):
        return None
    total = count_in(counts.of_tenant(tx, caller.tenant, [source]).of_queue(source), _MOVABLE)
    redrive = Redrive(tx.now(), destination, per_second, caller.queues, total)
    memos.put(tx, "redrive", caller.tenant, source, value=redrive)
    return redrive


def cancel(tx: Tx, source: QueueId, started_at: int) -> Redrive | None:
    """None unless that redrive is running."""
    tenant, _ = source
    lock_duty(tx, tenant, DutyLock.MEMO)
    redrive = _running(tx, source)
    if redrive is None or redrive.started_at != started_at:
        return None
    _end(tx, source, replace(redrive, status="cancelled"))
    return redrive


def latest(tx: Tx, source: QueueId) -> list[Redrive]:
    """Newest first."""
    running, ended = _running(tx, source), _ended(tx, source)
    return [running, *ended] if running and running.started_at not in {each.started_at for each in ended} else ended


def every_running(tx: Tx) -> list[tuple[QueueId, int, Redrive]]:
    """Each with the time of its next batch."""
    found = memos.every(tx, "redrive").items()
    return [(source, memo.until, msgspec.convert(memo.value, Redrive)) for source, memo in found]


class Batch(NamedTuple):
    page: list[str]  # the next jobs by id, which is how a redrive keeps its place
    in_order: list[str]  # the same as they must move, with any that stand ahead of them in their groups


def next_batch(tx: Tx, source: QueueId, redrive: Redrive) -> Batch:
    """It may have to pass over many other jobs, so this is a read of its own."""
    matching = _filter(source, redrive)
    page = search.oldest(tx, matching, redrive.after, redrive.batch_size)
    return Batch([row.id for row in page], [row.id for row in moving.in_order_of_lines(tx, matching, page)])


def move(tx: Tx, source: QueueId, redrive: Redrive, batch: Batch) -> None:
    tenant, _ = source
    lock_duty(tx, tenant, DutyLock.MEMO)
    if _running(tx, source) != redrive:  # it was cancelled, or another gateway has moved this batch
        return
    moved, left, tried = _move_first(tx, source, redrive, batch.in_order)
    passed = list(takewhile(tried.__contains__, batch.page))
    redrive = replace(redrive, moved=redrive.moved + moved, skipped=redrive.skipped + len(left.intersection(passed)))
    if len(passed) == len(batch.page) < redrive.batch_size:
        _end(tx, source, replace(redrive, status="failed" if redrive.skipped else "completed"))
    else:
        due_at = tx.now() + SECOND if redrive.per_second else 0
        memos.put(tx, "redrive", *source, due_at, replace(redrive, after=max(passed, default=redrive.after)))


def _move_first(tx: Tx, source: QueueId, redrive: Redrive, ids: Sequence[str]) -> tuple[int, set[str], set[str]]:
    """Moves up to a batch from the front. Returns how many, the ids that had to stay, and all that it tried."""
    tenant, _ = source
    how = moving.Move(Caller(tenant, "", queues=redrive.allowed_queues), redrive.destination, as_messages=True)
    moved, left, tried = 0, set[str](), set[str]()
    for start in range(0, len(ids), redrive.batch_size):
        tried.update(some := ids[start : start + redrive.batch_size])
        jobs = search.still_matching(tx, _filter(source, redrive), load(tx, tenant, some, lock=True).values())
        left.update(skipped := moving.move(tx, jobs, how))
        if moved := len(jobs) - len(skipped):
            break
    return moved, left, tried


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    memos.clear(tx, "redrive", tenant, queue)
    memos.clear(tx, "redriven", tenant, queue)


def _filter(source: QueueId, redrive: Redrive) -> JobFilter:
    tenant, name = source
    return JobFilter(tenant, Conditions(queue=name), _MOVABLE, cutoff=redrive.started_at)


def _running(tx: Tx, source: QueueId) -> Redrive | None:
    memo = memos.get(tx, "redrive", *source)
    return msgspec.convert(memo.value, Redrive) if memo else None


def _ended(tx: Tx, source: QueueId) -> list[Redrive]:
    memo = memos.get(tx, "redriven", *source)
    return msgspec.convert(memo.value, list[Redrive]) if memo else []


def _end(tx: Tx, source: QueueId, redrive: Redrive) -> None:
    memos.clear(tx, "redrive", *source)
    memos.put(tx, "redriven", *source, value=[redrive, *_ended(tx, source)][:_REMEMBERED])
