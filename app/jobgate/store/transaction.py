"""The handle that every store operation takes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, CursorResult, Executable, Table

from jobgate.rules.catalog import Catalog, Entry
from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.groups import Group
from jobgate.rules.jobs.job import Job, QueueId
from jobgate.store.dialects.base import Columns, Dialect, Merge, Sql, steady_micros
from jobgate.store.schema.columns import Query
from jobgate.wire.fields import MIB

_BYTES_PER_TIMEOUT = 2 * MIB


class Conflict(Exception):
    """Another transaction changed a row that this one had read. The work is rolled back and run again."""


class NeedsCatalog(Exception):
    """The work has to change a tenant's catalog. It is rolled back and run again with that catalog to itself."""

    def __init__(self, tenant: str) -> None:
        self.tenant = tenant


class NewEvent(NamedTuple):
    tenant: str
    kind: str
    queue: str | None
    details: Mapping[str, Any]


class Deadline:
    """How long a caller waits for the database. It grows with the bytes that the work turns out to carry."""

    def __init__(self, usual_seconds: float) -> None:
        self.seconds = self._usual_seconds = usual_seconds

    def allow_for(self, size: int) -> None:
        self.seconds += self._usual_seconds * size / _BYTES_PER_TIMEOUT


class Tx:
    """One transaction. Work may run again, or on another thread, so it changes nothing but this and the database."""

    def __init__(
        self, connection: Connection, dialect: Dialect, catalog: Catalog, now: int, deadline: Deadline
    ) -> None:
        self._connection = connection
        self.dialect = dialect
        self.catalog = catalog
        self.clock_offset = now - steady_micros()
        self.deadline = deadline
        # The tenants whose catalogs a write holds, and those of them that it has to itself.
        self.tenants: Collection[str] = ()
        self.exclusive: Collection[str] = ()
        # After a conflict, rows are locked as they are read, so that the work is sure to get through.
        self.lock_on_read = False
        # Whether a caller will rely on what was read, even if nothing is changed. See `Database._write`.
        self.confirms = False
        self.effects = Effects()
        self.events: list[NewEvent] = []
        self.catalog_changes: dict[tuple[str, type[Entry], str], Entry | None] = {}
        self.locked: set[int] = set()  # the rows of the queues' locks
        self.has_locked_workflows = False
        # The queues whose locks the work is known to need, also from its earlier tries. They are locked together.
        self.queues_ahead: set[QueueId] = set()
        # Each loaded job as the database has it, by id.
        self.stored: dict[str, Job] = {}
        # Each group that has been read, as it is now and as it was, and those that have still to be planned.
        self.groups: dict[QueueId, dict[str, tuple[Group, Group]]] = {}
        self.groups_to_plan: dict[QueueId, set[str]] = {}
        # Writes that are held back in the hope that they can travel with the commit.
        self.unsent: list[Sql] = []

    @property
    def connection(self) -> Connection:
        """Sends any writes that were held back, so that the next statement sees them."""
        while self.unsent:
            self.unsent.pop(0).run(self._connection)
        return self._connection

    def now(self) -> int:
        """The database's clock: as it was read when the transaction began, plus the time since."""
        return self.clock_offset + steady_micros()

    def check_named(self, tenant: str) -> None:
        if tenant not in self.tenants:
            raise RuntimeError(f"This write changes the tenant {tenant!r}, which was not named to Database.write.")

    def run(
        self, statement: Executable, parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def rows(self, statement: Executable, **parameters: Any) -> Sequence[Any]:
        return self.connection.execute(statement, parameters).all()

    def rows_by(self, query: Query, column: Column[str], keys: Iterable[str], **parameters: Any) -> Sequence[Any]:
        """The query's rows that have one of the keys in `column`, which comes after the tenant in an index."""
        return self.rows(_by_keys(self.dialect, query, column), wanted_keys=sorted(set(keys)), **parameters)

    def insert(self, table: Table, columns: Columns) -> None:
        for sql in self.dialect.insert(table, columns):
            sql.run(self.connection)

    def upsert(self, table: Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> None:
        for sql in self.dialect.upsert_many(table, rows, merge) if rows else ():
            sql.run(self.connection)

    def send_with_commit(self, writes: Iterable[Sql]) -> None:
        """Saves a round trip, for writes whose result is not needed.

        They may show in the server's log as text, so they must hold no payload or other private data.
        """
        for sql in writes:
            if self.dialect.commits_with_writes:
                self.unsent.append(sql)
            else:
                sql.run(self.connection)

    def emit(self, tenant: str, kind: str, queue: str | None, **details: Any) -> None:
        self.events.append(NewEvent(tenant, kind, queue, details))


@lru_cache(maxsize=64)
def _by_keys(dialect: Dialect, query: Query, column: Column[str]) -> Query:
    return dialect.by_keys(query, column, "wanted_keys")
