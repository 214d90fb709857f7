"""One gateway's long-lived parts, and how they are wired together. The use cases are functions that take this."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec import Raw

from jobgate.redis.connection import RedisConnection
from jobgate.redis.notices import notice_of
from jobgate.rules.errors import Problem, Superseded, Unavailable
from jobgate.rules.jobs.effects import Effects
from jobgate.service.catalog.key_uses import KeyUses
from jobgate.service.catalog.schema_checks import SchemaChecker
from jobgate.service.count_cache import CountCache
from jobgate.service.group_commit import Bounds, GroupCommit, Parallelism
from jobgate.service.presence import Presence
from jobgate.service.stats import StatsWriter
from jobgate.service.timed_cache import TimedCache
from jobgate.service.views import View
from jobgate.service.waiting.waiters import Waiter
from jobgate.service.waiting.wakeups import Wakeups
from jobgate.settings import Settings
from jobgate.store.calls import worker_calls
from jobgate.store.calls.hints import Hints
from jobgate.store.db.database import Database
from jobgate.store.dialects import dialect_for
from jobgate.store.jobs import enqueue
from jobgate.store.workflows import adding
from jobgate.wire.fields import MIB

T = TypeVar("T")
# A commit answers its callers together, and they send their next calls together. With thousands of them one turn of
# the event loop would take a second, and an ack needs several turns. So producers are served this many at a time.
_PRODUCERS_CALLS = 64


class Readiness:
    """Says whether the database takes writes, for /readyz and the metrics."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._probe: asyncio.Task[None] | None = None

    async def check(self) -> None:
        """Raises Unavailable unless a write commits. /readyz needs no key, so callers share the write in flight."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._database.probe())
            self._probe.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._probe)

    async def holds(self) -> bool:
        try:
            await self.check()
        except (Unavailable, Superseded):
            return False
        return True


def database_for(settings: Settings) -> Database:
    timeout = settings.database_timeout_seconds
    return Database(
        dialect_for(settings.database_url.get_secret_value(), settings.database_pool_size, timeout), timeout
    )


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.closing = False
        self.db = db = database_for(settings)
        self.redis = redis = RedisConnection(
            settings.redis_url.get_secret_value() if settings.redis_url else None,
            db.now,
            lambda: db.catalog.site.redis_scope,
        )
        self.wakeups = Wakeups(db, redis)
        self.presence = Presence(db, redis, settings.worker_timeout_seconds)
        self.counts = CountCache(db, redis)
        self.readiness = Readiness(db)
        self.topologies: TimedCache[Raw] = TimedCache(rows_per_second=2000)
        self.failures: TimedCache[tuple[int, list[View]]] = TimedCache(rows_per_second=20_000)
        self.stats = StatsWriter(db)
        self.key_uses = KeyUses(db)
        self.schemas = SchemaChecker()
        self.hints = Hints()
        # Workers have a group commit of their own, so that acks get through when producers are being turned away.
        waiting = Bounds(calls=10_000, jobs=10_000, size=64 * MIB)
        self.enqueues = GroupCommit(
            db, enqueue.enqueue, Parallelism(most=4, min_jobs=16, most_calls=_PRODUCERS_CALLS), waiting
        )
        self.new_workflows = GroupCommit(
            db, adding.create, Parallelism(most=2, min_jobs=64, most_calls=_PRODUCERS_CALLS), waiting
        )
        serve = partial(worker_calls.serve, hints=self.hints)
        self.worker_calls = GroupCommit(
            db, serve, Parallelism(most=4, min_jobs=64), Bounds(calls=50_000, jobs=50_000_000, size=64 * MIB)
        )

        db.on_commit += [self.hints.note_commit, self._announce, self.stats.note]
        db.on_catalog.append(self.wakeups.catalog_changed)
        db.on_superseded.append(self.wakeups.dismiss_all)
        redis.on_notice.append(self.wakeups.hear)
        redis.on_change.append(self.wakeups.look_now)

    def _announce(self, effects: Effects) -> None:
        notice = notice_of(effects, self.db.catalog)
        self.wakeups.hear(notice)
        self.redis.announce(notice)

    def is_busy(self) -> bool:
        """Whether a producer or a worker has called within the last second."""
        return time.monotonic() - max(self.enqueues.last_used, self.worker_calls.last_used) < 1

    async def read_until_ended(self, waiter: Waiter, read: Callable[[], Awaitable[T]], ended: Callable[[T], bool]) -> T:
        """Waits for a job or a workflow to end, and returns it as it was last read.

        The waiter must already be watching it. It is read each time that the waiter is woken, and when time is up.
        """
        found, waiting = await read(), True
        while waiting and not ended(found) and not self.closing:
            waiting = await waiter.sleep()
            waiter.caller.check_still_valid(self.db.catalog, self.db.now())
            found = await read()
        return found

    def begin_shutdown(self) -> None:
        """Ends every wait. Calls that are writing go on."""
        self.closing = True
        self.wakeups.dismiss_all()

    async def close(self) -> None:
        await self.enqueues.drain()
        await self.new_workflows.drain()
        await self.worker_calls.drain()
        with contextlib.suppress(Problem):
            await self.presence.store(everything=True)
            await self.stats.flush()
            await self.key_uses.flush()
        await self.schemas.close()
        await self.db.dialect.close()
