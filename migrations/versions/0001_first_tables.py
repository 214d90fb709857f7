"""The first tables. The column types are spelled out here, so that this file never changes with the code."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql, postgresql

revision = "0001"
down_revision = None

LOCK_ROWS = 16384
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql").with_variant(mysql.VARBINARY(1020), "mysql")
DOCUMENT = sa.Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), "mysql")
METADATA = DOCUMENT.with_variant(postgresql.JSON(), "postgresql")


def _name(length: int) -> Any:
    return (
        sa.String(length)
        .with_variant(sa.Text(collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, charset="ascii", collation="ascii_bin"), "mysql")
    )


def _key(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, primary_key=True, autoincrement=False)


def _required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def _index(name: str, columns: str, where: str | None = None, unique: bool = False) -> sa.Index:
    partial = None if where is None else sa.text(where)
    return sa.Index(f"jobgate_{name}", *columns.split(), unique=unique, postgresql_where=partial, sqlite_where=partial)


def _table(name: str, *parts: Any) -> None:
    """MySQL commits each table by itself, so a run that was cut short must be able to go on."""
    table = sa.Table(f"jobgate_{name}", sa.MetaData(), *parts, mysql_engine="InnoDB")
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)


def upgrade() -> None:
    _table(
        "jobs",
        _key("id", _name(40)),
        _required("tenant", _name(128)),
        _required("queue", _name(128)),
        _required("type", _name(200)),
        _required("version", sa.Integer),
        _required("state", _name(16)),
        _required("neg_priority", sa.SmallInteger),
        _required("created_at", sa.BigInteger),
        _required("run_at", sa.BigInteger),
        _required("payload_size", sa.Integer),
        sa.Column("max_attempts", sa.Integer),
        sa.Column("traceparent", _name(55)),
        _required("sensitive", sa.Boolean),
        _required("revision", sa.BigInteger),
        _required("attempt", sa.Integer),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("finished_at", sa.BigInteger),
        sa.Column("lease_token", _name(40)),
        sa.Column("lease_ended_by", _name(16)),
        sa.Column("lease_length", sa.BigInteger),
        sa.Column("leased_at", sa.BigInteger),
        sa.Column("worker_id", KEY),
        sa.Column("worker_instance", KEY),
        _required("cancel_requested", sa.Boolean),
        sa.Column("unique_key", KEY),
        sa.Column("unique_while", _name(16)),
        sa.Column("unique_lock", _name(40)),
        sa.Column("group_key", KEY),
        sa.Column("group_position", sa.BigInteger),
        sa.Column("error_code", KEY),
        sa.Column("payload", DOCUMENT),
        sa.Column("metadata", METADATA),
        sa.Column("errors", DOCUMENT),
        sa.Column("progress", DOCUMENT),
        sa.Column("result", DOCUMENT),
        _index("jobs_due", "state due_at", "due_at IS NOT NULL"),
        _index("jobs_finished", "tenant queue state finished_at", "finished_at IS NOT NULL"),
        _index("jobs_group", "tenant queue group_key group_position", "group_position IS NOT NULL"),
        _index("jobs_ready", "tenant queue state neg_priority run_at id", "state = 'ready' AND attempt >= 0"),
        _index(
            "jobs_ready_by_type",
            "tenant queue type version state neg_priority run_at id",
            "state = 'ready' AND revision >= 0",
        ),
        _index(
            "jobs_set_aside",
            "tenant state id",
            "state = 'delayed' OR state = 'blocked' OR state = 'failed' OR state = 'cancelled'",
        ),
        _index("jobs_unique", "unique_lock", "unique_lock IS NOT NULL", unique=True),
    )
    _table(
        "tallies",
        _key("tenant", _name(128)),
        _key("queue", _name(128)),
        _key("type", _name(200)),
        _key("version", sa.Integer),
        _key("slot", sa.SmallInteger),
        _required("delayed", sa.BigInteger),
        _required("ready", sa.BigInteger),
        _required("blocked", sa.BigInteger),
        _required("reserved", sa.BigInteger),
        _required("succeeded", sa.BigInteger),
        _required("failed", sa.BigInteger),
        _required("cancelled", sa.BigInteger),
    )
    _table(
        "catalog",
        _key("tenant", _name(128)),
        _key("kind", _name(16)),
        _key("name", _name(200)),
        _required("revision", sa.BigInteger),
        sa.Column("document", DOCUMENT),
        _index("catalog_by_revision", "revision"),
    )
    _table("catalog_revision", _key("id", sa.SmallInteger), _required("revision", sa.BigInteger))
    _table("locks", _key("id", sa.Integer))
    _table(
        "idempotency",
        _key("tenant", _name(128)),
        _key("key_digest", _name(40)),
        _required("as_sent", _name(40)),
        _required("as_routed", _name(40)),
        _required("jobs", DOCUMENT),
        _required("expires_at", sa.BigInteger),
        _index("idempotency_by_expiry", "expires_at"),
    )
    _table(
        "handouts",
        _key("tenant", _name(128)),
        _key("queue", _name(128)),
        _key("at", sa.BigInteger),
        _required("jobs", sa.Integer),
        _required("total", sa.BigInteger),
    )
    _table(
        "workers",
        _key("tenant", _name(128)),
        _key("signature", _name(40)),
        _required("worker_id", KEY),
        _required("instance", KEY),
        _required("named", sa.Boolean),
        _required("interests", DOCUMENT),
        _required("first_seen_at", sa.BigInteger),
        _required("called_at", sa.BigInteger),
        _required("polled_at", sa.BigInteger),
        _required("seen_at", sa.BigInteger),
        _required("gone_at", sa.BigInteger),
        _index("workers_by_id", "tenant worker_id"),
        _index("workers_by_time", "seen_at"),
    )
    _table(
        "events",
        _key("tenant", _name(128)),
        _key("position", sa.BigInteger),
        _required("kind", _name(40)),
        _required("at", sa.BigInteger),
        sa.Column("queue", _name(128)),
        _required("details", DOCUMENT),
        _index("events_by_time", "at"),
    )
    _table("event_counters", _key("tenant", _name(128)), _required("position", sa.BigInteger))
    _table(
        "schedules",
        _key("tenant", _name(128)),
        _key("name", _name(128)),
        _required("cron", KEY),
        _required("timezone", KEY),
        _required("missed", _name(16)),
        _required("job", DOCUMENT),
        _required("revision", sa.BigInteger),
        sa.Column("next_run_at", sa.BigInteger),
        sa.Column("last_run_at", sa.BigInteger),
        _required("paused", sa.Boolean),
        _index("schedules_by_time", "next_run_at"),
    )
    _table(
        "stats",
        _key("tenant", _name(128)),
        _key("queue", _name(128)),
        _key("minute", sa.BigInteger),
        _required("enqueued", sa.BigInteger),
        _required("succeeded", sa.BigInteger),
        _required("retried", sa.BigInteger),
        _required("failed", sa.BigInteger),
        _required("wait_count", sa.BigInteger),
        _required("wait_total", sa.BigInteger),
        _required("run_count", sa.BigInteger),
        _required("run_total", sa.BigInteger),
        _required("wait_max", sa.BigInteger),
        _required("run_max", sa.BigInteger),
        _index("stats_by_time", "minute"),
    )
    _table(
        "marks",
        _key("kind", _name(16)),
        _key("tenant", _name(128)),
        _key("name", _name(200)),
        _required("until", sa.BigInteger),
        _required("value", DOCUMENT),
    )

    for name in ("jobgate_catalog_revision", "jobgate_locks"):
        op.execute(sa.table(name).delete())
    op.execute("INSERT INTO jobgate_catalog_revision (id, revision) VALUES (1, 0)")
    if op.get_bind().dialect.name != "sqlite":  # SQLite has one writer, and locks no rows
        op.execute("INSERT INTO jobgate_locks (id) VALUES " + ",".join(f"({n})" for n in range(LOCK_ROWS)))
    if op.get_bind().dialect.name == "postgresql":
        # By default a vacuum waits for a fifth of the table to be dead, and finished jobs make the table large.
        op.execute(
            "ALTER TABLE jobgate_jobs SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 20000, "
            "autovacuum_vacuum_cost_limit = 1000)"
        )
        # Room on each page, so that a counter's next version stays beside it and needs no index entry.
        op.execute("ALTER TABLE jobgate_tallies SET (fillfactor = 30)")
