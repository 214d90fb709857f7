"""Shuts out gateways of earlier formats, gives each group a row, and moves errors to a table of entries.

MySQL commits each change of a table by itself, so every step looks at whether an interrupted run has made it.
"""

import json
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0004"
down_revision = "0003"

_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql").with_variant(mysql.VARBINARY(1020), "mysql")
_DOCUMENT = sa.Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), "mysql")


def upgrade() -> None:
    _one_format()
    if _has_table("marks"):
        op.rename_table("jobgate_marks", "jobgate_memos")
    _groups()
    _entries()
    _queue_totals()
    if not _has_column("jobs", "first_expires_at"):
        op.add_column("jobgate_jobs", sa.Column("first_expires_at", sa.BigInteger))
    _schedules()
    if not _has_column("jobs", "on_duplicate"):
        op.add_column("jobgate_jobs", sa.Column("on_duplicate", _name(16)))
    _private_data()
    if not _has_column("workflows", "key_queues"):
        op.add_column("jobgate_workflows", sa.Column("key_queues", _DOCUMENT))


def _engine() -> str:
    return op.get_bind().dialect.name


def _has_table(name: str) -> bool:
    return sa.inspect(op.get_bind()).has_table(f"jobgate_{name}")


def _has_column(table: str, name: str) -> bool:
    return any(column["name"] == name for column in sa.inspect(op.get_bind()).get_columns(f"jobgate_{table}"))


def _name(length: int) -> Any:
    return (
        sa.String(length)
        .with_variant(sa.Text(collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, charset="ascii", collation="ascii_bin"), "mysql")
    )


def _required(name: str, type_: Any, key: bool = False) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False, autoincrement=False, primary_key=key)


# An advisory lock queues fairly, where a row's share lock would let writers starve a change of the catalog.
_BEGIN_WRITE = """
CREATE FUNCTION jobgate_begin_write(tenants text[], exclusive text[]) RETURNS void LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    tenant text;
    site record;
BEGIN
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    FOREACH tenant IN ARRAY tenants LOOP
        IF tenant = ANY (exclusive) THEN
            PERFORM pg_advisory_xact_lock(hashtextextended(tenant, 7669456886591415553));
        ELSE
            PERFORM pg_advisory_xact_lock_shared(hashtextextended(tenant, 7669456886591415553));
        END IF;
    END LOOP;
    SELECT revision, format INTO site FROM jobgate_revision;
    RAISE INFO 'jobgate_begin_write' USING DETAIL = concat_ws(
        ' ', (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, site.revision, site.format,
        current_setting('citus.version', true)
    );
END $$
"""
# Earlier gateways take this code for an outage, and so answer 503.
_SHUT_OUT = """
CREATE OR REPLACE FUNCTION jobgate_lock_catalogs(tenants text[], exclusive text[]) RETURNS bigint
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RAISE 'A later version of Jobgate has migrated this database' USING ERRCODE = 'cannot_connect_now';
END $$
"""


def _one_format() -> None:
    """Every write of an earlier gateway first reads `jobgate_catalog_revision`, and so fails from here on."""
    if not _has_table("revision"):
        op.rename_table("jobgate_catalog_revision", "jobgate_revision")
    if not _has_column("revision", "format"):
        op.add_column("jobgate_revision", sa.Column("format", _name(16), nullable=False, server_default=revision))
    if _engine() == "postgresql":
        op.execute("LOCK TABLE jobgate_jobs IN ACCESS EXCLUSIVE MODE")
        op.execute(_BEGIN_WRITE)
        op.execute(_SHUT_OUT)
        op.execute("CREATE VIEW jobgate_catalog_revision AS SELECT jobgate_lock_catalogs(NULL, NULL) AS revision")


def _groups() -> None:
    if not _has_table("gates"):
        return
    counts = ("delayed", "ready", "blocked", "reserved", "last_position", "blocked_from", "admitted_to")
    groups = sa.Table(
        "jobgate_groups",
        sa.MetaData(),
        _required("tenant", _name(128), key=True),
        _required("queue", _name(128), key=True),
        _required("name", _KEY, key=True),
        *(_required(name, sa.BigInteger) for name in (*counts, "delayed_until")),
        _required("handouts", _DOCUMENT),
        sa.Column("expires_at", sa.BigInteger),
        mysql_engine="InnoDB",
    )
    bind = op.get_bind()
    if _has_table("handouts"):
        groups.drop(bind, checkfirst=True)
        groups.create(bind)
        expiring = sa.text("expires_at IS NOT NULL")
        index = sa.Index(
            "jobgate_groups_by_expiry", groups.c.expires_at, postgresql_where=expiring, sqlite_where=expiring
        )
        index.create(bind)
        if _engine() == "postgresql":
            op.execute("ALTER TABLE jobgate_groups SET (fillfactor = 50)")
        _count_members(groups)
        _copy_windows(groups, dict.fromkeys(counts, 0))
        op.execute("""UPDATE jobgate_memos SET value = '""' WHERE kind = 'regroup'""")  # it starts again
        op.drop_table("jobgate_handouts")
    op.drop_table("jobgate_gates")


def _count_members(groups: sa.Table) -> None:
    """A negative position stood for a job that was out of its line. A delayed one now has none."""
    op.execute(
        "UPDATE jobgate_jobs SET group_position = CASE WHEN state = 'delayed' THEN NULL ELSE -group_position END "
        "WHERE group_position < 0"
    )
    by_state = ", ".join(f"sum(CASE WHEN state = '{name}' THEN 1 ELSE 0 END)" for name in groups.c.keys()[3:7])
    columns = ", ".join(map(op.get_bind().dialect.identifier_preparer.quote, groups.c.keys()[:-1]))
    op.execute(
        f"INSERT INTO jobgate_groups ({columns}) SELECT tenant, queue, group_key, {by_state}, "
        "max(group_position), min(group_position), max(group_position), 0, '[]' "
        "FROM jobgate_jobs WHERE group_position IS NOT NULL GROUP BY tenant, queue, group_key"
    )


def _copy_windows(groups: sa.Table, no_members: dict[str, int]) -> None:
    """Each group's recent hand-outs and its delay. A queue's own hand-outs go under the empty name."""
    bind, key = op.get_bind(), ("tenant", "queue", "name")
    windows: dict[tuple[Any, ...], tuple[int, Any, int]] = {}
    for tenant, queue, at, jobs in bind.execute(sa.text("SELECT tenant, queue, at, jobs FROM jobgate_handouts")):
        place = tenant, queue, b"" if _engine() == "mysql" else ""
        windows.setdefault(place, (0, [], 2**62))[1].append((at, jobs))
    gates = "SELECT tenant, queue, group_key, delayed_until, handouts, expires_at FROM jobgate_gates"
    for tenant, queue, name, delayed_until, handouts, expires_at in bind.execute(sa.text(gates)):
        windows[tenant, queue, name] = delayed_until, json.loads(handouts), expires_at
    with_members = set(map(tuple, bind.execute(sa.select(*groups.c[key]))))
    changed, new = [], []
    for place, (delayed_until, handouts, expires_at) in windows.items():
        row = {"delayed_until": delayed_until, "handouts": json.dumps(sorted(handouts))}
        if place in with_members:
            changed.append(row | {f"of_{name}": value for name, value in zip(key, place, strict=True)})
        else:
            new.append(row | no_members | dict(zip(key, place, strict=True), expires_at=expires_at))
    if changed:
        bind.execute(groups.update().where(*(groups.c[name] == sa.bindparam(f"of_{name}") for name in key)), changed)
    if new:
        bind.execute(groups.insert(), new)


_STATE_IMPLIES = (
    "CONSTRAINT jobgate_jobs_state CHECK (CASE WHEN state IN ('succeeded', 'failed', 'cancelled') "
    "THEN finished_at IS NOT NULL AND due_at IS NULL AND unique_lock IS NULL AND group_position IS NULL "
    "WHEN state = 'reserved' THEN finished_at IS NULL AND due_at IS NOT NULL AND lease_token IS NOT NULL "
    "ELSE finished_at IS NULL AND (state <> 'delayed' OR due_at IS NOT NULL) END)"
)


def _entries() -> None:
    entries = sa.Table(
        "jobgate_entries",
        sa.MetaData(),
        _required("job_id", _name(40), key=True),
        _required("tenant", _name(128), key=True),
        _required("number", sa.Integer, key=True),
        _required("kind", _name(16)),
        _required("at", sa.BigInteger),
        _required("attempt", sa.Integer),
        _required("name", _KEY),
        sa.Column("content", _DOCUMENT),
        mysql_engine="InnoDB",
    )
    if not _has_column("jobs", "last_entry"):  # SQLite can add a constraint only together with a column
        joined = "" if _engine() == "sqlite" else ", ADD"
        op.execute(f"ALTER TABLE jobgate_jobs ADD last_entry INTEGER{joined} {_STATE_IMPLIES}")
    if _has_column("jobs", "errors"):
        entries.drop(op.get_bind(), checkfirst=True)
        entries.create(op.get_bind())
        _move_errors(entries)
        op.drop_column("jobgate_jobs", "errors")


def _move_errors(entries: sa.Table) -> None:
    bind, after = op.get_bind(), ""
    following = "SELECT id, tenant, errors FROM jobgate_jobs WHERE id > :after AND errors <> '[]' ORDER BY id LIMIT 200"
    while found := bind.execute(sa.text(following), {"after": after}).all():
        rows = [
            _as_entry(error) | {"job_id": job_id, "tenant": tenant, "number": number}
            for job_id, tenant, errors in found
            for number, error in enumerate(json.loads(errors), 1)
        ]
        bind.execute(entries.insert(), rows)
        after = found[-1].id
    counted = {
        "sqlite": "json_array_length(errors)",
        "mysql": "json_length(errors)",
        # It would keep the text of a dropped column until the row is next written.
        "postgresql": "json_array_length(errors::json), errors = NULL",
    }
    op.execute(f"UPDATE jobgate_jobs SET last_entry = {counted[_engine()]} WHERE errors <> '[]'")


def _as_entry(error: dict[str, Any]) -> dict[str, Any]:
    text = {"message": error["message"], "trace": error["trace"]}
    return {
        "kind": "error",
        "at": round(datetime.fromisoformat(error["at"]).timestamp() * 1000) * 1000,
        "attempt": error["attempt"],
        "name": error["code"].encode() if _engine() == "mysql" else error["code"],
        "content": None if error["message"] is None else json.dumps(text, ensure_ascii=False),
    }


def _queue_totals() -> None:
    """Beside its counts by type, each queue gets a total: the empty `queue`, with the queue's name as the `type`."""
    quote = op.get_bind().dialect.identifier_preparer.quote_identifier
    states = [quote(state) for state in ("delayed", "ready", "blocked", "reserved", "succeeded", "failed", "cancelled")]
    op.execute("DELETE FROM jobgate_tallies WHERE queue = ''")
    op.execute(
        f"INSERT INTO jobgate_tallies (tenant, queue, type, version, slot, {', '.join(states)}) "
        f"SELECT tenant, '', queue, 0, 0, {', '.join(f'SUM({state})' for state in states)} "
        "FROM jobgate_tallies GROUP BY tenant, queue"
    )


def _private_data() -> None:
    """Erases what is no longer kept: values of metadata in the audit trail, and sensitive messages' attributes."""
    jobs = sa.table("jobgate_jobs", sa.column("metadata"), sa.column("sensitive", sa.Boolean), sa.column("state"))
    from_sqs = jobs.c.metadata.cast(sa.Text).like('{"sqs":{%')
    op.execute(jobs.update().where(jobs.c.sensitive, jobs.c.state == "succeeded", from_sqs).values(metadata=sa.null()))
    _revise_events("events", "details", "position", "kind LIKE 'key.%' OR details LIKE '%\"metadata\"%'")
    _revise_events("memos", "value", "name", "kind = 'bulk'")


def _revise_events(table: str, column: str, key: str, condition: str) -> None:
    bind = op.get_bind()
    rows = bind.execute(sa.text(f"SELECT tenant, kind, {key}, {column} FROM jobgate_{table} WHERE {condition}")).all()
    update = f"UPDATE jobgate_{table} SET {column} = :text WHERE tenant = :tenant AND kind = :kind AND {key} = :place"
    for tenant, kind, place, text in rows:
        if (revised := _revised_event(kind, details := json.loads(text))) != details:
            bind.execute(sa.text(update), {"text": json.dumps(revised), "tenant": tenant, "kind": kind, "place": place})


def _revised_event(kind: str, details: dict[str, Any]) -> dict[str, Any]:
    """`key_id` was the key that was made or revoked, and is now the key that made the call."""
    if kind.startswith("key.") and "subject_key_id" not in details:
        return {"subject_key_id" if name == "key_id" else name: value for name, value in details.items()}
    if metadata := (details.get("filter") or {}).get("metadata"):
        return details | {"filter": details["filter"] | {"metadata": sorted(metadata)}}
    return details


def _schedules() -> None:
    """Each gets a time of change for its tag, and copies of the fields that say where its job goes."""
    for column in (
        sa.Column("changed_at", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("job_type", _name(200), nullable=False, server_default=""),
        sa.Column("job_version", sa.Integer, nullable=False, server_default="1"),
        sa.Column("job_queue", _name(128)),
    ):
        if not _has_column("schedules", column.name):
            op.add_column("jobgate_schedules", column)
    bind, this = op.get_bind(), "WHERE tenant = :tenant AND name = :name"
    copy = f"UPDATE jobgate_schedules SET job_type = :type, job_version = :version, job_queue = :queue {this}"
    for row in bind.execute(sa.text("SELECT tenant, name FROM jobgate_schedules WHERE job_type = ''")).all():
        job = json.loads(bind.scalar(sa.text(f"SELECT job FROM jobgate_schedules {this}"), row._asdict()))
        fields = {"type": job["type"], "version": job.get("version", 1), "queue": job.get("queue")}
        bind.execute(sa.text(copy), row._asdict() | fields)
