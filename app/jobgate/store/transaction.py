"""The handle that every store operation takes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, CursorResult, Executable

from jobgate.rules.catalog import Catalog, Entry
from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.job import Job
from jobgate.store.dialects.base import Dialect, steady_micros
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
    """Work may be run more than once, and on another thread, so it changes nothing but this and the database."""

    def __init__(
        self, connection: Connection, dialect: Dialect, catalog: Catalog, now: int, deadline: Deadline
    ) -> None:
        self.connection = connection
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
        self.locked: set[int] = set()
        # Each loaded job as the database has it, by id.
        self.stored: dict[str, Job] = {}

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

    def emit(self, tenant: str, kind: str, queue: str | None, **details: Any) -> None:
        self.events.append(NewEvent(tenant, kind, queue, details))


@lru_cache(maxsize=64)
def _by_keys(dialect: Dialect, query: Query, column: Column[str]) -> Query:
    return dialect.by_keys(query, column, "wanted_keys")
