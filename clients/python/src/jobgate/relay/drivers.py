"""Reaching the application's database: with the gateway's driver if that is installed, or else with its own."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.util import greenlet_spawn

from jobgate.connecting.urls import DatabaseUrl
from jobgate.startup import StartupError

T = TypeVar("T")
TIMEOUT_SECONDS = 20
# A thread cannot be cancelled, so each blocking driver is given limits of its own.
_LIBPQ = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": TIMEOUT_SECONDS * 1000}
_MYSQL = {"connect_timeout": 10, "read_timeout": TIMEOUT_SECONDS, "write_timeout": TIMEOUT_SECONDS}
_BLOCKING: dict[str, dict[str, dict[str, Any]]] = {
    "postgresql": {"psycopg": _LIBPQ | {"prepare_threshold": None}, "psycopg2": _LIBPQ},  # a pooler may be in between
    "mysql": {"MySQLdb": _MYSQL | {"charset": "utf8mb4"}, "pymysql": _MYSQL | {"charset": "utf8mb4"}},
}


class Driver:
    """One that blocks, and so runs in a thread."""

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine

    async def prepare(self) -> None:
        """Called before each transaction."""

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def commit(self, connection: sa.Connection) -> None:
        connection.commit()


class _AsyncDriver(Driver):
    async def run(self, work: Callable[[], T]) -> T:
        return await greenlet_spawn(work)


class _Asyncmy(_AsyncDriver):
    def __init__(self, url: DatabaseUrl) -> None:
        from jobgate.connecting.mysql import MySQLConnector
        from jobgate.connecting.pool import pooled_engine

        super().__init__(pooled_engine("mysql+asyncmy", MySQLConnector(url, TIMEOUT_SECONDS), 1))


class _Asyncpg(_AsyncDriver):
    def __init__(self, url: DatabaseUrl, table: sa.Table) -> None:
        from jobgate.connecting.pool import pooled_engine
        from jobgate.connecting.postgresql import PostgreSQLConnector

        self._connector, self._table, self._prepared = PostgreSQLConnector(url, TIMEOUT_SECONDS), table, False
        super().__init__(pooled_engine("postgresql+asyncpg", self._connector, 1))
        sa.event.listen(self.engine, "begin", self._set_search_path)

    async def prepare(self) -> None:
        if not self._prepared:
            await self._connector.prepare(self.engine.dialect.identifier_preparer.format_table(self._table))
            self._prepared = True

    def _set_search_path(self, connection: sa.Connection) -> None:
        """A pooler keeps no setting from one transaction to the next."""
        if self._connector.pooled and (path := self._connector.search_path):
            connection.execute(sa.select(sa.func.set_config("search_path", path, True)))

    def commit(self, connection: sa.Connection) -> None:
        """The connector ends a connection on the warning that a commit has not reached the standby."""
        own: Any = connection.connection.driver_connection
        connection.commit()
        if own.is_closed():
            raise ConnectionAbortedError


def driver_for(url: DatabaseUrl, table: sa.Table) -> Driver:
    if url.engine == "sqlite":
        return _sqlite(url)
    if find_spec("greenlet") and find_spec("asyncpg" if url.engine == "postgresql" else "asyncmy"):
        return _Asyncpg(url, table) if url.engine == "postgresql" else _Asyncmy(url)
    return _of_the_application(url)


def _sqlite(url: DatabaseUrl) -> Driver:
    if not os.path.isfile(url.database):
        raise StartupError(f"There is no SQLite file at {url.place}.")
    url.pass_over(list(url.options))

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            url.database, timeout=TIMEOUT_SECONDS * 0.8, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA synchronous=FULL")
        return connection

    return Driver(sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True))


def _of_the_application(url: DatabaseUrl) -> Driver:
    """The URL's options go to the driver as they are, so one that it does not know is refused and not dropped."""
    known, extra = _BLOCKING[url.engine], f"install jobgate-client with the extra [{url.engine}]"
    if not (module := next(filter(find_spec, known), None)):
        raise StartupError(f"The relay needs a driver for {url.engine}. Install {' or '.join(known)}, or {extra}.")
    if len(url.hosts) > 1:
        raise StartupError(f"JOBGATE_OUTBOX_URL has several hosts. To find the primary among them, {extra}.")
    host, port = url.hosts[0]
    options = dict(url.options)
    if url.engine == "mysql" and host and host.startswith("/"):
        options["unix_socket"] = host
        host = None
    address = sa.URL.create(f"{url.engine}+{module.lower()}", url.user, url.password, host, port, url.database, options)
    return Driver(
        sa.create_engine(
            address,
            connect_args={name: value for name, value in known[module].items() if name not in options},
            isolation_level="READ COMMITTED",
            pool_size=1,
            max_overflow=0,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    )
