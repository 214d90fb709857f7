"""Reading and deleting checkpoints and signals (rules/jobs/durable.py). They are stored as any new entry is."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select, update

from jobgate.rules.jobs.durable import Saved
from jobgate.rules.jobs.job import Handout, Job
from jobgate.store.schema.columns import Query, among, byte_length
from jobgate.store.schema.tables import entries as table
from jobgate.store.transaction import Tx

_OF_JOBS = table.c.tenant == bindparam("of_tenant"), among(table.c.job_id, "ids")
_SAVED = *_OF_JOBS, table.c.ordinal.is_(None)


def _select(*columns: Any) -> Query:
    """The order keeps PostgreSQL from the primary key, along which it would read all of a job's entries."""
    query = select(*columns).where(*_SAVED).order_by(table.c.job_id, table.c.ordinal)
    return query.with_hint(table, "FORCE INDEX (jobgate_entries_saved)", "mysql")


_OF_KIND = table.c.kind == bindparam("of_kind")
_SIZE = byte_length(table.c.name) + byte_length(table.c.content)
_NAMED = _select(*table.c["job_id", "name", "number"], _SIZE).where(_OF_KIND)
_NAMES = _select(table.c.name).where(_OF_KIND)
_VALUES = _select(*table.c["number", "job_id", "kind", "name", "content"])
_DROP = delete(table).where(*_OF_JOBS, table.c.number == bindparam("of_number"))
_FORGET = delete(table).where(*_SAVED)
_ERASE = update(table).where(*_SAVED).values(content=None)


def named(tx: Tx, tenant: str, kind: str, wanted: Mapping[str, Collection[str]]) -> defaultdict[str, dict[str, Saved]]:
    """Takes names by job id, and gives those that are saved."""
    found = defaultdict[str, dict[str, Saved]](dict)
    alike = defaultdict(list)
    for job_id, names in wanted.items():
        alike[frozenset(names)].append(job_id)
    for names, ids in alike.items():
        rows = tx.rows_by(_NAMED, table.c.name, names, of_tenant=tenant, ids=ids, of_kind=kind)
        for job_id, name, number, size in rows:
            found[job_id][name] = Saved(number, size)
    return found


def signal_names(tx: Tx, job: Job) -> set[str]:
    rows = tx.rows(_NAMES, of_tenant=job.tenant, ids=[job.id], of_kind="signal") if job.saved_size else ()
    return {row.name for row in rows}


def load_values(tx: Tx, tenant: str, handouts: Sequence[Handout]) -> None:
    """Gives locked jobs their checkpoints and signals, each oldest first."""
    if not (jobs := {job.id: job for job in handouts if job.saved_size}):
        return
    tx.deadline.allow_for(sum(job.saved_size or 0 for job in jobs.values()))
    for _, job_id, kind, name, value in sorted(map(tuple, tx.rows(_VALUES, of_tenant=tenant, ids=jobs))):
        job = jobs[job_id]
        job.saved = job.saved or {}
        job.saved.setdefault(kind, {})[name] = value


def drop(tx: Tx, tenant: str, replaced: Mapping[str, Collection[int]]) -> None:
    """Takes the numbers of entries by job id."""
    by_number = defaultdict(list)
    for job_id, numbers in replaced.items():
        for number in numbers:
            by_number[number].append(job_id)
    if by_number:
        tx.run(_DROP, [{"of_tenant": tenant, "ids": ids, "of_number": number} for number, ids in by_number.items()])


def forget(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    if ids:
        tx.run(_FORGET, {"of_tenant": tenant, "ids": ids})


def erase_values(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    if ids:
        tx.run(_ERASE, {"of_tenant": tenant, "ids": ids})
