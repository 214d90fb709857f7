"""What PostgreSQL and MySQL share: an async driver, run from greenlets, and a pool of connections."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from sqlalchemy import Connection, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.util import await_, greenlet_spawn

from jobgate.connecting.connector import Connector
from jobgate.connecting.pool import pooled_engine
from jobgate.store.dialects.base import Dialect, T

_WITHHELD_SECONDS = 10
_STOP_AGAIN_SECONDS = 0.1


class ServerDialect(Dialect):
    own_session: ClassVar[str]  # a query for the number of the connection's session
    stop_session: ClassVar[str]  # a statement that ends what the session with the number {} is running

    def __init__(self, driver: str, connector: Connector, pool_size: int) -> None:
        self.engine = pooled_engine(driver, connector, pool_size)
        event.listen(self.engine, "handle_error", self._distrust_idle_connections)
        self._is_refusal_for_room = connector.is_refusal_for_room
        # Callers wait here, because the pool does not wake those who wait in it when an attempt to connect fails.
        self._turns = asyncio.Semaphore(pool_size)
        self._spare_turns = pool_size - 1

    async def run(self, work: Callable[[], T], writes: bool) -> T:
        async with self._turns:
            return await greenlet_spawn(work)

    def connect(self, writes: bool) -> Connection:
        while True:
            try:
                return self.engine.connect()
            except Exception as error:
                if not (self._spare_turns and self._is_refusal_for_room(getattr(error, "orig", None) or error)):
                    raise
            await_(self._withhold_a_turn())

    async def _withhold_a_turn(self) -> None:
        """The server has no more connections to give. So fewer callers run for a while, and this one waits again."""

        def give_back() -> None:
            self._spare_turns += 1
            self._turns.release()

        self._spare_turns -= 1
        try:
            await self._turns.acquire()
        except asyncio.CancelledError:
            self._spare_turns += 1
            raise
        asyncio.get_running_loop().call_later(_WITHHELD_SECONDS, give_back)

    def roll_back(self, connection: Connection) -> None:
        connection.rollback()

    def release(self, connection: Connection) -> None:
        try:
            self.roll_back(connection)
        except BaseException:
            connection.invalidate()
            raise
        finally:
            connection.close()

    @contextmanager
    def stopped_by(self, abandoned: asyncio.Event, connection: Connection) -> Iterator[None]:
        """Closing the connection would not do, because a server notices that only when it has something to send."""
        session = connection.exec_driver_sql(self.own_session).scalar_one()
        ended, stopping = False, asyncio.Lock()

        def stop() -> None:
            other = self.connect(writes=False)
            try:
                if not ended:
                    other.exec_driver_sql(self.stop_session.format(session))
            finally:
                self.release(other)

        async def watch() -> None:
            await abandoned.wait()
            while not ended:  # again and again, since it may arrive between two statements
                with suppress(Exception):  # the deadline ends the read in any case
                    async with self._turns, stopping:
                        await greenlet_spawn(stop)
                await asyncio.sleep(_STOP_AGAIN_SECONDS)

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            ended = True
            await_(stopping.acquire())  # or a stop that is on its way might hit the connection's next user
            watcher.cancel()

    async def close(self) -> None:
        await greenlet_spawn(self.engine.dispose)

    def _distrust_idle_connections(self, context: ExceptionContext) -> None:
        """If one connection is frozen, or leads to a server that is no longer the primary, so do the idle ones."""
        context.invalidate_pool_on_disconnect = True
        if self.classify_error(context.original_exception) == "read_only":
            context.is_disconnect = True
