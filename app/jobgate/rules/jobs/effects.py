"""What a transaction did, gathered so that the counts can follow, and others can be told once it has committed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from jobgate.rules.jobs.job import FINISHED, Acked, Handout, JobStatus, QueueId
from jobgate.rules.times import NEVER
from jobgate.wire.fields import State

CountKey = tuple[str, str, str, int, State]  # tenant, queue, type, version, state
_count_key = attrgetter("tenant", "queue", "type", "version", "state")
_queue_and_kind = attrgetter("queue", "type", "version")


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
    expired: int = 0
    group_delays: int = 0
    checkpoints: int = 0
    signals: int = 0
    log_lines: int = 0
    waits: list[int] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)
    # For each failed attempt, the error's code, the job's id, and whether it will be tried again in this queue.
    failures: list[tuple[str, str, bool]] = field(default_factory=list)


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
    # Steps in which a job has finished, and by slot how many such finishes the resolver has dealt with.
    steps_to_decide: set[StepId] = field(default_factory=set)
    finishes_seen: dict[tuple[StepId, int], int] = field(default_factory=dict)
    next_workflow_due: int = NEVER
    workflows_ended: Counter[tuple[str, str]] = field(default_factory=Counter)  # by tenant and state

    def leave(self, jobs: Sequence[JobStatus]) -> None:
        """Takes jobs out of the counts, as they stood before a write."""
        self.left.update(map(_count_key, jobs))
        for job in jobs:
            if job.workflow_id:
                self._count_member(job.tenant, job, job.state, -1)

    def enter(self, jobs: Sequence[JobStatus]) -> None:
        """Puts jobs into the counts as they stand after a write, and notes when and where to look for them."""
        self.entered.update(map(_count_key, jobs))
        landed = self.landed
        for job in jobs:
            if job.workflow_id:
                self._count_member(job.tenant, job, job.state, 1)
            if job.due_at is not None and job.due_at < self.next_due:
                self.next_due = job.due_at
            if job.state == "ready":
                place = job.tenant, job.queue, job.neg_priority
                if job.run_at < landed.get(place, NEVER):
                    landed[place] = job.run_at

    def move(self, tenant: str, jobs: Sequence[Handout | Acked], origin: State, state: State) -> None:
        """Counts a set of jobs that went from one state to another."""
        for (queue, name, version), count in Counter(map(_queue_and_kind, jobs)).items():
            self.left[tenant, queue, name, version, origin] += count
            self.entered[tenant, queue, name, version, state] += count
        for job in jobs:
            if job.workflow_id:
                self._count_member(tenant, job, origin, -1)
                self._count_member(tenant, job, state, 1)

    def delete(self, tenant: str, jobs: Sequence[JobStatus | Acked]) -> None:
        """A deleted job stays in its step's counts as it ended."""
        self.left.update((tenant, job.queue, job.type, job.version, job.state) for job in jobs)

    def _count_member(self, tenant: str, job: JobStatus | Handout | Acked, state: State, more: int) -> None:
        step = StepId(tenant, job.workflow_id or "", job.step or "")
        self.step_moves[step, state] += more
        if more > 0 and state in FINISHED:
            self.steps_to_decide.add(step)
