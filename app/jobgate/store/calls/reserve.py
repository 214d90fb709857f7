"""Handing jobs out. Polls that want the same thing share one look for jobs, and one statement that leases them."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec import Struct
from sqlalchemy import select

from jobgate.rules.jobs import attempts, transitions
from jobgate.rules.jobs.accepts import Accepts, takes
from jobgate.rules.jobs.job import Handout, JobStatus, QueueId
from jobgate.rules.jobs.turns import Turn
from jobgate.rules.times import NEVER, micros
from jobgate.store.calls import candidates
from jobgate.store.calls.candidates import Candidates, Demand
from jobgate.store.calls.hints import Hints, SortKey
from jobgate.store.dialects.base import Columns
from jobgate.store.jobs import changes, groups, saved, statements
from jobgate.store.jobs.rows import load
from jobgate.store.records import counts, limits
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MIB

REPLY_BYTES = 8 * MIB
_TRANSACTION_BYTES = 32 * MIB
_ENVELOPE_BYTES = 400
_MOST_LOOKS = 3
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
    in_batches: bool = False  # it takes several jobs at once from the head of an ordered group


class Grant:
    """What one reserve got. `put_off` means that the transaction had done enough, and that it may ask again."""

    __slots__ = ("jobs", "put_off", "request", "room", "size")

    def __init__(self, request: ReserveRequest) -> None:
        self.request = request
        self.jobs: list[Handout] = []
        self.room = 0 if request.is_gone() else request.max_jobs
        self.size = 0
        self.put_off = False


def queues_to_lock(tx: Tx, requests: Sequence[ReserveRequest]) -> list[QueueId]:
    """The polled queues that have limits, of their own or for their groups, and the limits that they share."""
    polled = {(request.tenant, queue) for request in requests for queue in request.queues}
    limited = [
        queue for queue in polled if (settings := tx.catalog.queue(*queue)).limited or any(settings.group_settings)
    ]
    return limited + [lock for queue in limited for lock in limits.locks_of(tx.catalog, queue)]


def reserve(tx: Tx, requests: Sequence[ReserveRequest], hints: Hints) -> list[Grant]:
    """The `queues_to_lock` must be locked already."""
    grants = [Grant(request) for request in requests]
    alike: dict[tuple[str, tuple[str, ...], Accepts, Grant | None], list[Grant]] = defaultdict(list)
    for grant in grants:
        if grant.room:
            request = grant.request  # a group's batch is for one worker, so such a request shares its look with none
            alike[request.tenant, request.queues, request.accepts, grant if request.in_batches else None].append(grant)
    budget, ledger = _TRANSACTION_BYTES, limits.Ledger(tx)
    for (tenant, names, accepts, _), sharing in alike.items():
        count_all = cache(partial(counts.ready_in, tx, tenant, limits.with_sharers(tx.catalog, tenant, names)))
        for name in names:
            if budget > 0 and (room := sum(grant.room for grant in sharing)):
                demand = Demand((tenant, name), accepts, room, len(sharing), count_all, ledger)
                budget -= _serve(tx, demand, sharing, hints, budget)
    ledger.save()
    if budget <= 0:
        for grant in grants:
            grant.put_off = not grant.jobs
    return grants


def _serve(tx: Tx, demand: Demand, grants: list[Grant], hints: Hints, budget: int) -> int:
    """Hands out jobs of one queue, and returns their bytes."""
    if (found := _lock_ready(tx, demand, hints)) is None:
        for grant in grants:
            grant.put_off = True
        return 0
    if grants[0].request.in_batches and (behind := _lock_batches(tx, demand, found)):
        offered = _each_behind_its_head(found.jobs, behind)[: found.allowed]
    else:
        offered = found.jobs + (behind := _lock_further_turns(tx, demand, found))
    if found.turn and offered:
        offered = _within_shared_limits(found.turn, offered)
    shares, size = _share_out(offered, grants, budget)
    if not (taken := offered[: sum(len(jobs) for _, jobs in shares)]):
        return 0
    _load_large_payloads(tx, demand.queue, taken)
    saved.load_values(tx, demand.queue[0], taken)
    (ready, blocked), now = _ready_and_blocked(taken, behind), tx.now()
    leases = _start_leases(tx, demand.queue, shares, now)
    changes.hand_out(tx, demand.queue, {"ready": ready, "blocked": blocked}, leases, now)
    if found.turn:
        found.turn.take([job.cost or 1 for job in taken], now)
    last = SortKey(ready[-1].neg_priority, ready[-1].run_at, ready[-1].id)
    hints.reached(demand.queue, demand.accepts, found.start, last, found.ready and max(0, found.ready - len(ready)))
    return size


def _within_shared_limits(turn: Turn, jobs: list[Handout]) -> list[Handout]:
    """Stops at the first job that does not fit, so that no cheaper one passes it."""
    if not (fitting := turn.fitting([job.cost or 1 for job in jobs])):
        turn.wait((jobs[0].type, jobs[0].version), jobs[0].cost or 1)
    return jobs[:fitting]


def _lock_ready(tx: Tx, demand: Demand, hints: Hints) -> Candidates | None:
    """Looks again if some of the first jobs had to be blocked, because their groups' limits have just changed."""
    tenant, _ = demand.queue
    for _ in range(_MOST_LOOKS):
        hints.pull_back(tx.effects)
        found = candidates.lock(tx, demand, hints.get(demand.queue, demand.accepts))
        if not (surplus := groups.beyond_their_allowance(tx, demand.queue, found.jobs)):
            return found
        held_back = load(tx, tenant, surplus).values()
        for job in held_back:
            transitions.block(job)
        changes.save(tx, held_back)
    return None


def _lock_further_turns(tx: Tx, demand: Demand, found: Candidates) -> list[Handout]:
    """Where the ready jobs do not fill the reserve, the blocked ones that their hand-out would admit come next."""
    if (wanted := found.allowed - len(found.jobs)) <= 0 or not any(job.group_key for job in found.jobs):
        return []
    ids = groups.further_turns(tx, demand.queue, found.jobs, wanted, partial(_is_wanted, demand, tx.now()))
    return candidates.lock_blocked(tx, demand, ids)


def _lock_batches(tx: Tx, demand: Demand, found: Candidates) -> list[Handout]:
    ids = groups.batches(tx, demand.queue, found.jobs, found.allowed, partial(_is_wanted, demand, tx.now()))
    return candidates.lock_blocked(tx, demand, ids)


def _is_wanted(demand: Demand, now: int, job: JobStatus) -> bool:
    return takes(demand.accepts, (job.type, job.version)) and now < (job.expires_at or NEVER)


def _each_behind_its_head(heads: list[Handout], behind: list[Handout]) -> list[Handout]:
    return [job for head in heads for job in (head, *(each for each in behind if each.group_key == head.group_key))]


def _ready_and_blocked(taken: list[Handout], were_blocked: list[Handout]) -> tuple[list[Handout], list[Handout]]:
    if not were_blocked:
        return taken, []
    ids = {job.id for job in were_blocked}
    return [job for job in taken if job.id not in ids], [job for job in taken if job.id in ids]


def _share_out(jobs: list[Handout], grants: list[Grant], budget: int) -> tuple[list[tuple[Grant, list[Handout]]], int]:
    """Gives the jobs, in order, to each request in turn for as long as it has room. Also returns their bytes."""
    shares, start, total = [], 0, 0
    for grant in grants:
        before = len(grant.jobs)
        for job in jobs[start : start + grant.room]:
            size = job.payload_size + _ENVELOPE_BYTES + (len(job.metadata.encode()) if job.metadata else 0)
            size += job.saved_size or 0
            if total >= budget or (grant.jobs and grant.size + size > REPLY_BYTES):  # a reply's first job always fits
                grant.room = 0
                break
            grant.jobs.append(job)
            grant.room -= 1
            grant.size += size
            total += size
        shares.append((grant, grant.jobs[before:]))
        start += len(grant.jobs) - before
    return shares, total


def _start_leases(tx: Tx, queue: QueueId, shares: Sequence[tuple[Grant, list[Handout]]], now: int) -> Columns:
    """Gives each job its lease, and returns the leases by column."""
    default_limit = cache(partial(attempts.default_time_limit, tx.catalog, *queue))
    usual_seconds, rows = tx.catalog.queue(*queue).lease_seconds, []
    tokens = secrets.token_bytes(16 * sum(len(jobs) for _, jobs in shares)).hex(" ", 16).split()
    for grant, jobs in shares:
        request = grant.request
        length = micros(request.lease_seconds or usual_seconds)
        for job in jobs:
            limit = job.timeout or default_limit(job.type)
            job.lease_token, job.leased_at, job.times_out_at = tokens.pop(), now, limit and now + limit
            job.due_at = attempts.lease_end(now + length, job.times_out_at)
            lease = job.lease_token, now, length, job.due_at, job.times_out_at, request.worker_id, request.instance
            rows.append((job.id, *lease))
    return dict(zip(("id", *statements.LEASE), zip(*rows, strict=True), strict=True))


def _load_large_payloads(tx: Tx, queue: QueueId, jobs: Sequence[Handout]) -> None:
    tenant, _ = queue
    if large := {job.id: job for job in jobs if job.payload is None}:
        tx.deadline.allow_for(sum(job.payload_size for job in large.values()))
        for row in tx.rows(_PAYLOADS, of_tenant=tenant, ids=large):
            large[row.id].payload = row.payload
