"""Transactions on the application's database, and what their failures mean for the relay."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from jobgate.connecting.urls import read_url
from jobgate.relay.drivers import TIMEOUT_SECONDS, driver_for
from jobgate.startup import StartupError
from jobgate.transport.errors import JobgateError

T = TypeVar("T")
_OF_THE_TABLE = (sa.exc.ProgrammingError, sa.exc.DataError, sa.exc.IntegrityError, sa.exc.NotSupportedError)
_SQLSTATES_OF_THE_TABLE = ("0A", "22", "23", "3F", "42", "P0")
_MYSQL_CODES_OF_THE_TABLE = (1054, 1142, 1143, 1288, 1366, 1644)


class DatabaseAway(JobgateError):
    pass


class TableUnusable(JobgateError):
    pass


class Database:
    def __init__(self, url: str, table: sa.Table) -> None:
        try:
            read = read_url(url)
            self.kind, self._place = read.engine, read.place
            self._driver = driver_for(read, table)
        except StartupError as error:
            raise _for_the_relay(error) from None

    async def close(self) -> None:
        await self._driver.run(self._driver.engine.dispose)

    async def run(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        driver, connected = self._driver, False

        def transact() -> T:
            nonlocal connected
            with driver.engine.connect() as connection:
                connected = True
                try:
                    if self.kind == "sqlite" and writes:
                        connection.exec_driver_sql("BEGIN IMMEDIATE")
                    result = work(connection)
                    driver.commit(connection)
                    return result
                except BaseException:
                    connection.invalidate()  # its server may be frozen, or no longer the primary
                    raise

        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await driver.prepare()
                return await driver.run(transact)
        except StartupError as error:
            raise _for_the_relay(error) from None
        except Exception as error:
            cause = getattr(error, "orig", None) or error
            said = (str(cause).strip() or type(cause).__name__).splitlines()[0][:200].rstrip(".")
            if not connected and isinstance(error, TypeError | AttributeError | sa.exc.ProgrammingError):
                raise JobgateError(
                    f"The driver {driver.engine.driver} cannot use JOBGATE_OUTBOX_URL: {said}. "
                    f"With the extra [{self.kind}], jobgate-client reads every URL that the gateway does."
                ) from None
            if connected and _is_of_the_table(error):
                raise TableUnusable(said) from None
            if connected and not isinstance(error, OSError | sa.exc.DBAPIError | sa.exc.TimeoutError):
                raise
            raise DatabaseAway(f"The database at {self._place} is unavailable: {said}.") from None


def _for_the_relay(error: StartupError) -> JobgateError:
    return JobgateError(str(error).replace("JOBGATE_DATABASE_URL", "JOBGATE_OUTBOX_URL"))


def _is_of_the_table(error: Exception) -> bool:
    """Whether the table is missing, forbidden or of another shape, which no waiting mends."""
    if not isinstance(error, sa.exc.DBAPIError) or error.orig is None or error.connection_invalidated:
        return False
    return (
        isinstance(error, _OF_THE_TABLE)
        or getattr(error.orig, "sqlite_errorname", None) == "SQLITE_ERROR"
        or str(getattr(error.orig, "sqlstate", "")).startswith(_SQLSTATES_OF_THE_TABLE)
        or next(iter(error.orig.args), None) in _MYSQL_CODES_OF_THE_TABLE
    )
