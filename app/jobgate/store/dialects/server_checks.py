"""What Jobgate assumes of a server and cannot set for itself. docs/databases.md has the whole list."""

import sqlite3

from sqlalchemy import Connection

from jobgate.connecting.connector import refuse_imitation
from jobgate.connecting.urls import warn_once
from jobgate.rules.errors import StartupError
from jobgate.wire.fields import MIB

_MYSQL_VARIABLES = (
    *("version_comment", "max_allowed_packet", "innodb_flush_log_at_trx_commit", "log_bin", "sync_binlog"),
    *("binlog_format", "wsrep_on", "group_replication_single_primary_mode"),
)
_POSTGRESQL_SETTINGS = """
SELECT name, setting FROM pg_settings WHERE name IN ('server_encoding', 'fsync', 'statement_timeout')
"""


def check_postgresql(connection: Connection, timeout: float) -> None:
    if (connection.dialect.server_version_info or ()) < (13,):
        raise StartupError("Jobgate needs PostgreSQL 13 or later.")
    settings: dict[str, str] = dict(map(tuple, connection.exec_driver_sql(_POSTGRESQL_SETTINGS)))
    if (encoding := settings["server_encoding"]) != "UTF8":
        raise StartupError(f"The database's encoding is {encoding}. Create it with ENCODING 'UTF8'.")
    if settings["fsync"] == "off":
        warn_once("fsync is off, so a power cut can lose accepted jobs. Turn it on in postgresql.conf.")
    if 0 < (limit := int(settings["statement_timeout"])) < timeout * 1000:
        warn_once(
            f"statement_timeout is {limit} ms, so a slower search gets a 503. Writes are not affected. "
            "Lift it for Jobgate's role with ALTER ROLE ... SET statement_timeout = 0."
        )


def check_mysql(connection: Connection, max_payload_bytes: int) -> None:
    asked = f"SHOW VARIABLES WHERE Variable_name IN {_MYSQL_VARIABLES}"
    variables: dict[str, str] = dict(map(tuple, connection.exec_driver_sql(asked)))
    refuse_imitation(variables.get("version_comment", ""))
    oldest = (10, 6) if getattr(connection.dialect, "is_mariadb", False) else (8, 0)
    if (connection.dialect.server_version_info or ()) < oldest:
        raise StartupError("Jobgate needs MySQL 8 or MariaDB 10.6, or later.")
    # An SQS message, of 1 MiB at most, can double as it becomes JSON. SQL's escapes can double any payload, and a
    # job's errors and its neighbours in a statement come on top.
    largest = max(max_payload_bytes, 2 * min(max_payload_bytes, MIB))
    if (packet := int(variables["max_allowed_packet"])) < (needed := 2 * largest + 2 * MIB):
        raise StartupError(
            f"max_allowed_packet is {packet}, too small for JOBGATE_MAX_PAYLOAD_BYTES={max_payload_bytes}. "
            f"Raise it to {needed}, or lower the limit."
        )
    has_binary_log = variables.get("log_bin") == "ON"
    if has_binary_log and variables.get("binlog_format") == "STATEMENT":
        raise StartupError(
            "binlog_format is STATEMENT, which cannot record Jobgate's transactions. Set it to ROW or MIXED."
        )
    if variables.get("innodb_flush_log_at_trx_commit") in ("0", "2"):
        warn_once("innodb_flush_log_at_trx_commit is not 1, so a crash of the database can lose accepted jobs")
    if has_binary_log and variables.get("sync_binlog", "1") != "1":
        warn_once("sync_binlog is not 1, so a power cut can lose accepted jobs, or keep them from the replicas")
    if variables.get("wsrep_on") == "ON" or variables.get("group_replication_single_primary_mode") == "OFF":
        warn_once(
            "Every node of this cluster (Galera or Group Replication) takes writes, and its locks do not reach the "
            "others. Send all gateways to one writer, or groups will stick and limits will break."
        )


def check_sqlite_for_processes(version: tuple[int, int, int] = sqlite3.sqlite_version_info) -> None:
    """SQLite calls it the WAL-reset bug. The two older series have had the mend carried back."""
    if not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)):
        warn_once(
            f"SQLite {'.'.join(map(str, version))} can, rarely, corrupt a file that two processes write. "
            "Run one process, or a Python that has SQLite 3.51.3 or later."
        )
