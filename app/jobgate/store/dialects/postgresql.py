"""PostgreSQL through asyncpg, directly or behind a pooler in transaction mode."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import itemgetter
from typing import Any, Literal

import asyncpg
import msgspec
import sqlalchemy as sa
import structlog
from sqlalchemy.dialects.postgresql import JSONB, insert
from sqlalchemy.schema import CreateSchema
from sqlalchemy.util import await_

from jobgate.connecting.postgresql import PostgreSQLConnector
from jobgate.connecting.urls import DatabaseUrl
from jobgate.store.dialects import base
from jobgate.store.dialects.base import Beginning, CatalogLocks, Columns, ErrorClass, JobUpdate, Lists, Merge, Sql
from jobgate.store.dialects.server import ServerDialect
from jobgate.store.dialects.server_checks import check_postgresql
from jobgate.store.schema.columns import Micros, Query, among, parameter, text_array
from jobgate.store.schema.tables import jobs

log = structlog.get_logger()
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
_CITUS = "current_setting('citus.version', true)"
_BRIEF_WAIT_MS = 250
_MIGRATION_LOCK = 0x6A6F626761746502
# Every write of every format reads a table of this name first.
_REVISION_TABLES = "SELECT oid::regclass::text FROM pg_class WHERE relname ~ '^jobgate_.*revision$' AND relkind = 'r' "
_REVISION_TABLES += "AND pg_table_is_visible(oid)"
_ERRORS: dict[str, ErrorClass] = {
    **dict.fromkeys(("40001", "40P01", "23505"), "contention"),
    "55P03": "locked",
    "25006": "read_only",
    "53100": "full",
}
# The first match counts, because the message for a duplicate key also has "violates".
_SHARD_MESSAGES = {"duplicate key": "23505", "deadlock": "40P01", "lock timeout": "55P03", "violates": "23000"}
_FROM_A_LOST_NODE = ("08006", "57P01", "57P02", "57P03")
# Where Citus raises an error with no code of its own, when a connection that it had kept to a node has died.
_ON_A_DEAD_CONNECTION = ("ReportResultError", "ReportCopyError", "MarkRemoteTransactionFailed")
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
    commits_with_writes = True
    clock = sa.literal_column(_CLOCK, Micros)
    own_session, stop_session = "SELECT pg_backend_pid()", "SELECT pg_cancel_backend({})"

    def __init__(self, url: DatabaseUrl, pool_size: int, timeout: float) -> None:
        self.place, self._timeout = url.place, timeout
        self._connector = PostgreSQLConnector(url, timeout)
        super().__init__("postgresql+asyncpg", self._connector, pool_size)
        sa.event.listen(self.engine, "do_execute_no_params", _send_script)
        settings = _PLANNER | {
            # A gateway that freezes in a transaction must not hold its locks for ever.
            "idle_in_transaction_session_timeout": f"{timeout * 2000:.0f}",
            "statement_timeout": "0",  # the gateway has a deadline of its own
            "client_min_messages": "warning",  # see `commit`
        }
        self._begin = "BEGIN ISOLATION LEVEL READ COMMITTED; "
        self._begin += "".join(f"SET LOCAL {name} = {value}; " for name, value in settings.items())
        self._lock_waits = {True: f"{timeout * 900:.0f}", False: f"{min(timeout * 900, _BRIEF_WAIT_MS):.0f}"}

    async def prepare(self, own_table: str) -> None:
        await self._connector.prepare(own_table)
        if self._connector.pooled:
            log.info("PostgreSQL is behind a pooler, so prepared statements are not kept")
        if self._connector.pooled and (path := self._connector.search_path):
            setting = f"SELECT set_config('search_path', {literal(path)}, true)"
            self._begin += f"{setting}; "

            @sa.event.listens_for(self.engine, "begin")
            def set_search_path(connection: sa.Connection) -> None:
                if "isolation_level" not in connection.get_execution_options():  # a write has it in its own beginning
                    connection.exec_driver_sql(setting)

    def check(self, connection: sa.Connection, max_payload_bytes: int) -> None:
        check_postgresql(connection, self._timeout)

    def begin_write(self, connection: sa.Connection, locks: CatalogLocks) -> Beginning:
        """One round trip. The driver returns no rows from a script, so the stored function answers in a notice.

        The fourth migration has that function. It locks the catalogs, makes sure that the commit will be synchronous,
        and reads the revision with a snapshot from after its wait for the locks.
        """
        tenants = f"{literal(sorted(locks.tenants))}, {literal(list(locks.exclusive))}"
        script = f"{self._begin}SET LOCAL lock_timeout = {self._lock_waits[locks.waits_for_locks]}; "
        connection.execution_options(isolation_level="AUTOCOMMIT")  # or SQLAlchemy would send a BEGIN of its own
        notices = _run_script(connection, f"{script}SELECT jobgate_begin_write({tenants})")
        now, revision, found_format, *citus_version = notices["jobgate_begin_write"].split()
        if citus_version:
            self.has_citus = True
            connection.exec_driver_sql(_PASS_ON_TO_SHARDS)
        return Beginning(int(now), int(revision), found_format)

    def commit(self, connection: sa.Connection, last_writes: Sequence[Sql] = ()) -> None:
        """The connector ends a connection on the warning that a commit has not reached the standby."""
        driver = _driver(connection)
        if "isolation_level" in connection.get_execution_options():
            _run_script(connection, "; ".join([*map(_with_literals, last_writes), "COMMIT"]))
        connection.commit()
        if driver.is_closed():
            raise ConnectionAbortedError

    def is_uncommitted(self, connection: sa.Connection) -> bool:
        if connection.invalidated:
            return False
        driver = _driver(connection)
        return not driver.is_closed() and driver.is_in_transaction()

    def roll_back(self, connection: sa.Connection) -> None:
        connection.rollback()
        if self.is_uncommitted(connection):  # a write, whose BEGIN SQLAlchemy did not see
            _run_script(connection, "ROLLBACK")

    def begin_indexed_read(self, connection: sa.Connection) -> None:
        if connection.exec_driver_sql(f"{_set_config(_PLANNER)}, {_CITUS}").one()[-1]:
            connection.exec_driver_sql(_PASS_ON_TO_SHARDS)

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        limits = ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
        connection.exec_driver_sql(_set_config(dict.fromkeys(limits, "0")))
        # Citus can mix all kinds of change in one transaction only if it keeps to one connection for each node.
        connection.exec_driver_sql(_set_config({"citus.multi_shard_modify_mode": "sequential"}))
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # Running gateways' writes end first, or they would deadlock with the locks on the tables.
        for name in connection.exec_driver_sql(_REVISION_TABLES).scalars().all():
            connection.exec_driver_sql(f"LOCK TABLE {name} IN ACCESS EXCLUSIVE MODE")
        if (path := self._connector.search_path) and not connection.scalar(sa.select(sa.func.current_schema())):
            name = connection.exec_driver_sql("SELECT (parse_ident($1, false))[1]", (path,)).scalar_one()
            connection.execute(CreateSchema(name))
        yield
        connection.commit()

    def classify_error(self, error: BaseException) -> ErrorClass | None:
        code = getattr(error, "sqlstate", None) or ""
        source = getattr(error.__cause__, "server_source_function", None)
        if source == "ReportCopyError":
            # Citus passes on a shard's refusal of inserted rows with its message, but without its code.
            code = next((its for words, its in _SHARD_MESSAGES.items() if words in str(error.__cause__)), code)
        if self.has_citus and (code in _FROM_A_LOST_NODE or (code == "XX000" and source in _ON_A_DEAD_CONNECTION)):
            return "node_down"
        return _ERRORS.get(code, "unavailable" if code.startswith(_OUT_OF_SERVICE) else None)

    def insert(self, table: sa.Table, columns: Columns) -> Iterable[Sql]:
        packings, parameters = _packed(columns)
        return [Sql(_insert(self, table, tuple(columns), packings), parameters)]

    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> Sql:
        [(text, parameters)] = self.insert(table, {name: list(map(itemgetter(name), rows)) for name in rows[0]})
        return Sql(f"{text} {_on_conflict(self, table, merge)}", parameters)

    def update(self, change: JobUpdate, tenant: str, inputs: Columns, lists: Lists) -> Iterable[Sql]:
        packings, parameters = _packed(columns := {"tenant": [tenant], **inputs})
        text = _update(self, change, tuple(columns), packings, tuple(lists))
        return [Sql(text, (*parameters, *map(list, lists.values())))]

    def has_tag(self, tag: str) -> sa.ColumnElement[bool]:
        return self.has_metadata("tags", [tag])

    def has_metadata(self, key: str, value: object) -> sa.ColumnElement[bool]:
        part = sa.literal(msgspec.json.encode({key: value}).decode(), sa.Text)
        return sa.cast(jobs.c.metadata, JSONB).bool_op("@>")(sa.cast(part, JSONB))

    def from_sort_key(self, ready: Query) -> Query:
        """PostgreSQL cannot walk several ranges of an index in order, but it runs these only as far as it must."""
        place = jobs.c["neg_priority", "run_at", "id"]
        start = [parameter(column) for column in place]
        ranges = (place[0] < start[0], sa.tuple_(*place) >= sa.tuple_(*start))
        joined = sa.union_all(*(sa.select(ready.where(within).subquery()) for within in ranges))
        return sa.select(joined.subquery()).limit(sa.bindparam("limit"))

    def within_tenant(self, query: Query, tenant: str, direction: Callable[[Any], Any]) -> Query:
        """Given one tenant, the planner may walk the primary key past every newer job.

        A list of one keeps the tenant in the order, which only the index provides.
        """
        return query.where(among(jobs.c.tenant, "tenants", [tenant])).order_by(direction(jobs.c.tenant))

    def by_keys(self, query: Query, column: sa.Column[str], name: str) -> Query:
        """One look-up for each value, in the order given.

        For a table that it last saw nearly empty, the planner would read all of the tenant's rows and filter them by
        the list. The offset keeps it from merging the look-ups into such a plan.
        """
        keys = sa.func.unnest(text_array(name, column)).table_valued("wanted").render_derived("k")
        found = query.where(column == sa.literal_column("k.wanted")).offset(sa.literal_column("0")).lateral()
        return sa.select(found).select_from(keys.join(found, sa.true()))

    def for_each(
        self, connection: sa.Connection, query: base.Keyed, keys: Columns, shared: Mapping[str, Any]
    ) -> list[Any]:
        values = {f"{name}_list": column for name, column in keys.items()}
        return list(connection.execute(_lateral(self, query, tuple(keys)), {**values, **shared}))


def _driver(connection: sa.Connection) -> Any:
    return connection.connection.driver_connection


def _run_script(connection: sa.Connection, script: str) -> dict[str, str]:
    """Sends several statements in one message, and returns the details of the server's notices by their messages."""
    notices: dict[str, str] = {}
    connection.exec_driver_sql(script, execution_options={"no_parameters": True, "notices": notices})
    return notices


def _send_script(cursor: object, statement: str, context: Any) -> bool:
    """Takes over from SQLAlchemy, which would prepare the script. That works only for a single statement."""
    if (notices := context.execution_options.get("notices")) is None:
        return False

    def hear(_: object, notice: Any) -> None:
        notices[notice.message] = notice.detail

    driver = _driver(context.root_connection)
    try:
        driver.add_log_listener(hear)
        await_(driver.execute(statement))
    # The last is what asyncpg raises between a server's parting error and its closing of the connection.
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise context.dialect.loaded_dbapi.Error(str(error), error) from error
    finally:
        driver.remove_log_listener(hear)
    return True


def literal(value: object) -> str:
    """A script has no parameters. An E string is read the same way whatever the server's settings are."""
    if isinstance(value, list):
        return f"ARRAY[{', '.join(map(literal, value))}]::text[]"
    return "NULL" if value is None else "E'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"


def _with_literals(sql: Sql) -> str:
    return re.sub(r"\$(\d+)", lambda match: literal(sql.parameters[int(match[1]) - 1]), str(sql.statement))


_Packing = Literal["one", "joined", "array"]


def _packed(columns: Columns) -> tuple[tuple[_Packing, ...], tuple[Any, ...]]:
    """Gives one parameter for each column, and says how it holds the column's values."""
    packings, parameters = zip(*map(_pack, columns.values()), strict=True)
    return packings, parameters


def _pack(column: Sequence[Any]) -> tuple[_Packing, Any]:
    """Encoding arrays was a fifth of the gateway's time, so values are joined unless one holds a separator."""
    first = column[0]
    if column.count(first) == len(column):
        return "one", first
    if nulls := column.count(None):
        joined = "\x1f".join(["\x1e" if value is None else str(value) for value in column])
    else:
        joined = "\x1f".join(column if type(first) is str else map(str, column))
    if joined.count("\x1f") >= len(column) or joined.count("\x1e") > nulls:
        return "array", list(column)
    return "joined", joined


def _sources(
    dialect: PostgreSQL, table: sa.Table, names: Sequence[str], packings: Sequence[_Packing]
) -> tuple[list[str], str]:
    """An expression for each packed column, and the FROM clause that they need."""
    types = [table.c[name].type.compile(dialect.engine.dialect).partition(" COLLATE")[0] for name in names]
    listed = {
        n: f"${n}::text[]" if packing == "array" else f"string_to_array(${n}::text, chr(31), chr(30))"
        for n, packing in enumerate(packings, 1)
        if packing != "one"
    }
    values = [f"v.c{n}::{type_}" if n in listed else f"${n}::{type_}" for n, type_ in enumerate(types, 1)]
    lists = ", ".join(listed.values())
    return values, f"FROM unnest({lists}) AS v ({', '.join(f'c{n}' for n in listed)})" if listed else ""


@lru_cache(maxsize=512)
def _insert(dialect: PostgreSQL, table: sa.Table, names: base.Names, packings: tuple[_Packing, ...]) -> str:
    """Rows differ in their keys, so where nothing varies there is one row."""
    values, source = _sources(dialect, table, names, packings)
    rows = f"SELECT {', '.join(values)} {source}" if source else f"VALUES ({', '.join(values)})"
    return f"INSERT INTO {table.name} ({', '.join(dialect.quoted(names))}) {rows}"


@lru_cache(maxsize=64)
def _on_conflict(dialect: PostgreSQL, table: sa.Table, merge: Merge) -> str:
    statement = insert(table)
    changes = base.merged(table, statement.excluded, sa.func.greatest, merge)
    upsert = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    return "ON CONFLICT" + str(upsert.compile(dialect=dialect.engine.dialect)).partition("ON CONFLICT")[2]


@lru_cache(maxsize=512)
def _update(
    dialect: PostgreSQL, change: JobUpdate, names: base.Names, packings: tuple[_Packing, ...], lists: base.Names
) -> str:
    sets, where, returning = base.clauses(dialect, change)
    values, source = _sources(dialect, jobs, names, packings)
    values += [f"${n}::text[]" for n, _ in enumerate(lists, len(names) + 1)]
    # With a plain `=` the planner may walk the whole key and compare each row with every id, if it thinks that few
    # rows pass the guard. This form leaves it only one look-up for each id.
    text = f"UPDATE jobgate_jobs SET {sets} {source} WHERE id = ANY(ARRAY[{{id}}]) AND {where}"
    text += f" RETURNING {returning}" if returning else ""
    return text.format_map(dict(zip((*names, *lists), values, strict=True)))


@lru_cache(maxsize=64)
def _lateral(dialect: PostgreSQL, query: base.Keyed, names: base.Names) -> sa.Executable:
    arrays = (text_array(f"{name}_list", base.key_column(name)) for name in names)
    keys = sa.func.unnest(*arrays).table_valued(*names).render_derived("k")
    found = query(dialect, **{name: sa.literal_column(f'k."{name}"') for name in names}).lateral()
    return sa.select(found).select_from(keys.join(found, sa.true()))
