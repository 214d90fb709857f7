"""SQLAlchemy's pool, with what a failover, a NAT and a server's limit on connections ask of it."""

import asyncio
import time
from typing import Any

from sqlalchemy import AsyncAdaptedQueuePool, Connection, Engine, event, exc
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util import await_

from jobgate.store.connecting.connector import Connector

_LIFETIME_SECONDS = 1800
_TRUSTED_IDLE_SECONDS = 2
_PING_SECONDS = 1


class Pool(AsyncAdaptedQueuePool):
    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        """An entry that has lost its connection is dropped. Kept, it would be chosen ahead of those that have one."""
        if record.dbapi_connection is None:
            self._dec_overflow()
        else:
            record.info["idle_since"] = time.monotonic()
            super()._do_return_conn(record)


def replace_all(connection: Connection) -> None:
    """Closes this connection now, and each of the others before its next use, as SQLAlchemy does for a lost one."""
    connection.engine.pool._invalidate(connection.connection, _checkin=False)
    connection.invalidate()


def pooled_engine(driver: str, connector: Connector, size: int) -> Engine:
    engine = create_async_engine(
        f"{driver}://",
        isolation_level="READ COMMITTED",  # what is read after a lock is taken must be current
        poolclass=Pool,
        pool_size=size,
        max_overflow=0,
        pool_recycle=_LIFETIME_SECONDS,
        pool_use_lifo=True,  # the connection that was used last has the statements prepared
        pool_reset_on_return=None,  # `release` has rolled back, and on MySQL a second time costs a round trip
        hide_parameters=True,
    ).sync_engine

    @event.listens_for(engine, "do_connect")
    def use_the_connector(dialect: object, record: object, arguments: object, options: dict[str, Any]) -> None:
        options.clear()
        options.update(async_creator_fn=connector.connect, **connector.adapter_options)

    @event.listens_for(engine, "checkout")
    def check_if_long_idle(connection: object, record: ConnectionPoolEntry, proxy: object) -> None:
        """A NAT forgets an idle connection without a word, so SQLAlchemy's own ping would wait for ever."""
        now = time.monotonic()
        if now - record.info.get("idle_since", now) > _TRUSTED_IDLE_SECONDS:
            try:
                await_(asyncio.wait_for(connector.ping(record.driver_connection), _PING_SECONDS))
            except Exception as error:
                connector.abort(record.driver_connection)
                raise exc.DisconnectionError from error

    @event.listens_for(engine, "close")
    def leave_without_waiting(connection: Any, record: ConnectionPoolEntry) -> None:
        """Its server may be frozen. One that is in use still takes its time, to cancel its statement there."""
        if not record.in_use:
            connector.abort(connection.driver_connection)

    return engine
