"""The tables. A change here needs a migration; a test holds the two together."""

from typing import Any
from zlib import crc32

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Index, Integer, MetaData, SmallInteger, Table, text

from jobgate.rules.jobs.job import STATES
from jobgate.store.schema.columns import Micros, Query, document_type, key_type, metadata_type, name_type

FORMAT = "0005"  # the newest migration. A gateway writes only to a database that is in its own format.
metadata = MetaData()


def _table(name: str, *parts: Any) -> Table:
    return Table(f"jobgate_{name}", metadata, *parts, mysql_engine="InnoDB")


def _key(name: str, type_: Any) -> Column[Any]:
    return Column(name, type_, primary_key=True, autoincrement=False)


def _required(name: str, type_: Any) -> Column[Any]:
    return Column(name, type_, nullable=False)


def _partial(name: str, where: str, *columns: Any, unique: bool = False) -> Index:
    """MySQL has no partial indexes, so the columns alone must also lead a query straight to its rows."""
    return Index(f"jobgate_{name}", *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def _hashed(name: str, where: str, plain: tuple[str, ...], hashed: str, order: tuple[str, ...]) -> list[Index]:
    """On PostgreSQL one number stands for the leading columns. See `columns.all_equal`."""
    indexes = [_partial(name, where, *plain, *order), _partial(f"{name}_hashed", where, text(hashed), *order)]
    indexes[0].info["engines"], indexes[1].info["engines"] = ("sqlite", "mysql"), ("postgresql",)
    return indexes


_QUEUE_HASH = "hashtextextended(queue, hashtextextended(tenant, 0::bigint))"
NAME, TYPE, WORD, DIGEST = name_type(128), name_type(200), name_type(16), name_type(40)
# The jobs that their groups hold back. On MySQL `jobs_ready` has every state, and serves for these too.
_HELD = _partial(
    "jobs_held", "state = 'blocked' AND step_delay IS NULL", "tenant", "queue", "neg_priority", "run_at", "id"
)
_HELD.info["engines"] = ("sqlite", "postgresql")

# rules/jobs/job.py explains the columns. On PostgreSQL the table's pages are filled to 50% and the key's to 30%, which
# leaves room beside a job for the versions that its hand-out and its ack write.
jobs = _table(
    "jobs",
    _key("id", DIGEST),
    _required("tenant", NAME),
    _required("queue", NAME),
    _required("type", TYPE),
    _required("version", Integer),
    _required("state", WORD),
    _required("neg_priority", SmallInteger),
    _required("created_at", Micros),
    _required("run_at", Micros),
    _required("payload_size", Integer),
    Column("max_attempts", Integer),
    Column("traceparent", name_type(55)),
    _required("sensitive", Boolean),
    _required("revision", BigInteger),
    _required("attempt", Integer),
    Column("expires_at", Micros),
    Column("due_at", Micros),
    Column("finished_at", Micros),
    Column("lease_token", DIGEST),
    Column("lease_ended_by", WORD),
    Column("lease_length", Micros),
    Column("leased_at", Micros),
    Column("worker_id", key_type()),
    Column("worker_instance", key_type()),
    _required("cancel_requested", Boolean),
    Column("unique_key", key_type()),
    Column("unique_while", WORD),
    Column("unique_for", Micros),
    Column("unique_lock", DIGEST),
    Column("group_key", key_type()),
    Column("group_position", BigInteger),
    Column("error_code", key_type()),
    Column("timeout", Micros),
    Column("times_out_at", Micros),
    Column("max_delay", Micros),
    Column("on_duplicate", WORD),
    Column("payload", document_type()),
    Column("metadata", metadata_type()),
    Column("progress", document_type()),
    Column("result", document_type()),
    Column("first_leased_at", Micros),
    Column("dead_letter_source", NAME),
    Column("workflow_id", DIGEST),
    Column("step", NAME),
    Column("step_delay", Micros),
    Column("last_entry", Integer),
    Column("first_expires_at", Micros),
    Column("error_line", key_type()),
    Column("cost", Integer),
    Column("error_count", Integer),
    Column("log_lines", Integer),
    Column("lease_lines", Integer),
    Column("lines_missed", BigInteger),
    *(Column(name, Integer) for name in ("saves", "checkpoint_count", "saved_size")),
    Column("waiting_for", key_type()),
    CheckConstraint(
        "CASE WHEN state IN ('succeeded', 'failed', 'cancelled') "
        "THEN finished_at IS NOT NULL AND due_at IS NULL AND unique_lock IS NULL AND group_position IS NULL "
        "WHEN state = 'reserved' THEN finished_at IS NULL AND due_at IS NOT NULL AND lease_token IS NOT NULL "
        "ELSE finished_at IS NULL AND (state <> 'delayed' OR due_at IS NOT NULL) END",
        name="jobgate_jobs_state",
    ),
    # `attempt >= 0` and `revision >= 0` are always true. Each kind of reserve states only its own, so that no planner,
    # whatever its statistics, can serve it from the other's index.
    *_hashed(
        "jobs_ready",
        "state = 'ready' AND attempt >= 0",
        plain=("tenant", "queue", "state"),
        hashed=_QUEUE_HASH,
        order=("neg_priority", "run_at", "id"),
    ),
    *_hashed(
        "jobs_ready_by_type",
        "state = 'ready' AND revision >= 0",
        plain=("tenant", "queue", "type", "version", "state"),
        hashed=f"hashtextextended(type, {_QUEUE_HASH} # version::bigint)",
        order=("neg_priority", "run_at", "id"),
    ),
    # For pruning, which leaves a workflow's members alone.
    *_hashed(
        "jobs_finished",
        "finished_at IS NOT NULL AND workflow_id IS NULL",
        plain=("tenant", "queue", "state", "workflow_id"),
        hashed=f"hashtextextended(state, {_QUEUE_HASH})",
        order=("finished_at",),
    ),
    _HELD,
    _partial("jobs_due", "due_at IS NOT NULL", "state", "due_at"),
    _partial(
        "jobs_set_aside",
        "state = 'delayed' OR state = 'blocked' OR state = 'failed' OR state = 'cancelled'",
        *("tenant", "state", "id"),
    ),
    # Without the state, or on MySQL every job's hand-out and ack would have to write to it.
    _partial("jobs_workflow", "workflow_id IS NOT NULL", "tenant", "workflow_id", "step", "id"),
    _partial("jobs_group", "group_position IS NOT NULL", "tenant", "queue", "group_key", "group_position"),
    _partial("jobs_unique", "unique_lock IS NOT NULL", "unique_lock", unique=True),
)


def by_index(query: Query, index: str) -> Query:
    """MySQL's optimiser is told which index to use; on PostgreSQL the planner's settings do that."""
    return query.with_hint(jobs, f"FORCE INDEX ({index if index == 'PRIMARY' else 'jobgate_jobs_' + index})", "mysql")


# What jobs gather, such as their histories (`Entry` in rules/jobs/job.py). A job's entries are deleted with it.
# With the tenant first in the key, PostgreSQL might read all of a tenant's entries to find those of a few jobs.
entries = _table(
    "entries",
    _key("job_id", DIGEST),
    _key("tenant", NAME),
    _key("number", Integer),
    _required("kind", WORD),
    _required("at", Micros),
    _required("attempt", Integer),
    _required("name", key_type()),
    Column("content", document_type()),
    Column("details", document_type()),
    Column("ordinal", Integer),
    Column("error_number", Integer),
    _partial("entries_saved", "ordinal IS NULL", "job_id", "tenant", "ordinal", "kind", "name"),
)

# How many jobs are in each state, kept in the transactions that change them. A count is the sum over its slots;
# concurrent transactions take different slots so as not to wait for each other. The rows with the empty `queue` are
# queues' totals; see store/records/counts.py.
tallies = _table(
    "tallies",
    _key("tenant", NAME),
    _key("queue", NAME),
    _key("type", TYPE),
    _key("version", Integer),
    _key("slot", SmallInteger),
    *(_required(state, BigInteger) for state in STATES),
)

# rules/workflows/workflow.py explains the columns.
workflows = _table(
    "workflows",
    _key("tenant", NAME),
    _key("id", DIGEST),
    Column("name", key_type()),
    _required("state", WORD),
    Column("metadata", document_type()),
    _required("created_at", Micros),
    Column("finished_at", Micros),
    _required("keep_for", Micros),
    Column("due_at", Micros),
    _required("queues", document_type()),
    _required("steps", document_type()),
    Column("key_queues", document_type()),
    Index("jobgate_workflows_by_state", "state", "tenant", "id"),
    _partial("workflows_by_name", "name IS NOT NULL", "name", "tenant", "id"),
    _partial("workflows_due", "due_at IS NOT NULL", "due_at"),
)

# See store/records/step_counts.py.
step_counts = _table(
    "step_counts",
    _key("tenant", NAME),
    _key("workflow_id", DIGEST),
    _key("step", NAME),
    _key("slot", SmallInteger),
    *(_required(name, BigInteger) for name in (*STATES, "unseen")),
    _partial("step_counts_unseen", "unseen > 0", "unseen"),
)

# Queues, types, producers and keys, each a JSON document of rules/catalog.py. A deleted entry stays with no
# document, so that other gateways learn of it by reading what is newer than their revision. Later it is pruned.
catalog = _table(
    "catalog",
    _key("tenant", NAME),
    _key("kind", WORD),
    _key("name", TYPE),
    _required("revision", BigInteger),
    Column("document", document_type()),
    Index("jobgate_catalog_by_revision", "revision"),
)
# One row, which every write reads: the catalog's revision, and the format that the database is in or is going to.
revision = _table("revision", _key("id", SmallInteger), _required("revision", BigInteger), _required("format", WORD))

# Fixed rows for store/records/locks.py to lock. Only MySQL has those of the catalogs, which hold a `revision`.
locks = _table("locks", _key("id", Integer), Column("revision", BigInteger))
QUEUE_LOCKS, DUTY_LOCKS, CATALOG_LOCKS = range(64, 16384), range(16384, 17408), range(17408, 21504)


def lock_row(rows: range, *name: str) -> int:
    return rows[crc32("/".join(name).encode()) % len(rows)]


idempotency = _table(
    "idempotency",
    _key("tenant", NAME),
    _key("key_digest", DIGEST),
    _required("as_sent", DIGEST),
    _required("as_routed", DIGEST),
    _required("jobs", document_type()),
    _required("expires_at", Micros),
    Index("jobgate_idempotency_by_expiry", "expires_at"),
)

# `Group` in rules/jobs/groups.py explains the columns. A row expires once it has no job, setting, window or
# delay left. `status` is `active` or `paused` while the group has jobs.
groups = _table(
    "groups",
    _key("tenant", NAME),
    _key("queue", NAME),
    _key("name", key_type()),
    *(_required(name, BigInteger) for name in ("delayed", "ready", "blocked", "reserved")),
    *(_required(name, BigInteger) for name in ("last_position", "blocked_from", "admitted_to", "delayed_until")),
    _required("handouts", document_type()),
    Column("expires_at", Micros),
    Column("sleeping", BigInteger, nullable=False, server_default="0"),
    Column("own", name_type(255)),
    Column("status", WORD),
    _partial("groups_by_expiry", "expires_at IS NOT NULL", "expires_at"),
    _partial("groups_by_status", "status IS NOT NULL", "tenant", "queue", "status"),
)

workers = _table(
    "workers",
    _key("tenant", NAME),
    _key("signature", DIGEST),
    _required("worker_id", key_type()),
    _required("instance", key_type()),
    _required("named", Boolean),
    _required("interests", document_type()),
    *(_required(name, Micros) for name in ("first_seen_at", "called_at", "polled_at", "seen_at", "gone_at")),
    Index("jobgate_workers_by_id", "tenant", "worker_id"),
    Index("jobgate_workers_by_time", "seen_at"),
)

events = _table(
    "events",
    _key("tenant", NAME),
    _key("position", BigInteger),
    _required("kind", name_type(40)),
    _required("at", Micros),
    Column("queue", NAME),
    _required("details", document_type()),
    Index("jobgate_events_by_time", "at"),
)
event_counters = _table("event_counters", _key("tenant", NAME), _required("position", BigInteger))

schedules = _table(
    "schedules",
    _key("tenant", NAME),
    _key("name", NAME),
    _required("cron", key_type()),
    _required("timezone", key_type()),
    _required("missed", WORD),
    _required("job", document_type()),
    _required("revision", BigInteger),
    Column("next_run_at", Micros),
    Column("last_run_at", Micros),
    _required("paused", Boolean),
    Column("planned_at", Micros),
    Column("last_error", document_type()),
    _required("changed_at", Micros),
    # Copied from `job`, so that an overview need not read that.
    _required("job_type", TYPE),
    _required("job_version", Integer),
    Column("job_queue", NAME),
    Index("jobgate_schedules_by_time", "next_run_at"),
    Index("jobgate_schedules_by_planning", "planned_at"),
)

STAT_SUMS = ("enqueued", "succeeded", "retried", "failed", "wait_count", "wait_total", "run_count", "run_total")
STAT_PEAKS = ("wait_max", "run_max")
stats = _table(
    "stats",
    _key("tenant", NAME),
    _key("queue", NAME),
    _key("minute", Micros),
    *(_required(name, BigInteger) for name in (*STAT_SUMS, *STAT_PEAKS)),
    Index("jobgate_stats_by_time", "minute"),
)

# Memos, which gateways leave for each other: an alert already raised, a backfill that is not finished.
memos = _table(
    "memos",
    _key("kind", WORD),
    _key("tenant", NAME),
    _key("name", TYPE),
    _required("until", Micros),
    _required("value", document_type()),
)
