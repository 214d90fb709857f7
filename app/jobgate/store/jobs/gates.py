"""Gated queues: those with `group_rate_limit` or `group_ready`, or in which a worker has used `delay_group`.

A group's *line* is its jobs that wait only for their turn, in order of `group_position`. The first few are ready, as
many as its gate would let out at this moment. The rest are blocked, where no reserve reads them, and the first of
those falls due when the gate next opens. Nothing is booked ahead, so a time without workers saves up nothing.

With `group_concurrency` the line is drawn from the group's first so many jobs. Without it, a job that is running or
delayed steps out of the line by negating its position, and joins at the back when it is due.

All of this happens under the queue's lock. A reserve learns its jobs' groups only after it has locked the jobs, so a
lock for each group would come in the wrong order.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import bindparam, delete, select

from jobgate.rules.catalog import Queue
from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.gates import Batch, Gate, most_ready
from jobgate.rules.jobs.job import UNFINISHED, WAITING, Job, QueueId
from jobgate.rules.times import NEVER
from jobgate.store.jobs import groups
from jobgate.store.jobs.rows import load
from jobgate.store.records import catalog
from jobgate.store.records.locks import lock_queues
from jobgate.store.schema.tables import gates as table
from jobgate.store.transaction import Conflict, Tx

_OF_QUEUE = table.c.tenant == bindparam("of_tenant"), table.c.queue == bindparam("of_queue")
_READ = select(table.c.group_key, table.c.delayed_until, table.c.handouts).where(*_OF_QUEUE)
_IN_LINE = ("ready", "blocked")
_decode = msgspec.json.Decoder(list[Batch]).decode
Given = Mapping[str, list[Job]]  # by group, the jobs that are about to be written


def read(tx: Tx, queue: QueueId, names: Iterable[str | None]) -> dict[str, Gate]:
    """The gates of these groups. There are none in a queue that has neither a rate for its groups nor a delay."""
    settings = tx.catalog.queue(*queue)
    if not (settings.gated and (settings.group_rate_limit or settings.delays_groups)):
        return {}
    gates = {name: Gate() for name in names if name is not None}
    tenant, name = queue
    for row in tx.rows_by(_READ, table.c.group_key, gates, of_tenant=tenant, of_queue=name) if gates else ():
        gates[row.group_key] = Gate(row.delayed_until, _decode(row.handouts))
    return gates


def _write(tx: Tx, queue: QueueId, gates: Mapping[str, Gate]) -> None:
    (tenant, name), rate = queue, tx.catalog.queue(*queue).group_rate_limit
    rows = [
        {"tenant": tenant, "queue": name, "group_key": group, "delayed_until": gate.delayed_until}
        | {"handouts": msgspec.json.encode(gate.handouts).decode(), "expires_at": gate.matters_until(rate)}
        for group, gate in gates.items()
    ]
    if rows:
        tx.run(tx.dialect.upsert(table, put=("delayed_until", "handouts", "expires_at")), rows)


def record_handouts(tx: Tx, queue: QueueId, gates: Mapping[str, Gate], taken: Iterable[Job], now: int) -> None:
    if rate := tx.catalog.queue(*queue).group_rate_limit:
        counts = Counter(job.group_key for job in taken if job.group_key is not None)
        for group, count in counts.items():
            gates[group].record(rate, count, now)
        _write(tx, queue, {group: gates[group] for group in counts})


def delay(tx: Tx, queue: QueueId, until: Mapping[str, int]) -> None:
    """Shuts each group's gate until that time, unless it is shut for longer. `arrange` has to follow.

    The first delay marks the queue in the catalog, so that other queues need never look for one.
    """
    if not (settings := tx.catalog.queue(*queue)).delays_groups:
        catalog.put(tx, *queue, replace(settings, delays_groups=True))
    lock_queues(tx, [queue])
    gates = read(tx, queue, until)
    for group, gate in gates.items():
        gate.delayed_until = max(gate.delayed_until, until[group])
    tx.effects.activity[queue].group_delays += len(gates)
    _write(tx, queue, gates)


def forget_queue(tx: Tx, tenant: str, queue: str) -> None:
    tx.run(delete(table).where(*_OF_QUEUE), {"of_tenant": tenant, "of_queue": queue})


def place(tx: Tx, grouped: Collection[Job]) -> list[Job]:
    """Before jobs are written: arranges each line that they change. Returns the other jobs that it has changed."""
    queues: dict[QueueId, dict[str, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for job in grouped:
        was = tx.stored.get(job.id)
        # A job that is unchanged may be out of date, since no conditional write is going to check it.
        if was and (was == job or was.state == job.state == "reserved"):
            continue
        for queue in {(version.tenant, version.queue) for version in (was, job) if version and _counts(tx, version)}:
            queues[queue][job.group_key or ""].append(job)
    lock_queues(tx, queues)
    loaded = {job.id: job for job in grouped}
    changed = [job for queue, given in queues.items() for job in arrange(tx, queue, given, loaded)]
    return [job for job in changed if job.id not in loaded]


def _counts(tx: Tx, job: Job) -> bool:
    """Whether a gated queue's line depends on the job, as it is here."""
    settings = tx.catalog.queue(job.tenant, job.queue)
    stepped_out = not settings.group_concurrency and (job.group_position or 0) < 0 and job.state not in _IN_LINE
    return settings.gated and job.state in UNFINISHED and not stepped_out


def arrange(tx: Tx, queue: QueueId, given: Given, loaded: Mapping[str, Job]) -> list[Job]:
    """Admits and blocks the jobs of these groups, and returns those that it has changed, to be written.

    The queue must be locked. A job that is among `loaded` is changed in place, so that its caller sees that.
    """
    settings = tx.catalog.queue(*queue)
    members, gates, now = _members(tx, queue, given), read(tx, queue, given), tx.now()
    admit: list[Any] = []
    block: list[tuple[Any, int]] = []  # each with the time at which to look at its group again
    for group, in_order in members.items():
        within = in_order[: settings.group_concurrency]
        line = [job for job in within if job.state == "ready" or (job.state == "blocked" and job.run_at <= now)]
        allowed, grows_at = gates.get(group, Gate()).allowance(settings.group_rate_limit, now)
        room = min(allowed, most_ready(settings))
        admit += [job for job in line[:room] if job.state == "blocked"]
        admit += [job for job in within if job.state == "blocked" and job.run_at > now]  # it becomes delayed
        block += [
            (job, NEVER) for job in (*line[room:], *in_order[len(within) :]) if job.state in WAITING - {"blocked"}
        ]
        for job in line[room : room + 1] if room < most_ready(settings) else ():
            if job.state == "ready" or grows_at < (job.due_at or NEVER):
                block.append((job, grows_at))
    jobs = _as_jobs(tx, queue, [*admit, *(job for job, _ in block)], loaded)
    for job in admit:
        transitions.admit(jobs[job.id], now)
    for job, until in block:
        transitions.block(jobs[job.id], until)
    return list(jobs.values())


def _members(tx: Tx, queue: QueueId, given: Given) -> dict[str, list[Any]]:
    """Enough of each group's first members, in order: the stored ones as rows, and the given ones as they will be."""
    settings, now = tx.catalog.queue(*queue), tx.now()
    staying = {
        group: [job for job in jobs if (job.tenant, job.queue) == queue and job.state in UNFINISHED]
        for group, jobs in given.items()
    }
    for job in chain(*staying.values()) if not settings.group_concurrency else ():
        if job.state == "blocked" and job.run_at > now:  # by a `group_concurrency` that has been removed
            transitions.admit(job, now)
    joining = {group: [job for job in jobs if _joins(job, settings)] for group, jobs in staying.items()}
    superseded = max(sum(job.id in tx.stored for job in jobs) for jobs in given.values())
    limit = (settings.group_concurrency or most_ready(settings)) + superseded + 1
    after = -NEVER if settings.group_concurrency else 0
    heads = groups.heads(tx, queue, joining, after, limit)
    members = {}
    for group, jobs in staying.items():
        for job in jobs if not settings.group_concurrency else ():
            if job.state not in _IN_LINE:
                job.group_position = -abs(job.group_position or 0)
        ids = {job.id for job in given[group]}
        found: list[Any] = [*(row for row in heads[group] if row.id not in ids), *jobs]
        members[group] = sorted(
            (job for job in found if job.group_position > after), key=lambda job: job.group_position
        )
    return members


def _joins(job: Job, settings: Queue) -> bool:
    """Whether the job needs a place at the back."""
    if job.group_position is None:
        return True
    return settings.group_concurrency is None and job.group_position < 0 and job.state in _IN_LINE


def _as_jobs(tx: Tx, queue: QueueId, members: Collection[Any], loaded: Mapping[str, Job]) -> dict[str, Job]:
    tenant, _ = queue
    found = load(tx, tenant, {member.id for member in members if member.id not in loaded}, documents=())
    found |= {member.id: loaded[member.id] for member in members if member.id in loaded}
    if any(member.id not in found or found[member.id].revision != member.revision for member in members):
        raise Conflict
    return found
