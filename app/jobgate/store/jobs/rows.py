"""Reading jobs by id. What is read is remembered, so that a save writes only what has changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from itertools import starmap
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Executable, null, select

from jobgate.rules.jobs.job import DOCUMENTS, Job
from jobgate.store.records.locks import lock_groups
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx

FIELDS = Job.__struct_fields__
FOR_CHANGING = ("errors",)


def job_columns(documents: Collection[str] = (), **instead: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    """A column for each field of a Job, with NULL for the documents that are not wanted."""
    others = {name: null() for name in DOCUMENTS if name not in documents} | instead
    return [others[name].label(name) if name in others else jobs.c[name] for name in FIELDS]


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


def storable_ids(ids: Iterable[str]) -> set[str]:
    """Drops what cannot be an id, and so might hold characters that an engine refuses to compare."""
    return {job_id for job_id in ids if job_id.isascii() and job_id.isalnum() and len(job_id) <= 40}


def as_jobs(rows: Iterable[Any]) -> list[Job]:
    """The rows of a statement that was built on `job_columns`."""
    return list(starmap(Job, rows))


def remember(tx: Tx, rows: Iterable[Any]) -> list[Job]:
    """Jobs that may be changed and then saved."""
    found = as_jobs(rows)
    tx.stored.update({job.id: replace(job) for job in found})
    return found


def load(
    tx: Tx, tenant: str, ids: Collection[str], documents: tuple[str, ...] = FOR_CHANGING, lock: bool = False
) -> dict[str, Job]:
    """Those of the jobs that are the tenant's. Unless asked to, it locks nothing on a first try."""
    if not ids:
        return {}
    found = remember(tx, tx.rows(_by_ids(documents, False), of_tenant=tenant, ids=ids))
    if found and (lock or tx.lock_on_read) and not tx.dialect.single_writer:
        lock_groups(tx, ((job.tenant, job.queue, job.group_key) for job in found if job.group_key))
        found = remember(tx, tx.rows(_by_ids(documents, True), of_tenant=tenant, ids=ids))
    return {job.id: job for job in found}
