"""PostgreSQL through asyncpg, directly or behind a pooler in transaction mode."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    FromClause,
    Table,
    Text,
    bindparam,
    cast,
    event,
    func,
    literal,
    literal_column,
    select,
    true,
    tuple_,
    union_all,
)
from sqlalchemy.dialects.postgresql import JSONB, insert
from sqlalchemy.schema import CreateSchema

from jobgate.rules.jobs.job import DOCUMENTS
from jobgate.store.connecting.postgresql import PostgreSQLConnector
from jobgate.store.connecting.server_checks import check_postgresql
from jobgate.store.connecting.urls import DatabaseUrl
from jobgate.store.dialects.base import CatalogLocks, Columns, Dialect, ErrorClass, Keyed, Names, merged
from jobgate.store.dialects.server import ServerDialect
from jobgate.store.schema.columns import Micros, Query, among, parameter, text_array
from jobgate.store.schema.tables import jobs

_CLOCK = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
# A queue's statistics are always out of date: a table that was empty when analysed holds a burst a second later,
# and the planner would sort all of it. Every statement under these settings is written to walk one index in order.
_PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_material": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}
_SYNCED = (
    "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') "
    "THEN set_config('synchronous_commit', 'on', true) END"
)
_CITUS = "current_setting('citus.version', true)"
_BRIEF_WAIT_MS = 250
_EVERY_WRITE = 0x6A6F626761746501  # each write holds it in shared mode, in every release
_MIGRATION_LOCK = 0x6A6F626761746502
_ERRORS: dict[str, ErrorClass] = {
    **dict.fromkeys(("40001", "40P01", "23505"), "contention"),
    "55P03": "locked",
    "25006": "read_only",
    "53100": "full",
}
# The first match counts, because the message for a duplicate key also has "violates".
_SHARD_MESSAGES = {"duplicate key": "23505", "deadlock": "40P01", "lock timeout": "55P03", "violates": "23000"}
_OUT_OF_SERVICE = ("08", "25P03", "28", "3D", "53", "57", "58", "F0", "XX")


# Citus passes on only what is set by SET LOCAL. It finds a statement's shard by the tenant, which a generic plan lacks.
_PASS_ON_TO_SHARDS = (
    "DO $$ BEGIN SET LOCAL plan_cache_mode = auto; SET LOCAL citus.propagate_set_commands = local; "
    + "".join(
        f"EXECUTE format('SET LOCAL {name} = %L', current_setting('{name}')); "
        for name in (*_PLANNER, "lock_timeout", "statement_timeout", "synchronous_commit")
    )
    + "END $$"
)


def _set_config(settings: Mapping[str, str]) -> str:
    """For this transaction only."""
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())


class PostgreSQL(ServerDialect):
    name = "postgresql"
    clock = literal_column(_CLOCK, Micros)
    own_session, stop_session = "SELECT pg_backend_pid()", "SELECT pg_cancel_backend({})"

    def __init__(self, url: DatabaseUrl, pool_size: int, timeout: float) -> None:
        self.place, self._timeout = url.place, timeout
        self._connector = PostgreSQLConnector(url, timeout)
        super().__init__("postgresql+asyncpg", self._connector, pool_size)
        pinned = {
            # A gateway that freezes in a transaction must not hold its locks for ever.
            "idle_in_transaction_session_timeout": f"{timeout * 2000:.0f}",
            "statement_timeout": "0",  # the gateway has a deadline of its own
            "client_min_messages": "warning",  # see `commit`
        }
        self._lock_waits = {True: f"{timeout * 900:.0f}", False: f"{min(timeout * 900, _BRIEF_WAIT_MS):.0f}"}
        self._begin_write = (
            f"{_set_config(_PLANNER | pinned)}, set_config('lock_timeout', $3, true), {_SYNCED}, "
            f"{_CITUS}, jobgate_lock_catalogs($1, $2), {_CLOCK}"
        )

    async def prepare(self, own_table: str) -> None:
        await self._connector.prepare(own_table)
        if self._connector.pooled and self._connector.search_path:
            event.listen(self.engine, "begin", self._set_search_path)

    def _set_search_path(self, connection: Connection) -> None:
        connection.exec_driver_sql("SELECT set_config('search_path', $1, true)", (self._connector.search_path,))

    def check(self, connection: Connection, max_payload_bytes: int) -> None:
        check_postgresql(connection, self._timeout)

    def commit(self, connection: Connection) -> None:
        """The connector ends a connection on the warning that a commit has not reached the standby."""
        driver: Any = connection.connection.driver_connection
        connection.commit()
        if driver.is_closed():
            raise ConnectionAbortedError

    def begin_write(self, connection: Connection, locks: CatalogLocks) -> tuple[int, int]:
        """The third migration has the function. It reads the revision with a snapshot from after its wait for locks."""
        asked = sorted(locks.tenants), list(locks.exclusive), self._lock_waits[locks.waits_for_locks]
        on_citus, revision, now = connection.exec_driver_sql(self._begin_write, asked).one()[-3:]
        if on_citus:
            connection.exec_driver_sql(_PASS_ON_TO_SHARDS)
        return now, revision

    def begin_indexed_read(self, connection: Connection) -> None:
        if connection.exec_driver_sql(f"{_set_config(_PLANNER)}, {_CITUS}").one()[-1]:
            connection.exec_driver_sql(_PASS_ON_TO_SHARDS)

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        limits = ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
        connection.exec_driver_sql(_set_config(dict.fromkeys(limits, "0")))
        # Citus can mix all kinds of change in one transaction only if it keeps to one connection for each node.
        connection.exec_driver_sql(_set_config({"citus.multi_shard_modify_mode": "sequential"}))
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # Running gateways' writes end first, or they would deadlock with the locks on the tables.
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_EVERY_WRITE})")
        if (path := self._connector.search_path) and not connection.scalar(select(func.current_schema())):
            name = connection.exec_driver_sql("SELECT (parse_ident($1, false))[1]", (path,)).scalar_one()
            connection.execute(CreateSchema(name))
        yield
        connection.commit()

    def classify_error(self, error: BaseException) -> ErrorClass | None:
        code = getattr(error, "sqlstate", None) or ""
        if getattr(error.__cause__, "server_source_function", None) == "ReportCopyError":
            # Citus passes on a shard's refusal of inserted rows with its message, but without its code.
            code = next((its for words, its in _SHARD_MESSAGES.items() if words in str(error.__cause__)), code)
        return _ERRORS.get(code, "unavailable" if code.startswith(_OUT_OF_SERVICE) else None)

    def insert_rows(self, connection: Connection, table: Table, columns: Columns) -> None:
        varying, parameters = _packed(columns)
        connection.exec_driver_sql(_insert(self, table, tuple(columns), varying), parameters)

    def update_jobs(
        self, connection: Connection, tenant: str, ids: Sequence[str], revisions: Sequence[int], new: Columns
    ) -> int:
        varying, parameters = _packed(columns := {"tenant": [tenant], "id": ids, "revision": revisions, **new})
        return connection.exec_driver_sql(_update(self, tuple(columns), varying), parameters).rowcount

    def text_rows(self, *names: str) -> FromClause:
        lists = (func.string_to_array(bindparam(f"{name}_list", type_=Text), func.chr(31)) for name in names)
        return func.unnest(*lists).table_valued(*names).render_derived("sent")

    def text_rows_parameters(self, columns: Columns) -> dict[str, str]:
        return {f"{name}_list": "\x1f".join(column) for name, column in columns.items()}

    def build_upsert(self, table: Table, add: Names, most: Names, put: Names) -> Executable:
        statement = insert(table)
        changes = merged(table, statement.excluded, func.greatest, add, most, put)
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)

    def has_tag(self, tag: str) -> ColumnElement[bool]:
        return self.has_metadata("tags", [tag])

    def has_metadata(self, key: str, value: object) -> ColumnElement[bool]:
        part = literal(msgspec.json.encode({key: value}).decode(), Text)
        return cast(jobs.c.metadata, JSONB).bool_op("@>")(cast(part, JSONB))

    def from_sort_key(self, ready: Query) -> Query:
        """PostgreSQL cannot walk several ranges of an index in order, but it runs these only as far as it must."""
        place = jobs.c["neg_priority", "run_at", "id"]
        start = [parameter(column) for column in place]
        ranges = (place[0] < start[0], tuple_(*place) >= tuple_(*start))
        joined = union_all(*(select(ready.where(within).subquery()) for within in ranges))
        return select(joined.subquery()).limit(bindparam("limit"))

    def within_tenant(self, query: Query, tenant: str, direction: Callable[[Any], Any]) -> Query:
        """Given one tenant, the planner may walk the primary key past every newer job.

        A list of one keeps the tenant in the order, which only the index provides.
        """
        return query.where(among(jobs.c.tenant, "tenants", [tenant])).order_by(direction(jobs.c.tenant))

    def by_keys(self, query: Query, column: Column[str], name: str) -> Query:
        """One look-up for each value, in the order given.

        For a table that it last saw nearly empty, the planner would read all of the tenant's rows and filter them by
        the list. The offset keeps it from merging the look-ups into such a plan.
        """
        keys = func.unnest(text_array(name, column)).table_valued("wanted").render_derived("k")
        found = query.where(column == literal_column("k.wanted")).offset(literal_column("0")).lateral()
        return select(found).select_from(keys.join(found, true()))

    def for_each(self, connection: Connection, query: Keyed, keys: Columns, shared: Mapping[str, Any]) -> list[Any]:
        values = {f"{name}_list": column for name, column in keys.items()}
        return list(connection.execute(_lateral(self, query, tuple(keys)), {**values, **shared}))


def _packed(columns: Columns) -> tuple[tuple[bool, ...], tuple[Any, ...]]:
    """Says which columns vary, and gives one parameter for each column: its one value, or all of them joined.

    Encoding arrays item by item was a fifth of the gateway's time. No stored text holds either separator, since
    control characters are refused in names and keys, and escaped in JSON.
    """
    varying, parameters = [], []
    for column in columns.values():
        first = column[0]
        varying.append(varies := column.count(first) < len(column))
        if not varies:
            parameters.append(first)
        elif None in column:
            parameters.append("\x1f".join("\x1e" if value is None else str(value) for value in column))
        else:
            parameters.append("\x1f".join(column if type(first) is str else map(str, column)))
    return tuple(varying), tuple(parameters)


def _sources(dialect: Dialect, table: Table, names: Sequence[str], varying: Sequence[bool]) -> tuple[list[str], str]:
    """An expression for each packed column, and the FROM clause that they need."""
    types = [table.c[name].type.compile(dialect.engine.dialect).partition(" COLLATE")[0] for name in names]
    listed = [n for n, varies in enumerate(varying, 1) if varies]
    values = [f"v.c{n}::{type_}" if n in listed else f"${n}::{type_}" for n, type_ in enumerate(types, 1)]
    lists = ", ".join(f"string_to_array(${n}::text, chr(31), chr(30))" for n in listed)
    return values, f"FROM unnest({lists}) AS v ({', '.join(f'c{n}' for n in listed)})" if listed else ""


@lru_cache(maxsize=512)
def _insert(dialect: Dialect, table: Table, names: tuple[str, ...], varying: tuple[bool, ...]) -> str:
    """Rows differ in their keys, so where nothing varies there is one row."""
    values, source = _sources(dialect, table, names, varying)
    return f"INSERT INTO {table.name} ({', '.join(dialect.quoted(names))}) SELECT {', '.join(values)} {source}"


@lru_cache(maxsize=512)
def _update(dialect: Dialect, names: tuple[str, ...], varying: tuple[bool, ...]) -> str:
    (tenant, job_id, revision, *values), source = _sources(dialect, jobs, names, varying)
    pairs = zip(dialect.quoted(names[3:]), values, strict=True)
    sets = ", ".join(f"{name} = coalesce({v}, {name})" if name in DOCUMENTS else f"{name} = {v}" for name, v in pairs)
    unchanged = f"tenant = {tenant} AND id = {job_id} AND revision = {revision}"
    return f"UPDATE jobgate_jobs SET revision = revision + 1, {sets} {source} WHERE {unchanged}"


@lru_cache(maxsize=64)
def _lateral(dialect: Dialect, query: Keyed, names: tuple[str, ...]) -> Executable:
    arrays = (text_array(f"{name}_list", jobs.c[name]) for name in names)
    keys = func.unnest(*arrays).table_valued(*names).render_derived("k")
    found = query(dialect, **{name: literal_column(f"k.{name}") for name in names}).lateral()
    return select(found).select_from(keys.join(found, true()))
