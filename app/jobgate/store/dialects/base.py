"""What the store needs from an engine, with the answers that most engines share."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from jobgate.store.schema.columns import Query, among, sent
from jobgate.store.schema.tables import jobs

T = TypeVar("T")
Columns = Mapping[str, Sequence[Any]]
Lists = Mapping[str, Collection[str]]
Names = tuple[str, ...]
Keyed = Callable[..., Query]
ErrorClass = Literal["contention", "locked", "read_only", "full", "node_down", "unavailable"]
_MOST_BRANCHES = 32


def steady_micros() -> int:
    return time.monotonic_ns() // 1000


class CatalogLocks(NamedTuple):
    """What a write asks for as it begins."""

    tenants: Collection[str]
    exclusive: Collection[str]  # those of them whose catalogs it needs to itself
    waits_for_locks: bool  # if not, it waits only briefly for these locks and for all later ones


class Beginning(NamedTuple):
    """What a write knows once it has its locks."""

    now: int
    revision: int
    format: str


class Merge(NamedTuple):
    """Where an inserted row's key exists, the columns to add to, to keep the greater of, and to replace."""

    add: Names = ()
    most: Names = ()
    put: Names = ()


class Sql(NamedTuple):
    """A statement with its parameters, ready to be sent."""

    statement: str | sa.Executable
    parameters: Any

    def run(self, connection: sa.Connection) -> sa.CursorResult[*tuple[Any, ...]]:
        if isinstance(self.statement, str):
            return connection.exec_driver_sql(self.statement, self.parameters)
        return connection.execute(self.statement, self.parameters)


@dataclass(frozen=True, eq=False)
class JobUpdate:
    """A change that is declared for one job, and that each dialect applies to a set of a tenant's jobs at once.

    `sent` and `among_sent` (store/schema/columns.py) stand for its inputs. It raises the `revision` of each job that
    passes its guard. On MySQL an assignment sees the results of those before it, so none may read an earlier one's
    column, and `returning` may not name a column that is assigned.
    """

    guard: Sequence[sa.ColumnElement[bool]]
    assignments: Mapping[str, sa.ColumnElement[Any]]
    returning: Names = ()


class Clauses(NamedTuple):
    """A JobUpdate in an engine's SQL, with `{name}` for each input."""

    set: str
    where: str
    returning: str


class Dialect(ABC):
    name: ClassVar[Literal["sqlite", "postgresql", "mysql"]]
    # True where a write transaction has the database to itself, so that no row needs a lock and none lingers dead.
    single_writer: ClassVar[bool] = False
    commits_with_writes: ClassVar[bool] = False  # whether a transaction's last writes can travel with its commit
    # True where a scan reads on through dead entries beyond the end of its range, and one that locks looks up the row
    # of each.
    scans_dead_entries: ClassVar[bool] = False
    has_citus = False  # known once a write has begun
    engine: sa.Engine
    clock: sa.ColumnElement[int]
    place: str  # where the database is, for messages; never a password

    @abstractmethod
    async def run(self, work: Callable[[], T], writes: bool) -> T:
        """Runs blocking-style SQLAlchemy code without blocking the event loop."""

    @abstractmethod
    def connect(self, writes: bool) -> sa.Connection: ...

    @abstractmethod
    def release(self, connection: sa.Connection) -> None:
        """Rolls back what is not committed, and gives the connection back."""

    @abstractmethod
    async def close(self) -> None: ...

    def commit(self, connection: sa.Connection, last_writes: Sequence[Sql] = ()) -> None:
        """Raises unless the commit is as durable as the server is set up to make it."""
        assert not last_writes
        connection.commit()

    def is_uncommitted(self, connection: sa.Connection) -> bool:
        """After `commit` has raised: whether one of the last writes failed, so that the commit was never tried."""
        return False

    async def prepare(self, own_table: str) -> None:
        """Learns what has to be known before the first transaction. `own_table` shows which schema is in use."""
        return

    def check(self, connection: sa.Connection, max_payload_bytes: int) -> None:
        """Raises StartupError if the server cannot keep the gateway's promises."""
        return

    @abstractmethod
    def begin_write(self, connection: sa.Connection, locks: CatalogLocks) -> Beginning:
        """Locks the tenants' catalogs, and then reads the clock, the revision and the format."""

    def note_revision(self, connection: sa.Connection, tenants: Collection[str], revision: int) -> None:
        """Called when these tenants' catalogs have changed, for an engine whose `begin_write` has to be told."""
        return

    @abstractmethod
    @contextmanager
    def stopped_by(self, abandoned: asyncio.Event, connection: sa.Connection) -> Iterator[None]:
        """Once the event is set, the database ends the connection's statements within this block."""

    def begin_indexed_read(self, connection: sa.Connection) -> None:
        """Makes the planner follow indexes in order, as it does in a write."""
        return

    @abstractmethod
    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        """Lets one gateway at a time migrate, and commits."""

    def wait_for_writes(self, connection: sa.Connection) -> None:
        """Within `migration_lock`, once the format is changed: waits for the writes that began before that."""
        return

    @abstractmethod
    def classify_error(self, error: BaseException) -> ErrorClass | None:
        """Sorts a driver's error. None means a fault in the statement or its data."""

    @abstractmethod
    def insert(self, table: sa.Table, columns: Columns) -> Iterable[Sql]: ...

    @abstractmethod
    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> Sql: ...

    def upsert_many(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], merge: Merge) -> Iterable[Sql]:
        """For an engine that has a quicker way with many rows, even if that takes several statements."""
        return [self.upsert(table, rows, merge)]

    @abstractmethod
    def update(self, change: JobUpdate, tenant: str, inputs: Columns, lists: Lists) -> Iterable[Sql]:
        """`inputs` has the jobs' ids, and each job's value for each `sent` column."""

    def update_returning(
        self, connection: sa.Connection, change: JobUpdate, tenant: str, inputs: Columns, lists: Lists
    ) -> list[Any]:
        """Applies the change, and gives a row for each job that passed its guard."""
        return [row for sql in self.update(change, tenant, inputs, lists) for row in sql.run(connection).all()]

    @abstractmethod
    def has_tag(self, tag: str) -> sa.ColumnElement[bool]: ...

    @abstractmethod
    def has_metadata(self, key: str, value: object) -> sa.ColumnElement[bool]: ...

    def from_sort_key(self, ready: Query) -> Query:
        """May skip the jobs of the priority `:neg_priority` that come before `:run_at` and `:id`.

        Where `scans_dead_entries`, it skips those of higher priorities too.
        """
        return ready

    def within_tenant(self, query: Query, tenant: str, direction: Callable[[Any], Any]) -> Query:
        """Narrows a query that is to follow an index that leads with the tenant, in that direction."""
        return query.where(jobs.c.tenant == tenant)

    def by_keys(self, query: Query, column: sa.Column[str], name: str) -> Query:
        """Narrows a query to the distinct values listed in `:name`, for a column that is not the first of its index."""
        return query.where(among(column, name))

    def for_each(self, connection: sa.Connection, query: Keyed, keys: Columns, shared: Mapping[str, Any]) -> list[Any]:
        """Runs `query(dialect, **key)` for each row of `keys`, in few statements. See `key_column` for their names."""
        found: list[Any] = []
        count = len(next(iter(keys.values())))
        for start in range(0, count, _MOST_BRANCHES):
            size = min(count - start, _MOST_BRANCHES)
            values = {f"{name}_{n}": column[start + n] for name, column in keys.items() for n in range(size)}
            found += connection.execute(_branches(self, query, tuple(keys), size), {**values, **shared})
        return found

    def quoted(self, names: Sequence[str] | Columns) -> list[str]:
        return [self.engine.dialect.identifier_preparer.quote(name) for name in names]


@lru_cache(maxsize=512)
def clauses(dialect: Dialect, change: JobUpdate) -> Clauses:
    def text(expression: sa.ColumnElement[Any]) -> str:
        options = {"literal_binds": True, "include_table": False}
        return str(expression.compile(dialect=dialect.engine.dialect, compile_kwargs=options))

    assignments = {**change.assignments, "revision": jobs.c.revision + 1}
    pairs = zip(dialect.quoted(list(assignments)), map(text, assignments.values()), strict=True)
    return Clauses(
        ", ".join(f"{name} = {value}" for name, value in pairs),
        text(sa.and_(jobs.c.tenant == sent(jobs.c.tenant), *change.guard)),
        ", ".join(dialect.quoted(change.returning)),
    )


def filled(template: str, slots: Mapping[str, tuple[str, Sequence[Any]]]) -> Sql:
    """For an engine whose parameters go by position: puts SQL in each `{name}`, and lines up the parameters."""
    parameters = [value for name in re.findall(r"{(\w+)}", template) for value in slots[name][1]]
    return Sql(template.format_map({name: text for name, (text, _) in slots.items()}), tuple(parameters))


def key_column(name: str) -> sa.ColumnElement[Any]:
    """A key of `for_each` is a column of jobs, or the `limit` of that key's own query."""
    return sa.literal_column(name, sa.Integer) if name == "limit" else jobs.c[name]


@lru_cache(maxsize=512)
def _branches(dialect: Dialect, query: Keyed, names: tuple[str, ...], size: int) -> sa.Executable:
    keys = ({name: sa.bindparam(f"{name}_{n}", type_=key_column(name).type) for name in names} for n in range(size))
    return sa.union_all(*(sa.select(query(dialect, **key).subquery()) for key in keys))


def merged(table: sa.Table, new: Any, greatest: Any, merge: Merge) -> dict[str, Any]:
    """The assignments of an upsert."""
    return (
        {name: table.c[name] + new[name] for name in merge.add}
        | {name: greatest(table.c[name], new[name]) for name in merge.most}
        | {name: new[name] for name in merge.put}
    )
