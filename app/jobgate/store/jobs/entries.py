"""Entries: what a job gathers on its way. They lie in a table of their own, so that changing a job never loads them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import bindparam, delete, select, update

from jobgate.rules.jobs.job import Entry, Job
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import entries as table
from jobgate.store.transaction import Tx

ERRORS_KEPT = 10
_OF_JOBS = table.c.tenant == bindparam("of_tenant"), among(table.c.job_id, "ids")
_READ = select(table.c.job_id, *table.c[Entry._fields]).where(*_OF_JOBS)
_FORGET = delete(table).where(*_OF_JOBS)
_FORGET_EARLY = _FORGET.where(table.c.number <= bindparam("through"))
_ERASE = update(table).where(*_OF_JOBS).values(content=None)


def errors(tx: Tx, tenant: str, jobs: Iterable[Job]) -> defaultdict[str, list[Entry]]:
    """By job id, oldest first. Any that a job has got since it was read are left out."""
    last = {job.id: job.last_entry for job in jobs if job.last_entry}
    found = defaultdict(list)
    for job_id, *fields in sorted(map(tuple, tx.rows(_READ, of_tenant=tenant, ids=last))) if last else ():
        if (entry := Entry(*fields)).number <= last[job_id]:
            found[job_id].append(entry)
    return found


def add(tx: Tx, tenant: str, new: Sequence[tuple[str, Entry]]) -> None:
    """Takes each entry with its job's id, and drops the errors that it pushes out."""
    if not new:
        return
    rows = [(job_id, tenant, *entry) for job_id, entry in new]
    tx.deadline.allow_for(sum(len(entry.content or "") for _, entry in new))
    tx.insert(table, dict(zip(("job_id", "tenant", *Entry._fields), zip(*rows, strict=True), strict=True)))
    pushed_out = defaultdict(list)
    for job_id, entry in new:
        if entry.number > ERRORS_KEPT:
            pushed_out[entry.number - ERRORS_KEPT].append(job_id)
    if pushed_out:
        tx.run(_FORGET_EARLY, [{"of_tenant": tenant, "ids": ids, "through": n} for n, ids in pushed_out.items()])


def erase_content(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    if ids:
        tx.run(_ERASE, {"of_tenant": tenant, "ids": ids})


def forget(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    if ids:
        tx.run(_FORGET, {"of_tenant": tenant, "ids": ids})
