"""Reading jobs, and acting on one."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from jobgate.rules import cursors
from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Schema
from jobgate.rules.errors import Problem, no_such_job
from jobgate.rules.jobs.filters import search_filter
from jobgate.rules.jobs.job import DOCUMENTS, FINISHED, Entry, Job
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.service.waiting.waiters import Peer, Waiter
from jobgate.store.calls import durable, operations
from jobgate.store.jobs import entries, rows, search
from jobgate.store.transaction import Tx
from jobgate.wire.operations import BulkRetry, JobsQuery, RetryOne, SearchQuery


def _the_callers(caller: Caller, job_id: str, job: Job | None) -> Job:
    if job is None:
        raise no_such_job(job_id)
    caller.check_job_queue(job.queue)
    return job


async def get(gateway: Gateway, caller: Caller, job_id: str, wait_seconds: float, peer: Peer) -> views.View:
    ids = rows.storable_ids([job_id])
    if not ids:
        raise no_such_job(job_id)

    async def read() -> tuple[Job, list[Entry]]:
        found = await gateway.db.read(partial(_with_errors, caller.tenant, ids, DOCUMENTS))
        job, errors = found[0] if found else (None, [])
        return _the_callers(caller, job_id, job), errors

    waiter = Waiter(caller, peer, wait_seconds)
    with gateway.wakeups.results.watching(job_id, waiter):
        found = await gateway.read_until_ended(waiter, read, lambda it: not wait_seconds or it[0].state in FINISHED)
    return views.job(*found, caller, gateway.db.catalog)


def _with_errors(
    tenant: str, ids: Collection[str], documents: tuple[str, ...], tx: Tx
) -> list[tuple[Job, list[Entry]]]:
    jobs = rows.read(tx, tenant, ids, documents)
    errors = entries.errors(tx, tenant, jobs)
    return [(job, errors[job.id]) for job in jobs]


async def cancel(gateway: Gateway, caller: Caller, job_id: str, force: bool) -> views.View:
    if force and not caller.has("operate"):
        raise Problem("forbidden", "A forced cancel needs the scope operate. Leave out force to ask the job to stop.")
    act, details = partial(operations.cancel, force=force, by=caller.name), {"force": True} if force else {}
    return await _change(gateway, caller, job_id, "jobs.cancelled", act, **details)


async def retry(gateway: Gateway, caller: Caller, job_id: str, request: RetryOne) -> views.View:
    how = BulkRetry(ignore_expiry=request.ignore_expiry, from_start=request.from_start)
    payload = None if request.payload == "null" else request.payload
    schema = await _check_correction(gateway, caller, job_id, payload) if payload else None

    def act(tx: Tx, jobs: Sequence[Job]) -> operations.Skipped:
        if payload and _schema_of(tx.catalog, jobs[0]) != schema:
            raise producing.keeps_changing()
        return operations.retry(tx, jobs, how, by=caller.name, payload=payload)

    choices = {"payload_changed": bool(payload), "from_start": request.from_start}
    return await _change(gateway, caller, job_id, "jobs.retried", act, **{k: v for k, v in choices.items() if v})


async def _check_correction(gateway: Gateway, caller: Caller, job_id: str, payload: str) -> Schema | None:
    """Returns the schema that the payload fits, if the job has one."""
    catalog = await gateway.db.refresh()
    found = await gateway.db.read(lambda tx: rows.read(tx, caller.tenant, rows.storable_ids([job_id])))
    job = _the_callers(caller, job_id, found[0] if found else None)
    if schema := _schema_of(catalog, job):
        job.payload = payload
        await producing.check_payload(gateway, schema, job)
    return schema


def _schema_of(catalog: Catalog, job: Job) -> Schema | None:
    registered = catalog.version(job.tenant, job.type, job.version)
    return registered.schema if registered else None


async def signal(gateway: Gateway, caller: Caller, job_id: str, name: str, value: str | None) -> views.View:
    def send(tx: Tx) -> views.View:
        job = _the_callers(caller, job_id, rows.load(tx, caller.tenant, rows.storable_ids([job_id])).get(job_id))
        is_new = durable.signal(tx, job, name, value or "null", caller.name)
        return {"id": job.id, "state": job.state, "duplicate": not is_new}

    return await gateway.db.write(send, caller.tenant)


async def _change(
    gateway: Gateway,
    caller: Caller,
    job_id: str,
    kind: str,
    act: Callable[[Tx, Sequence[Job]], operations.Skipped],
    **details: bool,
) -> views.View:
    def change(tx: Tx) -> tuple[Job, list[Entry]]:
        found = rows.load(tx, caller.tenant, rows.storable_ids([job_id]), DOCUMENTS, lock=True)
        job = _the_callers(caller, job_id, found.get(job_id))
        revision, errors = job.revision, entries.errors(tx, caller.tenant, [job])  # a cancel may delete them
        for problem in (operations.beyond_key(tx, caller, [job]) or act(tx, [job])).values():
            raise problem
        if job.revision != revision:
            audit.record(tx, caller, kind, job.queue, filter={"ids": [job.id]}, **details)
        return job, errors[job.id] if job.error_count else []

    return views.job(*await gateway.db.write(change, caller.tenant), caller, gateway.db.catalog)


async def find(gateway: Gateway, caller: Caller, query: JobsQuery) -> views.View:
    catalog = await gateway.db.refresh()
    matching = search_filter(caller, catalog, query)
    before = cursors.read_cursor(query.cursor, cursors.Id) if query.cursor else None
    with_data = query.include is not None and caller.has("operate")
    documents = DOCUMENTS if with_data else ("metadata", "progress")
    found = await gateway.db.scan(lambda tx: search.newest(tx, matching, before, query.limit + 1), caller.tenant)
    ids = [row.id for row in found]
    shown: list[views.View] = []
    taken = size = 0
    # A few at a time, because the size of results and errors is not known until they are read.
    while taken < min(len(ids), query.limit) and size < cursors.PAGE_BYTES:
        some = ids[taken : min(query.limit, taken + (20 if with_data else 100))]
        for job, errors in reversed(await gateway.db.read(partial(_with_errors, caller.tenant, some, documents))):
            texts = [*(getattr(job, name) for name in documents), *(error.content for error in errors)]
            size += sum(map(len, filter(None, texts)))
            if matching.still_matches(job):
                shown.append(views.job(job, errors, caller, catalog, with_data))
        taken += len(some)
    return {"jobs": shown, "next_cursor": cursors.write_cursor(ids[taken - 1]) if taken < len(ids) else None}


async def count(gateway: Gateway, caller: Caller, query: SearchQuery) -> views.View:
    matching = search_filter(caller, await gateway.db.refresh(), query)
    by_state = await gateway.db.scan(lambda tx: search.count_by_state(tx, matching), caller.tenant)
    return {"count": sum(by_state.values()), "counts": by_state}
