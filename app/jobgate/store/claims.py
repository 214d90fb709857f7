"""Handing jobs out. Polls that want the same thing share one statement."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from jobgate.rules import transitions
from jobgate.rules.accepts import Accepts, takes
from jobgate.rules.job import Job, QueueId
from jobgate.rules.times import micros
from jobgate.store import jobs, limits, ready, tallies
from jobgate.store.columns import among
from jobgate.store.positions import HEAD, Positions
from jobgate.store.schema import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MIB

REPLY_BYTES = 8 * MIB
_TRANSACTION_BYTES = 32 * MIB
_ENVELOPE_BYTES = 400
_PAYLOADS = select(table.c.id, table.c.payload).where(among(table.c.id, "ids"))


@dataclass(frozen=True, slots=True)
class Claim:
    tenant: str
    queues: tuple[str, ...]
    accepts: Accepts
    max_jobs: int
    lease_seconds: float | None
    worker_id: str
    instance: str
    is_gone: Callable[[], bool] = bool


class Hand:
    """What one claim got. `put_off` means that the transaction was full, and that it should ask again."""

    __slots__ = ("claim", "jobs", "put_off", "room", "size")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.jobs: list[Job] = []
        self.room = 0 if claim.is_gone() else claim.max_jobs
        self.size = 0
        self.put_off = False


def limited_queues(tx: Tx, claims: Sequence[Claim]) -> set[QueueId]:
    polled = {(claim.tenant, queue) for claim in claims for queue in claim.queues}
    return {queue for queue in polled if tx.catalog.queue(*queue).limited}


def claim(tx: Tx, claims: Sequence[Claim], positions: Positions) -> list[Hand]:
    """The limited queues among those claimed must be locked already."""
    hands = [Hand(claim) for claim in claims]
    alike: dict[tuple[str, tuple[str, ...], Accepts], list[Hand]] = defaultdict(list)
    for hand in hands:
        if hand.room:
            alike[hand.claim.tenant, hand.claim.queues, hand.claim.accepts].append(hand)
    positions.pull_back(tx.effects)
    budget = _TRANSACTION_BYTES
    for (tenant, queues, accepts), sharing in alike.items():
        stock = tallies.stock(tx, tenant, queues)
        for queue in queues:
            if budget > 0:
                budget -= _serve(tx, (tenant, queue), accepts, stock[queue], sharing, positions, budget)
    if budget <= 0:
        for hand in hands:
            hand.put_off = not hand.jobs
    _load_large_payloads(tx, [job for hand in hands for job in hand.jobs if job.payload is None])
    return hands


def _serve(
    tx: Tx, queue: QueueId, accepts: Accepts, stock: tallies.Stock, hands: list[Hand], positions: Positions, budget: int
) -> int:
    """Deals from one queue, and returns the bytes dealt."""
    kinds = [kind for kind, count in stock.ready.items() if count > 0 and takes(accepts, kind)]
    wanted = min(sum(hand.room for hand in hands), sum(stock.ready[kind] for kind in kinds))
    if wanted:
        wanted = min(wanted, limits.allowance(tx, queue, stock.reserved).jobs)
    if not wanted:
        return 0
    only = None if accepts is None else kinds
    start = HEAD if tx.careful else positions.start(queue, accepts)
    found = ready.lock_front(tx, queue, only, start, wanted)
    if len(found) < min(wanted, len(hands)) and start != HEAD:
        start = HEAD
        found = ready.lock_front(tx, queue, only, start, wanted)
    settings, now = tx.catalog.queue(*queue), tx.now()
    dealt, size = _deal(found, hands, settings.lease_seconds, budget, now)
    if dealt:
        jobs.save(tx, dealt)
        if settings.rate_limit:
            limits.record_handouts(tx, queue, settings.rate_limit, len(dealt), now)
        if not tx.dialect.single_writer:
            positions.reached(queue, accepts, start, (dealt[-1].neg_priority, dealt[-1].run_at))
    return size


def _deal(found: list[Job], hands: list[Hand], lease_seconds: float, budget: int, now: int) -> tuple[list[Job], int]:
    tokens = secrets.token_hex(16 * len(found))
    count = total = 0
    for hand in hands:
        claim = hand.claim
        length = micros(claim.lease_seconds or lease_seconds)
        while hand.room and count < len(found) and total < budget:
            job = found[count]
            size = job.payload_size + len(job.metadata or "") + _ENVELOPE_BYTES
            if hand.jobs and hand.size + size > REPLY_BYTES:
                hand.room = 0
                break
            transitions.hand_out(
                job, tokens[32 * count : 32 * count + 32], length, claim.worker_id, claim.instance, now
            )
            hand.jobs.append(job)
            hand.room -= 1
            hand.size += size
            total += size
            count += 1
    return found[:count], total


def _load_large_payloads(tx: Tx, lacking: list[Job]) -> None:
    if lacking:
        payloads = dict(map(tuple, tx.rows(_PAYLOADS, ids=[job.id for job in lacking])))
        for job in lacking:
            job.payload = payloads[job.id]
