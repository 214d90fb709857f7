"""One queue as docs/guarantees.md describes it, with a clock of whole hours. It shares no code with the gateway."""

from dataclasses import dataclass
from itertools import count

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
        self.jobs = []
        self.hour = 0
        self.steps = count()

    def holder_of(self, key):
        return next((job for job in self.jobs if key and job.unique_key == key and job.state in UNFINISHED), None)

    def add(self, job, delay):
        self.jobs.append(job)
        self.wait(job, delay)
        self.regroup()

    def wait(self, job, delay):
        job.state, job.due = "delayed" if delay else "ready", self.hour + delay
        # A delay of n hours is asked for as n - 0.5, so it ends before anything that happens in its last hour.
        job.ready_since = (job.due - 0.5 if delay else job.due, next(self.steps))

    def regroup(self):
        for group in {job.group for job in self.jobs} - {None}:
            members = sorted(
                (j for j in self.jobs if j.group == group and j.state in UNFINISHED), key=lambda j: j.place
            )
            for rank, job in enumerate(members):
                if rank >= self.group_cap and job.state in WAITING:
                    job.state = "blocked"
                elif job.state == "blocked" and job.due > self.hour:
                    job.state = "delayed"
                elif job.state == "blocked":
                    self.wait(job, 0)

    def room(self):
        return self.concurrency - sum(job.state == "reserved" for job in self.jobs)

    def next_out(self, most, types):
        ready = [job for job in self.jobs if job.state == "ready" and (types is None or job.type in types)]
        return sorted(ready, key=lambda job: (-job.priority, job.ready_since))[: max(0, min(most, self.room()))]

    def hand_out(self, job, token):
        job.state, job.due, job.token, job.ended_by = "reserved", self.hour + 2, token, None
        job.attempt += 1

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

    def settle(self, job, token, verb, delay):
        """Returns whether the call is accepted."""
        lapsed = job.ended_by == "lapse"
        if token != job.token:
            return False
        if verb == "extend":
            if job.state != "reserved" and not (lapsed and job.state == "ready" and self.room() > 0):
                return False
            job.state, job.ended_by, job.due = "reserved", None, self.hour + 2
        elif verb == "ack" and (job.state == "reserved" or lapsed):
            job.state, job.ended_by = "succeeded", "ack"
        elif job.state == "reserved":
            self.end_attempt(job, verb, delay)
        else:
            return job.ended_by == verb
        self.regroup()
        return True

    def cancel(self, job):
        if job.state == "reserved":
            job.cancel_requested = True
        elif job.state in WAITING:
            job.state = "cancelled"
            job.token = None if job.ended_by == "lapse" else job.token
        self.regroup()
        return job.state not in ("succeeded", "failed")

    def retry(self, job):
        if job.state not in ("failed", "cancelled", "delayed") or self.holder_of(job.unique_key) not in (None, job):
            return False
        if job.state != "delayed":
            job.attempt, job.cancel_requested, job.place = 0, False, next(self.steps)
        job.token = job.ended_by = job.expires = None
        self.wait(job, 0)
        self.regroup()
        return True

    def purge(self, job):
        self.jobs.remove(job)
        self.regroup()

    def run_timers(self):
        for job in self.jobs:
            if job.state == "reserved" and job.due <= self.hour:
                self.end_attempt(job, "lapse")
        for job in self.jobs:
            if job.state in WAITING and job.expires is not None and job.expires <= self.hour:
                job.state = "failed"
            elif job.state == "delayed" and job.due <= self.hour:
                job.state = "ready"
        self.regroup()
