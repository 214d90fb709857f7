"""Groups: only the first `group_concurrency` of a group's unfinished jobs are admitted.

Who is admitted is worked out from the jobs themselves, under the group's lock, whenever one joins, leaves or goes
back to waiting. There is no counter that a crash or a repeated call could put wrong. The groups of a gated
queue are arranged by `gates.py` instead.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import bindparam, select

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import UNFINISHED, WAITING, Job, QueueId
from jobgate.rules.times import NEVER
from jobgate.store.jobs.rows import load
from jobgate.store.records.locks import lock_groups
from jobgate.store.schema.columns import Query
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx

_MEMBERS = by_index(
    select(*jobs.c["group_key", "group_position", "id", "state", "run_at", "due_at", "revision"]).where(
        jobs.c.tenant == bindparam("tenant"), jobs.c.queue == bindparam("queue"), jobs.c.group_position.is_not(None)
    ),
    "group",
)


class _Change:
    """The jobs that join one group, and its members that are waiting after a change."""

    def __init__(self) -> None:
        self.joining: list[Job] = []
        self.waiting: list[Job] = []


_Changes = dict[QueueId, dict[str, _Change]]  # by queue and group


def _of(queue: QueueId) -> dict[str, Any]:
    tenant, name = queue
    return {"tenant": tenant, "queue": name}


def _first(dialect: object, group_key: Any) -> Query:
    of_group = _MEMBERS.where(jobs.c.group_key == group_key, jobs.c.group_position > bindparam("after"))
    return of_group.order_by(jobs.c.group_position).limit(bindparam("limit"))


def _last(dialect: object, group_key: Any) -> Query:
    return _MEMBERS.where(jobs.c.group_key == group_key).order_by(jobs.c.group_position.desc()).limit(1)


def heads(tx: Tx, queue: QueueId, joining: Mapping[str, list[Job]], after: int, limit: int) -> dict[str, list[Any]]:
    """Reads each group's first members beyond the position `after`, and puts the jobs that join it behind its last."""
    where = _of(queue)
    found: dict[str, list[Any]] = {group: [] for group in joining}
    bounds = {"after": after, "limit": limit}
    for row in tx.dialect.for_each(tx.connection, _first, {"group_key": list(joining)}, where | bounds):
        found[row.group_key].append(row)
    tails = {group: max((row.group_position for row in rows), default=0) for group, rows in found.items()}
    if longer := [group for group, new in joining.items() if new and len(found[group]) == limit]:
        last = tx.dialect.for_each(tx.connection, _last, {"group_key": longer}, where)
        tails |= {row.group_key: row.group_position for row in last}
    now = tx.now()  # puts them behind those that have stepped out of a gated queue's line, too
    for group, new in joining.items():
        for position, job in enumerate(new, max(tails[group] + 1, now)):
            job.group_position = position
    return found


def _is_gated(tx: Tx, job: Job) -> bool:
    return tx.catalog.queue(job.tenant, job.queue).gated


def has_left(tx: Tx, was: Job, job: Job) -> bool:
    """Whether `admit_next` has to follow this change."""
    left = was.group_position is not None and (job.group_position is None or job.queue != was.queue)
    return left and not _is_gated(tx, was)


def place(tx: Tx, grouped: Collection[Job]) -> list[Job]:
    """Before jobs are written: gives each that joins a group its place, and blocks or admits each that waits in one.

    Returns any other jobs that it has admitted. It also locks the groups that jobs are leaving, for `admit_next`,
    because a group's lock comes before a job's row.
    """
    queues: _Changes = defaultdict(lambda: defaultdict(_Change))
    leaving = [was for job in grouped if (was := tx.stored.get(job.id)) and has_left(tx, was, job)]
    for job in grouped:
        if _is_gated(tx, job):
            continue
        if job.group_position is None and job.state in UNFINISHED:
            queues[job.tenant, job.queue][job.group_key or ""].joining.append(job)
        elif job.state in WAITING:
            queues[job.tenant, job.queue][job.group_key or ""].waiting.append(job)
    touched = [(*queue, group) for queue, groups in queues.items() for group in groups]
    lock_groups(tx, [*touched, *((was.tenant, was.queue, was.group_key or "") for was in leaving)])
    given = {job.id for job in grouped}
    return [job for job in _arrange(tx, queues, grouped) if job.id not in given]


def admit_next(tx: Tx, left: Iterable[Job], loaded: Iterable[Job]) -> list[Job]:
    """After jobs have left their groups: admits those next in turn, and returns them to be written.

    `left` has the jobs as they were. One that is among `loaded` is changed in place, so that its caller sees that.
    """
    queues: _Changes = defaultdict(dict)
    for was in left:
        queues[was.tenant, was.queue][was.group_key or ""] = _Change()
    return _arrange(tx, queues, loaded)


def _arrange(tx: Tx, queues: _Changes, loaded: Iterable[Job]) -> list[Job]:
    """Returns the jobs that it has admitted."""
    known = {job.id: job for job in loaded}
    admitted = []
    for (tenant, queue), groups in queues.items():
        ids = _arrange_queue(tx, (tenant, queue), groups)
        known |= load(tx, tenant, [job_id for job_id in ids if job_id not in known])
        admitted += [known[job_id] for job_id in ids if known[job_id].state == "blocked"]
    now = tx.now()
    for job in admitted:
        transitions.admit(job, now)
    return admitted


def _arrange_queue(tx: Tx, queue: QueueId, groups: dict[str, _Change]) -> list[str]:
    """Places joiners, blocks what is beyond the cap, and returns the ids of blocked jobs that are within it."""
    cap = tx.catalog.queue(*queue).group_concurrency
    first = heads(tx, queue, {group: change.joining for group, change in groups.items()}, -NEVER, (cap or 0) + 1)
    admitted = []
    for group, change in groups.items():
        if cap is None:
            admitted += [job.id for job in change.waiting if job.state == "blocked"]
            continue
        members = sorted(first[group], key=lambda row: row.group_position)
        within = {row.id for row in members[:cap]} | {job.id for job in change.joining[: max(0, cap - len(members))]}
        admitted += [row.id for row in members[:cap] if row.state == "blocked"]
        for job in (*change.waiting, *change.joining):
            if job.id not in within:
                transitions.block(job)
    return admitted


def members_after(tx: Tx, queue: QueueId, group: str, position: int, limit: int) -> list[Any]:
    """A queue's grouped jobs in the order of their groups, for a backfill after its settings have changed."""
    where = _of(queue)
    in_order = _MEMBERS.order_by(jobs.c.group_key, jobs.c.group_position).limit(limit)
    rest = tx.rows(in_order.where(jobs.c.group_key == group, jobs.c.group_position > position), **where)
    return [*rest, *tx.rows(in_order.where(jobs.c.group_key > group), **where)][:limit]
