"""Adds what the symptoms, a job's history and the further limits need.

MySQL commits each change of a table by itself, so every step looks at whether an interrupted run has made it.
"""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0005"
down_revision = "0004"

_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql").with_variant(mysql.VARBINARY(1020), "mysql")


def upgrade() -> None:
    _error_lines()
    _held_jobs()
    _held_keys()
    _costs()
    _group_settings()
    _count_sleeping_jobs()
    _history()
    _durable_jobs()


def _has_column(table: str, name: str) -> bool:
    return any(column["name"] == name for column in sa.inspect(op.get_bind()).get_columns(f"jobgate_{table}"))


def _error_lines() -> None:
    """A job whose last error was plain text gets that error's first line, unless it has succeeded since."""
    if not _has_column("jobs", "error_line"):
        op.add_column("jobgate_jobs", sa.Column("error_line", _KEY))
    following = sa.text(
        "SELECT j.id, j.tenant, e.content FROM jobgate_jobs j JOIN jobgate_entries e "
        "ON e.tenant = j.tenant AND e.job_id = j.id AND e.number = j.last_entry "
        "WHERE j.id > :after AND j.error_code = 'error' AND j.state <> 'succeeded' AND e.content IS NOT NULL "
        "ORDER BY j.id LIMIT 500"
    )
    write = sa.text("UPDATE jobgate_jobs SET error_line = :line WHERE tenant = :tenant AND id = :id")
    bind, after = op.get_bind(), ""
    while found := bind.execute(following, {"after": after}).all():
        bind.execute(write, [{"id": row.id, "tenant": row.tenant, "line": _first_line(row.content)} for row in found])
        after = found[-1].id


def _first_line(content: str) -> str | None:
    line = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", json.loads(content)["message"].lstrip().partition("\n")[0])
    return line.encode()[:200].decode(errors="ignore").strip() or None


def _held_jobs() -> None:
    if op.get_bind().dialect.name != "mysql":
        op.execute(
            "CREATE INDEX IF NOT EXISTS jobgate_jobs_held ON jobgate_jobs (tenant, queue, neg_priority, run_at, id) "
            "WHERE state = 'blocked' AND step_delay IS NULL"
        )


def _history() -> None:
    """Until now every entry was an error, and a job kept only those that its `errors` lists."""
    details = sa.Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), "mysql")
    added: dict[str, dict[str, sa.types.TypeEngine[Any]]] = {
        "jobs": {
            **{name: sa.Integer() for name in ("error_count", "log_lines", "lease_lines")},
            "lines_missed": sa.BigInteger(),
        },
        "entries": {"details": details, "ordinal": sa.Integer(), "error_number": sa.Integer()},
    }
    for table, columns in added.items():
        for name, kind in columns.items():
            if not _has_column(table, name):
                op.add_column(f"jobgate_{table}", sa.Column(name, kind))
    op.execute(
        "UPDATE jobgate_entries SET ordinal = number, error_number = number WHERE ordinal IS NULL AND kind = 'error'"
    )
    op.execute("UPDATE jobgate_jobs SET error_count = last_entry WHERE last_entry IS NOT NULL AND log_lines IS NULL")


def _durable_jobs() -> None:
    for name in ("saves", "checkpoint_count", "saved_size", "waiting_for"):
        if not _has_column("jobs", name):
            op.add_column("jobgate_jobs", sa.Column(name, _KEY if name == "waiting_for" else sa.Integer()))
    index, is_saved = "jobgate_entries_saved", sa.text("ordinal IS NULL")
    if not sa.inspect(op.get_bind()).has_index("jobgate_entries", index):
        columns = ["job_id", "tenant", "ordinal", "kind", "name"]
        op.create_index(index, "jobgate_entries", columns, postgresql_where=is_saved, sqlite_where=is_saved)


def _group_settings() -> None:
    def ascii_text(length: int) -> sa.types.TypeEngine[str]:
        on_mysql = mysql.VARCHAR(length, charset="ascii", collation="ascii_bin")
        return sa.String(length).with_variant(sa.Text(collation="C"), "postgresql").with_variant(on_mysql, "mysql")

    for column in (
        sa.Column("sleeping", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("own", ascii_text(255)),
        sa.Column("status", ascii_text(16)),
    ):
        if not _has_column("groups", column.name):
            op.add_column("jobgate_groups", column)
    groups = sa.table("jobgate_groups", *map(sa.column, ("status", "delayed", "ready", "blocked", "reserved")))
    has_jobs = groups.c.delayed + groups.c.ready + groups.c.blocked + groups.c.reserved > 0
    op.execute(groups.update().where(has_jobs).values(status="active"))
    name, where = "jobgate_groups_by_status", sa.text("status IS NOT NULL")
    if all(index["name"] != name for index in sa.inspect(op.get_bind()).get_indexes("jobgate_groups")):
        op.create_index(
            name, "jobgate_groups", ["tenant", "queue", "status"], postgresql_where=where, sqlite_where=where
        )


def _count_sleeping_jobs() -> None:
    """A delayed job that holds no place was not counted in its group, which may therefore have no row."""
    bind = op.get_bind()
    counted = bind.execute(
        sa.text(
            "SELECT tenant, queue, group_key, count(*), max(created_at) FROM jobgate_jobs WHERE state = 'delayed' "
            "AND group_key IS NOT NULL AND group_position IS NULL GROUP BY tenant, queue, group_key"
        )
    )
    zeros = ("delayed", "ready", "blocked", "reserved", "blocked_from", "admitted_to", "delayed_until")
    others = ("tenant", "queue", "name", "sleeping", "status", "expires_at", "last_position", "handouts")
    groups = sa.table("jobgate_groups", *map(sa.column, zeros + others))
    for tenant, queue, name, jobs, latest in counted.all():
        key, values = {"tenant": tenant, "queue": queue, "name": name}, {"sleeping": jobs, "status": "active"}
        its_row = (groups.c[column] == value for column, value in key.items())
        if not bind.execute(groups.update().where(*its_row).values(expires_at=None, **values)).rowcount:
            empty = dict.fromkeys(zeros, 0) | {"last_position": latest, "handouts": "[]"}
            bind.execute(groups.insert().values(key | values | empty))


def _costs() -> None:
    if not _has_column("jobs", "cost"):
        op.add_column("jobgate_jobs", sa.Column("cost", sa.Integer))


def _held_keys() -> None:
    if not _has_column("jobs", "unique_for"):
        op.add_column("jobgate_jobs", sa.Column("unique_for", sa.BigInteger()))
