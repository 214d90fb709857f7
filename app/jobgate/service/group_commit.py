"""Group commit: calls that arrive while a transaction is in flight share the next one, whoever their tenants are.

A shared transaction waits only briefly for a lock. If that or a fault rolls it back, each tenant's calls try again
together, and then each call alone, beside the others' work. So only the call that is in trouble waits or fails.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from jobgate.rules.errors import Problem, Unavailable
from jobgate.rules.shared_limit import SharedLimit
from jobgate.store.db.database import Database, Locked, after_commit
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MIB

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_JOBS, _BATCH_BYTES = 2000, 16 * MIB
_BATCH_TENANTS = 64  # each takes a lock, and this is how many PostgreSQL allows a transaction on average


class _Entry(Struct, Generic[Item, Result]):
    tenant: str
    item: Item
    jobs: int
    size: int
    answer: asyncio.Future[Result]


class Parallelism(NamedTuple):
    """A transaction has a fixed cost, so one starts beside those in flight only once `min_jobs` jobs are waiting."""

    most: int
    min_jobs: int
    most_calls: int | None = None  # in one transaction


class Bounds(NamedTuple):
    calls: int
    jobs: int
    size: int


class _Line(Generic[Item, Result]):
    """Calls that wait for a transaction, and are taken from their tenants in turn."""

    def __init__(self, parallelism: Parallelism) -> None:
        self.in_flight = 0
        self.starting = False
        self._parallelism = parallelism
        self._waiting: dict[str, deque[_Entry[Item, Result]]] = {}
        self._jobs = 0

    def add(self, entry: _Entry[Item, Result]) -> None:
        self._waiting.setdefault(entry.tenant, deque()).append(entry)
        self._jobs += entry.jobs

    def needs_a_transaction(self) -> bool:
        most, min_jobs, _ = self._parallelism
        beside_others = self.in_flight < most and self._jobs >= min_jobs
        return bool(self._waiting) and not self.starting and (not self.in_flight or beside_others)

    def take(self) -> list[_Entry[Item, Result]]:
        batch: list[_Entry[Item, Result]] = []
        tenants: set[str] = set()
        jobs = size = 0
        while self._waiting and jobs < _BATCH_JOBS and size < _BATCH_BYTES and len(tenants) < _BATCH_TENANTS:
            tenants.add(tenant := next(iter(self._waiting)))
            own = self._waiting.pop(tenant)
            batch.append(entry := own.popleft())
            if own:
                self._waiting[tenant] = own
            jobs += entry.jobs
            size += entry.size
            if len(batch) == self._parallelism.most_calls:
                break
        self._jobs -= jobs
        return batch


class GroupCommit(Generic[Item, Result]):
    def __init__(
        self,
        database: Database,
        work: Callable[[Tx, Sequence[Item]], Sequence[Result]],
        parallelism: Parallelism,
        bounds: Bounds,
    ) -> None:
        self.on_batch: Callable[[int], None] = lambda calls: None
        self.last_used = 0.0
        self._database, self._work = database, work
        self._calls, self._jobs, self._size = map(SharedLimit, bounds)
        self._tasks: set[asyncio.Task[object]] = set()
        self._one_at_a_time = parallelism._replace(most=1)
        self._shared = _Line[Item, Result](self._one_at_a_time if database.dialect.single_writer else parallelism)
        # While a tenant has calls that are trying alone, its new ones may meet the same lock, and share with no other.
        self._alone: Counter[str] = Counter()
        self._own_lines: dict[str, _Line[Item, Result]] = {}

    def check_room(self, tenant: str) -> None:
        if not (self._calls.has_room(tenant) and self._jobs.has_room(tenant) and self._size.has_room(tenant)):
            raise Problem("overloaded", "More is arriving than the database can take. Nothing was done; try again.")

    def submit(self, tenant: str, item: Item, jobs: int, size: int = 0) -> asyncio.Future[Result]:
        """The answer comes after the commit."""
        self.check_room(tenant)
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        line = self._own_lines.get(tenant, self._shared)
        line.add(entry := _Entry(tenant, item, jobs, size, answer))
        self._count(entry, 1)
        self._start_another(line)
        return answer

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _count(self, entry: _Entry[Item, Result], sign: int) -> None:
        self._calls.add(entry.tenant, sign)
        self._jobs.add(entry.tenant, sign * entry.jobs)
        self._size.add(entry.tenant, sign * entry.size)

    def _take(self, line: _Line[Item, Result]) -> list[_Entry[Item, Result]]:
        batch = line.take()
        for entry in batch:
            self._count(entry, -1)
        return batch

    def _start(self, work: Coroutine[None, None, object]) -> asyncio.Task[object]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _start_another(self, line: _Line[Item, Result]) -> None:
        def ended(task: asyncio.Task[object]) -> None:
            line.in_flight -= 1
            self._start_another(line)

        if line.needs_a_transaction():
            line.starting = True
            line.in_flight += 1
            self._start(self._run_batch(line)).add_done_callback(ended)

    async def _run_batch(self, line: _Line[Item, Result]) -> None:
        line.starting, self.last_used = False, time.monotonic()
        batch = self._take(line)
        self._start_another(line)
        if batch and (outage := await self._commit_together(batch)):
            while behind := self._take(line):  # they would only wait to hear the same
                _fail(behind, outage)

    async def _commit_together(self, batch: list[_Entry[Item, Result]]) -> Unavailable | None:
        """Returns the outage that failed the calls, if one did."""
        try:
            await self._commit(batch, waits_for_locks=False)
        except Locked:
            self._split(batch)
        except Unavailable as outage:  # the outcome may be unknown, so nothing is replayed
            _fail(batch, outage)
            return outage
        except Exception as fault:
            if len(batch) == 1:
                _fail(batch, fault)
            else:
                self._split(batch)
        return None

    def _split(self, rolled_back: list[_Entry[Item, Result]]) -> None:
        by_tenant = defaultdict(list)
        for entry in rolled_back:
            by_tenant[entry.tenant].append(entry)
        for tenant, own in by_tenant.items():
            self._start(self._commit_together(own) if len(by_tenant) > 1 else self._commit_each_alone(tenant, own))

    async def _commit_each_alone(self, tenant: str, own: list[_Entry[Item, Result]]) -> None:
        self._alone[tenant] += 1
        self._own_lines.setdefault(tenant, _Line(self._one_at_a_time))
        await asyncio.gather(*map(self._commit_alone, own))
        self._alone[tenant] -= 1
        if not self._alone[tenant]:
            del self._alone[tenant], self._own_lines[tenant]

    async def _commit_alone(self, entry: _Entry[Item, Result]) -> None:
        try:
            await self._commit([entry], waits_for_locks=True)
        except Exception as error:
            _fail([entry], error)

    async def _commit(self, batch: list[_Entry[Item, Result]], waits_for_locks: bool) -> None:
        items, tenants = [entry.item for entry in batch], {entry.tenant for entry in batch}
        results = await self._database.write(lambda tx: self._work(tx, items), tenants, waits_for_locks=waits_for_locks)
        after_commit(self.on_batch, len(batch))
        for entry, result in zip(batch, results, strict=True):
            if not entry.answer.done():
                entry.answer.set_result(result)


def _fail(entries: list[_Entry[Item, Result]], error: Exception) -> None:
    for entry in entries:
        if not entry.answer.done():
            entry.answer.set_exception(Unavailable(error.cause) if isinstance(error, Unavailable) else error)
