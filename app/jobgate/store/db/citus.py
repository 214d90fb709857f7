"""Sharding a PostgreSQL database by tenant, with Citus."""

from sqlalchemy import Connection, text

from jobgate.rules.errors import StartupError
from jobgate.store.schema import tables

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


def is_distributed(connection: Connection) -> bool:
    sharded = "SELECT 1 FROM pg_dist_partition WHERE logicalrelid = to_regclass('jobgate_jobs')"
    return _has_citus(connection) and bool(connection.exec_driver_sql(sharded).first())


def distribute(connection: Connection, shards: int | None = None) -> list[str]:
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
