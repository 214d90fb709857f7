"""What a transaction did, gathered so that others can be told once it has committed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from jobgate.rules.job import QueueId
from jobgate.rules.times import NEVER
from jobgate.wire.fields import State

Tally = tuple[str, str, str, int, State]  # tenant, queue, type, version, state


@dataclass(slots=True)
class Activity:
    """What happened in one queue. `waits` and `runs` hold one time in microseconds per hand-out and per attempt."""

    enqueued: int = 0
    succeeded: int = 0
    retried: int = 0
    failed: int = 0
    cancelled: int = 0
    waits: list[int] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Effects:
    entered: Counter[Tally] = field(default_factory=Counter)
    left: Counter[Tally] = field(default_factory=Counter)
    # The earliest run_at of the jobs that became ready, by tenant, queue and neg_priority.
    landed: dict[tuple[str, str, int], int] = field(default_factory=dict)
    activity: defaultdict[QueueId, Activity] = field(default_factory=lambda: defaultdict(Activity))
    next_due: int = NEVER
    tenants_with_events: set[str] = field(default_factory=set)
    catalog_changed: bool = False
