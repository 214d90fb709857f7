"""What a transaction did, gathered so that others can be told once it has committed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from jobgate.rules.jobs.job import UNFINISHED, Job, QueueId
from jobgate.rules.jobs.transitions import was_dead_lettered
from jobgate.rules.times import NEVER
from jobgate.wire.fields import State

CountKey = tuple[str, str, str, int, State]  # tenant, queue, type, version, state


class StepId(NamedTuple):
    tenant: str
    workflow_id: str
    step: str


@dataclass(slots=True)
class Activity:
    """What happened in one queue. `waits` and `runs` hold one time in microseconds per hand-out and per attempt."""

    enqueued: int = 0
    succeeded: int = 0
    retried: int = 0
    failed: int = 0
    cancelled: int = 0
    timed_out: int = 0
    replaced: int = 0
    group_delays: int = 0
    waits: list[int] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Effects:
    entered: Counter[CountKey] = field(default_factory=Counter)
    left: Counter[CountKey] = field(default_factory=Counter)
    # The earliest run_at of the jobs that became ready, by tenant, queue and neg_priority.
    landed: dict[tuple[str, str, int], int] = field(default_factory=dict)
    activity: defaultdict[QueueId, Activity] = field(default_factory=lambda: defaultdict(Activity))
    next_due: int = NEVER
    tenants_with_events: set[str] = field(default_factory=set)
    catalog_changed: bool = False
    step_moves: Counter[tuple[StepId, State]] = field(default_factory=Counter)
    # Steps in which a job has finished, and the marks of that kind that the resolver has seen, by slot.
    steps_to_decide: set[StepId] = field(default_factory=set)
    finishes_seen: dict[tuple[StepId, int], int] = field(default_factory=dict)
    next_workflow_due: int = NEVER
    workflows_ended: Counter[tuple[str, str]] = field(default_factory=Counter)  # by tenant and state

    def note_move(self, was: Job | None, job: Job | None, now: int) -> None:
        """`was` is None for a new job, and `job` for a deleted one."""
        if was:
            self.left[was.tenant, was.queue, was.type, was.version, was.state] += 1
        if not job:
            return
        self.entered[job.tenant, job.queue, job.type, job.version, job.state] += 1
        if job.workflow_id:
            self._note_member(was, job)
        if job.due_at is not None and job.due_at < self.next_due:
            self.next_due = job.due_at
        if job.state == "ready":
            place = job.tenant, job.queue, job.neg_priority
            if job.run_at < self.landed.get(place, NEVER):
                self.landed[place] = job.run_at
        if (
            job.error_code == "timed_out"
            and was
            and was.state == "reserved"
            and job.lease_ended_by in ("timeout", "fail")
        ):
            self.activity[was.tenant, was.queue].timed_out += 1
        if not was:
            self.activity[job.tenant, job.queue].enqueued += 1
        elif was_dead_lettered(was, job):
            self.activity[was.tenant, was.queue].failed += 1
            self.activity[job.tenant, job.queue].enqueued += 1
        elif job.attempt > was.attempt:
            self.activity[job.tenant, job.queue].waits.append(max(0, (job.leased_at or now) - job.run_at))
        elif was.state == "reserved" and job.state != "reserved" and job.lease_ended_by != "release":
            activity = self.activity[job.tenant, job.queue]
            if job.lease_ended_by in ("ack", "fail"):
                activity.runs.append((job.finished_at or now) - (job.leased_at or 0))
            if job.state in UNFINISHED:
                activity.retried += 1

    def _note_member(self, was: Job | None, job: Job) -> None:
        """A deleted job does not come here: it stays in its step's counts as it ended."""
        if was and was.state == job.state:
            return
        step = StepId(job.tenant, job.workflow_id or "", job.step or "")
        self.step_moves[step, job.state] += 1
        if was:
            self.step_moves[step, was.state] -= 1
        if job.state not in UNFINISHED:
            self.steps_to_decide.add(step)

    def note_finish(self, job: Job) -> None:
        activity = self.activity[job.tenant, job.queue]
        if job.state == "succeeded":
            activity.succeeded += 1
        elif job.state == "failed":
            activity.failed += 1
        else:
            activity.cancelled += 1
