"""Migrations on a database that is in use, or where they are cut short."""

import asyncio
import contextlib

import asyncpg
import pytest
from alembic import command
from sqlalchemy import Engine, event

from jobgate.store.db import migrate
from jobgate.store.dialects import dialect_for
from tests.support.api import in_background
from tests.support.citus import Citus

_A_WRITE = "SELECT revision FROM jobgate_catalog_revision; SELECT 1 FROM jobgate_locks FOR UPDATE"


@pytest.fixture
def second_schema(server):
    """The URL of a database that has had the first two migrations."""
    url = server.undistributed_database() if isinstance(server, Citus) else server.new_database()
    upgrade(url, "0002")
    return url


def upgrade(url, revision):
    dialect, config = dialect_for(url, 1, 60), migrate.alembic_config()

    def apply():
        with dialect.connect(writes=True) as connection, dialect.migration_lock(connection):
            config.attributes.update(connection=connection, version_table=migrate.VERSION_TABLE)
            command.upgrade(config, revision)

    async def run():
        try:
            await dialect.prepare(migrate.VERSION_TABLE)
            await dialect.run(apply, writes=True)
        finally:
            await dialect.close()

    asyncio.run(run())


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("begins", [_A_WRITE, "SELECT 1 FROM jobgate_schedules"], ids=["write", "read"])
def test_it_does_not_deadlock_with_an_older_gateway(second_schema, begins):
    waits = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"

    async def older_transaction():
        connection = await asyncpg.connect(second_schema, statement_cache_size=0)
        async with connection.transaction(), asyncio.timeout(60):
            await connection.execute(begins)
            migrating = in_background(lambda: upgrade(second_schema, "head"))
            while not await connection.fetch(waits):
                await asyncio.sleep(0.02)
            await connection.execute("SELECT 1 FROM jobgate_jobs")
        await connection.close()
        return migrating

    asyncio.run(older_transaction()).result()


class CutShort(Exception):
    pass


@pytest.mark.engines("mysql")
def test_it_goes_on_wherever_it_was_cut_short(server, second_schema):
    """MySQL commits each change by itself. Each run here is stopped before the second change that is new."""
    done = set()

    def stop_after_a_new_change(connection, cursor, statement, *_):
        if statement.split()[0] in ("ALTER", "CREATE", "INSERT", "DELETE", "DROP", "RENAME") and statement not in done:
            if len(done) > done_before:
                raise CutShort
            done.add(statement)

    event.listen(Engine, "before_cursor_execute", stop_after_a_new_change)
    try:
        for _ in range(100):
            done_before = len(done)
            with contextlib.suppress(CutShort):
                upgrade(second_schema, "head")
                break
    finally:
        event.remove(Engine, "before_cursor_execute", stop_after_a_new_change)

    def schema(url):
        names = sorted(name for (name,) in server.sql("SHOW TABLES", url))
        tables = [server.sql(f"SHOW CREATE TABLE {name}", url)[0][1] for name in names]
        lines = [sorted(line.rstrip(",") for line in table.splitlines()) for table in tables]
        return lines, [server.sql(f"SELECT * FROM {name}", url) for name in ("jobgate_locks", migrate.VERSION_TABLE)]

    upgrade(uninterrupted := server.new_database(), "head")
    assert len(done) > 20 and schema(second_schema) == schema(uninterrupted)
