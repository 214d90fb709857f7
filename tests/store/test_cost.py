"""What a reserve costs, in rows read and never in time."""

from functools import partial

import pytest

from bench.seeding import Stock, insert_statement
from jobgate.rules.catalog import Rate
from jobgate.rules.jobs.filters import JobFilter
from jobgate.store.calls.hints import Hints
from jobgate.store.jobs import enqueue, search
from jobgate.store.maintenance import recount, retention, timers
from jobgate.wire.operations import Conditions
from jobgate.wire.work import Ack, Fail
from tests.support.processes import eventually
from tests.support.store import Store

BACKLOG = 3000
ONE_KIND, TWO_KINDS = frozenset({("wanted", 1)}), frozenset({("wanted", 1), ("also", 1)})
_POSTGRESQL = """
    SELECT pg_stat_get_xact_tuples_returned(indrelid) + sum(pg_stat_get_xact_tuples_returned(indexrelid))
    FROM pg_index WHERE indrelid = 'jobgate_{}'::regclass GROUP BY indrelid
"""


@pytest.fixture
def store(server):
    with Store(server.new_database()) as store:
        store.configure(group_concurrency=1)
        yield store


def measured(store, work, table="jobs"):
    """The work's result, and the rows and index entries that it read. SQLite counts steps, a few for each row."""

    def counter(tx):
        if tx.dialect.name == "postgresql":
            return tx.connection.exec_driver_sql(_POSTGRESQL.format(table)).scalar()
        return sum(int(n) for _, n in tx.connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Handler_read%%'"))

    def run(tx):
        if tx.dialect.name == "sqlite":
            steps, driver = [], tx.connection.connection.driver_connection
            driver.set_progress_handler(lambda: steps.append(1), 10)
            result = work(tx)
            driver.set_progress_handler(None, 0)
            return result, len(steps)
        before = counter(tx)
        return work(tx), counter(tx) - before

    return store.write(run)


def ack(store, jobs):
    store.write(store.settle_work(*((job.id, Ack(lease_token=job.lease_token)) for job in jobs)))


def test_a_reserve_does_not_read_the_jobs_that_it_cannot_take_or_does_not_need(store, server, engine):
    if engine == "postgresql":  # statistics that say the table is empty
        server.sql("ANALYZE jobgate_jobs", store.url)
    store.enqueue(*[{}] * BACKLOG)
    ack(store, store.reserve(BACKLOG))
    for kind in ({"delay_seconds": 3600}, {"group": "g"}, {"queue": "other"}, {"type": "unwanted"}):
        store.enqueue(*[kind] * BACKLOG)
    store.enqueue(*[{"type": "wanted"}, {"type": "also"}] * BACKLOG)
    for accepts in (ONE_KIND, TWO_KINDS, None):
        store.reserve(accepts=accepts)  # passes once over what is dead
        jobs, rows = measured(store, store.reserve_work(accepts=accepts))
        assert len(jobs) == 1 and 0 < rows < BACKLOG / 10, accepts
    for work in (store.settle_work((jobs[0].id, Ack(lease_token=jobs[0].lease_token))), timers.upcoming):
        measured(store, timers.upcoming)
        assert 0 < measured(store, work)[1] < BACKLOG / 10


def test_a_reserve_reads_only_the_front_of_a_burst_into_a_table_that_was_analysed_empty(store, server, engine):
    server.sql("ANALYZE TABLE jobgate_jobs" if engine == "mysql" else "ANALYZE jobgate_jobs", store.url)
    assert store.reserve() == []
    store.enqueue(*[{}] * BACKLOG)
    jobs, rows = measured(store, store.reserve_work())
    assert len(jobs) == 1 and 0 < rows < BACKLOG / 10


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("analysed_empty", [False, True])
def test_a_batch_is_handed_out_and_acked_by_key_whatever_the_planner_thinks_of_the_table(server, analysed_empty):
    """The hand-out is sent with the commit, so only the server's own totals show what it read."""
    with Store(url := server.new_database()) as store:
        if analysed_empty:
            server.sql("VACUUM ANALYZE jobgate_jobs", url)
        store.enqueue(*[{}] * 3000)
        ack(store, store.reserve(200))
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    eventually(lambda: not server.sql(others, url))
    [(read,)] = server.sql(
        "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'jobgate_jobs_pkey'", url
    )
    assert 400 <= read < 1500


def test_a_worker_that_accepts_all_of_many_kinds_reads_no_more_than_one_that_names_none(store):
    kinds = frozenset((f"t{n}", 1) for n in range(20))
    store.enqueue(*[{"type": name} for name, _ in kinds] * 100)
    (_, usual), (jobs, rows) = (measured(store, store.reserve_work(50, accepts=accepts)) for accepts in (None, kinds))
    assert len(jobs) == 50 and 0 < rows < 2 * usual


def test_a_reserve_reads_no_more_however_many_jobs_a_group_holds_back(store, server, engine):
    cost = []
    for size in (1000, 100_000):
        store.pass_time(1)  # ids are made of the time, and those of the two stocks must not meet
        store.tenant = f"of-{size}"
        store.configure(group_rate_limit=Rate(10, 3600), group_ready=5)
        throttled = Stock("default", "blocked", size, group="g")
        server.sql(insert_statement(engine, throttled, store.db.now() - size, store.tenant), store.url)
        store.write(partial(recount.recount, tenant=store.tenant))  # admits the first five
        store.enqueue(*[{"group": "g", "delay_seconds": 3600}] * (size // 50))
        jobs, rows = measured(store, store.reserve_work(100))
        assert len(jobs) == 10
        cost.append(rows)
    assert 0 < 10 * cost[1] <= 11 * cost[0]


def test_a_job_that_joins_or_leaves_a_group_reads_a_few_rows_however_high_its_cap(store):
    store.configure(group_concurrency=BACKLOG)
    for _ in ("within the cap", "beyond it"):
        store.enqueue(*[{"group": "g"}] * (BACKLOG - 10))
        assert measured(store, partial(enqueue.enqueue, calls=[store.enqueue_call([{"group": "g"}])]))[1] < 100
    [job] = store.reserve()
    assert 0 < measured(store, store.settle_work((job.id, Ack(lease_token=job.lease_token))))[1] < 100
    assert store.counts()["t", "ready"] == BACKLOG


@pytest.mark.parametrize("stored_when_analysed", [0, 1, 20])
@pytest.mark.engines("postgresql")
def test_an_enqueue_reads_only_its_own_idempotency_keys(store, server, stored_when_analysed):
    store.enqueue({}, *({"idempotency_key": f"early {n}"} for n in range(stored_when_analysed)))
    server.sql("ANALYZE jobgate_idempotency", store.url)
    for _ in range(20):  # so that each connection of the pool has made its plan
        store.enqueue({"idempotency_key": "first"})
    store.enqueue(*({"idempotency_key": f"key {n}"} for n in range(BACKLOG)))
    call = store.enqueue_call([{"idempotency_key": "key 7"}, {"idempotency_key": "new"}])
    [receipts], rows = measured(store, lambda tx: enqueue.enqueue(tx, [call]), "idempotency")
    assert [receipt.duplicate for receipt in receipts] == [True, False] and 0 < rows < 10


def test_pruning_does_not_read_the_finished_jobs_that_it_keeps(store):
    store.enqueue({})
    ack(store, store.reserve())
    store.pass_time(3000)
    store.enqueue(*[{}] * BACKLOG)
    ack(store, store.reserve(BACKLOG))
    store.pass_time(1000)
    pruned, rows = measured(store, partial(retention.prune_jobs, tenant=store.tenant, due=[("default", "succeeded")]))
    assert pruned == 1 and 0 < rows < BACKLOG / 10


@pytest.mark.engines("postgresql")
def test_a_reserve_does_not_step_over_jobs_that_passed_under_an_old_snapshot(store, server):
    with server.old_snapshot(store.url):
        for _ in range(BACKLOG // 100):
            store.enqueue(*[{}] * 100)
            ack(store, store.reserve(100))
        assert measured(store, store.reserve_work()) == ([], 0)
        store.enqueue({})
        jobs, rows = measured(store, store.reserve_work())
    assert len(jobs) == 1 and rows < BACKLOG / 10


@pytest.mark.engines("postgresql")
def test_a_reserve_does_not_step_over_the_jobs_of_its_own_batch_that_have_left(store, server):
    store.enqueue(*[{}] * BACKLOG)  # all ready since the same moment
    with server.old_snapshot(store.url):
        ack(store, store.reserve(BACKLOG // 2))
        jobs, rows = measured(store, store.reserve_work())
    assert len(jobs) == 1 and 0 < rows < BACKLOG / 10


@pytest.mark.engines("mysql")
@pytest.mark.parametrize("accepts", [None, frozenset({("t", 1)})])
def test_on_innodb_a_reserve_does_not_read_the_pages_of_jobs_that_left_under_an_old_snapshot(store, server, accepts):
    """No counter of rows includes the dead. That of pages is the whole server's, hence the least of several."""

    def pages_read():
        return int(server.sql("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_read_requests'")[0][1])

    def cost():
        before = pages_read()
        assert len(store.reserve(accepts=accepts)) == 1
        return pages_read() - before

    with server.old_snapshot(store.url):
        store.enqueue(*[{}] * 5 * BACKLOG)
        usual = min(cost() for _ in range(10))
        store.reserve(5 * BACKLOG - 25, accepts=accepts)
        assert 0 < min(cost() for _ in range(10)) < 2 * usual
        store.hints = Hints(trusted_seconds=0)  # from the head, it reads their entries and not their rows
        assert min(cost() for _ in range(5)) < BACKLOG / 3


def test_a_page_of_failed_jobs_does_not_read_the_jobs_that_came_after_them(store, server, engine):
    store.enqueue(*[{}] * BACKLOG)
    failed = store.reserve(BACKLOG)
    store.write(store.settle_work(*((job.id, Fail(lease_token=job.lease_token, permanent=True)) for job in failed)))
    store.enqueue(*[{}] * BACKLOG)
    if engine == "postgresql":
        server.sql("VACUUM ANALYZE jobgate_jobs", store.url)
    matching = JobFilter(store.tenant, Conditions(), frozenset({"failed"}))
    for before, expected in ((None, failed[-10:]), (failed[10].id, failed[:10])):
        page, rows = measured(store, partial(search.newest, matching=matching, before=before, limit=10))
        assert [row.id for row in page] == [job.id for job in reversed(expected)] and 0 < rows < BACKLOG / 10
