"""SQLite: one thread writes, a few read, and the file's lock orders gateways that share it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from jobgate.connecting.urls import DatabaseUrl
from jobgate.rules.errors import StartupError
from jobgate.store.dialects import base
from jobgate.store.dialects.base import Beginning, CatalogLocks, Columns, ErrorClass, JobUpdate, Lists, Merge, Sql, T
from jobgate.store.schema.columns import Micros, list_parameter
from jobgate.store.schema.tables import jobs

_READERS = 4
_PRAGMAS = ("synchronous=FULL", "cache_size=-32768", "wal_autocheckpoint=4000", "journal_size_limit=67108864")
_STEPS_BETWEEN_LOOKS = 500_000  # of SQLite's own; each look waits for the GIL
_OUT_OF_SERVICE = ("BUSY", "LOCKED", "IOERR", "CANTOPEN", "READONLY", "NOMEM", "NOTADB", "CORRUPT", "PROTOCOL")


def _host_clock() -> int:
    return time.time_ns() // 1000


_MANY_ROWS = 16  # from which `_packed` pays


class SQLite(base.Dialect):
    name = "sqlite"
    single_writer = True

    def __init__(self, url: DatabaseUrl, pool_size: int, timeout: float) -> None:
        self.place = url.place
        url.pass_over(list(url.options))
        self._timeout = timeout
        self._writer = ThreadPoolExecutor(1, "sqlite-writer")
        self._readers = ThreadPoolExecutor(_READERS, "sqlite-reader")
        # The writer keeps to one connection: a write through another would empty its page cache.
        engine = partial(sa.create_engine, "sqlite://", creator=self._connect, poolclass=sa.QueuePool)
        self.engine = engine(pool_size=_READERS, hide_parameters=True)
        self._write_engine = engine(pool_size=1, hide_parameters=True)
        self.clock = sa.func.jobgate_now(type_=Micros)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.place,
            timeout=self._timeout * 0.8,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        connection.create_function("jobgate_now", 0, _host_clock)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def connect(self, writes: bool) -> sa.Connection:
        return (self._write_engine if writes else self.engine).connect()

    def release(self, connection: sa.Connection) -> None:
        connection.close()

    async def run(self, work: Callable[[], T], writes: bool) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer if writes else self._readers, work)

    async def prepare(self, own_table: str) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StartupError(f"Jobgate needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                with closing(self._connect()) as connection:
                    connection.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                # The switch to WAL does not wait for another process that is making the same switch.
                if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.05)

    async def close(self) -> None:
        await self.run(self.engine.dispose, writes=True)
        await self.run(self._write_engine.dispose, writes=True)
        self._readers.shutdown(wait=False)
        self._writer.shutdown(wait=False)

    def begin_write(self, connection: sa.Connection, locks: CatalogLocks) -> Beginning:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        now = _host_clock()
        return Beginning(now, *connection.exec_driver_sql("SELECT revision, format FROM jobgate_revision").one())

    @contextmanager
    def stopped_by(self, abandoned: asyncio.Event, connection: sa.Connection) -> Iterator[None]:
        driver: Any = connection.connection.driver_connection
        driver.set_progress_handler(abandoned.is_set, _STEPS_BETWEEN_LOOKS)
        try:
            yield
        finally:
            driver.set_progress_handler(None, 0)

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield
        connection.commit()

    def classify_error(self, error: BaseException) -> ErrorClass | None:
        name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if name in ("FULL", "IOERR_WRITE"):  # the second is what a quota gives
            return "full"
        return "unavailable" if name.startswith(_OUT_OF_SERVICE) else None

    def insert(self, table: sa.Table, columns: Columns) -> Iterable[Sql]:
        names, values = ", ".join(self.quoted(columns)), ", ".join(f"{{{name}}}" for name in columns)
        template = f"INSERT INTO {table.name} ({names}) SELECT {values} FROM {{rows}}"
        return (base.filled(template, slots) for slots in _packed(columns))

    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> Sql:
        return Sql(_upsert(table, merge), rows)

    def upsert_many(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> Iterable[Sql]:
        if len(rows) < _MANY_ROWS:
            return super().upsert_many(table, rows, merge)
        inserts = self.insert(table, {name: [row[name] for row in rows] for name in rows[0]})
        return (Sql(f"{text} WHERE true {_on_conflict(self, table, merge)}", values) for text, values in inserts)

    def update(self, change: JobUpdate, tenant: str, inputs: Columns, lists: Lists) -> Iterable[Sql]:
        sets, where, returning = base.clauses(self, change)
        template = f"UPDATE jobgate_jobs SET {sets} FROM {{rows}} WHERE id = {{id}} AND {where}"
        template += f" RETURNING {returning}" if returning else ""
        shared = {"tenant": tenant} | {name: list_parameter(each, self.engine.dialect) for name, each in lists.items()}
        fixed = {name: ("?", [value]) for name, value in shared.items()}
        return (base.filled(template, fixed | slots) for slots in _packed(inputs))

    def has_tag(self, tag: str) -> sa.ColumnElement[bool]:
        tags = sa.func.json_each(jobs.c.metadata, "$.tags").table_valued("atom")
        return sa.exists().select_from(tags).where(tags.c.atom == tag)

    def has_metadata(self, key: str, value: object) -> sa.ColumnElement[bool]:
        members = sa.func.json_each(jobs.c.metadata).table_valued("key", "type", "atom")
        if isinstance(value, bool):
            equal = members.c.type == ("true" if value else "false")
        elif isinstance(value, str):
            equal = (members.c.type == "text") & (members.c.atom == value)
        else:
            number = sa.func.json_extract(str(value), "$", type_=sa.BigInteger)  # read as SQLite reads the stored one
            equal = members.c.type.in_(["integer", "real"]) & (members.c.atom == number)
        return sa.exists().select_from(members).where(members.c["key"] == key, equal)


@lru_cache(maxsize=64)
def _upsert(table: sa.Table, merge: Merge) -> sa.Executable:
    statement = insert(table)
    changes = base.merged(table, statement.excluded, sa.func.max, merge)
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


@lru_cache(maxsize=64)
def _on_conflict(dialect: base.Dialect, table: sa.Table, merge: Merge) -> str:
    text = str(_upsert(table, merge).compile(dialect=dialect.engine.dialect))  # type: ignore[attr-defined]
    return text[text.index("ON CONFLICT") :]


def _packed(columns: Columns) -> Iterator[dict[str, tuple[str, Sequence[Any]]]]:
    """Rows as a few VALUES lists. For each it gives the SQL and the parameters of every column, and of the `rows`.

    One statement is one step, where `executemany` would wait for the GIL after every row. Lengths are powers of two,
    so that few statements have to be prepared. A column with one value is bound once, unless it is the first.
    """
    first, *others = columns
    count = len(columns[first])
    varying = [first, *(name for name in others if columns[name].count(columns[name][0]) < count)]
    slots: dict[str, tuple[str, Sequence[Any]]] = {name: ("?", column[:1]) for name, column in columns.items()}
    slots |= {name: (f"v.column{n}", ()) for n, name in enumerate(varying, 1)}
    rows = list(zip(*(columns[name] for name in varying), strict=True))
    one = "(" + ",".join("?" * len(varying)) + ")"
    start = 0
    while start < count:
        size = 1 << (min(count - start, 256).bit_length() - 1)
        yield slots | {"rows": (f"(VALUES {','.join([one] * size)}) AS v", list(chain(*rows[start : start + size])))}
        start += size
