"""What a run records. Times are seconds on the host's clock, which the database shares."""

from typing import Any, Literal

from msgspec import Struct

# `unknown` is a lost reply or a 503: the call may have taken effect. `unexpected` is any reply outside the contract.
# `unconfirmed` is a late delete in SQS's protocol, which succeeds whether or not it takes effect.
Outcome = Literal["accepted", "refused", "unknown", "unconfirmed", "unexpected"]
BACK_OFF_SECONDS = 0.4


class Call(Struct, tag=True, kw_only=True):
    started: float
    ended: float
    outcome: Outcome = "accepted"
    detail: str = ""


class Sent(Struct):
    name: str  # the job's payload, unique in the run
    queue: str
    group: str | None = None
    key: str | None = None  # the unique key of a job that is sent to replace
    cost: int = 1


class Enqueue(Call):
    """A group has one producer, which resends until it is answered, so the order sent is the order of arrival."""

    jobs: list[Sent]
    ids: list[str] = []


class Move(Call):
    """It takes the jobs that were sent to the inbox on to the queue in which they are expected."""

    affected: int = 0


class Lease(Struct):
    id: str
    name: str
    queue: str
    token: str
    attempt: int
    seconds: float
    expires: float


class Reserve(Call):
    leases: list[Lease] = []
    in_batches: bool = False  # an ordered group may give it several jobs, in order


class Settle(Call):
    """One item of a call. `give_up` is a permanent failure, and `back_off` a failure that delays the job's group."""

    verb: Literal["ack", "fail", "give_up", "back_off", "release", "extend"]
    token: str
    expires: float = 0  # of an accepted extension
    has_log: bool = False


class Fault(Struct):
    name: str
    started: float
    ended: float


class Limits(Struct):
    concurrency: int | None = None
    group_concurrency: int | None = None
    rate_limit: dict[str, float] | None = None
    group_rate_limit: dict[str, float] | None = None
    group_ready: int | None = None
    group_running: int | None = None
    timeout_seconds: float | None = None
    limits: list[str] = []


class History(Struct):
    calls: list[Enqueue | Move | Reserve | Settle]
    limits: dict[str, Limits]
    faults: list[Fault]
    # After the drain: each row's queue and state by its id, and the counts by queue and state that each gateway gives.
    stored: dict[str, tuple[str, str]]
    counts: list[dict[str, dict[str, int]]]
    workflows: Any = None  # a WorkflowHistory, which workflows.py records and checks
    own_limits: dict[tuple[str, str], Limits] = {}  # by queue and group
    durable: Any = None  # a DurableHistory, of durable.py
    timed: Any = None  # a TimedHistory, of timed.py
    logged: list[str] | None = None  # the messages of all stored log lines
    orphans: list[str] = []  # the ids of deleted jobs that still have entries
    shared_limits: dict[str, dict[str, Any]] = {}  # each as it was put

    def limit_of(self, group, name):
        return getattr(self.own_limits.get(group, Limits()), name) or getattr(self.limits[group[0]], name)


def log_line(verb, token):
    """What a worker logs with a settlement. A lease has at most one extension, and then its end."""
    return {"n": 1 if verb == "extend" else 2, "message": f"{verb} {token}"}
