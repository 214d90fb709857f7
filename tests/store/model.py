"""One queue as docs/guarantees.md describes it, with a clock of whole hours. It shares no code with the gateway."""

from dataclasses import dataclass
from itertools import count
from math import inf

WAITING = ("delayed", "ready", "blocked")
UNFINISHED = (*WAITING, "reserved")


@dataclass
class Job:
    id: str
    type: str
    priority: int
    max_attempts: int
    unique_key: str | None
    group: str | None
    expires: int | None
    place: int
    timeout: int | None = None
    on_duplicate: str = "keep"
    cost: int = 1
    holds_key: bool = True
    in_line: bool = False  # it has just begun to wait, and its group has yet to say whether it may
    comes_back: bool = False  # from a worker or a delay
    is_member: bool = True
    times_out: float = inf
    state: str = "ready"
    attempt: int = 0
    due: int = 0  # the end of its delay or its lease
    ready_since: tuple = ()
    token: str | None = None
    ended_by: str | None = None
    cancel_requested: bool = False


class Model:
    def __init__(self, group_cap, concurrency):
        self.group_cap, self.concurrency = group_cap, concurrency
        self.group_rate = self.group_ready = self.group_running = None  # the rate is for any two hours
        self.own = {}  # by group, the settings that it has in place of those
        self.shared_places = self.shared_units = None  # of a limit that it shares; the units are for any two hours
        self.spent = []  # cost, hour
        self.neighbours = []  # the leases of another queue that shares the limit
        self.handouts = []  # group, hour
        self.delays = {}  # by group, the hour at which it ends
        self.jobs = []
        self.arriving = []  # the new jobs of a batch, until `store_batch`
        self.hour = 0
        self.steps = count()

    def setting(self, group, name):
        return self.own.get(group, {}).get(name) or getattr(self, name, None)

    def cap(self, group):
        return self.setting(group, "group_cap")

    def holder_of(self, key):
        jobs = self.jobs + self.arriving
        holders = (job for job in jobs if job.unique_key == key and job.holds_key and job.state in UNFINISHED)
        return next(holders, None) if key else None

    def replace(self, job, repeat, delay):
        job.type, job.priority, job.expires, job.on_duplicate = repeat.type, repeat.priority, repeat.expires, "replace"
        job.cost = repeat.cost
        comes_back = job.comes_back if job.in_line else job.state == "delayed"
        if delay or job.state != "ready":
            self.wait(job, delay)
        job.in_line, job.comes_back = True, comes_back

    def add(self, job, delay):
        self.arriving.append(job)
        self.wait(job, delay)

    def store_batch(self):
        """Groups see only the outcome of a batch: first what it has replaced, and then its new jobs."""
        self.regroup()
        self.jobs, self.arriving = self.jobs + self.arriving, []
        self.regroup()

    def wait(self, job, delay):
        job.in_line, job.comes_back = True, job.comes_back or job.state in ("reserved", "delayed")
        job.state, job.due = "delayed" if delay else "ready", self.hour + delay
        # A delay of n hours is asked for as n - 0.5, so it ends before anything that happens in its last hour.
        job.ready_since = (job.due - 0.5 if delay else job.due, next(self.steps))

    def regroup(self, tie=lambda job: 0, only=None):
        """`tie` orders the jobs that come back to a line in the same step. `only` names some groups."""
        grouped = [job for job in self.jobs if job.group and job.state in UNFINISHED]
        grouped = [job for job in grouped if only is None or job.group in only]
        for job in sorted((job for job in grouped if job.in_line and job.state != "reserved"), key=tie):
            if not job.is_member or (job.comes_back and not self.cap(job.group)):
                job.place = next(self.steps)
            job.is_member = bool(self.cap(job.group)) or job.state != "delayed"
        admitted = []
        for group in {job.group for job in grouped}:
            members = sorted((job for job in grouped if job.group == group and job.is_member), key=lambda j: j.place)
            admitted += self.plan(group, members)
        for job in sorted(admitted, key=self.jobs.index):
            self.wait(job, 0)
        for job in self.jobs:
            job.in_line = job.comes_back = False

    def plan(self, group, members):
        """Blocks the last admitted jobs that are over a limit, and admits from the front. Returns the newly ready."""
        holding = [job for job in members if job.state == "reserved" or not (job.state == "blocked" or job.in_line)]
        places = (self.cap(group) or inf) - len(holding)
        room = self.room_in(group) - sum(job.state == "ready" for job in holding)
        admitted, stopped = [], False

        def make_way(for_places, for_room, behind):
            nonlocal places, room
            for job in reversed(holding):
                in_the_way = places < for_places or (room < for_room and job.state == "ready")
                if in_the_way and job.state in ("ready", "delayed") and job.place > behind:
                    places, room, job.state = places + 1, room + (job.state == "ready"), "blocked"

        make_way(0, 0, -1)
        for job in (job for job in members if job.state == "blocked" or job not in holding):
            is_due = job.due <= self.hour
            if not stopped and job.state != "blocked":
                make_way(1, 1 if is_due else -inf, job.place)
            if stopped := stopped or places <= 0 or (room <= 0 and (is_due or not self.cap(group))):
                job.state = "blocked"
                continue
            places, room = places - 1, room - is_due
            if not is_due:
                job.state, job.is_member = "delayed", bool(self.cap(group))
            elif job.state == "blocked":
                admitted.append(job)
        return admitted

    def room_in(self, group):
        """How many of the group's jobs may be ready."""
        if self.delays.get(group, 0) > self.hour or self.setting(group, "paused"):
            return 0
        used = sum(self.handouts.count((group, hour)) for hour in (self.hour - 1, self.hour))
        running = sum(job.group == group and job.state == "reserved" for job in self.jobs)
        rate, most = (self.setting(group, name) or inf for name in ("group_rate", "group_running"))
        return min(rate - used, most - running, self.group_ready or inf)

    def room(self):
        return min(self.concurrency - sum(job.state == "reserved" for job in self.jobs), self.shared_room())

    def shared_room(self):
        return (self.shared_places or inf) - len(self.neighbours) - sum(job.state == "reserved" for job in self.jobs)

    def can_pay(self, cost):
        return cost + sum(units for units, hour in self.spent if hour >= self.hour - 1) <= (self.shared_units or inf)

    def pay(self, cost):
        if self.shared_units:
            self.spent.append((cost, self.hour))

    def affordable(self, jobs):
        """No job passes one that does not fit."""
        return [job for n, job in enumerate(jobs) if self.can_pay(sum(each.cost for each in jobs[: n + 1]))]

    def next_out(self, most, types):
        ready = [job for job in self.jobs if job.state == "ready" and (types is None or job.type in types)]
        return sorted(ready, key=lambda job: (-job.priority, job.ready_since))[: max(0, min(most, self.room()))]

    def hand_out(self, job, token):
        job.times_out = self.hour + (job.timeout or inf)
        job.state, job.due, job.token, job.ended_by = "reserved", min(self.hour + 2, job.times_out), token, None
        self.pay(job.cost)
        job.attempt += 1
        job.holds_key &= job.on_duplicate == "keep"
        if self.setting(job.group, "group_rate"):
            self.handouts.append((job.group, self.hour))

    def end_attempt(self, job, how, delay=0):
        job.ended_by = how
        job.attempt -= how == "release"
        if job.cancel_requested:
            job.state = "cancelled"
            job.token = None if how == "lapse" else job.token
        elif how != "release" and job.attempt >= job.max_attempts:
            job.state = "failed"
        else:
            self.wait(job, delay)

    def settle(self, job, token, verb, delay, delay_group):
        """Returns whether the call is accepted."""
        lapsed = job.ended_by == "lapse"
        if token != job.token:
            return False
        if verb == "extend":
            revives = lapsed and job.state == "ready" and self.room() > 0 and self.hour < job.times_out
            if job.state != "reserved" and not revives:
                return False
            job.state, job.ended_by, job.due = "reserved", None, min(self.hour + 2, job.times_out)
        elif verb == "ack" and (job.state == "reserved" or lapsed):
            job.state, job.ended_by = "succeeded", "ack"
        elif job.state == "reserved":
            self.end_attempt(job, verb, delay)
            if delay_group:
                self.delays[job.group] = max(self.delays.get(job.group, 0), self.hour + delay)
        else:
            return job.ended_by == verb
        self.regroup()
        return True

    def cancel(self, job, force):
        if job.state == "reserved":
            job.state, job.cancel_requested = "cancelled" if force else "reserved", True
        elif job.state in WAITING:
            job.state = "cancelled"
            job.token = None if job.ended_by == "lapse" else job.token
        self.regroup()
        return job.state not in ("succeeded", "failed")

    def retry(self, job):
        if job.state not in ("failed", "cancelled", "delayed"):
            return False
        if job.state != "delayed":
            if self.holder_of(job.unique_key):
                return False
            job.holds_key = True
            job.attempt, job.cancel_requested, job.place = 0, False, next(self.steps)
        job.token = job.ended_by = job.expires = None
        self.wait(job, 0)
        self.regroup()
        return True

    def move_out(self, job):
        self.jobs.remove(job)
        self.regroup()

    def move_in(self, job, index):
        """It keeps its delay, its attempts and its turn in the queue, and joins the back of its group."""
        self.jobs.insert(index, job)
        job.state, job.place, job.in_line = "delayed" if job.due > self.hour else "ready", next(self.steps), True
        if job.ended_by == "lapse":
            job.token = job.ended_by = None
        self.regroup()

    def purge(self, job):
        self.jobs.remove(job)
        self.regroup()

    def run_timers(self, tie):
        """Leases end first and delays next, and each group answers to one before it sees the other."""
        for state in ("reserved", *WAITING):
            due = [job for job in self.jobs if job.state == state and self.is_due(job)]
            for job in due:
                if state == "reserved":
                    self.end_attempt(job, "timeout" if job.due == job.times_out else "lapse")
                elif self.has_expired(job):
                    job.state = "failed"
                else:
                    job.state, job.in_line, job.comes_back = "ready", True, True
            self.regroup(tie, only=None if state == "blocked" else {job.group for job in due})
        if any(map(self.is_due, self.jobs)):
            self.run_timers(tie)

    def is_due(self, job):
        return self.has_expired(job) or (job.state in ("reserved", "delayed") and job.due <= self.hour)

    def has_expired(self, job):
        return job.state in WAITING and job.expires is not None and job.expires <= self.hour
