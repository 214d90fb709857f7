"""What one tenant's trouble does to another, with the order of events forced."""

import asyncio

import pytest
from sqlalchemy import text
from sqlalchemy.util import await_

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Queue
from jobgate.rules.errors import Problem
from jobgate.service import audit
from jobgate.service.group_commit import Bounds, GroupCommit, Parallelism
from jobgate.service.maintenance.timers import DueJobs
from jobgate.store.db.database import Locked
from jobgate.store.jobs import enqueue
from jobgate.store.maintenance import timers
from jobgate.store.records import catalog
from jobgate.store.transaction import Tx
from jobgate.wire.work import Ack
from tests.support.store import Store

SERVERS = pytest.mark.engines("postgresql", "mysql")  # SQLite has one writer at a time, and no lock on a row


@pytest.fixture
def own_store(server):
    """For what works across tenants, and would meet the jobs of other tests."""
    with Store(server.new_database()) as store:
        yield store


def tenants(store, *names):
    """Gives the store each of these tenants in turn, with its queue made."""
    first = store.tenant
    for name in names:
        store.tenant = f"{first}-{name}"
        store.configure()
        yield store.tenant


def locked_row(server, store, job_id):
    lock = f"SELECT id FROM jobgate_jobs WHERE id = '{job_id}' AND tenant = '{store.tenant}' FOR UPDATE"
    return server.open_transaction(store.url, lock)


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.02)


@SERVERS
def test_a_change_of_the_catalog_stops_only_its_own_tenant(store):
    other, own = tenants(store, "other", "own")

    def change(tenant, attempts):
        return lambda tx: catalog.put(tx, tenant, "default", Queue(max_attempts=attempts))

    def slow_change(tx):
        change(own, 7)(tx)
        await_(store.db.write(change(other, 9), other, exclusive=True))
        with pytest.raises(Locked):
            await_(store.db.write(Tx.now, own, waits_for_locks=False))

    store.run(store.db.write(slow_change, own, exclusive=True))
    with Store(store.url) as second:
        for known in (store.db.catalog, second.db.catalog):
            assert [known.queue(tenant, "default").max_attempts for tenant in (own, other)] == [7, 9]


@SERVERS
def test_a_change_of_the_catalog_that_waits_for_a_locked_row_holds_up_no_other_tenants(server, store):
    other, own = tenants(store, "other", "own")

    def pause(tenant):
        def work(tx):
            catalog.put(tx, tenant, "default", Queue(paused=True))
            audit.record(tx, Caller(tenant, ""), "queue.paused", "default")

        return work

    async def meanwhile(sent):
        waiting = asyncio.ensure_future(store.db.write(pause(own), own, exclusive=True))
        await until(lambda: any("jobgate_event_counters" in statement for statement in sent))
        await store.db.write(pause(other), other, exclusive=True, waits_for_locks=False)
        return waiting

    store.write(pause(own))
    lock = f"SELECT position FROM jobgate_event_counters WHERE tenant = '{own}' FOR UPDATE"
    with server.open_transaction(store.url, lock), store.statements() as sent:
        waiting = store.run(meanwhile(sent))
        assert store.db.catalog.queue(other, "default").paused and not waiting.done()
    store.run(until(waiting.done))
    waiting.result()


@SERVERS
def test_a_write_that_waited_for_a_change_of_the_catalog_sees_it(store):
    store.configure()
    waiting = []

    def pause(tx):
        catalog.put(tx, store.tenant, "default", Queue(paused=True))
        reading = store.db.write(lambda tx: tx.catalog.queue(store.tenant, "default").paused, store.tenant)
        waiting.append(asyncio.ensure_future(reading))
        await_(asyncio.sleep(0.3))

    async def both():
        await store.db.write(pause, store.tenant, exclusive=True)
        return await waiting[0]

    assert store.run(both()) is True


@SERVERS
def test_a_locked_row_holds_up_only_the_call_that_needs_it(server, store):
    calls = []
    for tenant in tenants(store, "quiet", "troubled"):
        store.enqueue({}, {}, {})
        jobs = store.reserve(3)
        calls.append([(tenant, store.settle_work((job.id, Ack(lease_token=job.lease_token)))) for job in jobs])
    (quiet, quiet_later, _), (stuck, sibling, sibling_later) = calls
    commits = GroupCommit(store.db, lambda tx, works: [work(tx) for work in works], Parallelism(1, 1), Bounds(9, 9, 9))

    async def meanwhile():
        waiting, *others = (commits.submit(*call, 1) for call in (stuck, quiet, sibling))
        settled = await asyncio.gather(*others)
        return waiting, settled + await asyncio.gather(*(commits.submit(*c, 1) for c in (quiet_later, sibling_later)))

    with locked_row(server, store, jobs[0].id):
        waiting, settled = store.run(meanwhile())
        assert [job.state for [job] in settled] == ["succeeded"] * 4 and not waiting.done()
    store.run(commits.drain())
    assert waiting.result()[0].state == "succeeded"


@pytest.mark.engines("sqlite")
def test_overload_refuses_the_heaviest_tenant_and_the_others_join_the_first_commit(store):
    calls = {tenant: store.enqueue_call([{}]) for tenant in tenants(store, "a", "b", "heavy")}
    *light, heavy = calls
    batches = []

    def work(tx, checked):
        batches.append({call.call.caller.tenant for call in checked})
        return enqueue.enqueue(tx, checked)

    async def flood():
        commits = GroupCommit(store.db, work, Parallelism(1, 1), Bounds(calls=100, jobs=10_000, size=100))
        taken = [commits.submit(heavy, calls[heavy], jobs=1000) for _ in range(10)]
        taken += [commits.submit(tenant, calls[tenant], jobs=1) for tenant in light * 3]
        with pytest.raises(Problem, match="Nothing was done"):
            commits.submit(heavy, calls[heavy], jobs=1)
        await asyncio.gather(*taken)

    store.run(flood())
    assert batches[0] == set(calls)


@pytest.mark.parametrize("state", ["delayed", "reserved"])
def test_a_job_that_falls_due_behind_a_flood_does_not_wait_for_it(own_store, state):
    store = own_store
    for _, count in zip(tenants(store, "flood", "quiet"), (3 * timers.BATCH, 1), strict=True):
        store.enqueue(*[{"delay_seconds": 60 if state == "delayed" else 0}] * count)
        store.reserve(count, lease=60)
    store.pass_time(100)
    store.run(DueJobs(store.db).advance(state))
    assert ("t", state) not in store.counts()
    store.tenant = "t-flood"
    assert store.counts()["t", state] == 2 * timers.BATCH


@SERVERS
def test_a_locked_row_keeps_no_other_job_from_falling_due(server, own_store):
    store, due_jobs = own_store, DueJobs(own_store.db)
    made = [store.enqueue(*[{"delay_seconds": 60}] * 2) for _ in tenants(store, "other", "own")]
    store.pass_time(100)

    async def advance_until(delayed):
        async with asyncio.timeout(30):
            while sum(map(len, (await store.db.read(lambda tx: timers.due(tx, "delayed"))).values())) > delayed:
                await due_jobs.advance("delayed")
                await asyncio.sleep(0.1)

    with locked_row(server, store, made[-1][0].id):
        store.run(advance_until(delayed=1))
    store.run(advance_until(delayed=0))


_ENDLESS = {
    "sqlite": "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e9) SELECT count(*) FROM n",
    "postgresql": "SELECT pg_sleep(100)",
    "mysql": "SELECT SLEEP(100)",
}


def test_slow_searches_leave_room_for_another_tenants_and_end_with_their_callers(engine, store):
    running, ended = [], []

    def slow(tx):
        running.append(True)
        try:
            tx.run(text(_ENDLESS[engine])).all()
        finally:
            ended.append(True)

    async def search():
        searches = [asyncio.ensure_future(store.db.scan(slow, "heavy")) for _ in range(12)]
        await until(lambda: len(running) == 2)
        assert await store.db.scan(lambda tx: tx.run(text("SELECT 7")).scalar(), "quiet") == 7 and not ended
        for abandoned in searches:
            abandoned.cancel()
        await until(lambda: len(ended) == 2)
        return await store.db.scan(lambda tx: tx.run(text("SELECT 8")).scalar(), "heavy")

    assert store.run(search()) == 8 and len(running) == 2
