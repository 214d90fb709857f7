"""A job as it is stored, and the words for its states."""

from hashlib import sha256
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from jobgate.wire.fields import State
from jobgate.wire.history import EntryKind

STATES: tuple[State, ...] = get_args(State)
WAITING: frozenset[State] = frozenset({"delayed", "ready", "blocked"})
UNFINISHED: frozenset[State] = WAITING | {"reserved"}
FINISHED: frozenset[State] = frozenset({"succeeded", "failed", "cancelled"})
OUTSTANDING: frozenset[State] = UNFINISHED | {"failed"}  # may still run, if need be after an operator's retry

QueueId = tuple[str, str]  # tenant, queue
JobKind = tuple[str, int]  # type, version
StoredKind = EntryKind | Literal["error"]  # an `attempt_failed` is stored as `error`


class Entry(NamedTuple):
    """One thing that a job has gathered on its way, such as an error. It is a row of `entries`."""

    number: int
    kind: StoredKind
    at: int
    attempt: int
    name: str = ""  # such as an error's code or a line's level
    content: str | None = None  # the user's own text, which a sensitive job does not keep; JSON for an error
    details: str | None = None  # JSON with the entry's other fields
    ordinal: int | None = None  # its place among the job's log lines, or among the other entries of its history
    error_number: int | None = None  # its place among the job's errors, for as long as `errors` lists it


ReportKind = Literal[
    "replaced",
    "attempt_failed",
    "retry_scheduled",
    "dead_lettered",
    "expired",
    "unskipped",
    "concealed",
    "started_over",
    "failed",
    "cancelled",
]


class Report(NamedTuple):
    """What a transition did to a job, and in which queue and attempt. store/jobs/consequences.py acts on it."""

    kind: ReportKind
    queue: str
    attempt: int
    ran_for: int | None = None  # of an attempt that its worker ended


class JobStatus(Struct, gc=False):
    """The columns that say where a job stands, which is all that counts and groups need of it."""

    id: str
    tenant: str
    queue: str
    type: str
    version: int
    state: State
    # Negated, so that one ascending index gives the order of hand-out on every engine.
    neg_priority: int
    run_at: int
    # Raised by every write. A change of a job that was read without a lock is conditional on it.
    revision: int
    expires_at: int | None
    # When the clock next changes this job: the end of its lease or its delay, its expiry, or its group's turn.
    due_at: int | None
    group_key: str | None
    # Its place in its group's line, for as long as it is a member (rules/jobs/groups.py).
    group_position: int | None
    workflow_id: str | None
    step: str | None


class Job(JobStatus, gc=False):
    """One row of `jobs`. Times are microseconds on the database's clock."""

    created_at: int
    payload_size: int
    max_attempts: int | None
    traceparent: str | None
    sensitive: bool
    # JSON text, loaded only where it is needed. None means "not loaded" or "never set", and is never written back.
    payload: str | None = None
    metadata: str | None = None
    progress: str | None = None
    result: str | None = None
    attempt: int = 0
    finished_at: int | None = None
    # The token outlives the lease. With `lease_ended_by`, it decides what a late or repeated call may do.
    lease_token: str | None = None
    lease_ended_by: str | None = None
    lease_length: int | None = None
    leased_at: int | None = None
    worker_id: str | None = None
    worker_instance: str | None = None
    cancel_requested: bool = False
    unique_key: str | None = None
    unique_while: str | None = None
    # How long after `created_at` the key is held whatever becomes of the job (store/jobs/held_keys.py).
    unique_for: int | None = None
    # Set while the job holds its unique key. A unique index on it is what makes the key unique.
    unique_lock: str | None = None
    error_code: str | None = None
    # The first line of its last error, if that was plain text and the job is not sensitive (rules/jobs/causes.py).
    error_line: str | None = None
    # The number of its last entry. A job that has none never touches that table.
    last_entry: int | None = None
    # How many of its entries were errors, and how many log lines. The second is None until its history is stored.
    error_count: int | None = None
    log_lines: int | None = None
    # The highest `n` that its last lease has logged, or None until that lease's `started` is stored.
    lease_lines: int | None = None
    # The lines that never arrived, to judge by the gaps in `n`.
    lines_missed: int | None = None
    # How many of its entries were checkpoints or signals, and of those that it still has, the count of checkpoints
    # and the bytes of all (rules/jobs/durable.py).
    saves: int | None = None
    checkpoint_count: int | None = None
    saved_size: int | None = None
    # The signal that ends its delay. It means nothing unless the job is delayed or blocked.
    waiting_for: str | None = None
    # Set by the second hand-out. Until then `leased_at` says it, and most jobs never need both.
    first_leased_at: int | None = None
    # The queue in which the job failed for good, for as long as it is in that queue's dead-letter queue.
    dead_letter_source: str | None = None
    # The job's own time limit, and the moment at which its last hand-out reaches the limit that was in force.
    timeout: int | None = None
    times_out_at: int | None = None
    # How long after `created_at` a repeat that replaces the job may put its `run_at`.
    max_delay: int | None = None
    # Set only to `replace`, and kept so that an export can say how the job was sent.
    on_duplicate: str | None = None
    # Set until the job has started with its step: how long after that it is to run.
    step_delay: int | None = None
    # The `expires_at` that a dead letter had, and gets back when it leaves the dead-letter queue.
    first_expires_at: int | None = None
    # The units that each hand-out takes from a shared rate, if more than one.
    cost: int | None = None
    # Not columns: what has been done to the job since it was last written.
    reports: tuple[Report, ...] = ()
    new_entries: tuple[Entry, ...] = ()

    def report(self, kind: ReportKind, ran_for: int | None = None) -> None:
        self.reports += (Report(kind, self.queue, self.attempt, ran_for),)


COLUMNS = Job.__struct_fields__[: Job.__struct_fields__.index("reports")]
DOCUMENTS = ("payload", "metadata", "progress", "result")


class Handout(Struct, gc=False):
    """What a reserve reads of a job, with the attempt that it starts, and then the lease that the job gets."""

    id: str
    queue: str
    type: str
    version: int
    neg_priority: int
    run_at: int
    created_at: int
    attempt: int
    max_attempts: int | None
    timeout: int | None
    group_key: str | None
    workflow_id: str | None
    step: str | None
    traceparent: str | None
    first_leased_at: int | None
    dead_letter_source: str | None
    cost: int | None
    payload_size: int
    metadata: str | None
    payload: str | None
    saved_size: int | None
    lease_token: str = ""
    leased_at: int = 0
    due_at: int = 0
    times_out_at: int | None = None
    saved: dict[str, dict[str, str]] | None = None  # the values of its checkpoints and signals, by kind and name
    has_own_rate: bool = False  # whether its group has


class Acked(Struct, gc=False):
    """What an ack reads of its job."""

    id: str
    queue: str
    type: str
    version: int
    leased_at: int
    worker_id: str
    worker_instance: str
    group_key: str | None
    workflow_id: str | None
    step: str | None
    last_entry: int | None
    sensitive: bool

    @property
    def state(self) -> State:
        return "succeeded"


def digest(*parts: object) -> str:
    """A short fixed-length stand-in for values that are too long to index."""
    return sha256("\x00".join(map(str, parts)).encode()).hexdigest()[:40]


def unique_lock(tenant: str, queue: str, key: str) -> str:
    return digest(tenant, queue, key)
