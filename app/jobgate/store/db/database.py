"""Transactions: beginning, committing and retrying them, and telling an outage from a fault."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

import structlog
from sqlalchemy import Connection, exc

from jobgate.connecting.connector import NotPrimary
from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Superseded, Unavailable
from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import ClockStep
from jobgate.store.db.clock import ClockWatch
from jobgate.store.db.fair_semaphore import FairSemaphore
from jobgate.store.db.nodes import Reach, find_reach, narrow_reads
from jobgate.store.dialects import Dialect
from jobgate.store.dialects.base import CatalogLocks, ErrorClass, Sql, steady_micros
from jobgate.store.records import catalog, counts, events, group_rows, memos
from jobgate.store.schema.tables import FORMAT
from jobgate.store.transaction import Conflict, Deadline, NeedsCatalog, Tx

log = structlog.get_logger()
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Work = Callable[[Tx], T]

_TRIES = 12
_SLOW_READS = 2
_LOCK_WAITERS = 3
_SLOW_READ_PATIENCE = 12  # times the usual timeout
_FULL_SECONDS = 10
_NODES_EVERY_SECONDS = 0.5


class Locked(Unavailable):
    """Another transaction held what the work needed. It is certainly undone, and the database itself is well."""

    def __init__(self, cause: str = "another transaction holds a lock that this call needs") -> None:
        super().__init__(cause)


class NodeDown(Locked):
    """Like a lock, it stops only some tenants, so whatever passes over a lock passes over this too."""

    def __init__(self) -> None:
        super().__init__("a Citus node that this call needs is down")


class _Dropped(Unavailable):
    """The connection died, or led to a standby, before any commit was sent. So the work is certainly undone."""


class Database:
    def __init__(self, dialect: Dialect, timeout: float) -> None:
        self.dialect = dialect
        self.catalog = Catalog()
        self.reach = Reach()
        self.on_commit: list[Callable[[Effects], None]] = []
        self.on_catalog: list[Callable[[], None]] = []
        self.on_superseded: list[Callable[[], None]] = []
        self.skew = 0  # added to the database's clock, for tests that move time
        self.superseded = False  # whether the database was last seen in another format than this gateway's
        self._timeout = timeout
        self._clock_offset = 0
        self._clock_watch = ClockWatch()
        self._down = False
        # After an outage the server may be another, which lacks the catalog's last changes and reuses their revisions.
        self._catalog_in_doubt = False
        self._full_until = 0.0
        self._slow_reads = FairSemaphore(_SLOW_READS, most=_SLOW_READS + 1)
        self._lock_waiters = FairSemaphore(_LOCK_WAITERS, most=math.inf)
        self._first_slot = random.randrange(counts.SLOTS)
        self._slots_in_use: list[int] = []

    def now(self) -> int:
        """The database's clock, as last seen. A deadline is always taken from a transaction's own."""
        return self._clock_offset + steady_micros() + self.skew

    def recent_clock_step(self) -> ClockStep | None:
        return self._clock_watch.recent_step(steady_micros())

    async def write(
        self, work: Work[T], tenants: str | Collection[str], exclusive: bool = False, waits_for_locks: bool = True
    ) -> T:
        """Returns once the work is committed.

        `tenants` are those whose jobs or catalog the work may change, and their catalogs hold still meanwhile. Work
        that relies on no catalog names none. `exclusive` keeps out those tenants' other writers, to change a catalog.
        Work that others are waiting behind turns `waits_for_locks` off, and raises Locked after a short wait.

        After Unavailable the outcome is unknown. After any other error nothing was committed.
        """
        named = {tenants} if isinstance(tenants, str) else set(tenants)
        if self.reach.cut_off and not self.reach.cut_off.isdisjoint(named):
            raise NodeDown
        locks = CatalogLocks(named, named if exclusive else (), waits_for_locks)
        if not waits_for_locks or len(named) != 1:
            return await self._commit(work, locks)
        try:  # so that a tenant whose rows are locked cannot keep every connection waiting
            async with self._lock_waiters.take(min(named), self._timeout):
                return await self._commit(work, locks)
        except TimeoutError:
            raise Locked from None

    async def _commit(self, work: Work[T], locks: CatalogLocks) -> T:
        deadline, slot = Deadline(self._timeout), 0
        while slot in self._slots_in_use:
            slot += 1
        self._slots_in_use.append(slot)
        try:
            writing = self._write(work, locks, self._first_slot + slot, deadline)
            result, tx = await self._within(deadline, writing)
        finally:
            self._slots_in_use.remove(slot)
        self._adopt(tx.catalog, tx.clock_offset - self.skew)
        if self._full_until and any(activity.enqueued for activity in tx.effects.activity.values()):
            self._full_until = 0
        for listener in self.on_commit:
            after_commit(listener, tx.effects)
        return result

    async def probe(self) -> None:
        """Raises Unavailable unless the database takes writes. A full disk may take this small one, and no job."""
        tenant = next(iter(self.reach.only or ()), "")
        await self.write(lambda tx: _write_something(tx, [tenant], self._first_slot), ())
        if time.monotonic() < self._full_until:
            raise Unavailable("its disk is full")

    async def read(self, work: Work[T]) -> T:
        deadline = Deadline(self._timeout)
        return await self._within(deadline, self._read(work, deadline))

    async def survey(self, work: Work[T]) -> T:
        """A read across tenants, which leaves out those whose Citus node is down."""
        return await self.read(self.reach.narrowed(work))

    async def watch_nodes(self) -> float:
        """Keeps `reach` up to date, and returns the seconds until the next look."""
        if self.dialect.has_citus:
            was, self.reach = self.reach, await self.read(lambda tx: find_reach(tx, self._timeout / 5))
            if was.only is None and self.reach.only is not None:
                log.error("A Citus node is down", tenants=len(self.reach.cut_off))
            elif was.only is not None and self.reach.only is None:
                log.info("Every Citus node is answering again")
        return _NODES_EVERY_SECONDS

    async def scan(self, work: Work[T], tenant: str) -> T:
        """A read that may take long. Only a few run at once, and one whose caller is cancelled is ended."""
        abandoned = asyncio.Event()

        def stoppable(tx: Tx) -> T:
            with self.dialect.stopped_by(abandoned, tx.connection):
                return work(tx)

        async with self._slow_reads.take(tenant):
            deadline = Deadline(self._timeout * _SLOW_READ_PATIENCE)
            try:
                return await self._within(deadline, self._read(stoppable, deadline))
            finally:
                abandoned.set()

    async def refresh(self) -> Catalog:
        await self.refresh_with(lambda tx: None)
        return self.catalog

    async def refresh_with(self, work: Work[T]) -> T:
        """A read that first brings the catalog and the clock up to date."""

        def both(tx: Tx) -> tuple[T, Tx, tuple[int, int, int]]:
            asked = steady_micros()
            now, revision, found_format = catalog.clock_and_revision(tx)
            answered = steady_micros()
            self._check_format(found_format)
            tx.clock_offset = now + self.skew - answered
            if in_doubt:
                tx.catalog = Catalog()
            catalog.catch_up(tx, revision)
            return work(tx), tx, (asked, now, answered)

        known, in_doubt = self.catalog, self._catalog_in_doubt
        result, tx, reading = await self.read(both)
        self._clock_watch.observe(*reading)
        restored = tx.catalog.revision < known.revision
        if (in_doubt or restored) and self.catalog is known:
            self.catalog, self._catalog_in_doubt = Catalog(), False
        self._adopt(tx.catalog, tx.clock_offset - self.skew)
        return result

    def _check_format(self, found: str) -> None:
        """Two formats never write one database, so a gateway stands down once another version has migrated it."""
        if found != FORMAT and not self.superseded:
            log.error(
                "Another version of Jobgate has migrated the database, so this gateway answers 503. Replace it.",
                own_format=FORMAT,
                database_format=found,
            )
        self.superseded = found != FORMAT
        if self.superseded:
            raise Superseded

    def _adopt(self, seen: Catalog, clock_offset: int) -> None:
        # A reading of the clock is late by however long its reply took, so the one furthest ahead is the best.
        stepped = abs(clock_offset - self._clock_offset) > 1_000_000
        self._clock_offset = clock_offset if stepped else max(clock_offset, self._clock_offset - 100)
        if seen.revision > self.catalog.revision:
            self.catalog = seen
            for listener in self.on_catalog:
                after_commit(listener)

    async def _within(self, deadline: Deadline, work: Awaitable[T]) -> T:
        """Waits for a task instead of cancelling in place: closing a frozen connection takes time of its own."""
        task, waited = asyncio.ensure_future(work), 0.0
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be left to ask for it
        try:
            while not task.done():
                if deadline.seconds <= waited:
                    task.cancel()
                    raise Unavailable(f"it did not answer within {round(waited, 1):g} s")
                left, waited = deadline.seconds - waited, deadline.seconds
                await asyncio.wait([task], timeout=left)
            result = task.result()
        except Locked:
            raise
        except Superseded:
            for listener in self.on_superseded:
                listener()
            raise
        except Unavailable as error:
            if not self._down:
                log.error("The database is unavailable", cause=error.cause)
            self._down = self._catalog_in_doubt = True
            raise
        if self._down:
            log.info("The database is answering again")
            self._down = False
        return result

    async def _write(self, work: Work[T], locks: CatalogLocks, slot: int, deadline: Deadline) -> tuple[T, Tx]:
        lock_on_read = dropped = False
        queues_ahead: set[QueueId] = set()

        def transact(connection: Connection) -> tuple[tuple[T, Tx], list[Sql]]:
            known = self.catalog
            now, revision, found_format = self.dialect.begin_write(connection, locks)
            self._check_format(found_format)
            tx = Tx(connection, self.dialect, known, now + self.skew, deadline)
            tx.tenants, tx.exclusive, tx.lock_on_read = locks.tenants, locks.exclusive, lock_on_read
            tx.queues_ahead = queues_ahead
            tx.confirms = bool(locks.tenants) and not self.dialect.single_writer
            catalog.catch_up(tx, revision)
            result = work(tx)
            group_rows.flush(tx)
            events.flush(tx)
            counts.flush(tx, slot % counts.SLOTS)
            catalog.flush(tx)  # last, because all tenants share the revision's row
            # A resend changes nothing, and the first try, which it saw, may not have reached the disk or a standby.
            # A commit waits for those only if it wrote something, and then it waits for every earlier commit too.
            if tx.confirms and not (tx.effects.entered or tx.effects.left or tx.catalog_changes or tx.events):
                _write_something(tx, tx.tenants, slot)
            return (result, tx), tx.unsent

        for attempt in range(_TRIES):
            try:
                return await self.dialect.run(lambda: self._on_a_connection(transact, writes=True), writes=True)
            except NeedsCatalog as needed:  # if a second tenant needs it, so may many more
                locks = locks._replace(exclusive=locks.tenants if locks.exclusive else {needed.tenant})
            except Conflict:
                lock_on_read = True
                await asyncio.sleep(random.random() * attempt * 0.005)
            except _Dropped:
                if dropped:
                    raise
                dropped = True
        raise Locked

    async def _read(self, work: Work[T], deadline: Deadline) -> T:
        def read(connection: Connection) -> tuple[T, Sequence[Sql]]:
            return work(Tx(connection, self.dialect, self.catalog, self.now(), deadline)), ()

        def run() -> T:
            return self._on_a_connection(read, writes=False)

        try:
            return await self.dialect.run(run, writes=False)
        except _Dropped:  # the pool had kept it from before a restart
            return await self.dialect.run(run, writes=False)

    def _on_a_connection(self, work: Callable[[Connection], tuple[T, Sequence[Sql]]], writes: bool) -> T:
        """`work` gives its result, and the writes that are to travel with the commit."""
        try:
            connection = self.dialect.connect(writes)
        except Exception as error:
            raise Unavailable(f"no connection could be made ({_name(error)})") from error
        try:
            try:
                if self.reach.only is not None:
                    narrow_reads(connection)
                result, last_writes = work(connection)
            except (exc.DBAPIError, OSError) as error:
                failure = self._as_failure(error)
                self._catalog_in_doubt |= isinstance(failure, _Dropped)
                raise failure from error
            try:
                self.dialect.commit(connection, last_writes)
            except Exception as error:
                if self.dialect.is_uncommitted(connection):
                    raise self._as_failure(error) from error
                connection.invalidate()
                self._classify(error)
                raise Unavailable(f"it did not confirm the commit ({_name(error)})") from error
            return result
        finally:
            with suppress(Exception):  # it would hide the work's own outcome, which may be a commit
                self.dialect.release(connection)

    def _classify(self, error: Exception) -> ErrorClass | None:
        kind = self.dialect.classify_error(getattr(error, "orig", None) or error)
        if kind == "full":
            self._full_until = time.monotonic() + _FULL_SECONDS
        return kind

    def _as_failure(self, error: Exception) -> Exception:
        kind = self._classify(error)
        if isinstance(error, NotPrimary) or kind == "read_only":
            return _Dropped("it is read-only")
        if not isinstance(error, exc.DBAPIError) or error.connection_invalidated:
            return _Dropped(f"the connection was lost ({_name(error)})")
        if kind == "contention":
            return Conflict()
        if kind == "locked":
            return Locked()
        if kind == "node_down":
            return NodeDown()
        if kind:
            return Unavailable(f"it refused the work ({_name(error)})")
        return RuntimeError(f"A statement failed ({_name(error)}): {(error.statement or '')[:200]}")


def _write_something(tx: Tx, tenants: Collection[str], slot: int) -> None:
    """Makes the commit wait for the disk and the standby: once for each tenant, whose servers may differ on Citus."""
    memos.put_each(tx, "written", str(slot % counts.SLOTS), dict.fromkeys(tenants, memos.Memo(tx.now(), None)))


def after_commit(listener: Callable[[*Ts], None], *arguments: *Ts) -> None:
    """A listener's fault is only logged. Raised, it would look like a rollback, and the work would be done twice."""
    try:
        listener(*arguments)
    except Exception:
        log.exception("A listener failed after a commit")


def _name(error: BaseException) -> str:
    """Names an error by its kind and code. A driver's own message may quote a row or an address."""
    cause = getattr(error, "orig", None) or error
    # MySQL's own number says more than its SQLSTATE.
    number = cause.args[0] if cause.args and isinstance(cause.args[0], int) else None
    code = number or getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    kind = type(cause.__cause__ if getattr(cause, "sqlstate", None) and cause.__cause__ else cause).__name__
    return kind if code is None else f"{kind} {code}"
