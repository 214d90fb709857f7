"""Keeping groups as the planner (rules/jobs/groups.py) wants them.

Whatever changes a group counts that in the group's row, under the queue's lock. `arrange` then reads the fronts of all
those groups' lines in one statement, asks the planner, and writes the jobs that it has moved in another.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from itertools import islice
from typing import Any

from sqlalchemy import bindparam, select

from jobgate.rules.catalog import Queue
from jobgate.rules.jobs import groups as planner
from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.groups import Group, Plan, position_of
from jobgate.rules.jobs.job import WAITING, Handout, Job, JobStatus, QueueId
from jobgate.rules.times import NEVER
from jobgate.store.dialects.base import Keyed
from jobgate.store.jobs import rows
from jobgate.store.records import group_rows
from jobgate.store.records.locks import lock_queues
from jobgate.store.schema.columns import Query, state_is
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

# A transaction reads the lines this often, and each time this many jobs. A timer then goes on with what is left.
_MOST_READS, _MOST_JOBS, _LEAST_OF_A_GROUP = 3, 1000, 20
_WRITTEN = ("id", "revision", "state", "run_at", "due_at", "group_position")
MEMBERS = by_index(
    select(*jobs.c[JobStatus.__struct_fields__]).where(
        jobs.c.tenant == bindparam("tenant"), jobs.c.queue == bindparam("queue"), jobs.c.group_position.is_not(None)
    ),
    "group",
)


def _first_blocked(dialect: object, group_key: Any, group_position: Any, limit: Any) -> Query:
    of_group = MEMBERS.where(jobs.c.group_key == group_key, jobs.c.group_position >= group_position)
    return of_group.where(state_is(jobs.c.state, "blocked")).order_by(jobs.c.group_position).limit(limit)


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


def touch(tx: Tx, queue: QueueId, names: Collection[str]) -> dict[str, Group]:
    """Locks and reads groups that are about to change, and has the next `arrange` plan them."""
    if not names:
        return {}
    lock_queues(tx, [queue])
    tx.groups_to_plan.setdefault(queue, set()).update(names)
    return group_rows.read(tx, queue, names)


def note_leavers(tx: Tx, queue: QueueId, names: Iterable[str], state: State) -> None:
    """For jobs that have succeeded, with one name for each."""
    left = Counter(names)
    for name, group in touch(tx, queue, left).items():
        group.count(state, -left[name])


def note_handouts(tx: Tx, queue: QueueId, by_state: Mapping[State, Sequence[Handout]], now: int) -> None:
    settings = tx.catalog.queue(*queue)
    for state, some in by_state.items():
        taken = Counter(job.group_key for job in some if job.group_key)
        for name, group in touch(tx, queue, taken).items():
            group.hand_out(settings, taken[name], state, now)
    group_rows.spend_queue_rate(tx, queue, sum(map(len, by_state.values())), now)


def delay(tx: Tx, queue: QueueId, until: Mapping[str, int]) -> None:
    """Lets no job of each group out before that time, unless the group is delayed for longer."""
    for name, group in touch(tx, queue, until).items():
        group.delayed_until = max(group.delayed_until, until[name])
    tx.effects.activity[queue].group_delays += len(until)


def beyond_their_allowance(tx: Tx, queue: QueueId, ready: Sequence[Handout]) -> set[str]:
    """The ids of ready jobs that their group's rate or delay no longer lets out.

    There are some only until a large group has been brought in line with a change, but the change holds at once.
    """
    settings, now = tx.catalog.queue(*queue), tx.now()
    groups = touch(tx, queue, {job.group_key for job in ready if job.group_key})
    left = {name: group.allowance(settings, now).jobs for name, group in groups.items()}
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
    groups = touch(tx, queue, taken)
    lengths = planner.turns_to_read(settings, groups, wanted, now)
    lines = _read(tx, queue, _first_blocked, {name: (groups[name].blocked_from, lengths[name]) for name in lengths})
    return [job.id for job in islice(planner.further_turns(settings, groups, lines, taken, takes, now), wanted)]


class _Line:
    """A group's blocked jobs while it is planned: some are at hand, and the others lie in the table."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.at_hand: list[JobStatus] = []
        self.unread, self.unread_from = group.blocked, group.blocked_from
        self.outdated: set[str] = set()  # the ids of waiting members whose rows are about to be written

    def take_in(self, found: Sequence[JobStatus], asked_for: int) -> list[JobStatus]:
        """Returns those of the jobs that are new to it."""
        new = [job for job in found if job.id not in self.outdated]
        self.at_hand += new
        self.unread = max(0, self.unread - len(new)) if len(found) == asked_for else 0
        self.unread_from = position_of(found[-1]) + 1 if found else self.unread_from
        return new

    def front(self) -> list[JobStatus]:
        return [job for job in self.at_hand if not self.unread or position_of(job) < self.unread_from]

    def close(self) -> None:
        self.group.blocked = self.unread + len(self.at_hand)
        starts = [*map(position_of, self.at_hand), *([self.unread_from] if self.unread else [])]
        self.group.blocked_from = min(starts, default=self.group.blocked_from)


def arrange(tx: Tx, unwritten: Iterable[Job] = ()) -> int:
    """Plans every group that has been touched, or that these jobs join, leave or wait in.

    `unwritten` are new or changed jobs that are about to be written, and their states are set in place. It writes
    any other jobs that it admits or blocks, and returns how many those are.
    """
    moves = [(tx.stored.get(job.id), job) for job in unwritten if job.group_key is not None]
    moves = [(was, job) for was, job in moves if not (was and was.state == job.state == "reserved")]
    leaving = [was for was, _ in moves if was and was.group_position is not None]
    joining = [(was, job) for was, job in moves if _is_member(tx, job)]
    names: dict[QueueId, set[str]] = defaultdict(set)
    for job in (*leaving, *(job for _, job in joining)):
        names[job.tenant, job.queue].add(job.group_key or "")
    lock_queues(tx, names)
    groups = {queue: touch(tx, queue, own) for queue, own in names.items()}
    for was in leaving:
        groups[was.tenant, was.queue][was.group_key or ""].count(was.state, -1)
    to_plan, tx.groups_to_plan = tx.groups_to_plan, {}
    lines = {
        queue: {name: _Line(group) for name, group in group_rows.read(tx, queue, own).items()}
        for queue, own in to_plan.items()
    }
    for was in leaving:
        if was.state in WAITING:
            lines[was.tenant, was.queue][was.group_key or ""].outdated.add(was.id)
    for stored, job in joining:
        line = lines[job.tenant, job.queue][job.group_key or ""]
        planner.give_position(
            line.group, tx.catalog.queue(job.tenant, job.queue), job, stored.state if stored else None
        )
        if job.state == "reserved":
            line.group.reserved += 1
        else:
            line.at_hand.append(job)
    return sum(_Planning(tx, queue).run(own) for queue, own in sorted(lines.items()))


def _is_member(tx: Tx, job: Job) -> bool:
    """Also takes the position from a job that is not."""
    if job.step_delay is None and planner.is_member(tx.catalog.queue(job.tenant, job.queue), job):
        return True
    job.group_position = None
    return False


class _Planning:
    """One planning of some of a queue's groups."""

    def __init__(self, tx: Tx, queue: QueueId) -> None:
        self._tx, self._queue, self._now = tx, queue, tx.now()
        self._settings: Queue = tx.catalog.queue(*queue)
        self._stored: list[tuple[JobStatus, JobStatus]] = []  # each job that was read, and a copy as it was

    def run(self, lines: Mapping[str, _Line]) -> int:
        unsettled = dict(lines)
        most = max(_LEAST_OF_A_GROUP, _MOST_JOBS // len(lines))
        for reads_left in reversed(range(_MOST_READS + 1)):
            spare = {name: planner.spare(self._settings, line.group, self._now) for name, line in unsettled.items()}
            wanted = {name: min(planner.blocked_to_read(self._settings, left), most) for name, left in spare.items()}
            self._read_fronts(unsettled, wanted if reads_left else {name: min(1, n) for name, n in wanted.items()})
            backs = self._read_backs(unsettled, spare, most) if reads_left == _MOST_READS else {}
            for name, line in list(unsettled.items()):
                if not (line.at_hand or name in backs):
                    plan = Plan([], [], None, NEVER)
                elif reads_left:
                    plan = planner.plan(spare[name], line.front(), backs.get(name, ()), self._now)
                else:
                    plan = Plan([], [], min(line.at_hand, key=position_of), self._now)
                self._apply(line, plan, backs.get(name, ()))
                if plan.next_up or not (plan.admit and line.unread and self._wants_more(line.group)):
                    del unsettled[name]
            if not unsettled:
                break
        for line in lines.values():
            for job in line.at_hand:
                if job.state != "blocked":
                    transitions.block(job)
            line.close()
        return self._write()

    def _wants_more(self, group: Group) -> bool:
        return planner.blocked_to_read(self._settings, planner.spare(self._settings, group, self._now)) > 0

    def _read_fronts(self, lines: Mapping[str, _Line], wanted: Mapping[str, int]) -> None:
        asked = {
            name: (line.unread_from, min(wanted[name], line.unread) + len(line.outdated))
            for name, line in lines.items()
            if wanted[name] and line.unread
        }
        found = _read(self._tx, self._queue, _first_blocked, asked)
        for name, (_, count) in asked.items():
            self._stored += [(job, copy(job)) for job in lines[name].take_in(found[name], count)]

    def _read_backs(
        self, lines: Mapping[str, _Line], spare: Mapping[str, planner.Spare], most: int
    ) -> dict[str, list[JobStatus]]:
        asked = {
            name: (line.group.admitted_to, min(count, most) + len(line.outdated))
            for name, line in lines.items()
            if (count := planner.admitted_to_read(line.group, spare[name]))
        }
        found = _read(self._tx, self._queue, _last_admitted, asked)
        backs = {name: [job for job in some if job.id not in lines[name].outdated] for name, some in found.items()}
        self._stored += [(job, copy(job)) for some in backs.values() for job in some]
        return backs

    def _apply(self, line: _Line, plan: Plan, back: Sequence[JobStatus]) -> None:
        group = line.group
        for job in plan.block:
            group.count(job.state, -1)
            transitions.block(job)
        if plan.block:
            staying = (position_of(job) for job in back if job.state != "blocked")
            group.admitted_to = max(staying, default=position_of(back[0]) - 1)
        for job in plan.admit:
            if job.state == "blocked":
                transitions.admit(job, self._now)
            if planner.is_member(self._settings, job):
                group.count(job.state, 1)
                group.admitted_to = max(group.admitted_to, position_of(job))
            else:
                job.group_position = None
        admitted = {job.id for job in plan.admit}
        line.at_hand = [job for job in (*line.at_hand, *plan.block) if job.id not in admitted]
        if (first := plan.next_up) and (first.state != "blocked" or plan.look_again_at < (first.due_at or NEVER)):
            transitions.block(first, plan.look_again_at)

    def _write(self) -> int:
        changed = sorted(((job, was) for job, was in self._stored if job != was), key=lambda pair: pair[0].id)
        if not changed:
            return 0
        tx, (tenant, _), (moved, as_read) = self._tx, self._queue, zip(*changed, strict=True)
        rows.write(tx, tenant, {name: [getattr(job, name) for job in moved] for name in _WRITTEN})
        for job in moved:
            tx.stored.pop(job.id, None)
        tx.effects.leave(as_read)
        tx.effects.enter(moved)
        return sum(job.state != was.state for job, was in changed)
