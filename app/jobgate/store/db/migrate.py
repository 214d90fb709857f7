"""Opening a database: checking the server, and bringing the schema up to date."""

import secrets
from pathlib import Path

import msgspec
import structlog
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect, update
from sqlalchemy.exc import DBAPIError

from jobgate.rules.errors import StartupError
from jobgate.store.db import citus
from jobgate.store.db.database import Database
from jobgate.store.dialects import Dialect
from jobgate.store.records import catalog
from jobgate.store.schema.tables import revision
from jobgate.store.transaction import Tx

log = structlog.get_logger()
VERSION_TABLE = "jobgate_schema_version"


def alembic_config() -> Config:
    package = Path(__file__).parents[2]
    shipped = package / "migrations"  # in a wheel; a checkout keeps them beside app/
    config = Config()
    location = shipped if shipped.is_dir() else package.parents[1] / "migrations"
    config.set_main_option("script_location", str(location).replace("%", "%%"))
    return config


async def open_database(database: Database, migrate: bool, max_payload_bytes: int) -> None:
    dialect = database.dialect

    def prepare() -> None:
        with dialect.connect(writes=True) as connection:
            dialect.check(connection, max_payload_bytes)
            _bring_up_to_date(connection, dialect, migrate)

    try:
        await dialect.prepare(VERSION_TABLE)
        await dialect.run(prepare, writes=True)
    except StartupError:
        raise
    except Exception as error:
        raise StartupError(
            f"Cannot open the database at {dialect.place} (JOBGATE_DATABASE_URL): {_reason(error)}"
        ) from error
    if not (await database.refresh()).site.id:
        await database.write(_name_the_site, "", exclusive=True)


async def distribute_database(database: Database, shards: int) -> list[str]:
    dialect = database.dialect

    def distribute() -> list[str]:
        with dialect.connect(writes=True) as connection, dialect.migration_lock(connection):
            return citus.distribute(connection, shards)

    try:
        return await dialect.run(distribute, writes=True)
    except DBAPIError as error:
        raise StartupError(f"Cannot distribute the database at {dialect.place}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0] or type(error).__name__


def _bring_up_to_date(connection: Connection, dialect: Dialect, migrate: bool) -> None:
    config = alembic_config()
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]

    def is_current() -> bool:
        found = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()
        if found is not None and found not in known:
            raise StartupError(
                f"The database has the schema {found!r}, which this Jobgate does not know; its newest is {known[0]!r}. "
                "A later version has migrated it, so run that version here too."
            )
        return found == known[0]

    if is_current():
        return
    if not migrate:
        raise StartupError(f"The database's schema is not yet {known[0]!r}. Run `jobgate db upgrade` first.")
    connection.rollback()
    with dialect.migration_lock(connection):
        if not is_current():
            config.attributes.update(connection=connection, version_table=VERSION_TABLE)
            _declare_format(connection, dialect, known[0])
            command.upgrade(config, "head")
            _declare_format(connection, dialect, known[0])  # a new database has only now got its table
            if citus.is_distributed(connection):
                citus.distribute(connection)  # any new table
            log.info("Migrated the database", schema=known[0])


def _declare_format(connection: Connection, dialect: Dialect, newest: str) -> None:
    """Makes the gateways of earlier formats stand down, before anything else changes."""
    if inspect(connection).has_table(revision.name):
        connection.execute(update(revision).values(format=newest))
        dialect.wait_for_writes(connection)


def _name_the_site(tx: Tx) -> None:
    if not tx.catalog.site.id:
        catalog.put(tx, "", "", msgspec.structs.replace(tx.catalog.site, id=secrets.token_hex(6)))
