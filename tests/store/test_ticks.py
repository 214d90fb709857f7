"""Schedules that fall due together, fall behind, or meet a step of the database's clock."""

import json
from types import SimpleNamespace

import pytest

from jobgate.rules import cron
from jobgate.rules.errors import Unavailable
from jobgate.rules.times import DAY, HOUR, MINUTE, SECOND
from jobgate.service.maintenance.ticks import Ticks
from jobgate.store.records import events, schedules
from tests.support.store import Store


@pytest.fixture
def store(server, engine, shared):
    """Half a minute after a midnight. Ticks are made for all tenants, so each test's schedules go at its end."""
    store = shared(f"store with schedules on {engine}", lambda: Store(server.new_database()))
    store.tenant = f"t{store.db.skew}"
    move_to(store, (store.db.now() // DAY + 2) * DAY + 30 * SECOND)
    yield store
    server.sql("DELETE FROM jobgate_schedules", store.url)


def move_to(store, moment):
    store.pass_time((moment - store.db.now()) / SECOND)


def add(store, count, expression, missed="skip", tenant=None):
    """Returns their first tick."""
    now = store.db.now()
    first = cron.first_tick(expression, "UTC", now)
    fields = (expression, "UTC", missed, '{"type": "t"}', 1, first, None, False, now)
    new = [cron.Schedule(tenant or store.tenant, f"s{n}", *fields) for n in range(count)]
    store.write(lambda tx: schedules.advance(tx, new))
    return first


def run(store, ticks):
    while store.run(ticks.run()) == 0:
        pass


def watching(store):
    run(store, ticks := Ticks(SimpleNamespace(db=store.db)))
    return ticks


def made(store):
    return store.counts().get(("t", "ready"), 0)


def missed(store):
    rows = store.read(lambda tx: events.between(tx, store.tenant, 0, 10_000, 10_000))
    return [json.loads(row.details)["count"] for row in rows if row.kind == "schedule.missed"]


def test_a_thousand_schedules_due_together_take_few_statements_and_none_is_missed_for_the_wait(store):
    due = add(store, 1000, "0 1 * * *")
    move_to(store, due)
    ticks = watching(store)
    move_to(store, due + DAY)
    with store.statements() as sent:
        store.run(ticks.run())
        store.pass_time(3)  # as if that batch had been slow
        run(store, ticks)
    assert (made(store), missed(store)) == (2000, []) and len(sent) < 60


def test_a_tenant_with_one_schedule_does_not_wait_behind_one_with_many(store):
    add(store, 600, "0 1 * * *", "latest", tenant="busy")
    move_to(store, add(store, 1, "1 1 * * *", "latest"))
    store.run(Ticks(SimpleNamespace(db=store.db)).run())
    assert made(store) == 1


@pytest.mark.engines("postgresql")
def test_a_tenant_whose_counts_are_locked_holds_up_no_others_ticks(store, server):
    own, store.tenant = store.tenant, "locked"
    store.enqueue({})
    store.tenant = own
    add(store, 1, "0 1 * * *", "latest", tenant="locked")
    move_to(store, add(store, 1, "0 1 * * *", "latest"))
    with server.open_transaction(store.url, "SELECT 1 FROM jobgate_tallies WHERE tenant = 'locked' FOR UPDATE"):
        store.run(Ticks(SimpleNamespace(db=store.db)).run())
    assert made(store) == 1
    assert [one.tenant for one in store.read(lambda tx: schedules.waiting(tx, 9))] == ["locked"]


@pytest.mark.parametrize(("policy", "jobs", "gaps"), [("skip", 0, [1100]), ("latest", 1, [1099]), ("all", 1000, [100])])
def test_dropped_ticks_are_counted_in_one_event(store, policy, jobs, gaps):
    move_to(store, add(store, 1, "* * * * *", policy) + 1099 * MINUTE + 10 * SECOND)
    watching(store)
    assert (made(store), missed(store)) == (jobs, gaps)


def test_a_schedule_goes_on_after_the_clock_is_stepped_an_hour_ahead_and_back(store):
    due = add(store, 1, "* * * * *")
    ticks = watching(store)
    move_to(store, due + HOUR + 10 * SECOND)
    run(store, ticks)
    assert (made(store), missed(store)) == (0, [61])
    for moment in (due - 20 * SECOND, due):
        move_to(store, moment)
        run(store, ticks)
    assert (made(store), missed(store)) == (1, [61])


def test_a_small_step_of_the_clock_neither_drops_a_tick_nor_repeats_one(store):
    due = add(store, 1, "*/20 * * * * *")
    ticks = watching(store)
    for seconds in (10, -10, 5, 25):
        move_to(store, due + seconds * SECOND)
        run(store, ticks)
    assert (made(store), missed(store)) == (2, [])


@pytest.mark.engines("postgresql")
def test_ticks_are_missed_while_the_database_can_be_read_but_not_written(store, server):
    due = add(store, 1, "* * * * *", "latest")
    ticks = watching(store)
    refusal = "AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql"
    server.sql(f"CREATE FUNCTION no_room() RETURNS trigger {refusal}", store.url)
    server.sql("CREATE TRIGGER no_room BEFORE INSERT ON jobgate_jobs EXECUTE FUNCTION no_room()", store.url)
    try:
        for seconds in range(0, 140, 20):
            move_to(store, due + seconds * SECOND)
            with pytest.raises(Unavailable):
                store.run(ticks.run())
    finally:
        server.sql("DROP FUNCTION no_room CASCADE", store.url)
    run(store, ticks)
    assert (made(store), missed(store)) == (1, [2])
