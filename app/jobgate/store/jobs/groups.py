"""Keeping groups as the planner (rules/jobs/groups.py) wants them.

Whatever changes a group counts that in the group's row, under the queue's lock. `arrange` then reads the fronts of all
those groups' lines in one statement, asks the planner, and writes the jobs that it has moved in another.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from jobgate.rules.jobs import groups as planner
from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.groups import Group, Plan, position_of
from jobgate.rules.jobs.job import UNFINISHED, WAITING, Acked, Handout, Job, JobStatus, QueueId
from jobgate.rules.times import NEVER
from jobgate.store.dialects.base import Keyed
from jobgate.store.jobs import rows
from jobgate.store.records import group_rows
from jobgate.store.records.locks import lock_queues
from jobgate.store.schema.columns import Query, state_is
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Conflict, Tx
from jobgate.wire.fields import State

# A transaction reads the lines this often, and each time this many jobs. A timer then goes on with what is left.
_MOST_READS, _MOST_JOBS, _LEAST_OF_A_GROUP = 3, 1000, 20
_WRITTEN = ("id", "revision", "state", "run_at", "due_at", "group_position")
MEMBERS = by_index(select(*jobs.c[JobStatus.__struct_fields__]), "group").where(
    jobs.c.tenant == bindparam("tenant"), jobs.c.queue == bindparam("queue"), jobs.c.group_position.is_not(None)
)


def _first(dialect: object, group_key: Any, group_position: Any, limit: Any) -> Query:
    of_group = MEMBERS.where(jobs.c.group_key == group_key, jobs.c.group_position >= group_position)
    return of_group.order_by(jobs.c.group_position).limit(limit)


def _first_blocked(dialect: object, group_key: Any, group_position: Any, limit: Any) -> Query:
    return _first(dialect, group_key, group_position, limit).where(state_is(jobs.c.state, "blocked"))


def _last_admitted(dialect: object, group_key: Any, group_position: Any, limit: Any) -> Query:
    of_group = MEMBERS.where(jobs.c.group_key == group_key, jobs.c.group_position <= group_position)
    waiting = of_group.where(state_is(jobs.c.state, "ready", "delayed"))
    return waiting.order_by(jobs.c.group_position.desc()).limit(limit)


def _read(tx: Tx, queue: QueueId, query: Keyed, wanted: Mapping[str, tuple[int, int]]) -> dict[str, list[JobStatus]]:
    """`wanted` has, for each group, the position to start from and how many jobs to read."""
    found: dict[str, list[JobStatus]] = defaultdict(list)
    if wanted:
        (tenant, name), (starts, limits) = queue, zip(*wanted.values(), strict=True)
        keys = {"group_key": list(wanted), "group_position": starts, "limit": limits}
        for row in tx.dialect.for_each(tx.connection, query, keys, {"tenant": tenant, "queue": name}):
            job = JobStatus(*row)
            found[job.group_key or ""].append(job)
    for some in found.values():
        some.sort(key=position_of)
    return found


def _lock(tx: Tx, queue: QueueId, names: Collection[str]) -> dict[str, Group]:
    if not names:
        return {}
    lock_queues(tx, [queue])
    return group_rows.read(tx, queue, names)


def _plan_next(tx: Tx, queue: QueueId, names: Collection[str]) -> None:
    if names:
        tx.groups_to_plan.setdefault(queue, set()).update(names)


def touch(tx: Tx, queue: QueueId, names: Collection[str]) -> dict[str, Group]:
    """Locks and reads groups that are about to change, and has the next `arrange` plan them."""
    _plan_next(tx, queue, names)
    return _lock(tx, queue, names)


def first_in_order(tx: Tx, queue: QueueId, lengths: Mapping[str, int]) -> dict[str, list[JobStatus]]:
    """Locks the groups, and reads so many members from the front of each that has a `group_concurrency`."""
    lock_queues(tx, [queue])
    settings, groups = tx.catalog.queue(*queue), group_rows.read(tx, queue, lengths)
    ordered = [name for name, group in groups.items() if group.settings(settings).group_concurrency]
    return _read(tx, queue, _first, {name: (0, lengths[name]) for name in ordered})


def first_member(tx: Tx, queue: QueueId, name: str) -> JobStatus | None:
    """Without a lock."""
    return next(iter(_read(tx, queue, _first, {name: (0, 1)})[name]), None)


def note_leavers(tx: Tx, tenant: str, succeeded: Iterable[Acked], state: State) -> None:
    left: dict[QueueId, list[str]] = defaultdict(list)
    for job in succeeded:
        if job.group_key:
            left[tenant, job.queue].append(job.group_key)
    lock_queues(tx, left)
    for queue, names in left.items():
        groups = _lock(tx, queue, set(names))
        for name in names:
            groups[name].count(state, -1)
        _plan_next(tx, queue, [name for name, group in groups.items() if group.blocked])


def note_handouts(tx: Tx, queue: QueueId, by_state: Mapping[State, Sequence[Handout]], now: int) -> None:
    settings, with_own_rate = tx.catalog.queue(*queue), set()
    for state, some in by_state.items():
        taken = Counter(job.group_key for job in some if job.group_key)
        for name, group in _lock(tx, queue, taken).items():
            group.hand_out(settings, taken[name], state, now)
            if state == "blocked" or (group.blocked and planner.handouts_move_line(settings, group)):
                _plan_next(tx, queue, [name])
            if group.own and group.own.group_rate_limit:
                with_own_rate.add(name)
        for job in some if with_own_rate else ():
            job.has_own_rate = job.group_key in with_own_rate
    group_rows.spend_queue_rate(tx, queue, sum(map(len, by_state.values())), now)


def delay(tx: Tx, queue: QueueId, until: Mapping[str, int]) -> None:
    """Lets no job of each group out before that time, unless the group is delayed for longer."""
    for name, group in touch(tx, queue, until).items():
        group.delayed_until = max(group.delayed_until, until[name])
    tx.effects.activity[queue].group_delays += len(until)


def beyond_their_allowance(tx: Tx, queue: QueueId, ready: Sequence[Handout]) -> set[str]:
    """The ids of ready jobs that their group's limits no longer let out.

    There are some only until a large group has been brought in line with a change, but the change holds at once.
    """
    settings, now = tx.catalog.queue(*queue), tx.now()
    groups = _lock(tx, queue, {job.group_key for job in ready if job.group_key})
    left = {name: planner.may_start(settings, group, now) for name, group in groups.items()}
    surplus = set()
    for job in ready if groups else ():
        if job.group_key:
            left[job.group_key] -= 1
            if left[job.group_key] < 0:
                surplus.add(job.id)
    return surplus


def further_turns(
    tx: Tx, queue: QueueId, ready: Sequence[Handout], wanted: int, takes: Callable[[JobStatus], bool]
) -> list[str]:
    """The ids of up to `wanted` blocked jobs whose turns come once these ready ones are handed out, in order."""
    settings, now = tx.catalog.queue(*queue), tx.now()
    taken = Counter(job.group_key for job in ready if job.group_key)
    groups = _lock(tx, queue, taken)
    lengths = planner.turns_to_read(settings, groups, wanted, now)
    lines = _read(tx, queue, _first_blocked, {name: (groups[name].blocked_from, lengths[name]) for name in lengths})
    return [job.id for job in islice(planner.further_turns(settings, groups, lines, taken, takes, now), wanted)]


def batches(
    tx: Tx, queue: QueueId, ready: Sequence[Handout], wanted: int, takes: Callable[[JobStatus], bool]
) -> list[str]:
    """The ids of the blocked jobs that go out behind these ready ones, each group's in order."""
    names, now = [job.group_key for job in ready if job.group_key], tx.now()
    groups = touch(tx, queue, set(names))
    lengths = planner.batch_lengths(tx.catalog.queue(*queue), [(name, groups[name]) for name in names], wanted, now)
    lines = _read(tx, queue, _first_blocked, {name: (groups[name].blocked_from, lengths[name]) for name in lengths})
    return [job.id for line in lines.values() for job in planner.batch_from(line, takes, now)]


def _put_to_sleep(group: Group, job: JobStatus) -> None:
    job.group_position = None
    group.sleeping += 1


class _Line:
    """A group's blocked jobs while it is planned: `jobs` are in memory, and the `unread` others in the table."""

    __slots__ = ("group", "jobs", "unread", "unread_from")

    def __init__(self, group: Group) -> None:
        self.group = group
        self.jobs: list[JobStatus] = []
        self.unread, self.unread_from = group.blocked, group.blocked_from

    def front(self) -> list[JobStatus]:
        return [job for job in self.jobs if position_of(job) < self.unread_from] if self.unread else self.jobs

    def close(self) -> None:
        """Blocks the jobs that were not admitted, and counts them."""
        group = self.group
        group.blocked = self.unread + len(self.jobs)
        group.blocked_from = self.unread_from if self.unread else group.last_position + 1
        for job in self.jobs:
            group.blocked_from = min(group.blocked_from, position_of(job))
            if job.state != "blocked":
                transitions.block(job)


def arrange(tx: Tx, unwritten: Sequence[Job] = ()) -> int:
    """Plans every group that has been touched, or that these jobs join, leave or wait in.

    `unwritten` are new or changed jobs that are about to be written, and their states are set in place. It writes
    any other jobs that it admits or blocks, and returns how many those are.
    """
    leaving: dict[QueueId, list[Job]] = defaultdict(list)
    joining: dict[QueueId, list[Job]] = defaultdict(list)
    for job in unwritten:
        if job.group_key is None or ((was := tx.stored.get(job.id)) and was.state == job.state == "reserved"):
            continue
        if was and (was.group_position is not None or was.state == "delayed"):
            leaving[was.tenant, was.queue].append(was)
        if job.step_delay is None and job.state in UNFINISHED:
            joining[job.tenant, job.queue].append(job)
        else:
            job.group_position = None
    lock_queues(tx, queues := {*leaving, *joining, *tx.groups_to_plan})
    ids = {job.id for job in unwritten} if queues else ()
    return sum(_Planning(tx, queue, ids).run(leaving[queue], joining[queue]) for queue in sorted(queues))


class _Planning:
    """One planning of some of a queue's groups."""

    def __init__(self, tx: Tx, queue: QueueId, unwritten: Collection[str]) -> None:
        self._tx, self._queue, self._unwritten, self._now = tx, queue, unwritten, tx.now()
        self._settings = tx.catalog.queue(*queue)
        self._read: list[tuple[JobStatus, JobStatus]] = []  # each job that was read, and a copy as it was
        # By group, the ids of waiting members whose rows are about to be written, and so must not be read.
        self._leaving: dict[str, set[str]] = {}

    def run(self, leaving: Sequence[Job], joining: Sequence[Job]) -> int:
        """A member that has changed leaves as it is stored, and joins again as it is now."""
        tx, names = self._tx, {job.group_key or "" for job in (*leaving, *joining)}
        groups = group_rows.read(tx, self._queue, names | tx.groups_to_plan.pop(self._queue, set()))
        for job in leaving:
            group = groups[job.group_key or ""]
            if job.group_position is None:
                group.sleeping = max(0, group.sleeping - 1)
                continue
            group.count(job.state, -1)
            if job.state in WAITING:
                self._leaving.setdefault(job.group_key or "", set()).add(job.id)
        lines = {name: _Line(group) for name, group in groups.items()}
        for job in sorted(joining, key=self._former_position):
            line, was = lines[job.group_key or ""], tx.stored.get(job.id)
            if not planner.is_member(settings := line.group.settings(self._settings), job):
                _put_to_sleep(line.group, job)
                continue
            planner.give_position(line.group, settings, job, was.state if was else None)
            if job.state == "reserved":
                line.group.reserved += 1
            else:
                line.jobs.append(job)
        unsettled = lines
        for reads_left in reversed(range(_MOST_READS + 1)):
            unsettled = unsettled and self._plan(unsettled, reads_left)
        for line in lines.values():
            line.close()
        return self._write()

    def _former_position(self, job: Job) -> int:
        """Jobs that come together from another queue, as a batch of dead letters does, keep their order."""
        was = self._tx.stored.get(job.id)
        return (was.group_position or NEVER) if was and was.queue != job.queue else NEVER

    def _plan(self, lines: Mapping[str, _Line], reads_left: int) -> dict[str, _Line]:
        """Reads what the planner has use for, and applies its plans. Returns the lines that may have more to admit.

        With no reads left, it only gives each such line a timer.
        """
        settings, now, most = self._settings, self._now, max(_LEAST_OF_A_GROUP, _MOST_JOBS // len(lines))
        spares, front_lengths, back_lengths = {}, {}, {}
        for name, line in lines.items():
            spare = spares[name] = planner.spare_of(settings, line.group, now)
            wanted = planner.blocked_to_read(spare)
            if reads_left == _MOST_READS and (surplus := planner.admitted_to_read(line.group, spare, line.jobs)):
                back_lengths[name], wanted = min(surplus, most), max(wanted, bool(line.jobs))
            if line.unread and wanted:
                front_lengths[name] = min(wanted, line.unread, most if reads_left else 1)
        self._read_fronts(lines, front_lengths)
        backs = self._read_backs(lines, back_lengths)
        unsettled = {}
        for name, line in lines.items():
            front, back = line.front(), backs.get(name, ())
            if not (front or back):
                continue
            if reads_left:
                plan = planner.plan(spares[name], front, back, now)
            else:
                plan = Plan([], [], min(front, key=position_of), now)
            self._apply(line, plan, back)
            if line.unread and not plan.next_up:
                unsettled[name] = line
        return unsettled

    def _read_fronts(self, lines: Mapping[str, _Line], lengths: Mapping[str, int]) -> None:
        asked = {name: (lines[name].unread_from, n + len(self._leaving.get(name, ()))) for name, n in lengths.items()}
        found = _read(self._tx, self._queue, _first_blocked, asked)
        for name, (_, length) in asked.items():
            line, jobs = lines[name], found[name]
            line.jobs += (new := self._current(name, jobs))
            line.unread = max(0, line.unread - len(new)) if len(jobs) == length else 0
            line.unread_from = position_of(jobs[-1]) + 1 if jobs else line.unread_from

    def _read_backs(self, lines: Mapping[str, _Line], lengths: Mapping[str, int]) -> dict[str, list[JobStatus]]:
        lengths = {name: n + len(self._leaving.get(name, ())) for name, n in lengths.items() if n}
        asked = {name: (lines[name].group.admitted_to, length) for name, length in lengths.items()}
        found = _read(self._tx, self._queue, _last_admitted, asked)
        return {name: self._current(name, jobs) for name, jobs in found.items()}

    def _current(self, name: str, jobs: list[JobStatus]) -> list[JobStatus]:
        if leaving := self._leaving.get(name):
            jobs = [job for job in jobs if job.id not in leaving]
        for job in jobs:
            if job.id in self._unwritten:  # it was read in another state, before the queue was locked
                raise Conflict
            self._read.append((job, replace(job)))
        return jobs

    def _apply(self, line: _Line, plan: Plan, back: Sequence[JobStatus]) -> None:
        group = line.group
        if plan.block:
            for job in plan.block:
                group.count(job.state, -1)
                transitions.block(job)
            staying = (position_of(job) for job in back if job.state != "blocked")
            group.admitted_to = max(staying, default=position_of(back[0]) - 1)
        # The planner admits from the front, in this order.
        line.jobs = sorted([*line.jobs, *plan.block], key=position_of)[len(plan.admit) :]
        for job in plan.admit:
            if job.state == "blocked":
                transitions.admit(job, self._now)
            if job.state == "ready" or planner.is_member(group.settings(self._settings), job):
                group.count(job.state, 1)
                group.admitted_to = max(group.admitted_to, position_of(job))
            else:
                _put_to_sleep(group, job)
        if (first := plan.next_up) and (first.state != "blocked" or plan.look_again_at < (first.due_at or NEVER)):
            transitions.block(first, plan.look_again_at)

    def _write(self) -> int:
        changed = sorted(((job, was) for job, was in self._read if job != was), key=lambda pair: pair[0].id)
        if not changed:
            return 0
        tx, (tenant, _), (moved, as_read) = self._tx, self._queue, zip(*changed, strict=True)
        rows.write(tx, tenant, dict(zip(_WRITTEN, zip(*map(attrgetter(*_WRITTEN), moved), strict=True), strict=True)))
        for job in moved:
            tx.stored.pop(job.id, None)
        tx.effects.leave(as_read)
        tx.effects.enter(moved)
        return sum(job.state != was.state for job, was in changed)
