"""SQLite: one thread writes, a few read, and the file's lock orders gateways that share it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    FromClause,
    QueuePool,
    Table,
    bindparam,
    create_engine,
    exists,
    func,
    select,
)
from sqlalchemy.dialects.sqlite import insert

from jobgate.rules.errors import StartupError
from jobgate.rules.jobs.job import DOCUMENTS
from jobgate.store.connecting.urls import DatabaseUrl
from jobgate.store.dialects.base import CatalogLocks, Columns, Dialect, ErrorClass, Names, T, merged
from jobgate.store.schema.columns import Micros, Query
from jobgate.store.schema.tables import jobs

_READERS = 4
_STEPS_BETWEEN_LOOKS = 500_000  # of SQLite's own; each look waits for the GIL
_OUT_OF_SERVICE = ("BUSY", "LOCKED", "IOERR", "CANTOPEN", "READONLY", "NOMEM", "NOTADB", "CORRUPT", "PROTOCOL")


def _host_clock() -> int:
    return time.time_ns() // 1000


class SQLite(Dialect):
    name = "sqlite"
    single_writer = True

    def __init__(self, url: DatabaseUrl, pool_size: int, timeout: float) -> None:
        self.place = url.place
        url.pass_over(list(url.options))
        self._timeout = timeout
        self._writer = ThreadPoolExecutor(1, "sqlite-writer")
        self._readers = ThreadPoolExecutor(_READERS, "sqlite-reader")
        # The writer keeps to one connection: a write through another would empty its page cache.
        self.engine, self._write_engine = (
            create_engine("sqlite://", creator=self._connect, poolclass=QueuePool, pool_size=size, hide_parameters=True)
            for size in (_READERS, 1)
        )
        self.clock = func.jobgate_now(type_=Micros)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.place,
            timeout=self._timeout * 0.8,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        connection.create_function("jobgate_now", 0, _host_clock)
        for pragma in (
            "synchronous=FULL",
            "cache_size=-32768",
            "wal_autocheckpoint=4000",
            "journal_size_limit=67108864",
        ):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def connect(self, writes: bool) -> Connection:
        return (self._write_engine if writes else self.engine).connect()

    def release(self, connection: Connection) -> None:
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

    def begin_write(self, connection: Connection, locks: CatalogLocks) -> tuple[int, int]:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return _host_clock(), connection.exec_driver_sql("SELECT revision FROM jobgate_catalog_revision").scalar_one()

    @contextmanager
    def stopped_by(self, abandoned: asyncio.Event, connection: Connection) -> Iterator[None]:
        driver: Any = connection.connection.driver_connection
        driver.set_progress_handler(abandoned.is_set, _STEPS_BETWEEN_LOOKS)
        try:
            yield
        finally:
            driver.set_progress_handler(None, 0)

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield
        connection.commit()

    def classify_error(self, error: BaseException) -> ErrorClass | None:
        name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if name in ("FULL", "IOERR_WRITE"):  # the second is what a quota gives
            return "full"
        return "unavailable" if name.startswith(_OUT_OF_SERVICE) else None

    def insert_rows(self, connection: Connection, table: Table, columns: Columns) -> None:
        head = f"INSERT INTO {table.name} ({', '.join(self.quoted(columns))})"
        for values, source, parameters in _packed(list(columns.values()), listed=1):
            connection.exec_driver_sql(f"{head} SELECT {', '.join(values)} FROM {source}", parameters)

    def update_jobs(
        self, connection: Connection, tenant: str, ids: Sequence[str], revisions: Sequence[int], new: Columns
    ) -> int:
        updated = 0
        for (job_id, revision, *values), source, parameters in _packed([ids, revisions, *new.values()], listed=2):
            sets = ", ".join(
                f"{name} = coalesce({value}, {name})" if name in DOCUMENTS else f"{name} = {value}"
                for name, value in zip(self.quoted(new), values, strict=True)
            )
            updated += connection.exec_driver_sql(
                f"UPDATE jobgate_jobs SET revision = revision + 1, {sets} FROM {source} "
                f"WHERE id = {job_id} AND revision = {revision} AND tenant = ?",
                (*parameters, tenant),
            ).rowcount
        return updated

    def text_rows(self, *names: str) -> FromClause:
        rows = func.json_each(bindparam("sent_rows")).table_valued("value")
        columns = (func.json_extract(rows.c.value, f"$[{n}]").label(name) for n, name in enumerate(names))
        return select(*columns).subquery("sent")

    def text_rows_parameters(self, columns: Columns) -> dict[str, str]:
        return {"sent_rows": msgspec.json.encode(list(zip(*columns.values(), strict=True))).decode()}

    def build_upsert(self, table: Table, add: Names, most: Names, put: Names) -> Executable:
        statement = insert(table)
        changes = merged(table, statement.excluded, func.max, add, most, put)
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)

    def has_tag(self, tag: str) -> ColumnElement[bool]:
        tags = func.json_each(jobs.c.metadata, "$.tags").table_valued("atom")
        return exists().select_from(tags).where(tags.c.atom == tag)

    def has_metadata(self, key: str, value: object) -> ColumnElement[bool]:
        members = func.json_each(jobs.c.metadata).table_valued("key", "type", "atom")
        if isinstance(value, bool):
            equal = members.c.type == ("true" if value else "false")
        elif isinstance(value, str):
            equal = (members.c.type == "text") & (members.c.atom == value)
        else:
            number = func.json_extract(str(value), "$", type_=BigInteger)  # read as SQLite reads the stored one
            equal = members.c.type.in_(["integer", "real"]) & (members.c.atom == number)
        return exists().select_from(members).where(members.c["key"] == key, equal)

    def from_sort_key(self, ready: Query) -> Query:
        return ready


def _packed(columns: list[Sequence[Any]], listed: int) -> Iterator[tuple[list[str], str, tuple[Any, ...]]]:
    """Rows as a few VALUES lists: an expression for each column, the list that they read, and the parameters.

    One statement is one step, where `executemany` would wait for the GIL after every row. Lengths are powers of two,
    so that few statements have to be prepared. After the first `listed`, a column with one value is bound once, and its
    expression must stand before the list.
    """
    count = len(columns[0])
    varying = [n for n, column in enumerate(columns) if n < listed or column.count(column[0]) < count]
    fixed = [column[0] for n, column in enumerate(columns) if n not in varying]
    values = [f"v.column{varying.index(n) + 1}" if n in varying else "?" for n in range(len(columns))]
    rows = list(zip(*(columns[n] for n in varying), strict=True))
    one = "(" + ",".join("?" * len(varying)) + ")"
    start = 0
    while start < count:
        size = 1 << (min(count - start, 256).bit_length() - 1)
        yield values, f"(VALUES {','.join([one] * size)}) AS v", (*fixed, *chain(*rows[start : start + size]))
        start += size
