"""Retrying, purging and cancelling jobs by filter, in transactions small enough not to be felt."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from jobgate.rules import cursors, quotas
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs import history
from jobgate.rules.jobs.filters import JobFilter, bulk_filter
from jobgate.rules.jobs.job import FINISHED, UNFINISHED, WAITING, Job, digest
from jobgate.service import views
from jobgate.service.audit import BulkAudit
from jobgate.service.gateway import Gateway
from jobgate.store.calls import operations, purging
from jobgate.store.calls.operations import Skipped
from jobgate.store.jobs import entries, search
from jobgate.store.jobs.rows import load
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MIB, State
from jobgate.wire.operations import Bulk, BulkPurge, BulkRequest, BulkRetry, Filter

_CHUNK_JOBS, _CHUNK_BYTES = 200, 4 * MIB
_BUSY_CHUNK_JOBS = 50  # another call may have to wait for one chunk
FAILED: frozenset[State] = frozenset({"failed"})
Act = Callable[[Tx, Sequence[Job]], Skipped]


@dataclass(frozen=True)
class Operation:
    kind: str
    default_states: frozenset[State]
    allowed_states: frozenset[State]
    # Given a chunk's ids, does what is too slow for a transaction and returns what to do inside one.
    plan: Callable[[list[str]], Awaitable[Act]]
    details: views.View = field(default_factory=dict)  # for the audit event
    lock: bool = False
    # Puts a page of jobs in the order in which to take them, if that is not the order of their ids.
    order: Callable[[Tx, JobFilter, Sequence[Any]], Sequence[Any]] | None = None
    advice: dict[str, str] = field(default_factory=dict)  # for skipped jobs, by code
    but_queue: str | None = None  # whose jobs do not match, whatever the filter says


def always(act: Act) -> Callable[[list[str]], Awaitable[Act]]:
    async def plan(ids: list[str]) -> Act:
        return act

    return plan


async def check_destination(gateway: Gateway, caller: Caller, queue: str) -> None:
    """Refuses a `to_queue` that no job could go to, also in a dry run."""
    caller.check_queue(queue)
    quotas.check_queues(await gateway.db.refresh(), caller.tenant, [queue])


_PURGE = always(purging.purge_unless_needed)


async def retry(gateway: Gateway, caller: Caller, request: BulkRetry) -> views.View:
    if request.to_queue:
        await check_destination(gateway, caller, request.to_queue)
    plan = always(partial(operations.retry, how=request, by=caller.name))
    details = request.model_dump(include={"to_queue", "priority"}, exclude_none=True)
    operation = Operation("jobs.retried", FAILED, FAILED | {"cancelled", "delayed"}, plan, details)
    return await run(gateway, caller, request, operation)


async def purge(gateway: Gateway, caller: Caller, request: BulkPurge) -> views.View:
    if not request.reason.strip():
        raise invalid_field("/reason", "reason must say why these jobs are deleted; it is kept in the audit trail.")
    details, advice = {"reason": request.reason}, {"wrong_state": purging.STILL_NEEDED}
    operation = Operation("jobs.purged", FAILED, WAITING | FINISHED, _PURGE, details, lock=True, advice=advice)
    return await run(gateway, caller, request, operation)


async def purge_queue(gateway: Gateway, caller: Caller, which: Filter, states: frozenset[State], reason: str) -> None:
    """Deletes a queue's matching jobs in these states. Unlike an operator's purge, it may take reserved jobs."""
    operation = Operation("jobs.purged", states, states, _PURGE, {"reason": reason}, lock=True)
    request = Bulk(filter=which, limit=10_000)
    while cursor := (await run(gateway, caller, request, operation))["next_cursor"]:
        if gateway.closing:
            raise Problem("shutting_down", "This gateway is shutting down, and has purged only some jobs. Try again.")
        request.cursor = cursor


async def cancel(gateway: Gateway, caller: Caller, request: Bulk) -> views.View:
    running: dict[str, bool] = {}  # by id, so that a transaction that is run again counts no job twice

    def act(tx: Tx, jobs: Sequence[Job]) -> Skipped:
        skipped = operations.cancel(tx, jobs, request.force, caller.name)
        running.update({job.id: job.state == "reserved" for job in jobs})
        return skipped

    details = {"force": True} if request.force else {}
    operation = Operation("jobs.cancelled", UNFINISHED, UNFINISHED, always(act), details, lock=True)
    reply = await run(gateway, caller, request, operation)
    return reply if request.dry_run else reply | {"asked_to_stop": sum(running.values())}


async def run(gateway: Gateway, caller: Caller, request: BulkRequest, operation: Operation) -> views.View:
    db = gateway.db
    now = await db.refresh_with(Tx.now)
    matching = bulk_filter(caller, db.catalog, request, operation.default_states, operation.allowed_states)
    matching.but_queue = operation.but_queue
    asked = request.filter.model_dump(mode="json", exclude_unset=True)
    call, after, matching.cutoff = digest(operation.kind, sorted(asked.items()))[:12], "", now
    if request.cursor:
        began, after, matching.cutoff = cursors.read_cursor(request.cursor, tuple[str, cursors.Id, cursors.Number])
        if began != call:
            raise invalid_field(
                "/cursor", "This cursor belongs to another call or filter. Resend the first body with it."
            )
    if request.dry_run:
        matched = await db.scan(lambda tx: search.count(tx, matching), caller.tenant)
        return {"affected": 0, "skipped": [], "next_cursor": None, "matched": matched}

    rows = await db.scan(lambda tx: search.oldest(tx, matching, after, request.limit + 1), caller.tenant)
    skipped: Skipped = {}
    affected, more = 0, len(rows) > request.limit
    trail = BulkAudit(caller, operation.kind, matching.conditions.queue, asked, operation.details)

    def do_chunk(tx: Tx, ids: list[str], act: Act, last: bool) -> tuple[int, Skipped]:
        found = load(tx, caller.tenant, ids, lock=operation.lock).values()
        jobs = search.still_matching(tx, matching, found)
        found_in = {job.id: job.queue for job in jobs}
        refused = operations.beyond_key(tx, caller, jobs)
        refused |= act(tx, [job for job in jobs if job.id not in refused])
        done = [(found_in[job.id], job.queue) for job in jobs if job.id not in refused]
        trail.add(tx, done, last)
        return len(done), refused

    page, order = rows[: request.limit], operation.order
    ordered = await db.scan(lambda tx: order(tx, matching, page), caller.tenant) if order else page
    undone = {row.id for row in page}
    chunks = list(in_chunks(ordered, _BUSY_CHUNK_JOBS if gateway.is_busy() else _CHUNK_JOBS))
    for ids in chunks:
        started, act = time.monotonic(), await operation.plan(ids)
        last = gateway.closing or ids is chunks[-1]
        count, refused = await db.write(partial(do_chunk, ids=ids, act=act, last=last), caller.tenant)
        affected += count
        skipped |= refused
        undone -= set(ids)
        if last:
            more |= ids is not chunks[-1]
            break
        if gateway.is_busy():  # producers and workers get half of the time
            await asyncio.sleep(time.monotonic() - started)
    after = max((row.id for row in takewhile(lambda row: row.id not in undone, page)), default=after)
    return {
        "affected": affected,
        "skipped": [_skip(operation, job_id, problem.skip_code) for job_id, problem in skipped.items()],
        "next_cursor": cursors.write_cursor([call, after, matching.cutoff]) if more else None,
    }


def _skip(operation: Operation, job_id: str, code: str) -> views.View:
    return {"id": job_id, "code": code} | ({"advice": operation.advice[code]} if code in operation.advice else {})


def in_chunks(rows: Sequence[Any], most: int = _CHUNK_JOBS) -> Iterator[list[str]]:
    ids: list[str] = []
    size = gathered = 0
    for row in rows:
        ids.append(row.id)
        size += row.payload_size
        gathered += history.most_stored(row.last_entry)
        if len(ids) == most or size > _CHUNK_BYTES or gathered >= entries.DELETED_AT_ONCE or row is rows[-1]:
            yield ids
            ids, size, gathered = [], 0, 0
