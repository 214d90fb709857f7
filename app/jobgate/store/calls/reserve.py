"""Handing jobs out. Polls that want the same thing share one statement."""

import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from sqlalchemy import select

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.accepts import Accepts
from jobgate.rules.jobs.gates import split
from jobgate.rules.jobs.job import Job, QueueId
from jobgate.rules.times import micros
from jobgate.store.calls import candidates, limits
from jobgate.store.calls.candidates import Candidates, Demand
from jobgate.store.calls.hints import Hints, SortKey
from jobgate.store.jobs import changes, gates
from jobgate.store.records import counts
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MIB

REPLY_BYTES = 8 * MIB
_TRANSACTION_BYTES = 32 * MIB
_ENVELOPE_BYTES = 400
_GATED_ROUNDS = 32  # each hand-out in a gated queue may admit another job, which the same reserve can take
_PAYLOADS = select(table.c.id, table.c.payload).where(*by_ids(table))


class ReserveRequest(Struct, frozen=True):
    tenant: str
    queues: tuple[str, ...]
    accepts: Accepts
    max_jobs: int
    lease_seconds: float | None
    worker_id: str
    instance: str
    is_gone: Callable[[], bool] = bool


class Grant:
    """What one reserve got. `put_off` means that the transaction was full, and that it should ask again."""

    __slots__ = ("jobs", "put_off", "request", "room", "size")

    def __init__(self, request: ReserveRequest) -> None:
        self.request = request
        self.jobs: list[Job] = []
        self.room = 0 if request.is_gone() else request.max_jobs
        self.size = 0
        self.put_off = False


def limited_queues(tx: Tx, requests: Sequence[ReserveRequest]) -> set[QueueId]:
    polled = {(request.tenant, queue) for request in requests for queue in request.queues}
    return {queue for queue in polled if tx.catalog.queue(*queue).limited}


def reserve(tx: Tx, requests: Sequence[ReserveRequest], hints: Hints) -> list[Grant]:
    """The limited queues among those asked for must be locked already."""
    grants = [Grant(request) for request in requests]
    alike: dict[tuple[str, tuple[str, ...], Accepts], list[Grant]] = defaultdict(list)
    for grant in grants:
        if grant.room:
            alike[grant.request.tenant, grant.request.queues, grant.request.accepts].append(grant)
    hints.pull_back(tx.effects)
    budget = _TRANSACTION_BYTES
    for (tenant, queues, accepts), sharing in alike.items():
        budget -= _serve_alike(tx, [(tenant, queue) for queue in queues], accepts, sharing, hints, budget)
    if budget <= 0:
        for grant in grants:
            grant.put_off = not grant.jobs
    return grants


def _serve_alike(
    tx: Tx, queues: list[QueueId], accepts: Accepts, grants: list[Grant], hints: Hints, budget: int
) -> int:
    """Takes from the queues in turn, and returns the bytes handed out."""
    known: dict[str, counts.ReadyCounts] | None = None

    def count(queue: QueueId) -> counts.ReadyCounts:
        nonlocal known
        tenant, name = queue
        if known is None:
            known = counts.ready_in(tx, tenant, [each for _, each in queues])
        return known[name]

    size = 0
    for queue in queues:
        for _ in range(_GATED_ROUNDS):
            if size >= budget or not (room := sum(grant.room for grant in grants)):
                break
            demand = Demand(queue, accepts, room, len(grants))
            found = candidates.lock(tx, demand, hints, partial(count, queue))
            size += _serve(tx, demand, found, grants, hints, budget - size)
            if not (found.jobs and tx.catalog.queue(*queue).gated):
                break
            known = None
            hints.pull_back(tx.effects)
    return size


def _serve(tx: Tx, demand: Demand, found: Candidates, grants: list[Grant], hints: Hints, budget: int) -> int:
    """Leases the jobs, in order, to each request in turn for as long as it has room. Returns the bytes of them all."""
    settings, now = tx.catalog.queue(*demand.queue), tx.now()
    tokens = secrets.token_bytes(16 * len(found.jobs)).hex(" ", 16).split()
    # There is a surplus only until a backfill has applied a changed setting, but the limit holds from the change.
    gate_of = gates.read(tx, demand.queue, (job.group_key for job in found.jobs))
    passing, surplus = split(found.jobs, gate_of, settings.group_rate_limit, now) if gate_of else (found.jobs, [])
    for job in surplus:
        transitions.block(job)
    left = deque(passing)
    taken: list[Job] = []
    total = 0
    for grant in grants:
        request = grant.request
        length = micros(request.lease_seconds or settings.lease_seconds)
        while left and grant.room and total < budget:
            size = _size_in_a_reply(left[0])
            if grant.jobs and grant.size + size > REPLY_BYTES:  # a reply's first job always fits
                grant.room = 0
                break
            job = left.popleft()
            limit = transitions.time_limit(job, tx.catalog)
            transitions.hand_out(job, tokens.pop(), length, limit, request.worker_id, request.instance, now)
            taken.append(job)
            grant.jobs.append(job)
            grant.room -= 1
            grant.size += size
            total += size
    gates.record_handouts(tx, demand.queue, gate_of, taken, now)
    changes.save(tx, [*taken, *surplus])
    if not taken:
        return 0
    _load_large_payloads(tx, taken)
    if settings.rate_limit:
        limits.record_handouts(tx, demand.queue, settings.rate_limit, len(taken), now)
    if not tx.dialect.single_writer:
        last = taken[-1]
        reached = SortKey(last.neg_priority, last.run_at, last.id)
        hints.reached(demand.queue, demand.accepts, found.start, reached, found.ready - len(taken))
    return total


def _size_in_a_reply(job: Job) -> int:
    return job.payload_size + _ENVELOPE_BYTES + (len(job.metadata.encode()) if job.metadata else 0)


def _load_large_payloads(tx: Tx, leased: Sequence[Job]) -> None:
    if large := {job.id: job for job in leased if job.payload is None}:
        tx.deadline.allow_for(sum(job.payload_size for job in large.values()))
        for row in tx.rows(_PAYLOADS, of_tenant=leased[0].tenant, ids=large):
            large[row.id].payload = row.payload
