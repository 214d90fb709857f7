"""Entries: what a job gathers on its way. They lie in a table of their own, so that changing a job never loads them.

Those with an `ordinal` are the job's history (rules/jobs/history.py). The others are what it has saved (`saved.py`).
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, starmap

from sqlalchemy import bindparam, delete, func, select, update

from jobgate.rules.jobs import history
from jobgate.rules.jobs.job import Acked, Entry, Job
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import entries as table
from jobgate.store.transaction import Tx

DELETED_AT_ONCE = 10_000
_ROW_BYTES = 200  # what a row costs beside its content, for the deadline
_FIELDS = table.c[Entry._fields]
_OF_JOBS = table.c.tenant == bindparam("of_tenant"), among(table.c.job_id, "ids")
_IS_LISTED, _IS_LOG = table.c.error_number.is_not(None), table.c.kind == "log"
_ERRORS = select(table.c.job_id, *_FIELDS).where(*_OF_JOBS, _IS_LISTED)
_SPAN = *_OF_JOBS, table.c.number.between(bindparam("first"), bindparam("last"))
_PAGE = select(*_FIELDS).where(*_SPAN).order_by(table.c.number).limit(bindparam("limit"))
_PAGES = {True: _PAGE, False: _PAGE.where(~_IS_LOG)}
_COUNT = select(func.count(table.c.ordinal)).where(*_SPAN)
_FORGET = delete(table).where(*_OF_JOBS)
_PUSHED_OUT = _FORGET.where(table.c.ordinal.between(bindparam("first"), bindparam("last")), ~_IS_LISTED)
_PUSH_OUT = {True: _PUSHED_OUT.where(_IS_LOG), False: _PUSHED_OUT.where(~_IS_LOG)}
_UNLIST = update(table).where(*_OF_JOBS, _IS_LISTED).values(error_number=None)
_UNLIST_EARLY = _UNLIST.where(table.c.error_number <= bindparam("through"))
_ERASE = update(table).where(*_OF_JOBS, table.c.ordinal.is_not(None)).values(content=None)


def errors(tx: Tx, tenant: str, jobs: Iterable[Job]) -> defaultdict[str, list[Entry]]:
    """By job id, oldest first. Any that a job has got since it was read are left out."""
    last = {job.id: job.last_entry or 0 for job in jobs if job.error_count}
    found = defaultdict(list)
    for job_id, *fields in sorted(map(tuple, tx.rows(_ERRORS, of_tenant=tenant, ids=last))) if last else ():
        if (entry := Entry(*fields)).number <= last[job_id]:
            found[job_id].append(entry)
    return found


def page(tx: Tx, job: Job, first: int, limit: int, with_log: bool) -> list[Entry]:
    """The stored history from that number on, as far as it went when the job was read."""
    if not job.last_entry or first > job.last_entry:
        return []
    span = {"of_tenant": job.tenant, "ids": [job.id], "first": first, "last": job.last_entry}
    return list(starmap(Entry, tx.rows(_PAGES[with_log], **span, limit=limit)))


def dropped(tx: Tx, job: Job) -> int:
    span = {"of_tenant": job.tenant, "ids": [job.id], "first": 1, "last": job.last_entry}
    gone = job.last_entry - (job.saves or 0) - tx.run(_COUNT, span).scalar_one() if job.last_entry else 0
    return int(gone) + (job.lines_missed or 0)


def add(tx: Tx, tenant: str, jobs: Sequence[Job]) -> None:
    """Stores the jobs' new entries, and drops those that they push out. None of a job's `errors` is dropped."""
    new = [(job.id, tenant, *entry) for job in jobs for entry in job.new_entries]
    if not new:
        return
    columns = dict(zip(("job_id", "tenant", *Entry._fields), zip(*new, strict=True), strict=True))
    tx.deadline.allow_for(len(new) * _ROW_BYTES + sum(map(len, filter(None, columns["content"]))))
    tx.insert(table, columns)
    unlisted: dict[int, list[str]] = defaultdict(list)
    pushed_out: dict[tuple[bool, int], list[str]] = defaultdict(list)
    for job in jobs:
        if (through := (job.error_count or 0) - history.ERRORS_LISTED) > 0 and _has_new_error(job):
            unlisted[through].append(job.id)
        reached = {entry.kind == "log": entry.ordinal for entry in job.new_entries if entry.ordinal}
        for is_log, ordinal in reached.items():
            if ordinal > sum(cap := history.cap_of(is_log)):
                pushed_out[is_log, ordinal - cap.last].append(job.id)
        job.new_entries = ()
    for through, ids in unlisted.items():
        tx.run(_UNLIST_EARLY, {"of_tenant": tenant, "ids": ids, "through": through})
    for (is_log, last), ids in pushed_out.items():
        first = history.cap_of(is_log).first + 1
        tx.run(_PUSH_OUT[is_log], {"of_tenant": tenant, "ids": ids, "first": first, "last": last})


def _has_new_error(job: Job) -> bool:
    return any(entry.error_number for entry in job.new_entries)


def unlist_errors(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    """Empties the jobs' `errors`. The entries stay in their histories."""
    if ids:
        tx.run(_UNLIST, {"of_tenant": tenant, "ids": ids})


def erase_content(tx: Tx, tenant: str, ids: Collection[str]) -> None:
    if ids:
        tx.run(_FORGET.where(_IS_LOG), {"of_tenant": tenant, "ids": ids})
        tx.run(_ERASE, {"of_tenant": tenant, "ids": ids})


def deletable_at_once(jobs: Sequence[Job]) -> list[Job]:
    """The first of the jobs, as many as have a bounded number of entries between them."""
    totals = accumulate(history.most_stored(job.last_entry) for job in jobs)
    return [job for job, total in zip(jobs, totals, strict=True) if total <= DELETED_AT_ONCE]


def forget(tx: Tx, tenant: str, jobs: Iterable[Job | Acked]) -> None:
    if sizes := {job.id: history.most_stored(job.last_entry) for job in jobs if job.last_entry}:
        tx.deadline.allow_for(sum(sizes.values()) * _ROW_BYTES)
        tx.run(_FORGET, {"of_tenant": tenant, "ids": list(sizes)})
