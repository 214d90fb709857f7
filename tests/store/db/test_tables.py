"""The migrations, and the counts that are kept beside the jobs."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import delete, inspect, update

from jobgate.store.db.migrate import VERSION_TABLE
from jobgate.store.maintenance import recount
from jobgate.store.records import catalog, counts
from jobgate.store.schema import tables
from tests.stored.snapshots import newest_schema


@pytest.mark.filterwarnings("ignore:autogenerate skipping metadata-specified expression")  # only PostgreSQL has those
def test_the_migrations_make_exactly_the_declared_tables(store, engine):
    def same_type(context, found, declared, found_type, declared_type):
        spelled = {
            t.compile(context.dialect).upper().replace("INTEGER", "INT").replace("BOOL", "TINYINT")
            for t in (found_type, declared_type)
        }
        return False if len(spelled) == 1 else None

    def on_this_engine(part, name, kind, reflected, other):
        return engine in part.info.get("engines", [engine])

    def differences(tx):
        options = {"version_table": VERSION_TABLE, "compare_type": same_type, "include_object": on_this_engine}
        return compare_metadata(MigrationContext.configure(tx.connection, opts=options), tables.metadata)

    assert store.read(differences) == []


@pytest.mark.engines("sqlite")
def test_the_migrations_give_each_partial_index_its_declared_condition(store):
    found = store.read(lambda tx: inspect(tx.connection).get_indexes(tables.jobs.name))
    indexes = [index for index in tables.jobs.indexes if "sqlite" in index.info.get("engines", ["sqlite"])]
    declared = {index.name: str(index.dialect_options["sqlite"]["where"]) for index in indexes}
    assert {index["name"]: str(index["dialect_options"]["sqlite_where"]) for index in found} == declared


def test_the_code_and_the_database_name_the_newest_migration_as_their_format(store):
    assert store.read(catalog.clock_and_revision).format == tables.FORMAT == newest_schema()


def test_the_table_refuses_a_row_that_its_state_rules_out(store):
    store.enqueue({})
    for state in ("reserved", "delayed", "succeeded"):
        careless = update(tables.jobs).where(tables.jobs.c.tenant == store.tenant).values(state=state)
        with pytest.raises(RuntimeError, match="A statement failed"):
            store.write(lambda tx: tx.run(careless))  # noqa: B023


def test_a_recount_mends_the_counts_after_jobs_were_deleted_by_hand(store):
    first, _ = store.enqueue({}, {})
    by_hand = delete(tables.jobs).where(tables.jobs.c.tenant == store.tenant, tables.jobs.c.id == first.id)
    store.write(lambda tx: tx.run(by_hand))
    assert [store.write(lambda tx: recount.recount(tx, store.tenant)) for _ in range(2)] == [1, 0]
    assert store.read(lambda tx: counts.of_tenant(tx, store.tenant)).total()["ready"] == 1
