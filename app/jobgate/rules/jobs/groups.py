"""The planner for groups: which of a group's jobs may go on, and which are blocked.

A group's *members* are its unfinished jobs, in order of `group_position`. A member that is not blocked is *admitted*,
and holds one of the `group_concurrency` places. Every job that starts to wait takes its place in the line of blocked
jobs, and the planner admits from the front of that line for as long as there is a place and room to be ready.

Only the jobs that may go now are ready, so a reserve never reads a group's backlog. That is also how `group_running`
and a pause hold: they leave less room to be ready. Nothing is booked ahead, so a time without workers saves up nothing.
"""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import takewhile
from math import inf
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobgate.rules.catalog import Queue, Rate
from jobgate.rules.jobs import rates
from jobgate.rules.jobs.job import UNFINISHED, JobStatus
from jobgate.rules.jobs.rates import UNLIMITED, Allowance, Window
from jobgate.rules.times import NEVER
from jobgate.wire.fields import State
from jobgate.wire.groups import Hold

# With only a rate, this many of a group are ready at once, so that one with a high rate does not crowd out the others.
_READY_UNDER_A_RATE = 10
position_of: Callable[[JobStatus], int] = attrgetter("group_position")


class OwnSettings(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one group has in place of its queue's settings."""

    group_running: int | None = None
    group_concurrency: int | None = None
    group_rate_limit: Rate | None = None
    paused: bool = False


NO_SETTINGS = OwnSettings()


class Group(Struct, gc=False):
    """One row of `groups`. With it, a change of a group reads only the jobs that it moves."""

    # How many members are in each state.
    delayed: int = 0
    ready: int = 0
    blocked: int = 0
    reserved: int = 0
    last_position: int = 0
    # No blocked member stands before the first, and no ready or delayed one behind the second.
    blocked_from: int = 0
    admitted_to: int = 0
    delayed_until: int = 0  # by a worker's `delay_group`
    sleeping: int = 0  # delayed jobs that are no members until they are due
    handouts: Window = []
    own: OwnSettings | None = None

    @property
    def paused(self) -> bool:
        return self.own is not None and self.own.paused

    def settings(self, queue: Queue) -> Queue:
        """The queue's settings as they hold for this group."""
        if (own := self.own) is None:
            return queue
        return replace(
            queue,
            group_running=own.group_running or queue.group_running,
            group_concurrency=own.group_concurrency or queue.group_concurrency,
            group_rate_limit=own.group_rate_limit or queue.group_rate_limit,
        )

    @property
    def admitted(self) -> int:
        return self.delayed + self.ready + self.reserved

    def count(self, state: State, more: int) -> None:
        setattr(self, state, max(0, getattr(self, state) + more))

    def allowance(self, settings: Queue, now: int) -> Allowance:
        """How many of its jobs a pause, its delay, its rate and its `group_running` let out at this moment."""
        own = self.own or NO_SETTINGS
        if own.paused:
            return Allowance(0)
        if now < self.delayed_until:
            return Allowance(0, self.delayed_until)
        by_rate = rates.allowance(self.handouts, own.group_rate_limit or settings.group_rate_limit, now)
        if (most := own.group_running or settings.group_running) and (free := most - self.reserved) <= by_rate.jobs:
            return Allowance(max(0, free))
        return by_rate

    def hand_out(self, settings: Queue, jobs: int, state: State, now: int) -> None:
        self.count(state, -jobs)
        self.reserved += jobs
        if rate := (self.own or NO_SETTINGS).group_rate_limit or settings.group_rate_limit:
            self.handouts = rates.with_handouts(self.handouts, rate, jobs, now)


def most_ready(settings: Queue) -> int:
    """How many jobs of one group may be ready while neither its rate nor a delay holds it back."""
    rate = settings.group_rate_limit
    chosen = settings.group_ready or settings.group_concurrency or settings.group_running
    return min(chosen or _READY_UNDER_A_RATE, rate.jobs) if rate else chosen or UNLIMITED


def is_member(settings: Queue, job: JobStatus) -> bool:
    """Only `group_concurrency` promises order. Without it, a delayed job holds no place until it is due."""
    return job.state in UNFINISHED and (job.state != "delayed" or settings.group_concurrency is not None)


def give_position(group: Group, settings: Queue, job: JobStatus, origin: State | None) -> None:
    """A new member goes to the back. So does one that comes back from a worker or a delay, unless order is promised."""
    comes_back = origin in ("reserved", "delayed") and job.state != "reserved"
    if job.group_position is None or (comes_back and settings.group_concurrency is None):
        job.group_position = group.last_position = group.last_position + 1


class Spare(NamedTuple):
    """How far a group is below its limits, or if negative above them."""

    places: int
    ready: int
    grows_at: int  # when time alone will make room for another ready job
    capped: bool = True  # by `group_concurrency`, under which a delayed job is admitted for its place alone


def spare_of(settings: Queue, group: Group, now: int) -> Spare:
    settings = group.settings(settings)
    (allowed, grows_at), most = group.allowance(settings, now), most_ready(settings)
    places, capped = (settings.group_concurrency or UNLIMITED) - group.admitted, bool(settings.group_concurrency)
    return Spare(places, min(allowed, most) - group.ready, grows_at if allowed < most else NEVER, capped)


def handouts_move_line(settings: Queue, group: Group) -> bool:
    """Under `group_running` or `group_concurrency` alone, a job that starts keeps the place that it had while ready."""
    return bool(settings.group_ready or settings.group_rate_limit or (group.own or NO_SETTINGS).group_rate_limit)


def may_start(settings: Queue, group: Group, now: int) -> int:
    """How many of its ready jobs may be handed out. That is all of them, unless a limit has just been lowered."""
    places = (group.settings(settings).group_concurrency or UNLIMITED) - group.reserved
    return min(places, group.allowance(settings, now).jobs)


def held_by(settings: Queue, group: Group, now: int) -> tuple[Hold | None, int]:
    """What keeps the group's blocked jobs waiting, and when time alone will end that."""
    if group.paused:
        return "paused", NEVER
    if now < group.delayed_until:
        return "delay", group.delayed_until
    if not group.blocked:
        return None, NEVER
    settings = group.settings(settings)
    by_rate = rates.allowance(group.handouts, settings.group_rate_limit, now)
    if by_rate.jobs <= group.ready:
        return "group_rate_limit", by_rate.grows_at
    if group.admitted >= (settings.group_concurrency or UNLIMITED):
        return "group_concurrency", NEVER
    if group.ready + group.reserved >= (settings.group_running or UNLIMITED):
        return "group_running", NEVER
    return "group_ready" if group.ready else None, NEVER


def blocked_to_read(spare: Spare) -> int:
    """How much of the line `plan` has use for. The job behind those that fit may take a place, or a timer."""
    one_more = spare.capped or spare.grows_at != NEVER
    return max(0, min(spare.places, max(0, spare.ready) + one_more))


def admitted_to_read(group: Group, spare: Spare, arrivals: Sequence[JobStatus] = ()) -> int:
    """How many of the last admitted jobs `plan` has use for, given the jobs that have just begun to wait.

    That is none, unless the group is over a limit, or a job has come back ahead of them and finds no room.
    """
    ahead = sum(position_of(job) < group.admitted_to for job in arrivals) if arrivals else 0
    short = max(ahead - spare.places, group.delayed + ahead - spare.ready if ahead > spare.ready else 0)
    return max(0, min(group.ready + group.delayed, short))


class Plan(NamedTuple):
    admit: list[JobStatus]
    block: list[JobStatus]
    next_up: JobStatus | None  # the first job that is left in the line
    look_again_at: int


def plan(spare: Spare, line: Iterable[JobStatus], last_admitted: Iterable[JobStatus], now: int) -> Plan:
    """Decides who is admitted, who is blocked again, and when time alone will change that.

    `line` is the front of the blocked jobs, with any that have just begun to wait. `last_admitted` is the back of the
    ready and delayed ones, which give way to a lowered limit, and to a job that has come back ahead of them.
    """
    places, room, grows_at, capped = spare
    waiting, holding = sorted(line, key=position_of), sorted(last_admitted, key=position_of)
    admit: list[JobStatus] = []
    block: list[JobStatus] = []

    def make_way(for_places: int, for_room: float, behind: int) -> None:
        nonlocal places, room
        for job in reversed(holding.copy()):
            if position_of(job) > behind and (places < for_places or (room < for_room and job.state == "ready")):
                holding.remove(job)
                block.append(job)
                insort(waiting, job, key=position_of)
                places, room = places + 1, room + (job.state == "ready")

    make_way(0, 0, 0)
    for job in waiting:
        is_due = job.run_at <= now
        if holding and job.state != "blocked":
            make_way(1, 1 if is_due else -inf, position_of(job))
        if places <= 0 or (room <= 0 and (is_due or not capped)):
            return Plan(admit, block, job, grows_at if places > 0 else NEVER)
        admit.append(job)
        places, room = places - 1, room - is_due
    return Plan(admit, block, None, NEVER)


def further_turns(
    settings: Queue,
    groups: Mapping[str, Group],
    lines: Mapping[str, Sequence[JobStatus]],
    taken: Counter[str],
    takes: Callable[[JobStatus], bool],
    now: int,
) -> Iterable[JobStatus]:
    """The blocked jobs that a reserve goes on to, in order, once it has `taken` so many ready jobs of each group.

    Each hand-out admits another job, so the groups take turns. This plays those rounds on copies, and changes nothing.
    """
    groups = {name: copy(groups[name]) for name in lines}
    reached = Counter[str]()
    while taken:
        admitted: list[JobStatus] = []
        for name in taken.keys() & lines.keys():
            group = groups[name]
            group.hand_out(settings, taken[name], "ready", now)
            spare = spare_of(settings, group, now)
            front = lines[name][reached[name] : reached[name] + blocked_to_read(spare)]
            for job in plan(spare, front, (), now).admit:
                group.count("ready" if job.run_at <= now else "delayed", 1)
                reached[name] += 1
                admitted.append(job)
        turn = sorted(
            (job for job in admitted if job.run_at <= now and takes(job)), key=attrgetter("neg_priority", "id")
        )
        yield from turn
        taken = Counter(job.group_key or "" for job in turn)


def turns_to_read(settings: Queue, groups: Mapping[str, Group], wanted: int, now: int) -> dict[str, int]:
    """How much of each line `further_turns` needs in order to find `wanted` jobs, where groups share them evenly."""
    able = {
        name: min(
            group.blocked, spare_of(settings, group, now).places, group.allowance(settings, now).jobs - group.ready
        )
        for name, group in groups.items()
    }
    names = sorted((name for name in able if able[name] > 0), key=able.__getitem__)
    share = 0
    for done, name in enumerate(names):
        share = -(-wanted // (len(names) - done))
        if able[name] >= share:
            break
        wanted -= able[name]
    # Twice that and a few, for jobs that turn out to be delayed or of a kind that the worker does not take.
    return {name: min(groups[name].blocked, 2 * min(able[name], share) + 4) for name in names}


def batch_lengths(settings: Queue, heads: Sequence[tuple[str, Group]], wanted: int, now: int) -> dict[str, int]:
    """How many blocked jobs may go out behind each of these ready ones, to one worker that takes `wanted` in all.

    A batch comes from a group that runs one job at a time, and overfills its one place. So `plan` admits nothing more
    until all of the batch has ended, and those of it that come back have kept their positions.
    """
    lengths = {}
    for name, group in heads:
        wanted -= 1
        is_alone = group.settings(settings).group_concurrency == group.admitted == 1
        if is_alone and (length := min(wanted, group.blocked, group.allowance(settings, now).jobs - 1)) > 0:
            lengths[name] = length
            wanted -= length
    return lengths


def batch_from(line: Iterable[JobStatus], takes: Callable[[JobStatus], bool], now: int) -> Iterable[JobStatus]:
    """A batch passes over no job, so it ends before one that cannot go now."""
    return takewhile(lambda job: job.run_at <= now and takes(job), line)


def awaiting_a_turn(settings: Queue, ready: int, blocked: int) -> int:
    """The most blocked jobs of a queue that more workers could start at once, going by the queue's counts.

    Only a group with its full share of ready jobs can have any, and no more of them than its own limits let out.
    """
    rate, share = settings.group_rate_limit, most_ready(settings)
    at_once = min(
        settings.group_concurrency or UNLIMITED, settings.group_running or UNLIMITED, rate.jobs if rate else UNLIMITED
    )
    return min(blocked, ready // share * max(0, at_once - share))
