"""Prepares a database: checks the server, brings the schema up to date, and on Citus shards the tables by tenant."""

import secrets
from pathlib import Path

import msgspec
import structlog
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect, text, update
from sqlalchemy.exc import DBAPIError

from jobgate.rules.errors import StartupError
from jobgate.store.db.database import Database
from jobgate.store.dialects import Dialect
from jobgate.store.records import catalog
from jobgate.store.schema import tables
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
            return _distribute(connection, shards)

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
            if _is_distributed(connection):
                _distribute(connection)  # any new table
            log.info("Migrated the database", schema=known[0])


def _declare_format(connection: Connection, dialect: Dialect, newest: str) -> None:
    """Makes the gateways of earlier formats stand down, before anything else changes."""
    if inspect(connection).has_table(tables.revision.name):
        connection.execute(update(tables.revision).values(format=newest))
        dialect.wait_for_writes(connection)


def _name_the_site(tx: Tx) -> None:
    if not tx.catalog.site.id:
        catalog.put(tx, "", "", msgspec.structs.replace(tx.catalog.site, id=secrets.token_hex(6)))


# The catalog stays on the coordinator, where every write reads its revision and each gateway reads all of it.
_TO_SHARD = text(
    "SELECT relname::text FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid "
    "WHERE relkind = 'r' AND starts_with(relname, 'jobgate_') AND pg_table_is_visible(pg_class.oid) "
    "AND attname = 'tenant' AND relname <> :catalog "
    "AND pg_class.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition) "
    "ORDER BY relname <> :jobs, relname"
).bindparams(catalog=tables.catalog.name, jobs=tables.jobs.name)
# Citus enforces only keys that include the tenant. Plain PostgreSQL keeps the shorter ones, which are quicker.
_KEYS_WITH_THE_TENANT = (
    "ALTER TABLE jobgate_jobs DROP CONSTRAINT jobgate_jobs_pkey",
    "ALTER TABLE jobgate_jobs ADD CONSTRAINT jobgate_jobs_pkey PRIMARY KEY (tenant, id) WITH (fillfactor = 30)",
    "DROP INDEX jobgate_jobs_unique",
    "CREATE UNIQUE INDEX jobgate_jobs_unique ON jobgate_jobs (tenant, unique_lock) WHERE unique_lock IS NOT NULL",
)


def _has_citus(connection: Connection) -> bool:
    installed = "SELECT 1 FROM pg_extension WHERE extname = 'citus'"
    return connection.dialect.name == "postgresql" and bool(connection.exec_driver_sql(installed).first())


def _is_distributed(connection: Connection) -> bool:
    sharded = "SELECT 1 FROM pg_dist_partition WHERE logicalrelid = to_regclass('jobgate_jobs')"
    return _has_citus(connection) and bool(connection.exec_driver_sql(sharded).first())


def _distribute(connection: Connection, shards: int | None = None) -> list[str]:
    """Shards each table of tenants' rows that is not sharded yet, and names them. It needs `migration_lock`."""
    if not _has_citus(connection):
        raise StartupError(
            "This database does not have Citus. Point JOBGATE_DATABASE_URL at a Citus coordinator, "
            "and run CREATE EXTENSION citus in its database on every node."
        )
    if not connection.exec_driver_sql("SELECT citus_is_coordinator()").scalar_one():
        raise StartupError("This server is a Citus worker. Point JOBGATE_DATABASE_URL at the coordinator.")
    names = list(connection.scalars(_TO_SHARD))
    if names:
        connection.exec_driver_sql(f"LOCK TABLE {', '.join(names)} IN ACCESS EXCLUSIVE MODE")
    if shards:
        connection.execute(text("SELECT set_config('citus.shard_count', :shards, true)"), {"shards": str(shards)})
    for name in names:
        first = name == tables.jobs.name
        for statement in _KEYS_WITH_THE_TENANT if first else ():
            connection.exec_driver_sql(statement)
        beside = "none" if first else tables.jobs.name
        connection.exec_driver_sql(f"SELECT create_distributed_table('{name}', 'tenant', colocate_with => '{beside}')")
        connection.exec_driver_sql(f"SELECT truncate_local_data_after_distributing_table('{name}')")
    return names
