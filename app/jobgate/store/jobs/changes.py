"""The writer: every insert, change and deletion of a job's row is made here, and reported to `consequences.py`.

The planner's moves are the exception. They need only counting, so `groups.py` writes and counts them itself.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, starmap
from operator import attrgetter

from msgspec.structs import astuple, replace

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import COLUMNS, DOCUMENTS, UNFINISHED, Acked, Handout, Job, QueueId
from jobgate.store.dialects.base import Columns, Lists
from jobgate.store.jobs import consequences, entries, groups, rows, statements
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Conflict, Tx
from jobgate.wire.fields import State
from jobgate.wire.work import Ack

_AS_ACKED = attrgetter(*Acked.__struct_fields__)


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
    if not ids:
        return []
    sending = _for_acks(tx, tenant, acks, inputs, lists)
    acked = list(starmap(Acked, tx.dialect.update_returning(tx.connection, statement, tenant, *sending)))
    consequences.succeeded(tx, tenant, acked, "reserved")
    return acked


def ack_loaded(tx: Tx, tenant: str, loaded: Mapping[str, Job], acks: Mapping[str, Ack]) -> list[Acked]:
    """Acks those of the loaded jobs that `acks` names. They were found fit for it, and only their logs have changed.

    Raises Conflict if another transaction changed one first.
    """
    if not (jobs := [loaded[job_id] for job_id in sorted(acks)]):
        return []
    inputs = {name: list(map(attrgetter(name), jobs)) for name in ("id", "revision", *statements.CHANGED_BY_A_LOG)}
    writes = tx.dialect.update(statements.ACK_AS_READ, tenant, *_for_acks(tx, tenant, acks, inputs, {}))
    if sum(sql.run(tx.connection).rowcount for sql in writes) != len(jobs):
        raise Conflict
    by_origin = defaultdict(list)
    for job in jobs:
        by_origin[job.state].append(Acked(*_AS_ACKED(job)))
    entries.add(tx, tenant, jobs)
    for origin, some in by_origin.items():
        consequences.succeeded(tx, tenant, some, origin)
    return list(chain(*by_origin.values()))


def _for_acks(tx: Tx, tenant: str, acks: Mapping[str, Ack], inputs: Columns, lists: Lists) -> tuple[Columns, Lists]:
    """Adds the inputs that every statement of an ack takes."""
    results = [acks[job_id].result for job_id in inputs["id"]]
    inputs = {**inputs, "result": results, "finished_at": [tx.now()] * len(results)}
    tx.deadline.allow_for(_size(inputs))
    return inputs, {**lists, "sensitive_types": tx.catalog.sensitive_types(tenant)}


def _as_columns(jobs: Iterable[Job]) -> Columns:
    return dict(zip(COLUMNS, zip(*map(astuple, jobs), strict=True), strict=False))


def _size(columns: Columns) -> int:
    return sum(sum(map(len, filter(None, columns.get(name, ())))) for name in DOCUMENTS)
