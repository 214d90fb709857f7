"""Writing jobs, and all that follows from a write.

Whatever inserts, changes or deletes a job's row reports that to `moved`, which passes the jobs that have just finished
on to `_finished`. Anything that must happen whenever a job moves or finishes belongs in one of those two.
"""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from msgspec.structs import astuple, replace
from sqlalchemy import delete

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import DOCUMENTS, FINISHED, UNFINISHED, Job, QueueId
from jobgate.store.dialects.base import Columns
from jobgate.store.jobs import gates, groups
from jobgate.store.jobs.rows import FIELDS, by_tenant
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Conflict, Tx

# A job before and after a write. It has no before when it is inserted, and no after when it is deleted.
Move = tuple[Job | None, Job | None]
_DELETE = delete(table).where(*by_ids(table))


def insert(tx: Tx, new: Sequence[Job]) -> None:
    if not new:
        return
    neighbours = _place(tx, new)
    # In the order of their keys, so that two batches with the same ones cannot deadlock.
    columns = _as_columns(sorted(new, key=lambda job: job.unique_lock or ""))
    tx.deadline.allow_for(_size(columns))
    unset = (None,) * len(new)
    tx.dialect.insert_rows(tx.connection, table, {name: column for name, column in columns.items() if column != unset})
    moved(tx, [(None, job) for job in new])
    _update(tx, neighbours)


def save(tx: Tx, loaded: Collection[Job]) -> None:
    """Writes what has changed in jobs that this transaction loaded. Raises Conflict if another changed one first."""
    _update(tx, [*loaded, *_place(tx, loaded)])


def _place(tx: Tx, jobs: Collection[Job]) -> list[Job]:
    """Fits the jobs into their groups, and returns the other members that this has changed.

    A job that waits for its workflow's step joins its group only when that starts.
    """
    grouped = [job for job in jobs if job.group_key is not None and job.step_delay is None]
    return [*gates.place(tx, grouped), *groups.place(tx, grouped)] if grouped else []


def rearrange(tx: Tx, queue: QueueId, given: gates.Given) -> None:
    """Brings groups of a gated queue in line with their gates. The queue and the jobs given must be locked."""
    loaded = {job.id: job for jobs in given.values() for job in jobs}
    _update(tx, (loaded | {job.id: job for job in gates.arrange(tx, queue, given, loaded)}).values())


def purge(tx: Tx, doomed: Collection[Job]) -> None:
    """Deletes jobs that were loaded with a lock. Those that are unfinished are cancelled first."""
    for job in doomed:
        if job.state in UNFINISHED:
            transitions.finish(job, "cancelled", tx.now())
    save(tx, doomed)
    delete_finished(tx, [job for job in doomed if job.id in tx.stored])  # retention may have deleted some already


def delete_finished(tx: Tx, doomed: Collection[Job]) -> None:
    """Deletes finished jobs whose rows are locked."""
    if doomed:
        for tenant, own in by_tenant(doomed):
            tx.run(_DELETE, {"of_tenant": tenant, "ids": [job.id for job in own]})
        for job in doomed:
            tx.stored.pop(job.id, None)
        moved(tx, [(job, None) for job in doomed])


def _update(tx: Tx, loaded: Iterable[Job]) -> None:
    stored = tx.stored
    after = sorted([job for job in loaded if job != stored[job.id]], key=attrgetter("id"))
    if not after:
        return
    before = [stored[job.id] for job in after]
    for tenant, own in by_tenant(after):
        old = _as_columns(stored[job.id] for job in own)
        changed = {name: column for name, column in _as_columns(own).items() if column != old[name]}
        tx.deadline.allow_for(_size(changed))
        if tx.dialect.update_jobs(tx.connection, tenant, old["id"], old["revision"], changed) != len(own):
            raise Conflict
    for job in after:
        job.revision += 1
        stored[job.id] = replace(job)
    moved(tx, list(zip(before, after, strict=True)))


def _as_columns(jobs: Iterable[Job]) -> Columns:
    return dict(zip(FIELDS, zip(*map(astuple, jobs), strict=True), strict=True))


def _size(columns: Columns) -> int:
    return sum(sum(map(len, filter(None, columns.get(name, ())))) for name in DOCUMENTS)


def moved(tx: Tx, moves: Sequence[Move], deleted: bool = False) -> None:
    """Called once the rows are written. It keeps the counts, the timers, the statistics and the groups in step.

    `deleted` says that these jobs have finished and are not kept, and that their rows are gone already.
    """
    note = tx.effects.note_move
    now = tx.now()
    finished: list[Job] = []
    vacated: list[Job] = []
    for was, job in moves:
        note(was, job, now)
        if was and job:
            if job.state in FINISHED and job.state != was.state:
                finished.append(job)
            elif transitions.was_dead_lettered(was, job):
                _announce_failure(tx, replace(was, error_code=job.error_code), dead_letter_queue=job.queue)
            if was.group_position is not None and groups.has_left(tx, was, job):
                vacated.append(was)
    if vacated:
        _update(tx, groups.admit_next(tx, vacated, [job for _, job in moves if job]))
    if finished:
        _finished(tx, finished, deleted)


def _finished(tx: Tx, jobs: Sequence[Job], deleted: bool) -> None:
    """Every job that finishes comes here, by an ack, a failure, a lapse, expiry, a cancel or a purge.

    One job can come again: after an operator's retry, or when a late ack follows the lapse of its last attempt.
    """
    unkept = []
    for job in jobs:
        tx.effects.note_finish(job)
        if job.state == "failed":
            _announce_failure(tx, job)
        elif job.queue in tx.catalog.queues_keeping_none(job.tenant) and not job.workflow_id:
            unkept.append(job)
    if deleted:
        moved(tx, [(job, None) for job in unkept])
    else:
        delete_finished(tx, unkept)


def _announce_failure(tx: Tx, job: Job, **details: str) -> None:
    entry = tx.catalog.job_type(job.tenant, job.type)
    tx.emit(
        job.tenant,
        "job.failed",
        job.queue,
        job_id=job.id,
        type=job.type,
        version=job.version,
        title=(entry and entry.title) or job.type,
        attempts=job.attempt,
        error_code=job.error_code,
        link=entry and entry.link,
        **details,
    )
