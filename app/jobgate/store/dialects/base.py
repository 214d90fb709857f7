"""What the store needs from an engine, with the answers that most engines share."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    FromClause,
    Table,
    bindparam,
    select,
    union_all,
)

from jobgate.store.schema.columns import Query, among
from jobgate.store.schema.tables import jobs

T = TypeVar("T")
Columns = Mapping[str, Sequence[Any]]
Names = tuple[str, ...]
Keyed = Callable[..., Query]
ErrorClass = Literal["contention", "locked", "read_only", "full", "unavailable"]
_MOST_BRANCHES = 32


def steady_micros() -> int:
    return time.monotonic_ns() // 1000


class CatalogLocks(NamedTuple):
    """What a write asks for as it begins."""

    tenants: Collection[str]
    exclusive: Collection[str]  # those of them whose catalogs it needs to itself
    waits_for_locks: bool  # if not, it waits only briefly for these locks and for all later ones


class Dialect(ABC):
    name: ClassVar[Literal["sqlite", "postgresql", "mysql"]]
    # True where a write transaction has the database to itself, so that no row needs a lock and none lingers dead.
    single_writer: ClassVar[bool] = False
    updates_return: ClassVar[bool] = True  # whether there is UPDATE ... FROM ... RETURNING
    # True where a scan reads on through dead entries beyond the end of its range, and one that locks looks up the row
    # of each.
    scans_dead_entries: ClassVar[bool] = False
    engine: Engine
    clock: ColumnElement[int]
    place: str  # where the database is, for messages; never a password

    @abstractmethod
    async def run(self, work: Callable[[], T], writes: bool) -> T:
        """Runs blocking-style SQLAlchemy code without blocking the event loop."""

    @abstractmethod
    def connect(self, writes: bool) -> Connection: ...

    @abstractmethod
    def release(self, connection: Connection) -> None:
        """Rolls back what is not committed, and gives the connection back."""

    @abstractmethod
    async def close(self) -> None: ...

    def commit(self, connection: Connection) -> None:
        """Raises unless the commit is as durable as the server is set up to make it."""
        connection.commit()

    async def prepare(self, own_table: str) -> None:
        """Learns what has to be known before the first transaction. `own_table` shows which schema is in use."""
        return

    def check(self, connection: Connection, max_payload_bytes: int) -> None:
        """Raises StartupError if the server cannot keep the gateway's promises."""
        return

    @abstractmethod
    def begin_write(self, connection: Connection, locks: CatalogLocks) -> tuple[int, int]:
        """Locks the tenants' catalogs, and then reads the clock and the revision."""

    def note_revision(self, connection: Connection, tenants: Collection[str], revision: int) -> None:
        """Called when these tenants' catalogs have changed, for an engine whose `begin_write` has to be told."""
        return

    @abstractmethod
    @contextmanager
    def stopped_by(self, abandoned: asyncio.Event, connection: Connection) -> Iterator[None]:
        """Once the event is set, the database ends the connection's statements within this block."""

    def begin_indexed_read(self, connection: Connection) -> None:
        """Makes the planner follow indexes in order, as it does in a write."""
        return

    @abstractmethod
    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        """Lets one gateway at a time migrate, and commits."""

    @abstractmethod
    def classify_error(self, error: BaseException) -> ErrorClass | None:
        """Sorts a driver's error. None means a fault in the statement or its data."""

    @abstractmethod
    def insert_rows(self, connection: Connection, table: Table, columns: Columns) -> None: ...

    @abstractmethod
    def update_jobs(
        self, connection: Connection, tenant: str, ids: Sequence[str], revisions: Sequence[int], new: Columns
    ) -> int:
        """Writes `new` to each job that still has its revision, and counts those. A None never replaces a document."""

    def upsert(self, table: Table, add: Names = (), most: Names = (), put: Names = ()) -> Executable:
        """An insert that, where the key exists, adds to, keeps the greater of, or replaces the columns named."""
        return _upsert(self, table, add, most, put)

    @abstractmethod
    def build_upsert(self, table: Table, add: Names, most: Names, put: Names) -> Executable: ...

    @abstractmethod
    def has_tag(self, tag: str) -> ColumnElement[bool]: ...

    @abstractmethod
    def has_metadata(self, key: str, value: object) -> ColumnElement[bool]: ...

    def text_rows(self, *names: str) -> FromClause:
        """A table of text, sent as parameters, to update from. Only where `updates_return` is true."""
        raise NotImplementedError

    def text_rows_parameters(self, columns: Columns) -> dict[str, str]:
        raise NotImplementedError

    @abstractmethod
    def from_sort_key(self, ready: Query) -> Query:
        """May skip the jobs of the priority `:neg_priority` that come before `:run_at` and `:id`.

        Where `scans_dead_entries`, it skips those of higher priorities too.
        """

    def within_tenant(self, query: Query, tenant: str, direction: Callable[[Any], Any]) -> Query:
        """Narrows a query that is to follow an index that leads with the tenant, in that direction."""
        return query.where(jobs.c.tenant == tenant)

    def by_keys(self, query: Query, column: Column[str], name: str) -> Query:
        """Narrows a query to the distinct values listed in `:name`, for a column that is not the first of its index."""
        return query.where(among(column, name))

    def for_each(self, connection: Connection, query: Keyed, keys: Columns, shared: Mapping[str, Any]) -> list[Any]:
        """Runs `query(dialect, **key)` for each row of `keys`, which are columns of jobs, in few statements."""
        found: list[Any] = []
        count = len(next(iter(keys.values())))
        for start in range(0, count, _MOST_BRANCHES):
            size = min(count - start, _MOST_BRANCHES)
            values = {f"{name}_{n}": column[start + n] for name, column in keys.items() for n in range(size)}
            found += connection.execute(_branches(self, query, tuple(keys), size), {**values, **shared})
        return found

    def quoted(self, names: Sequence[str] | Columns) -> list[str]:
        return [self.engine.dialect.identifier_preparer.quote(name) for name in names]


@lru_cache(maxsize=64)
def _upsert(dialect: Dialect, table: Table, add: Names, most: Names, put: Names) -> Executable:
    return dialect.build_upsert(table, add, most, put)


@lru_cache(maxsize=512)
def _branches(dialect: Dialect, query: Keyed, names: tuple[str, ...], size: int) -> Executable:
    keys = ({name: bindparam(f"{name}_{n}", type_=jobs.c[name].type) for name in names} for n in range(size))
    return union_all(*(select(query(dialect, **key).subquery()) for key in keys))


def merged(table: Table, new: Any, greatest: Any, add: Names, most: Names, put: Names) -> Any:
    """The assignments of an upsert."""
    return (
        {name: table.c[name] + new[name] for name in add}
        | {name: greatest(table.c[name], new[name]) for name in most}
        | {name: new[name] for name in put}
    )
