"""MySQL 8 and MariaDB 10.6, through asyncmy."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, compress
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.mysql import insert

from jobgate.connecting.connector import NotPrimary
from jobgate.connecting.mysql import MySQLConnector, is_read_only
from jobgate.connecting.pool import replace_all
from jobgate.connecting.urls import DatabaseUrl
from jobgate.rules.errors import StartupError
from jobgate.rules.jobs.job import DOCUMENTS
from jobgate.store.dialects import base
from jobgate.store.dialects.base import Beginning, CatalogLocks, Columns, ErrorClass, JobUpdate, Lists, Merge, Sql
from jobgate.store.dialects.server import ServerDialect
from jobgate.store.dialects.server_checks import check_mysql
from jobgate.store.schema.columns import Micros, Query, list_parameter, parameter
from jobgate.store.schema.tables import CATALOG_LOCKS, jobs, lock_row
from jobgate.wire.fields import KIB

_CLOCK = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
# A lock's name has at most 64 characters. Databases that share one only migrate in turn. MySQL 9.6 has no MD5().
_MIGRATION_LOCK = "LEFT(CONCAT('jobgate ', DATABASE()), 64)"
_ERRORS: dict[object, ErrorClass] = {
    **dict.fromkeys((1020, 1062, 1213), "contention"),
    1205: "locked",
    **dict.fromkeys((1290, 1792, 1836), "read_only"),
    **dict.fromkeys((1021, 1114), "full"),
    **dict.fromkeys((3, 1026, 1030, 1037, 1040, 1041, 1044, 1045, 1047, 1049, 1053, 1129, 1152), "unavailable"),
    **dict.fromkeys((1158, 1159, 1160, 1161, 1180, 1203, 1226, 1317, 1927, 1969, 3024, 4031), "unavailable"),
    **dict.fromkeys(range(2000, 3000), "unavailable"),
}
_STATEMENT_BYTES = 256 * KIB
_ROWS_PER_UPDATE = 200
_BY_KEY = "jobgate_jobs FORCE INDEX (PRIMARY)"


class MySQL(ServerDialect):
    name = "mysql"
    scans_dead_entries = True
    clock = sa.literal_column(_CLOCK, Micros)
    own_session, stop_session = "SELECT CONNECTION_ID()", "KILL QUERY {}"

    def __init__(self, url: DatabaseUrl, pool_size: int, timeout: float) -> None:
        self.place, self._lock_wait_seconds = url.place, max(1, int(timeout * 0.9))
        super().__init__("mysql+asyncmy", MySQLConnector(url, timeout), pool_size)

    def check(self, connection: sa.Connection, max_payload_bytes: int) -> None:
        check_mysql(connection, max_payload_bytes)

    def begin_write(self, connection: sa.Connection, locks: CatalogLocks) -> Beginning:
        """The subquery may be older than the wait for the locks, so each lock's row has its tenants' last revision."""
        if connection.info.get("waits_for_locks", True) != locks.waits_for_locks:
            seconds = self._lock_wait_seconds if locks.waits_for_locks else 1  # the least that MySQL takes
            connection.exec_driver_sql(f"SET SESSION innodb_lock_wait_timeout = {seconds}")
            connection.info["waits_for_locks"] = locks.waits_for_locks
        lock = "FOR UPDATE" if locks.exclusive else "LOCK IN SHARE MODE"
        read_only, now, revision, found_format = connection.exec_driver_sql(
            f"SELECT CONCAT(@@read_only), {_CLOCK}, "  # bare, beside MAX, MariaDB gives 0 for it
            "GREATEST(COALESCE(MAX(revision), 0), (SELECT revision FROM jobgate_revision)), "
            "(SELECT format FROM jobgate_revision) "
            f"FROM jobgate_locks FORCE INDEX (PRIMARY) WHERE id IN %s {lock}",
            (_catalog_locks(locks.tenants),),
        ).one()
        if is_read_only(read_only):  # the server would let a privileged user write, and the new primary never know
            replace_all(connection)
            raise NotPrimary
        return Beginning(now, int(revision), found_format)

    def note_revision(self, connection: sa.Connection, tenants: Collection[str], revision: int) -> None:
        connection.exec_driver_sql(
            "UPDATE jobgate_locks SET revision = %s WHERE id IN %s", (revision, _catalog_locks(tenants))
        )

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        if not connection.exec_driver_sql(f"SELECT GET_LOCK({_MIGRATION_LOCK}, 3600)").scalar():
            raise StartupError("Another gateway has been migrating this database for an hour.")
        try:
            yield
            connection.commit()
        finally:
            connection.exec_driver_sql(f"SELECT RELEASE_LOCK({_MIGRATION_LOCK})")

    def wait_for_writes(self, connection: sa.Connection) -> None:
        """A change of a table commits first, and then waits for every transaction that has read the table."""
        connection.exec_driver_sql("ALTER TABLE jobgate_revision COMMENT = ''")

    def classify_error(self, error: BaseException) -> ErrorClass | None:
        code = error.args[0] if error.args and type(error).__module__.startswith("asyncmy") else None
        return _ERRORS.get(code)

    def insert(self, table: sa.Table, columns: Columns) -> Iterable[Sql]:
        head = f"INSERT INTO {table.name} ({', '.join(self.quoted(columns))}) VALUES "
        rows = list(zip(*columns.values(), strict=True))
        return (Sql(head + ",".join(["%s"] * len(rows[part])), tuple(rows[part])) for part in _split(columns, 1000))

    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> Sql:
        return Sql(_upsert(table, merge), rows)

    def update(self, change: JobUpdate, tenant: str, inputs: Columns, lists: Lists) -> Iterable[Sql]:
        sets, where, _ = base.clauses(self, change)
        return self._for_jobs(f"UPDATE {_BY_KEY} SET {sets} WHERE id IN {{id}} AND {where}", tenant, inputs, lists)

    def update_returning(
        self, connection: sa.Connection, change: JobUpdate, tenant: str, inputs: Columns, lists: Lists
    ) -> list[Any]:
        """MySQL has no RETURNING, so this locks and reads the jobs that pass the guard, and then changes those."""
        sets, where, returning = base.clauses(self, change)
        reading = f"SELECT id, {returning} FROM {_BY_KEY} WHERE id IN {{id}} AND {where} FOR UPDATE"
        found = {
            job_id: [value.decode() if type(value) is bytes else value for value in row]  # keys are stored as bytes
            for sql in self._for_jobs(reading, tenant, inputs, lists)
            for job_id, *row in sql.run(connection).all()
        }
        passed = [job_id in found for job_id in inputs["id"]]
        locked = {name: list(compress(column, passed)) for name, column in inputs.items()}
        for sql in self._for_jobs(f"UPDATE {_BY_KEY} SET {sets} WHERE id IN {{id}}", tenant, locked, lists):
            sql.run(connection)
        return list(found.values())

    def _for_jobs(self, template: str, tenant: str, inputs: Columns, lists: Lists) -> Iterator[Sql]:
        """MySQL cannot update from a list of rows, so each input picks its value by the id's place in the list."""
        shared = {"tenant": tenant} | {name: list_parameter(each, self.engine.dialect) for name, each in lists.items()}
        for part in _split(inputs, _ROWS_PER_UPDATE):
            ids = tuple(inputs["id"][part])
            slots = {name: _by_id(ids, column[part]) for name, column in inputs.items() if f"{{{name}}}" in template}
            slots |= {name: ("%s", [value]) for name, value in (shared | {"id": ids}).items()}
            yield base.filled(template, slots)

    def has_tag(self, tag: str) -> sa.ColumnElement[bool]:
        return sa.func.json_contains(jobs.c.metadata, _json([tag]), "$.tags") == 1

    def has_metadata(self, key: str, value: object) -> sa.ColumnElement[bool]:
        member = sa.func.json_extract(jobs.c.metadata, "$." + _json(key))
        equal = sa.and_(sa.func.json_type(member) != "ARRAY", sa.func.json_contains(member, _json(value)) == 1)
        if type(value) in (int, float):  # MariaDB compares them as doubles, and so would find a large id's neighbours
            exact: sa.DECIMAL[Any] = sa.DECIMAL(65, 30)
            stored = sa.func.json_unquote(member, type_=sa.Text).cast(exact)
            return equal & (stored == sa.cast(_json(value), sa.Text).cast(exact))
        return equal

    def from_sort_key(self, ready: Query) -> Query:
        """Spelt out, because a comparison of rows would not be read as a range."""
        priority, run_at, job_id = place = jobs.c["neg_priority", "run_at", "id"]
        its_priority, its_run_at, its_id = map(parameter, place)
        later = (run_at > its_run_at) | ((run_at == its_run_at) & (job_id >= its_id))
        return ready.where((priority > its_priority) | ((priority == its_priority) & later))


@lru_cache(maxsize=64)
def _upsert(table: sa.Table, merge: Merge) -> sa.Executable:
    statement = insert(table)
    return statement.on_duplicate_key_update(base.merged(table, statement.inserted, sa.func.greatest, merge))


def _catalog_locks(tenants: Collection[str]) -> tuple[int | None, ...]:
    return tuple(lock_row(CATALOG_LOCKS, tenant) for tenant in tenants) or (None,)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _by_id(ids: tuple[str, ...], values: Sequence[Any]) -> tuple[str, list[Any]]:
    if values.count(values[0]) == len(values):
        return "%s", [values[0]]
    return "CASE id" + " WHEN %s THEN %s" * len(ids) + " END", list(chain(*zip(ids, values, strict=True)))


def _split(columns: Columns, most_rows: int) -> Iterator[slice]:
    """Runs of rows that each fit one packet."""
    texts = [column for name, column in columns.items() if name in (*DOCUMENTS, "jobs", "details", "content")]
    count = len(next(iter(columns.values())))
    start = size = 0
    for row in range(count):
        length = sum(len(column[row] or "") for column in texts)
        if row > start and (size + length > _STATEMENT_BYTES or row - start == most_rows):
            yield slice(start, row)
            start, size = row, 0
        size += length
    if count:
        yield slice(start, count)
