"""The outbox table. No transaction stays open while the gateway is called, so the application never waits on one."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from jobgate.relay.database import Database, TableUnusable
from jobgate.relay.table import outbox_table
from jobgate.transport.errors import JobgateError

T = TypeVar("T")
Row = Mapping[Any, Any]
_BATCH_ROWS = 200
_ENGINES: dict[str, Any] = {"sqlite": sqlite, "postgresql": postgresql, "mysql": mysql}


def definition(engine: str, name: str) -> str:
    table, dialect = outbox_table(sa.MetaData(), name), _ENGINES[engine].dialect()
    parts: list[sa.ClauseElement] = [CreateTable(table), *map(CreateIndex, table.indexes)]
    statements = (str(part.compile(dialect=dialect)) for part in parts)
    return "\n".join(statement.strip().replace(" \n", "\n").replace("\t", "  ") + ";" for statement in statements)


class Outbox:
    def __init__(self, url: str, name: str) -> None:
        self._table = outbox_table(sa.MetaData(), name)
        self._database = Database(url, self._table)
        self._sqlite = self._database.kind == "sqlite"

    async def close(self) -> None:
        await self._database.close()

    async def _run(self, work: Callable[[sa.Connection], T], writes: bool = True) -> T:
        try:
            return await self._database.run(work, writes)
        except TableUnusable as error:
            raise JobgateError(
                f"The table {self._table.fullname} cannot be used: {error}. "
                f"`jobgate relay --ddl {self._database.kind}` prints what it must be."
            ) from None

    async def claim(self) -> Sequence[Row]:
        """The oldest rows, each with a random key that is committed before the row is ever sent.

        The row's id would not do as that key: ids come again after a TRUNCATE, and in another application's table.
        """
        table, c = self._table, self._table.c
        pending = c.refusal.is_(None)
        # With refusal in the order, PostgreSQL too reads the index and does not step over every refused row.
        oldest = sa.select(c.id).where(pending).order_by(c.refusal, c.id).limit(_BATCH_ROWS)
        if not (ids := await self._run(lambda connection: connection.scalars(oldest).all(), writes=False)):
            return []
        stamp = (
            table.update()
            .where(c.id == sa.bindparam("row"), c.claimed_at.is_(None), pending)
            .values(relay_key=sa.func.coalesce(c.relay_key, sa.bindparam("key")), claimed_at=int(time.time()))
        )
        # SQLite lets any bytes into a text column, and its driver would fail the whole read on one such row.
        raw = ("type", "queue", "payload", "metadata", "options") if self._sqlite else ()
        columns = [sa.cast(column, sa.LargeBinary).label(column.name) if column.name in raw else column for column in c]
        claimed = sa.select(*columns).where(c.id.in_(ids), c.claimed_at.is_not(None), pending).order_by(c.id)

        def work(connection: sa.Connection) -> Sequence[Row]:
            connection.execute(stamp, [{"row": row_id, "key": uuid.uuid4().hex} for row_id in ids])
            return connection.execute(claimed).mappings().all()

        return await self._run(work)

    async def _change(self, statement: sa.Update | sa.Delete, rows: Sequence[Row]) -> None:
        """One row at a time. Given a list, MariaDB may scan the table, and wait for the application's open insert."""
        c = self._table.c
        one = statement.where(c.id == sa.bindparam("row"), c.relay_key == sa.bindparam("key"))
        keys = [{"row": row["id"], "key": row["relay_key"]} for row in rows]
        await self._run(lambda connection: connection.execute(one, keys))

    async def remove(self, rows: Sequence[Row]) -> None:
        await self._change(self._table.delete(), rows)

    async def set_aside(self, row: Row, reason: str) -> None:
        reason = reason.encode(errors="replace").decode().replace("\x00", "")[:700]
        await self._change(self._table.update().values(refusal=reason, claimed_at=None), [row])
