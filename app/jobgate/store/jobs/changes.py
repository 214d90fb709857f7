"""The writer: every insert, change and deletion of a job's row is made here, and reported to `consequences.py`.

The planner's moves are the exception. They need only counting, so `groups.py` writes and counts them itself.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import starmap
from operator import attrgetter

from msgspec.structs import astuple, replace

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import COLUMNS, DOCUMENTS, UNFINISHED, Acked, Handout, Job, QueueId
from jobgate.store.dialects.base import Columns, JobUpdate, Lists
from jobgate.store.jobs import consequences, groups, rows, statements
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Conflict, Tx
from jobgate.wire.fields import State
from jobgate.wire.work import Ack


def insert(tx: Tx, new: Sequence[Job]) -> None:
    if not new:
        return
    groups.arrange(tx, new)
    # In the order of their keys, so that two batches with the same ones cannot deadlock.
    columns = _as_columns(sorted(new, key=lambda job: job.unique_lock or ""))
    tx.deadline.allow_for(_size(columns))
    unset = (None,) * len(new)
    tx.insert(table, {name: column for name, column in columns.items() if column != unset})
    consequences.enqueued(tx, new)


def save(tx: Tx, loaded: Iterable[Job]) -> None:
    """Writes what has changed in jobs that this transaction loaded. Raises Conflict if another changed one first."""
    changed = [job for job in loaded if job != tx.stored[job.id]]
    groups.arrange(tx, changed)
    for tenant, own in rows.by_tenant(sorted(changed, key=attrgetter("id"))):
        stored = [tx.stored[job.id] for job in own]
        old, new = _as_columns(stored), _as_columns(own)
        columns = {name: column for name, column in new.items() if name in ("id", "revision") or column != old[name]}
        tx.deadline.allow_for(_size(columns))
        rows.write(tx, tenant, columns)
        for job in own:
            job.revision += 1
            tx.stored[job.id] = replace(job, reports=(), new_entries=())
        consequences.changed(tx, tenant, stored, own)


def purge(tx: Tx, tenant: str, doomed: Collection[Job]) -> None:
    """Deletes jobs that were loaded with a lock. Those that are unfinished are cancelled first."""
    for job in doomed:
        if job.state in UNFINISHED:
            transitions.finish(job, "cancelled", tx.now())
    save(tx, doomed)
    consequences.delete(tx, tenant, list(doomed))


def hand_out(tx: Tx, queue: QueueId, jobs: Mapping[State, Sequence[Handout]], leases: Columns, now: int) -> None:
    """Starts the leases of locked jobs, given by their present state. `leases` has `id` and the columns of a lease."""
    tenant, _ = queue
    tx.send_with_commit(tx.dialect.update(statements.HAND_OUT, tenant, leases, {}))
    consequences.handed_out(tx, queue, jobs, now)
    groups.arrange(tx)


def ack(tx: Tx, tenant: str, acks: Mapping[str, Ack], queues: Collection[str] | None) -> list[Acked]:
    """Acks those of the jobs, given by id, whose token holds a lease. With `queues`, they must be in one of them."""
    ids = sorted(
        job_id for job_id, each in acks.items() if rows.is_storable(job_id) and rows.is_storable(each.lease_token)
    )
    inputs = {"id": ids, "lease_token": [acks[job_id].lease_token for job_id in ids]}
    statement, lists = (statements.ACK, {}) if queues is None else (statements.ACK_IN_QUEUES, {"queues": queues})
    acked = _ack(tx, tenant, statement, acks, inputs, lists) if ids else []
    consequences.succeeded(tx, tenant, acked, "reserved")
    return acked


def ack_loaded(tx: Tx, tenant: str, acks: Mapping[str, Ack]) -> list[Acked]:
    """Acks loaded jobs that have been found fit for it. Raises Conflict if another transaction changed one first."""
    ids = sorted(acks)
    inputs: Columns = {"id": ids, "revision": [tx.stored[job_id].revision for job_id in ids]}
    acked = _ack(tx, tenant, statements.ACK_AS_READ, acks, inputs, {}) if ids else []
    if len(acked) < len(ids):
        raise Conflict
    by_origin = defaultdict(list)
    for job in acked:
        by_origin[tx.stored[job.id].state].append(job)
    for origin, some in by_origin.items():
        consequences.succeeded(tx, tenant, some, origin)
    return acked


def _ack(tx: Tx, tenant: str, change: JobUpdate, acks: Mapping[str, Ack], inputs: Columns, lists: Lists) -> list[Acked]:
    results = [acks[job_id].result for job_id in inputs["id"]]
    inputs = {**inputs, "result": results, "finished_at": [tx.now()] * len(results)}
    tx.deadline.allow_for(_size(inputs))
    lists = {**lists, "sensitive_types": tx.catalog.sensitive_types(tenant)}
    return list(starmap(Acked, tx.dialect.update_returning(tx.connection, change, tenant, inputs, lists)))


def _as_columns(jobs: Iterable[Job]) -> Columns:
    return dict(zip(COLUMNS, zip(*map(astuple, jobs), strict=True), strict=False))


def _size(columns: Columns) -> int:
    return sum(sum(map(len, filter(None, columns.get(name, ())))) for name in DOCUMENTS)
