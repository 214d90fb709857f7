"""Opening and closing the database: for a gateway with its duties, or for a `jobgate db` command with none."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Iterator
from functools import partial

from msgspec.structs import replace

from jobgate.redis.notices import Notice
from jobgate.rules.errors import StartupError, Unavailable
from jobgate.service.duty import Duty
from jobgate.service.gateway import Gateway, database_for
from jobgate.service.maintenance.alerts import Alerts
from jobgate.service.maintenance.long_tasks import LongTasks
from jobgate.service.maintenance.resolving import Resolving
from jobgate.service.maintenance.retention import Retention
from jobgate.service.maintenance.stuck_groups import StuckGroups
from jobgate.service.maintenance.timers import Timers
from jobgate.service.maintenance.watch import Watch
from jobgate.settings import Settings
from jobgate.store.db.database import Database
from jobgate.store.db.migrate import distribute_database, open_database
from jobgate.store.maintenance import recount
from jobgate.store.records import catalog
from jobgate.store.transaction import Tx

_REDIS_HEAD_START_SECONDS = 0.5


@contextlib.asynccontextmanager
async def running(settings: Settings, migrate: bool = True) -> AsyncIterator[Gateway]:
    gateway = Gateway(settings)
    tasks: list[asyncio.Task[None]] = []
    try:
        with outage_stops(gateway.db):
            await open_database(gateway.db, migrate, settings.max_payload_bytes)
            if settings.root_key and not gateway.db.catalog.site.closed:
                await gateway.db.write(_end_open_mode, "", exclusive=True)
            if gateway.redis.configured:
                await gateway.db.write(_renew_redis_scope, "", exclusive=True)
        gateway.redis.prefix = settings.redis_prefix or f"jobgate:{gateway.db.catalog.site.id}"
        tasks = [asyncio.create_task(work) for work in (gateway.redis.run(), *(t.run() for t in _duties(gateway)))]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(gateway.redis.tried.wait(), _REDIS_HEAD_START_SECONDS)
        gateway.redis.announce(Notice(topics={"catalog"}))
        yield gateway
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(gateway.close(), settings.database_timeout_seconds)


def _duties(gateway: Gateway) -> list[Duty]:
    long_tasks = LongTasks(gateway.db)
    duties = [
        Duty("watch Citus's nodes", gateway.db.watch_nodes),
        *gateway.wakeups.duties.values(),
        *Timers(gateway).duties,
        *Resolving(gateway.db).duties,
        gateway.key_uses.storing,
        Duty("end the waits of expired keys", gateway.wakeups.dismiss_expired),
        gateway.presence.storing,
        gateway.presence.sharing,
        Duty("write statistics", gateway.stats.flush),
        Duty("prune", Retention(gateway.db).prune, least_gap=0.005),
        Duty("finish backfills", long_tasks.finish_backfills, least_gap=0.005),
        Duty("redrive", long_tasks.advance_redrives, least_gap=0.005),
        Duty("free stuck groups", StuckGroups(gateway.db).check),
        Duty("watch the queues", Watch(gateway).check),
    ]
    if gateway.settings.alert_webhook_url:
        duties.append(Duty("send alerts", Alerts(gateway).send))
    return duties


@contextlib.contextmanager
def outage_stops(database: Database) -> Iterator[None]:
    try:
        yield
    except Unavailable as outage:
        raise StartupError(f"The database at {database.dialect.place} is unavailable: {outage.cause}.") from None


def _end_open_mode(tx: Tx) -> None:
    catalog.put(tx, "", "", replace(tx.catalog.site, closed=True))


def _renew_redis_scope(tx: Tx) -> None:
    """Nothing in a copy of a database tells it from the original, so each gateway that starts draws a new scope.

    The other gateways of its database follow it through the catalog, and those of any copy keep their own.
    """
    catalog.put(tx, "", "", replace(tx.catalog.site, redis_scope=secrets.token_hex(6)))


@contextlib.asynccontextmanager
async def _database(settings: Settings, migrate: bool) -> AsyncIterator[Database]:
    database = database_for(settings)
    try:
        with outage_stops(database):
            await open_database(database, migrate, settings.max_payload_bytes)
            yield database
    finally:
        await database.dialect.close()


async def prepare_database(settings: Settings, migrate: bool) -> bool:
    """Checks or migrates the database, and says whether a gateway with these settings would be in open mode."""
    async with _database(settings, migrate) as database:
        return not settings.root_key and not database.catalog.site.closed


async def distribute(settings: Settings, shards: int) -> list[str]:
    """Shards the tables over a Citus cluster, and returns the names of those that it has sharded."""
    async with _database(settings, migrate=True) as database:
        return await distribute_database(database, shards)


async def correct_counts(settings: Settings) -> int:
    unhurried = settings.model_copy(update={"database_timeout_seconds": 600})
    async with _database(unhurried, migrate=False) as database:
        wrong = 0
        for tenant in await database.scan(recount.tenants_to_recount, ""):
            wrong += await database.write(partial(recount.recount, tenant=tenant), tenant, exclusive=True)
        return wrong
