"""The diagnostics that come from what happens to jobs, in gateways that run no duty and whose clock the test moves."""

import json

import pytest

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Queue, Rate
from jobgate.rules.errors import Problem
from jobgate.rules.jobs import transitions
from jobgate.rules.topology.symptoms import CODES
from jobgate.service import topology
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.service.maintenance.watch import EVENTS, Watch
from jobgate.settings import Settings
from jobgate.store.calls import moving
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.db.migrate import open_database
from jobgate.store.jobs import changes, oldest, signs
from jobgate.store.jobs.rows import load
from jobgate.store.records import catalog, events
from jobgate.wire.work import Fail, Release
from tests.store.test_cost import BACKLOG, ack, measured
from tests.store.test_durable_jobs import signalling
from tests.support.store import Store

WEEK = 7 * 86400


class Watched(Store):
    """A store whose commits are a gateway's."""

    def __init__(self, url):
        super().__init__(url)
        self.run(self.db.dialect.close())
        self.gateway = Gateway(Settings(database_url=url, database_timeout_seconds=60))
        self.db, self.hints = self.gateway.db, self.gateway.hints
        self.run(open_database(self.db, False, 2**20))

    def topology(self, queues=None):
        caller = Caller(self.tenant, "test", queues=queues)
        return json.loads(bytes(self.run(topology.topology(self.gateway, caller, fresh=True))))

    def symptoms(self, queues=None):
        return {found["code"]: found for found in self.topology(queues)["diagnostics"] if found["code"] in CODES}

    def fail(self, jobs, code="boom", **options):
        error = {"code": code, "message": "secret"}
        self.write(self.settle_work(*((j.id, Fail(lease_token=j.lease_token, error=error, **options)) for j in jobs)))

    def codes(self, queue):
        return [found["code"] for found in self.topology()["diagnostics"] if found["queue"] == queue]

    def move(self, jobs, to_queue=None):
        how, ids = moving.Move(Caller(self.tenant, "test"), to_queue), [job.id for job in jobs]
        assert not self.write(lambda tx: moving.move(tx, list(load(tx, self.tenant, ids).values()), how))

    def poll(self, queue="default"):
        request = ReserveRequest(self.tenant, (queue,), None, 1, 60, "w", "")

        async def arrive():
            self.gateway.presence.depart(seen := self.gateway.presence.arrive(request, named=True))
            await self.gateway.presence.store_now(seen)

        self.run(arrive())

    def raised(self, *watches):
        """Every symptom's event so far, after two checks by each."""
        self.run(self.gateway.stats.flush())
        for watch in watches * 2:
            self.run(watch.check())
        rows = self.read(lambda tx: events.between(tx, self.tenant, 0, 1000, 1000))
        return [row.kind for row in rows if row.kind in {EVENTS.get(code) for code in CODES}]


@pytest.fixture
def store(server):
    with Watched(server.new_database()) as store:
        yield store


def test_five_failures_since_a_success_are_a_symptom_for_as_long_as_their_jobs_are_being_tried(store):
    watches = Watch(store.gateway), Watch(store.gateway)
    store.enqueue(*[{}] * 6)
    done, *jobs = store.reserve(6, lease=WEEK)
    ack(store, [done])
    store.pass_time(6)
    store.fail(jobs[:3], "smtp", delay_seconds=3600)
    store.fail(jobs[3:4], delay_seconds=3600)
    assert not store.symptoms()
    store.fail(jobs[4:], delay_seconds=3600)
    assert store.topology()["queues"][0]["failure_rate"] == 5 / 6
    store.pass_time(3000)
    found = store.symptoms()["jobs_failing"]
    assert found["message"] == "The last 5 attempts in default have all failed, most often with 'smtp'."
    assert found["job_id"] in {job.id for job in jobs[:3]}
    assert store.raised(*watches) == store.raised(*watches) == ["queue.failing"]

    store.pass_time(601)
    store.run_timers()
    done, *jobs = store.reserve(5)
    ack(store, [done])
    assert not store.symptoms() and len(store.raised(*watches)) == 1
    store.pass_time(6)
    store.fail(jobs, delay_seconds=0)
    store.fail(store.reserve(), delay_seconds=0)
    assert store.raised(*watches) == ["queue.failing"] * 2


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("fate", ["asleep", "waiting", "cancelled"])
def test_jobs_that_failed_and_are_now_asleep_waiting_or_cancelled_are_neither_failing_nor_behind(store, fate):
    ids = [receipt.id for receipt in store.enqueue(*[{}] * 5, {"delay_seconds": WEEK})][:5]
    store.fail(store.reserve(5), delay_seconds=0)
    assert list(store.symptoms()) == ["jobs_failing"]

    def cancel(tx):
        for job in (jobs := load(tx, store.tenant, ids).values()):
            transitions.cancel(job, tx.now())
        changes.save(tx, jobs)

    if fate == "cancelled":
        store.write(cancel)
    until_signal = "approval" if fate == "waiting" else None
    for job in store.reserve(5):
        store.settle(job.id, Release(lease_token=job.lease_token, delay_seconds=86400, until_signal=until_signal))
    store.pass_time(86000)
    assert not store.symptoms()
    store.pass_time(401)
    store.run_timers()
    assert "queue_behind" not in store.symptoms()


@pytest.mark.engines("sqlite")
def test_ten_failures_that_are_over_half_are_a_symptom_for_five_minutes(store):
    store.enqueue(*[{}] * 21)
    jobs = store.reserve(21)
    store.fail(jobs[:10], permanent=True)
    ack(store, jobs[10:20])
    assert not store.symptoms()
    store.fail(jobs[20:], permanent=True)
    assert "11 of 21 attempts" in store.symptoms()["jobs_failing"]["message"]
    assert store.raised(Watch(store.gateway)) == ["queue.failing"]
    store.pass_time(300)
    assert not store.symptoms()


@pytest.mark.engines("sqlite")
def test_one_failure_in_ten_a_nightly_batch_next_weeks_job_and_a_pause_raise_nothing(store):
    watch = Watch(store.gateway)
    store.write(lambda tx: catalog.put(tx, store.tenant, "paused", Queue(paused=True)))
    store.write(lambda tx: catalog.put(tx, store.tenant, "off", Queue(max_wait_seconds=0)))
    store.write(lambda tx: catalog.put(tx, store.tenant, "later", Queue(group_concurrency=1)))
    store.configure(max_wait_seconds=3600)
    later = {"queue": "later", "delay_seconds": WEEK}
    store.enqueue({"queue": "paused"}, {"queue": "off"}, later, *[later | {"group": "g"}] * 2, *[{}] * 600)
    for _ in range(3):
        store.pass_time(1100)
        jobs = store.reserve(200)
        ack(store, jobs[20:100])
        store.fail(jobs[:20], delay_seconds=7200)
        ack(store, jobs[100:])
        store.pass_time(10)
        assert not store.symptoms() and not store.raised(watch)
    rows = {queue["name"]: queue for queue in store.topology()["queues"]}
    assert rows["default"]["failure_rate"] == 0.1 and rows["later"]["longest_wait_seconds"] is None
    assert rows["off"]["longest_wait_seconds"] > 3300


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("settings", "group", "cause"),
    [
        ({}, None, "busy or hung, and one job has run for 10 minutes"),
        ({"concurrency": 1}, None, "at its concurrency of 1"),
        ({"group_ready": 1}, "g", "busy or hung"),
        ({"group_concurrency": 1}, "g", "its group's first job, which is running"),
    ],
)
def test_a_queue_that_is_behind_names_the_cause_and_the_pace(store, settings, group, cause):
    store.configure(**settings)
    store.enqueue(*[{"group": group}] * 4)
    [hung] = store.reserve(lease=WEEK)
    store.pass_time(540)
    assert not store.symptoms()
    store.pass_time(61)
    store.poll()
    found = store.symptoms()["queue_behind"]
    assert cause in found["message"] and "3 waiting jobs, and none has finished" in found["message"]
    assert found["job_id"] == hung.id and store.raised(Watch(store.gateway)) == ["queue.behind"]
    ack(store, [hung])
    assert "At the present pace, 3 waiting jobs will take about" in store.symptoms()["queue_behind"]["message"]
    while jobs := store.reserve():
        ack(store, jobs)
    assert not store.symptoms()


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("limit", ["rate_limit", "group_rate_limit"])
def test_a_rate_is_named_as_the_cause(store, limit):
    store.configure(**{limit: Rate(1, 86400)})
    store.enqueue(*[{"group": "g" if "group" in limit else None}] * 2)
    ack(store, store.reserve())
    store.pass_time(601)
    store.poll()
    assert f" {limit}" in store.symptoms()["queue_behind"]["remedy"]


def test_dead_letters_are_counted_apart_from_other_jobs_until_a_worker_comes(store):
    store.configure(dead_letter_queue="dead")
    store.enqueue({"queue": "dead"}, {}, {})
    assert not store.symptoms()
    store.fail(jobs := store.reserve(2), permanent=True)
    found = store.symptoms()["dead_letters"]
    assert "dead holds 2 dead letters" in found["message"] and "from default" in found["message"]
    assert found["job_id"] in {job.id for job in jobs}
    assert "default" not in json.dumps(store.symptoms(("dead",))["dead_letters"]) and not store.symptoms(("default",))
    assert store.raised(Watch(store.gateway)) == ["queue.dead_letters"]
    store.poll("dead")
    assert not store.symptoms()


@pytest.mark.engines("sqlite")
def test_a_refusal_is_told_of_the_queue_that_refused_for_five_minutes(store):
    def refuse(**options):
        with pytest.raises(Problem, match="max_waiting"):
            store.run(producing.enqueue(store.gateway, store.enqueue_call([{}, {}, {"queue": "b"}], **options).call))

    store.configure(max_waiting=1)
    refuse(dry_run=True)
    assert not store.symptoms()
    for count in (2, 4):
        refuse()
        assert f"default has refused {count} jobs because of its" in store.symptoms()["enqueues_refused"]["message"]
    assert not store.symptoms(("b",))
    store.pass_time(300)
    assert not store.symptoms()


def test_no_backlog_is_read_for_its_signs(store):
    store.configure(dead_letter_queue="dead")
    store.write(lambda tx: catalog.put(tx, store.tenant, "ordered", Queue(group_concurrency=1)))
    store.write(lambda tx: catalog.put(tx, store.tenant, "dead", Queue()))
    first, *_ = store.enqueue({"queue": "ordered", "group": "g", "delay_seconds": WEEK})
    store.enqueue(*[{}, {"queue": "ordered", "group": "g"}] * BACKLOG)
    store.fail(store.reserve(BACKLOG), permanent=True)
    store.run(store.gateway.stats.flush())
    store.pass_time(601)
    for _ in range(2):  # on PostgreSQL the first look passes over the index entries of the ended leases
        _, rows = measured(store, lambda tx: signs.read(tx, [store.tenant], oldest.ready(tx, [store.tenant])))
    assert rows < BACKLOG / 5
    found = store.symptoms()
    assert f"{BACKLOG:,} dead letters" in found["dead_letters"]["message"]
    assert (found["queue_behind"]["queue"], found["queue_behind"]["job_id"]) == ("ordered", first.id)
    assert "queue_behind" not in store.symptoms(("dead",))


@pytest.mark.engines("sqlite")
def test_an_idle_gateway_looks_for_no_signs(store):
    store.enqueue({}, {}, {"delay_seconds": WEEK})
    ack(store, store.reserve())
    store.fail(store.reserve(), permanent=True)
    store.run(store.gateway.stats.flush())
    with store.statements() as sent:
        store.run(Watch(store.gateway).check())
    assert sum("jobgate_memos" in statement for statement in sent) == 1
    assert not [statement for statement in sent if "jobgate_stats" in statement or "state = 'ready'" in statement]


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("count", [2, 101])
def test_a_queue_of_nothing_but_dead_letters_misses_no_worker(store, count):
    store.write(lambda tx: catalog.put(tx, store.tenant, "dead", Queue()))
    store.configure(dead_letter_queue="dead")
    store.enqueue(*[{}] * count)
    store.fail(store.reserve(count), permanent=True)
    assert store.codes("dead") == ["dead_letters"] and store.topology()["expected_workers"] == 0
    store.raised(Watch(store.gateway))
    assert "worker.missing" not in {
        row.kind for row in store.read(lambda tx: events.between(tx, store.tenant, 0, 999, 999))
    }
    store.pass_time(1)
    store.enqueue({"queue": "dead"})
    store.pass_time(601)
    assert store.codes("dead") == ["missing_worker", "queue_behind", "dead_letters"]
    assert str(count + 1) + " dead letters" not in store.symptoms()["dead_letters"]["message"]


@pytest.mark.parametrize("settings", [{}, {"group_concurrency": 1}], ids=["plain", "grouped"])
def test_moved_jobs_are_behind_once_they_have_waited_too_long_where_they_are(store, settings):
    store.configure(dead_letter_queue="dead", **settings)
    store.write(lambda tx: catalog.put(tx, store.tenant, "old", Queue(**settings)))
    store.enqueue({})
    store.fail(dead := store.reserve(), permanent=True)
    old = store.enqueue(*[{"queue": "old", "group": "g" if settings else None}] * 4)
    store.pass_time(3600)
    store.move(dead)
    store.pass_time(300)
    store.move(old[:2], "default")
    assert "queue_behind" not in store.codes("default") and "queue_behind" in store.codes("old")
    store.pass_time(301)
    store.move(old[2:], "default")  # which does not hide the wait of those that were there
    assert "has been due for 10 minutes" in store.symptoms(("default",))["queue_behind"]["message"]


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("group", [None, "g"])
def test_a_job_that_has_waited_days_for_a_signal_is_due_only_from_that_signal(store, group):
    store.configure(group_concurrency=1)
    store.enqueue({"group": group})
    [job] = store.reserve()
    store.settle(job.id, Release(lease_token=job.lease_token, until_signal="approval", delay_seconds=WEEK))
    store.pass_time(WEEK / 2)
    assert not store.symptoms()
    store.write(signalling(store, job))
    assert not store.symptoms()
    store.pass_time(3 * 3600)
    assert "has been due for 3 hours" in store.symptoms()["queue_behind"]["message"]
