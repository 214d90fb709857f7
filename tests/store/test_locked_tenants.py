"""Background duties, while another transaction holds some tenants' rows."""

from functools import partial
from types import SimpleNamespace

import pytest

from jobgate.service.maintenance import held_up
from jobgate.service.maintenance.long_tasks import LongTasks
from jobgate.service.maintenance.retention import Retention
from jobgate.service.maintenance.ticks import Ticks
from jobgate.service.maintenance.timers import DueJobs
from jobgate.store.records import memos
from tests.store.test_cost import ack
from tests.store.test_ticks import add
from tests.support.store import Store

pytestmark = pytest.mark.engines("postgresql", "mysql")  # SQLite has no lock on a row
LOCKED = [f"locked{n}" for n in range(4)]


@pytest.fixture
def store(server):
    with Store(server.new_database()) as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    """A locked tenant's turn comes only when the test moves this."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(held_up, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def tenants_written(store, monkeypatch):
    named, write = [], store.db.write

    def noting(work, tenants, *arguments, **options):
        named.append({tenants} if isinstance(tenants, str) else set(tenants))
        return write(work, tenants, *arguments, **options)

    monkeypatch.setattr(store.db, "write", noting)
    return named


def locked(server, store):
    """InnoDB also locks the gap up to the next row, so a tenant is put between the locked ones and the quiet one."""
    own, store.tenant = store.tenant, "middle"
    store.enqueue({})
    store.tenant = own
    lock = f"SELECT 1 FROM jobgate_tallies WHERE tenant IN {tuple(LOCKED)} FOR UPDATE"
    return server.open_transaction(store.url, lock)


def test_locked_tenants_ticks_are_tried_apart_and_in_turn_and_are_made_afterwards(store, server, clock, monkeypatch):
    for store.tenant in (*LOCKED, "quiet"):
        store.configure()
        add(store, 1, "0 0 1 1 *", "latest")
    for store.tenant in LOCKED:  # concurrent writes use further slots
        for store.db._first_slot in range(16):
            store.enqueue({})
    store.tenant = "quiet"
    ticks, named = Ticks(SimpleNamespace(db=store.db)), tenants_written(store, monkeypatch)

    def next_year():
        named.clear()
        store.pass_time(366 * 86400)
        store.run(ticks.run())

    with locked(server, store):
        next_year()
        next_year()
        assert named == [{"quiet"}]
        clock.now += 1
        next_year()
        assert named[0] == {"quiet"} and [len(tenants) for tenants in named] == [1, 1]
    assert store.counts() == {("t", "ready"): 3}
    clock.now += 30
    store.run(ticks.run())
    for store.tenant in LOCKED:
        assert store.counts() == {("t", "ready"): 17}


@pytest.mark.parametrize("duty", ["timers", "pruning"])
def test_a_duty_waits_for_one_locked_tenant_at_a_time_and_forgets_none(store, server, clock, monkeypatch, duty):
    for store.tenant in (*LOCKED, "quiet"):
        store.enqueue({}, {"delay_seconds": 60})
        ack(store, store.reserve())
    store.pass_time(3601)
    due_jobs, retention = DueJobs(store.db), Retention(store.db)
    state = "delayed" if duty == "timers" else "succeeded"

    def tried():
        named.clear()
        retention._next_look = 0
        store.run(due_jobs.advance("delayed") if duty == "timers" else retention.prune())
        return set().union(*named) & set(LOCKED)

    named = tenants_written(store, monkeypatch)
    with locked(server, store):
        assert tried() == set(LOCKED) and ("t", state) not in store.counts()
        assert tried() == set()
        clock.now += 1
        assert len(tried()) == 1
    clock.now += 30
    tried()
    for store.tenant in LOCKED:
        assert ("t", state) not in store.counts()


def test_a_locked_tenants_backfill_holds_up_no_others(store, server):
    for store.tenant in (LOCKED[0], "quiet"):
        store.configure()
        store.write(partial(memos.put, kind="regroup", tenant=store.tenant, name="default"))
    row = f"kind = 'regroup' AND tenant = '{LOCKED[0]}' AND name = 'default'"
    with server.open_transaction(store.url, f"SELECT 1 FROM jobgate_memos WHERE {row} FOR UPDATE"):
        store.run(LongTasks(store.db).finish_backfills())
    assert list(store.read(partial(memos.every, kind="regroup"))) == [(LOCKED[0], "default")]
