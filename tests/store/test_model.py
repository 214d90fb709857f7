"""Seeded random histories, run against the store and against a small model of it."""

import uuid
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Backoff, Limit, Queue, Rate
from jobgate.rules.errors import Problem
from jobgate.rules.jobs.groups import OwnSettings
from jobgate.rules.times import HOUR, to_datetime
from jobgate.store.calls import moving, operations
from jobgate.store.jobs import groups
from jobgate.store.jobs.rows import load
from jobgate.store.maintenance import backfills
from jobgate.store.records import catalog, counts, group_rows
from jobgate.wire.operations import BulkRetry
from jobgate.wire.work import Ack, Extend, Fail, Release
from tests.store.model import UNFINISHED, WAITING, Job, Model

LEASE = 1.5 * 3600
picks = st.integers(0, 999)
delays = st.sampled_from([0, 0, 0, 1, 2])
new_jobs = st.fixed_dictionaries(
    {
        "type": st.sampled_from("abc"),
        "priority": st.sampled_from([0, 0, 1]),
        "max_attempts": st.sampled_from([1, 2, 9]),
        "unique_key": st.sampled_from([None, None, None, "u"]),
        "group": st.sampled_from([None, "g", "g", "h"]),
        "expires": st.sampled_from([None, None, None, 2]),
        "delay": delays,
        "cost": st.sampled_from([1, 1, 2, 3]),
        "timeout": st.sampled_from([None, None, 1, 3]),
        "on_duplicate": st.sampled_from(["keep", "replace"]),
    }
).map(lambda job: job if job["unique_key"] else job | {"on_duplicate": "keep"})
limits = st.sampled_from([None, None, 1, 2, 3])
group_settings = st.tuples(*[limits] * 4).filter(any)  # concurrency, rate, ready, running


def seconds(hours):
    return (hours - 0.5) * 3600 if hours else 0


class Machine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store = store
        store.tenant = uuid.uuid4().hex
        self.model = Model(1, 99)
        self.leases = []

    def pick(self, number):
        return self.model.jobs[number % len(self.model.jobs)]

    @initialize(jobs=st.lists(new_jobs, min_size=3, max_size=8), for_groups=group_settings)
    def begin(self, jobs, for_groups):
        self.change_the_shared_limit(None, None)
        self.configure(for_groups, 99)
        self.enqueue(jobs)
        self.reserve(2, None)

    @rule(for_groups=group_settings, concurrency=st.sampled_from([2, 99]))
    def configure(self, for_groups, concurrency):
        store, (group_cap, group_rate, group_ready, group_running) = self.store, for_groups
        store.configure(
            group_concurrency=group_cap,
            group_rate_limit=group_rate and Rate(group_rate, seconds(2)),
            group_ready=group_ready,
            group_running=group_running,
            concurrency=None if concurrency == 99 else concurrency,
            limits=("vendor",),
            retry=Backoff(initial_seconds=0),
        )
        store.write(lambda tx: backfills.start_regroup(tx, store.tenant, "default"))
        while store.write(lambda tx: backfills.regroup(tx, store.tenant, "default")):
            pass
        self.model.group_rate, self.model.group_ready, self.model.group_running = group_rate, group_ready, group_running
        self.model.group_cap, self.model.concurrency = group_cap, concurrency
        self.model.regroup()
        self.adopt_ties()

    @rule(places=st.sampled_from([None, 2, 4]), units=st.sampled_from([None, 3, 8]))
    def change_the_shared_limit(self, places, units):
        def write(tx):
            catalog.put(tx, self.store.tenant, "vendor", Limit(places, units and Rate(units, seconds(2))))
            catalog.put(tx, self.store.tenant, "other", Queue(limits=("vendor",), keep_succeeded_seconds=0))

        self.store.write(write)
        self.model.shared_places, self.model.shared_units = places, units

    @rule(cost=st.integers(1, 2), finishes=st.booleans())
    def another_queue_uses_the_limit(self, cost, finishes):
        store, model = self.store, self.model
        if finishes and model.neighbours:
            job = model.neighbours.pop()
            store.settle(job.id, Ack(lease_token=job.lease_token))
            return
        [sent] = store.enqueue({"queue": "other", "cost": cost})
        got, fits = store.reserve(1, 1000 * 3600, queue="other"), model.shared_room() > 0 and model.can_pay(cost)
        if got:
            assert fits
            model.neighbours += got
            model.pay(cost)
        else:
            assert not fits or any(job.state == "ready" for job in model.jobs)  # whose turn it may be
            store.write(lambda tx: operations.purge(tx, list(load(tx, store.tenant, [sent.id], lock=True).values())))

    @rule(name=st.sampled_from("gh"), cap=limits, rate=limits, running=limits, paused=st.sampled_from([0, 0, 0, 1]))
    def configure_group(self, name, cap, rate, running, paused):
        def write(tx):
            group = groups.touch(tx, (self.store.tenant, "default"), [name])[name]
            group.own = OwnSettings(running, cap, rate and Rate(rate, seconds(2)), bool(paused))
            groups.arrange(tx)

        self.store.write(write)
        self.model.own[name] = {"group_cap": cap, "group_rate": rate, "group_running": running, "paused": paused}
        self.model.regroup()
        self.adopt_ties()

    @rule(jobs=st.lists(new_jobs, min_size=1, max_size=3))
    def enqueue(self, jobs):
        model, now = self.model, self.store.db.now()
        sent = [
            {name: value for name, value in job.items() if name not in ("delay", "expires", "timeout")}
            | {"delay_seconds": seconds(job["delay"]), "timeout_seconds": seconds(job["timeout"]) or None}
            | ({"expires_at": to_datetime(now + job["expires"] * HOUR - HOUR // 4)} if job["expires"] else {})
            for job in jobs
        ]
        for job, receipt in zip(jobs, self.store.enqueue(*sent), strict=True):
            holder = model.holder_of(job["unique_key"])
            if holder and job["on_duplicate"] == "replace" and (holder.attempt or holder.token):
                holder.holds_key, holder = False, None
            assert (receipt.id if receipt.duplicate else None) == (holder and holder.id)
            fields = job | {"expires": job["expires"] and model.hour + job["expires"]}
            delay = fields.pop("delay")
            new = Job(receipt.id, place=next(model.steps), **fields)
            if not holder:
                model.add(new, delay)
            elif new.on_duplicate == "replace":
                model.replace(holder, new, delay)
        model.store_batch()
        self.adopt_ties()

    @rule(most=st.integers(1, 3), types=st.sampled_from([None, None, "a", "ab"]))
    def reserve(self, most, types):
        if self.model.shared_places or self.model.shared_units:
            types = None  # turns among workers of different types are in test_shared_limits.py
        got = self.store.reserve(most, LEASE, types and frozenset((name, 1) for name in types))
        while due := self.model.next_out(most, types):  # a hand-out may admit another job
            expected = self.model.affordable(due)
            assert [job.id for job in got[: len(expected)]] == [job.id for job in expected]
            for job in expected:
                self.model.hand_out(job, token := got.pop(0).lease_token)
                self.leases.append((job, token))
            self.model.regroup()
            most = most - len(expected) if expected == due else 0
        assert got == []
        self.adopt_ties()

    @precondition(lambda self: self.leases)
    @rule(
        back=st.sampled_from([0, 0, 1, 1, 2, 4]),
        verb=st.sampled_from(["ack", "fail", "release", "extend"]),
        delay=delays,
        delay_group=st.booleans(),
    )
    def settle(self, back, verb, delay, delay_group):
        job, token = self.leases[-1 - back % len(self.leases)]
        request = {
            "ack": Ack(lease_token=token),
            "fail": Fail(lease_token=token, delay_seconds=seconds(delay), delay_group=delay_group),
            "release": Release(lease_token=token, delay_seconds=seconds(delay), delay_group=delay_group),
            "extend": Extend(lease_token=token),
        }[verb]
        accepted = not isinstance(self.store.settle(job.id, request), Problem)
        assert accepted == (job in self.model.jobs and self.model.settle(job, token, verb, delay, delay_group))
        self.run_timers()

    @precondition(lambda self: self.model.jobs)
    @rule(number=picks, act=st.sampled_from(["cancel", "retry", "retry", "purge"]), force=st.booleans())
    def operate(self, number, act, force):
        job = self.pick(number)
        if act == "purge" and job.state == "reserved":
            return
        forced = [force] if act == "cancel" else []
        how = [BulkRetry(ignore_expiry=True)] if act == "retry" else forced
        skipped = self.store.write(
            lambda tx: getattr(operations, act)(tx, [load(tx, self.store.tenant, [job.id], lock=True)[job.id]], *how)
        )
        assert bool(skipped) == (getattr(self.model, act)(job, *forced) is False)
        self.adopt_ties()

    @precondition(lambda self: any(job.state in WAITING for job in self.model.jobs))
    @rule(number=picks)
    def move_away_and_back(self, number):
        store, model = self.store, self.model
        waiting = [job for job in model.jobs if job.state in WAITING]
        job = waiting[number % len(waiting)]
        index, was_blocked = model.jobs.index(job), job.state == "blocked"

        def move(tx, queue):
            how = moving.Move(Caller(store.tenant, ""), queue)
            return moving.move(tx, list(load(tx, store.tenant, [job.id], lock=True).values()), how)

        store.write(lambda tx: catalog.put(tx, store.tenant, "away", Queue(group_ready=9)))
        members = [j for j in model.jobs if j.group == job.group and j.state in UNFINISHED and j.is_member]
        is_ordered = bool(job.group and model.cap(job.group) and job.is_member)
        is_held = is_ordered and any(j.place < job.place for j in members)
        assert bool(store.write(lambda tx: move(tx, "away"))) == is_held
        if is_held:
            return
        model.move_out(job)
        self.adopt_ties()
        assert not store.write(lambda tx: move(tx, "default"))
        model.move_in(job, index)
        self.adopt_ties()
        if was_blocked and job.state == "ready":
            self.adopt_turn(job)

    def adopt_turn(self, job):
        """A job that was blocked had no turn in the queue to keep, so the model takes the store's."""
        ready = {each.id: each for each in self.model.jobs if each.state == "ready"}
        stored = [each.id for each in sorted(self.store.jobs(list(ready)), key=lambda each: (each.run_at, each.id))]
        ahead = max((ready[job_id].ready_since for job_id in stored[: stored.index(job.id)]), default=(-1,))
        job.ready_since = (*ahead, -next(self.model.steps))

    @rule()
    def an_hour_passes(self):
        self.store.pass_time(3600)
        self.model.hour += 1
        self.run_timers()

    def run_timers(self):
        self.store.run_timers()
        places = {job.id: job.group_position or 0 for job in self.store.jobs([job.id for job in self.model.jobs])}
        self.model.run_timers(tie=lambda job: places[job.id])
        self.adopt_ties()

    def adopt_ties(self):
        """No order is promised among jobs that one step makes ready, so the model takes the store's for those."""
        fresh = [
            job for job in self.model.jobs if job.state == "ready" and job.ready_since > (self.model.hour, self.checked)
        ]
        stored = {job.id: job.run_at for job in self.store.jobs([job.id for job in fresh])}
        for job in sorted(fresh, key=lambda job: (stored[job.id], job.id)):
            job.ready_since = (self.model.hour, next(self.model.steps))

    checked = -1

    @invariant()
    def the_store_agrees_with_the_model(self):
        jobs, store = self.model.jobs, self.store
        stored = store.jobs([job.id for job in jobs])
        assert [(j.id, j.state, j.attempt) for j in stored] == [(j.id, j.state, j.attempt) for j in jobs]
        found = store.read(lambda tx: counts.of_tenant(tx, store.tenant)).total()
        found["reserved"] -= len(self.model.neighbours)
        assert +Counter(found) == Counter(job.state for job in jobs) and min(found.values()) >= 0
        for name, group in store.read(lambda tx: group_rows.read(tx, (store.tenant, "default"), "gh")).items():
            members = Counter(job.state for job in stored if job.group_key == name and job.group_position)
            assert +Counter({state: getattr(group, state) for state in UNFINISHED}) == members
            assert group.delayed + group.sleeping == sum(job.group == name and job.state == "delayed" for job in jobs)
        self.checked = next(self.model.steps)


def test_the_store_behaves_as_the_model_does(store, engine):
    how = settings(
        max_examples=60 if engine == "sqlite" else 15,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(store), settings=how)
