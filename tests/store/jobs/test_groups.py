"""Rates, turns and delays of groups, under a clock that the test moves. An hour stands for a user's second."""

from collections import Counter

import pytest
from sqlalchemy import select

from jobgate.rules.catalog import Rate
from jobgate.rules.jobs.groups import OwnSettings
from jobgate.store.calls import operations
from jobgate.store.jobs import groups
from jobgate.store.jobs.rows import load
from jobgate.store.maintenance import backfills, retention
from jobgate.store.records import group_rows
from jobgate.store.schema import tables
from jobgate.wire.work import Ack, Fail, Release

HOUR, LEASE = 3600, 10**7
FIVE_AN_HOUR = Rate(5, HOUR)


def fill(store, **sizes):
    return [receipt.id for receipt in store.enqueue(*({"group": g} for g, size in sizes.items() for _ in range(size)))]


def take(store, most=1000):
    return store.reserve(most, LEASE)


def shares(jobs):
    return Counter(job.group_key for job in jobs)


def after(store, seconds):
    store.pass_time(seconds)
    store.run_timers()


def change(store, **settings):
    store.configure(**settings)
    store.write(lambda tx: backfills.start_regroup(tx, store.tenant, "default"))
    while store.write(lambda tx: backfills.regroup(tx, store.tenant, "default")):
        pass


def test_a_high_rate_keeps_ten_of_a_group_ready_and_one_reserve_can_still_take_more(store):
    store.configure(group_rate_limit=Rate(1000, HOUR))
    fill(store, big=150)
    assert store.counts() == {("t", "ready"): 10, ("t", "blocked"): 140}
    assert len(take(store)) == 150


def test_each_group_gets_its_rate_and_a_time_without_workers_saves_up_nothing(store):
    store.configure(group_rate_limit=FIVE_AN_HOUR)
    fill(store, big=300, small=7, tiny=1)
    store.enqueue(*[{}] * 9)
    assert shares(take(store)) == {"big": 5, "small": 5, "tiny": 1, None: 9}
    after(store, 0.9 * HOUR)
    assert take(store) == []
    after(store, 60 * HOUR)
    assert shares(take(store)) == {"big": 5, "small": 2}
    assert take(store) == []


def test_the_window_slides_and_counts_retries(store):
    store.configure(group_rate_limit=FIVE_AN_HOUR)
    fill(store, g=2)
    for job in take(store):
        store.settle(job.id, Fail(lease_token=job.lease_token, delay_seconds=0))
    after(store, 0.6 * HOUR)
    fill(store, g=20)
    taken = []
    for _ in range(4):
        taken.append(len(take(store)))
        after(store, 0.6 * HOUR)
    assert taken == [3, 2, 3, 2]


def test_a_group_goes_on_though_the_job_that_was_next_is_cancelled(store):
    store.configure(group_rate_limit=Rate(1, HOUR))
    _, following, last = fill(store, g=3)
    take(store)
    store.write(lambda tx: operations.cancel(tx, list(load(tx, store.tenant, [following]).values())))
    after(store, HOUR)
    assert [job.id for job in take(store)] == [last]


def test_groups_take_turns_and_a_lone_group_may_use_every_worker(store):
    store.configure(group_ready=1)
    fill(store, a=30, b=2, c=1)
    assert "".join(take(store, 1)[0].group_key for _ in range(6)) == "abcaba"
    assert len(take(store, 20)) == 20
    assert store.counts() == {("t", "reserved"): 26, ("t", "ready"): 1, ("t", "blocked"): 6}


def test_a_job_that_is_backing_off_holds_no_place(store):
    store.configure(group_ready=1)
    first, second = fill(store, g=2)
    store.settle(first, Fail(lease_token=take(store, 1)[0].lease_token, delay_seconds=HOUR))
    assert [job.state for job in store.jobs([first, second])] == ["delayed", "ready"]
    after(store, HOUR)
    assert [job.id for job in take(store)] == [second, first]


@pytest.mark.parametrize("settings", [{"group_concurrency": 3}, {"group_ready": 2}, {"group_rate_limit": FIVE_AN_HOUR}])
@pytest.mark.parametrize(("verb", "fields"), [(Release, {}), (Fail, {"permanent": True})])
def test_a_delay_holds_back_the_whole_group_and_no_other(store, settings, verb, fields):
    store.configure(**settings)
    fill(store, g=2)
    [job] = take(store, 1)
    request = verb(lease_token=job.lease_token, delay_seconds=2 * HOUR, delay_group=True, **fields)
    store.settle(job.id, request)
    fill(store, g=1, other=1)
    after(store, 1.5 * HOUR)
    store.settle(job.id, request)  # a resend, which must not start the delay again
    assert shares(take(store)) == {"other": 1}
    after(store, 0.5 * HOUR)
    assert shares(take(store)) == {"g": 3 if verb is Release else 2}


def test_a_rate_holds_from_the_moment_it_is_set_before_any_backfill(store):
    store.configure(group_concurrency=50)
    fill(store, g=50)
    store.configure(group_concurrency=50, group_rate_limit=FIVE_AN_HOUR)
    assert len(take(store)) == 5


def test_changed_settings_reach_stored_jobs(store, monkeypatch):
    monkeypatch.setattr(backfills, "GROUPS", 1)
    monkeypatch.setattr(groups, "_MOST_JOBS", 2)
    monkeypatch.setattr(groups, "_LEAST_OF_A_GROUP", 2)
    store.configure(group_ready=4)
    fill(store, a=20, b=20)
    running = take(store, 2)
    for settings, ready in (
        ({"group_ready": 10}, 20),
        ({"group_rate_limit": Rate(3, HOUR)}, 6),
        ({"group_concurrency": 3}, 4),  # the running jobs count again
        ({"group_ready": 1}, 2),
        ({}, 38),
    ):
        change(store, **settings)
        assert store.counts()["t", "ready"] == ready, settings
    assert [store.settle(job.id, Ack(lease_token=job.lease_token)).state for job in running] == ["succeeded"] * 2


def test_jobs_without_a_group_never_ask_for_one(store):
    store.configure(group_concurrency=1)
    with store.statements() as sent:
        store.enqueue({}, {})
        [job] = take(store, 1)
        store.settle(job.id, Fail(lease_token=job.lease_token, delay_seconds=0))
    assert sent and not [statement for statement in sent if "jobgate_groups" in statement]


def test_a_groups_row_is_deleted_once_it_has_no_member_and_its_window_has_passed(store):
    def stored():
        store.write(lambda tx: retention.prune_side_table(tx, store.tenant, tables.groups.c.expires_at))
        names = select(tables.groups.c.name).where(tables.groups.c.tenant == store.tenant)
        return sorted(row.name for row in store.read(lambda tx: tx.rows(names)))

    store.configure(group_rate_limit=Rate(5, 10 * HOUR))
    fill(store, done=1, running=1)
    job, _ = take(store)
    store.settle(job.id, Ack(lease_token=job.lease_token))
    store.pass_time(9 * HOUR)
    assert stored() == ["done", "running"]
    store.pass_time(3 * HOUR)
    assert stored() == ["running"]


def test_the_groups_of_a_queue_are_all_planned_though_a_timer_has_to_go_on_with_a_large_one(store, monkeypatch):
    monkeypatch.setattr(groups, "_MOST_JOBS", 2)
    monkeypatch.setattr(groups, "_LEAST_OF_A_GROUP", 2)
    store.configure(group_concurrency=30)
    fill(store, g=60)
    store.write(store.settle_work(*((job.id, Ack(lease_token=job.lease_token)) for job in take(store))))
    assert store.counts()["t", "ready"] < 30
    after(store, 1)
    assert store.counts() == {("t", "succeeded"): 30, ("t", "ready"): 30}


def test_a_released_job_keeps_its_turn_under_a_cap(store):
    store.configure(group_concurrency=2, group_ready=1)
    ids = fill(store, g=3)
    store.settle(ids[0], Release(lease_token=take(store, 1)[0].lease_token))
    assert [job.state for job in store.jobs(ids)] == ["ready", "blocked", "blocked"]


def test_a_lowered_cap_admits_no_job_while_more_than_that_are_running(store):
    store.configure(group_concurrency=3)
    first, _, _ = fill(store, g=3)
    released, *others = take(store)
    change(store, group_concurrency=1)
    assert store.settle(first, Release(lease_token=released.lease_token)).state == "blocked"
    store.write(store.settle_work(*((job.id, Ack(lease_token=job.lease_token)) for job in others)))
    assert [job.id for job in take(store)] == [first]


def give(store, name, **own):
    def write(tx):
        groups.touch(tx, (store.tenant, "default"), [name])[name].own = OwnSettings(**own)
        groups.arrange(tx)

    store.write(write)


@pytest.mark.parametrize(
    ("own", "allowed"), [({"paused": True}, 0), ({"group_running": 2}, 2), ({"group_concurrency": 1}, 1)]
)
def test_a_groups_own_limit_holds_before_all_of_its_ready_jobs_are_blocked(store, monkeypatch, own, allowed):
    store.configure(group_running=100)
    fill(store, large=60, small=1)
    monkeypatch.setattr(groups, "_MOST_JOBS", 20)
    give(store, "large", **own)
    assert store.read(lambda tx: group_rows.read(tx, (store.tenant, "default"), ["large"]))["large"].ready == 40
    assert shares(take(store)) == Counter(large=allowed, small=1)


def test_many_groups_keep_their_own_settings_and_those_without_jobs_are_not_regrouped(store):
    store.configure(group_running=1)
    queue, names = (store.tenant, "default"), [f"g{number}" for number in range(40)]

    def write(tx):
        for number, group in enumerate(groups.touch(tx, queue, names).values()):
            group.own = OwnSettings(group_running=number % 3 + 1)

    store.write(write)
    fill(store, **dict.fromkeys(names[:20], 3))
    assert shares(take(store)) == {name: number % 3 + 1 for number, name in enumerate(names[:20])}
    store.pass_time(10 * HOUR)
    store.write(lambda tx: retention.prune_side_table(tx, store.tenant, tables.groups.c.expires_at))
    assert store.read(lambda tx: group_rows.names_after(tx, queue, "", 99)) == sorted(names[:20])
    assert list(store.read(lambda tx: group_rows.by_name(tx, queue, "", 99))) == sorted(names)
