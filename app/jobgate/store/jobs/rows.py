"""Reading jobs by id, and writing their columns back. What is read is remembered, so that only changes are written."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from itertools import starmap
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Executable, func, null, select

from jobgate.rules.jobs.job import COLUMNS, DOCUMENTS, Job
from jobgate.store.dialects.base import Columns, JobUpdate
from jobgate.store.records.locks import lock_queues
from jobgate.store.schema.columns import by_ids, sent
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Conflict, Tx


def job_columns(documents: Collection[str] = ()) -> list[ColumnElement[Any]]:
    """A column for each field of a Job, with NULL for the documents that are not wanted."""
    return [null().label(name) if name in DOCUMENTS and name not in documents else jobs.c[name] for name in COLUMNS]


@cache
def _by_ids(documents: tuple[str, ...], lock: bool) -> Executable:
    query = by_index(select(*job_columns(documents)).where(*by_ids(jobs)), "PRIMARY")
    return query.order_by(jobs.c.id).with_for_update() if lock else query


def by_tenant(mixed: Iterable[Job]) -> list[tuple[str, list[Job]]]:
    """For statements that name one tenant each."""
    parts = defaultdict(list)
    for job in mixed:
        parts[job.tenant].append(job)
    return sorted(parts.items())


def is_storable(text: str) -> bool:
    """Whether this could be an id or a token. Other text might hold characters that an engine refuses to compare."""
    return text.isascii() and text.isalnum() and len(text) <= 40


def storable_ids(ids: Iterable[str]) -> set[str]:
    return set(filter(is_storable, ids))


def as_jobs(rows: Iterable[Any]) -> list[Job]:
    """The rows of a statement that was built on `job_columns`."""
    return list(starmap(Job, rows))


def read(tx: Tx, tenant: str, ids: Collection[str], documents: tuple[str, ...] = ()) -> list[Job]:
    """Jobs to show or check, in order of arrival."""
    found = as_jobs(tx.rows(_by_ids(documents, False), of_tenant=tenant, ids=ids)) if ids else []
    return sorted(found, key=lambda job: job.id)


def load(
    tx: Tx, tenant: str, ids: Collection[str], documents: tuple[str, ...] = (), lock: bool = False
) -> dict[str, Job]:
    """Jobs that may be changed and then saved. Unless asked to, it locks nothing on a first try."""
    found = read(tx, tenant, ids, documents)
    if found and (lock or tx.lock_on_read) and not tx.dialect.single_writer:
        lock_queues(tx, {(tenant, job.queue) for job in found if job.group_key})
        found = as_jobs(tx.rows(_by_ids(documents, True), of_tenant=tenant, ids=ids))
    tx.stored.update({job.id: replace(job) for job in found})
    return {job.id: job for job in found}


def write(tx: Tx, tenant: str, columns: Columns) -> None:
    """Writes columns of jobs, given with each job's `id` and its `revision` as it was read.

    Raises Conflict if another transaction has changed one of them since. A None never replaces a document.
    """
    change = _overwriting(tuple(name for name in columns if name not in ("id", "revision")))
    written = sum(sql.run(tx.connection).rowcount for sql in tx.dialect.update(change, tenant, columns, {}))
    if written != len(columns["id"]):
        raise Conflict


@lru_cache(maxsize=512)
def _overwriting(names: tuple[str, ...]) -> JobUpdate:
    values = {name: sent(jobs.c[name]) for name in names}
    values |= {name: func.coalesce(values[name], jobs.c[name]) for name in names if name in DOCUMENTS}
    return JobUpdate([jobs.c.revision == sent(jobs.c.revision)], values)
