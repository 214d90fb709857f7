"""What `jobgate db` does to a database, with no gateway running on it in this process."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from jobgate.service.gateway import database_for
from jobgate.service.lifecycle import outage_stops
from jobgate.settings import Settings
from jobgate.store.db.database import Database
from jobgate.store.db.migrate import distribute_database, open_database
from jobgate.store.maintenance import recount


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
    """Returns whether a gateway with these settings would be in open mode."""
    async with _database(settings, migrate) as database:
        return not settings.root_key and not database.catalog.site.closed


async def distribute(settings: Settings, shards: int) -> list[str]:
    """Returns the names of the tables that it has sharded."""
    async with _database(settings, migrate=True) as database:
        return await distribute_database(database, shards)


async def correct_counts(settings: Settings) -> int:
    unhurried = settings.model_copy(update={"database_timeout_seconds": 600})
    async with _database(unhurried, migrate=False) as database:
        wrong = 0
        for tenant in await database.scan(recount.tenants_to_recount, ""):
            wrong += await database.write(partial(recount.recount, tenant=tenant), tenant, exclusive=True)
        return wrong
