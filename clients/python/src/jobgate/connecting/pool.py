"""Sets up SQLAlchemy's pool of connections to cope with a failover, a NAT and a server's limit on connections.

`Pool` and `replace_all` use private parts of SQLAlchemy's, so check them before allowing its next minor version.
"""

import asyncio
import time
from typing import Any

from sqlalchemy import AsyncAdaptedQueuePool, Connection, Engine, event, exc
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util import await_only

from jobgate.connecting.connector import Connector

_LIFETIME_SECONDS = 1800
_TRUSTED_IDLE_SECONDS = 2
_PING_SECONDS = 1


class Pool(AsyncAdaptedQueuePool):
    _sqla_logger_namespace = "sqlalchemy.pool"  # or it would log under our name, past the levels set for SQLAlchemy

    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        """Takes an entry back, and drops it if it has lost its connection, which no public call or event can do.

        Kept, it would be chosen ahead of those that have one, and fail again and again while the server is full.
        """
        if record.dbapi_connection is None:
            self._dec_overflow()
        else:
            record.info["idle_since"] = time.monotonic()
            super()._do_return_conn(record)


def replace_all(connection: Connection) -> None:
    """Closes this connection now, and each of the others before its next use, as SQLAlchemy does for a lost one.

    The public `Engine.dispose` would leave those that are in use open, in a pool that nothing closes.
    """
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
        """Pings a connection that has been idle, with a time limit: if a NAT has forgotten it, no answer comes."""
        now = time.monotonic()
        if now - record.info.get("idle_since", now) > _TRUSTED_IDLE_SECONDS:
            try:
                await_only(asyncio.wait_for(connector.ping(record.driver_connection), _PING_SECONDS))
            except Exception as error:
                connector.abort(record.driver_connection)
                raise exc.DisconnectionError from error

    @event.listens_for(engine, "close")
    def leave_without_waiting(connection: Any, record: ConnectionPoolEntry) -> None:
        """Closes an idle connection at once, as its server may be frozen. One in use first cancels its statement."""
        if not record.in_use:
            connector.abort(connection.driver_connection)

    return engine
