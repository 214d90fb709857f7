"""Statements and rows against the number of queues, tenants and types, in a gateway that runs no duty by itself."""

import gc
import json
import weakref
from functools import partial
from types import SimpleNamespace

import pytest

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Rate
from jobgate.service import timed_cache, topology
from jobgate.service.catalog import queues, types
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import failures
from jobgate.service.maintenance.retention import Retention
from jobgate.service.maintenance.watch import Watch
from jobgate.settings import Settings
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.db.migrate import open_database
from jobgate.store.jobs import changes, enqueue, oldest
from jobgate.store.jobs.rows import load
from jobgate.store.maintenance import alarms, retention
from jobgate.store.records import counts, memos
from jobgate.telemetry.exposition import exposition
from jobgate.telemetry.metrics import Metrics
from jobgate.wire.fields import Paging
from jobgate.wire.operations import FailuresQuery
from tests.store.test_cost import BACKLOG, ack, measured
from tests.support.store import Store

ROOT = Caller("t", "test")


@pytest.fixture
def store(server):
    with Store(server.new_database()) as store:
        yield store


@pytest.fixture
def gateway(store):
    gateway = Gateway(Settings(database_url=store.url, database_timeout_seconds=60))
    store.run(open_database(gateway.db, False, 2**20))
    yield gateway
    store.run(gateway.close())


@pytest.fixture
def frozen(monkeypatch):
    """An answer that is kept does not lapse, however slow the test."""
    monkeypatch.setattr(timed_cache, "time", SimpleNamespace(monotonic=lambda: 0))


def finish(store, receipts, state):
    def work(tx):
        jobs = load(tx, store.tenant, [receipt.id for receipt in receipts]).values()
        for job in jobs:
            job.state, job.finished_at = state, tx.now()
        changes.save(tx, jobs)

    store.write(work)


def widen(store, numbers):
    """For each number, a tenant with a ready job, and in the first tenant a queue with a type of its own."""
    for state in ("succeeded", "failed"):
        finish(store, store.enqueue(*({"queue": f"q{n}", "type": f"t{n}"} for n in numbers)), state)
    store.enqueue(*({"queue": f"q{n}", "type": f"t{n}", "priority": n % 2 * p} for n in numbers for p in (0, 5)))
    calls = []
    for number in numbers:
        store.tenant = f"other{number}"
        calls.append(store.enqueue_call([{}]))
    store.tenant = ROOT.tenant
    store.run(store.db.write(lambda tx: enqueue.enqueue(tx, calls), [call.call.caller.tenant for call in calls]))


def test_no_view_or_duty_takes_more_statements_for_1000_queues_tenants_and_types_than_for_100(store, gateway):
    def statements(width):
        store.run(gateway.db.refresh())
        calls = {
            "topology": topology.topology(gateway, ROOT, fresh=True),
            "metrics": exposition(gateway, Metrics(gateway)),
            "queues": queues.list_queues(gateway, ROOT, Paging(limit=1000)),
            "types": types.list_types(gateway, ROOT, Paging(limit=1000)),
            "failures": failures.by_cause(gateway, ROOT, FailuresQuery(limit=1000)),
            "missing workers": Watch(gateway).check(),
            "pruning": Retention(store.db).prune(),
        }
        found, replies = {}, {}
        for name, call in calls.items():
            with store.statements() as sent:
                replies[name] = store.run(call)
            found[name] = len(sent)
        shown = json.loads(bytes(replies["topology"]))["queues"]
        assert len([queue for queue in shown if queue["oldest_ready_seconds"] is not None]) == width
        assert f'code="missing_worker",severity="error"}} {2 * width}.0' in replies["metrics"].decode()
        assert [len(replies[name][name]) for name in ("queues", "types", "failures")] == [width] * 3
        assert store.read(lambda tx: counts.totals(tx, store.tenant))["succeeded"] == 0
        return found

    found = []
    for numbers in (range(100), range(100, 1000)):
        widen(store, numbers)
        store.pass_time(3601)
        found.append(statements(numbers.stop))
    assert found[0] == found[1]


def test_shortages_in_many_queues_are_each_reported_once_in_a_few_statements(store, gateway):
    store.enqueue(*({"queue": f"q{n}"} for n in range(300)))
    duty = Watch(gateway)
    store.run(duty.check())
    with store.statements() as sent:
        store.run(duty.check())
    assert len(store.read(partial(memos.every, kind="worker_missing"))) == 300 and len(sent) < 25
    assert store.write(partial(alarms.report, kind="worker_missing", tenant=store.tenant, queues=["q1", "new"])) == [
        "new"
    ]


def test_the_oldest_jobs_are_found_without_reading_a_backlog(store):
    store.enqueue(*[{}] * BACKLOG)
    ack(store, store.reserve(BACKLOG))
    firsts = {queue: store.enqueue({"queue": queue})[0].id for queue in ("even", "mixed", "short")}
    store.enqueue(*[{"queue": "even"}, {"queue": "mixed", "priority": 5}] * BACKLOG, {"queue": "short", "priority": 5})
    found, rows = measured(store, partial(oldest.ready, tenants=[store.tenant]))
    assert found == {(job.tenant, job.queue): job.run_at for job in store.jobs(firsts.values())}
    assert rows < BACKLOG / 10
    [(_, queue, state, _)], rows = measured(store, oldest.finished)
    assert (queue, state) == ("default", "succeeded") and rows < BACKLOG / 10


def test_each_tenant_gets_one_batch_of_pruning_in_a_round(store):
    for store.tenant, count in (("busy", 2500), ("quiet", 1)):
        store.enqueue(*[{}] * count)
        ack(store, store.reserve(count))
    store.pass_time(3601)
    duty, left = Retention(store.db), []
    for _ in range(3):
        store.run(duty.prune())
        left.append([store.read(partial(counts.totals, tenant=name))["succeeded"] for name in ("busy", "quiet")])
    assert left == [[1500, 0], [500, 0], [0, 0]]


def test_rows_that_count_for_nothing_are_pruned_and_a_reserve_never_sees_empty_kinds(store, server):
    store.configure(keep_succeeded_seconds=0, rate_limit=Rate(1000, 86400))
    store.enqueue(*({"type": f"t{n}"} for n in range(300)))
    ack(store, store.reserve(300))
    store.enqueue({"type": "waiting"})
    for name, seconds in (("lapsed", -1), ("current", 3600)):
        until = store.db.now() + seconds * 1_000_000
        store.write(partial(memos.put, kind="no_worker", tenant=store.tenant, name=name, until=until))
    assert list(store.read(lambda tx: counts.ready_in(tx, store.tenant, ["default"]))["default"].ready) == [
        ("waiting", 1)
    ]
    store.run(Retention(store.db).prune())
    assert len(store.read(partial(counts.rows_of_tenant, tenant=store.tenant))) == retention.EMPTY_KINDS_KEPT + 1
    assert store.counts() == {("waiting", "ready"): 1}
    assert list(store.read(partial(memos.every, kind="no_worker"))) == [(store.tenant, "current")]
    assert server.sql("SELECT 1 FROM jobgate_groups", store.url)  # the queue's own window
    store.pass_time(2 * 86400)
    store.run(Retention(store.db).prune())
    assert not server.sql("SELECT 1 FROM jobgate_groups", store.url)


@pytest.mark.engines("sqlite")
def test_a_large_topology_is_given_again_until_a_setting_changes_and_never_to_another_key(store, gateway, frozen):
    def paused(caller=ROOT):
        shown = json.loads(bytes(store.run(topology.topology(gateway, caller, fresh=False))))["queues"]
        return [queue["paused"] for queue in shown]

    store.enqueue(*({"queue": f"q{n}"} for n in range(1000)))
    store.run(gateway.db.refresh())
    first = paused()
    with store.statements() as sent:
        assert paused() == first == [False] * 1000
    assert not sent and paused(Caller(ROOT.tenant, "limited", queues=("q1",))) == [False]
    store.run(queues.set_paused(gateway, ROOT, "q0", True))
    assert paused()[0]


@pytest.mark.engines("sqlite")
def test_very_many_failed_jobs_are_not_read_for_each_caller_unless_some_have_gone(store, gateway, frozen):
    def counted():
        with store.statements() as sent:
            [group] = store.run(failures.by_cause(gateway, ROOT, FailuresQuery()))["failures"]
        return group["count"], any("jobgate_jobs" in statement for statement in sent)

    finish(store, receipts := store.enqueue(*[{}] * 10_000), "failed")
    assert [counted(), counted()] == [(10_000, True), (10_000, False)]
    finish(store, receipts[:1], "cancelled")
    assert counted() == (9999, True)


@pytest.mark.engines("sqlite")
def test_the_longest_accepts_are_not_kept_in_memory_once_their_polls_have_ended(store, gateway):
    store.enqueue({"type": "t0"})
    accepts = frozenset((f"t{n}", version) for n in range(1000) for version in range(1, 101))
    request = ReserveRequest(store.tenant, ("default",), accepts, 1, 60, "w", "new")

    async def poll(request):
        gateway.presence.depart(gateway.presence.arrive(request, named=True))

    store.run(poll(request))
    assert len(store.reserve(accepts=accepts)) == 1
    store.run(gateway.presence.store())
    assert [worker.accepts for worker in store.run(gateway.presence.workers(store.tenant)) if worker.id == "w"] == [
        accepts
    ]
    kept = weakref.ref(accepts)
    del accepts, request
    gc.collect()
    assert kept() is None
