"""Seeded random graphs and histories, run against the store and against a small model of a workflow."""

import random
import uuid
from collections import Counter

from jobgate.rules.errors import Problem
from jobgate.rules.times import NEVER
from jobgate.rules.workflows import decisions
from jobgate.store.records import events
from jobgate.store.workflows import resolver
from jobgate.wire.work import Fail
from tests.store.workflows.model import Model, Step
from tests.store.workflows.support import StoredWorkflow

MOVES = {"work": 12, "reserve": 2, "sweep": 9, "retry": 5, "operate": 2, "feed": 3, "lapse": 1, "cancel": 0.2}


class History:
    """Each of MOVES is a method, which acts on both and compares their answers."""

    def __init__(self, store, seed):
        self.store, self.random, self.tokens = store, random.Random(seed), {}
        self.handled_retries = Counter()  # by whether they were done
        store.tenant, choose = uuid.uuid4().hex, self.random
        store.configure(max_attempts=1, keep_succeeded_seconds=0)
        steps = []
        for name in "abcde"[: choose.randint(2, 5)]:
            after = choose.sample(steps, min(len(steps), choose.choice([0, 1, 1, 1, 2])))
            when = choose.choice(["succeeded", "succeeded", "failed", "failed", "finished"]) if after else "succeeded"
            allows_retry = when == "failed" and choose.random() < 0.25
            steps.append(Step(name, after, when, open=choose.random() < 0.15, allows_retry=allows_retry))
        if seed % 2:  # a handler that catches every failure, since chance alone seldom starts one
            steps[-1].after, steps[-1].when = steps[:-1], "failed"
        sent = {
            step.name: {"after": [each.name for each in step.after], "when": step.when, "open": step.open}
            | {"jobs": choose.choice([0, 1, 1, 1, 3]), "allows_retry": step.allows_retry}
            for step in choose.sample(steps, len(steps))
        }
        self.flow, self.model = StoredWorkflow(store, **sent), Model(steps)
        for job_id, name in self.flow.jobs:
            self.model.add(steps["abcde".index(name)], job_id)
        self.model.decide()

    def pick(self, *states):
        jobs = [job for job in self.model.jobs() if job.state in states and not job.purged]
        return self.random.choice(jobs) if jobs else None

    def reserve(self):
        got = {job.id: job.lease_token for job in self.store.reserve(99)}
        ready = [job for job in self.model.jobs() if job.state == "ready"]
        assert got.keys() == {job.id for job in ready}
        self.tokens |= got
        for job in ready:
            job.state = "reserved"

    def work(self):
        self.reserve()
        if not (job := self.pick("reserved")):
            return
        watched = any(step.when == "failed" and job.step in step.watched() for step in self.model.steps)
        if self.random.random() < (0.7 if watched else 0.3):
            self.store.settle(job.id, Fail(lease_token=self.tokens[job.id]))
            self.model.give_up(job)
            return
        steps = self.random.choices(self.model.steps, k=self.random.choice([0, 0, 1, 2]))
        ack = self.flow.ack_work(job.id, self.tokens[job.id], [step.name for step in steps])
        first, again = self.store.write(ack), self.store.write(ack)
        allowed = all(self.model.may_add(job, step) for step in steps)
        assert isinstance(first, Problem) == isinstance(again, Problem) == (not allowed)
        if allowed:
            job.state = "succeeded"
            for step, receipt in zip(steps, first.enqueued if steps else (), strict=True):
                self.model.add(step, receipt.id)

    def lapse(self):
        self.store.pass_time(61)
        self.store.run_timers()
        while job := self.pick("reserved"):
            self.model.give_up(job)
            assert self.store.write(self.flow.ack_work(job.id, self.tokens[job.id])).code == "lease_lost"

    def sweep(self):
        self.flow.sweep()
        self.model.decide()

    def retry(self):
        held_back = [job for job in self.model.jobs() if job.state == "failed" and self.model.is_handled(job)]
        first = next((job for job in held_back if not job.purged), None) if self.random.random() < 0.6 else None
        if job := first or self.pick("failed", "cancelled", "skipped"):
            resume, handled = self.random.random() < 0.5, self.model.is_handled(job)
            done = self.flow.operate("retry", job.id, resume_handled=resume)
            assert done == self.model.retry(job, resume)
            self.handled_retries[done] += handled

    def operate(self):
        act = self.random.choice(["cancel", "cancel", "purge"])
        if job := self.pick("blocked", "ready", "failed", "skipped", "reserved" if act == "cancel" else "succeeded"):
            assert self.flow.operate(act, job.id) == getattr(self.model, act)(job)

    def feed(self):
        if not (step := next((step for step in self.model.steps if step.open), None)):
            return
        outcome = self.store.write(self.flow.add_page_work(step.name, 1))
        assert isinstance(outcome, list) == (step.state in ("blocked", "running"))
        if isinstance(outcome, list):
            self.model.add(step, outcome[0].id)
        if self.random.random() < 0.6:
            self.flow.change(lambda workflow: decisions.close(step.name, workflow.steps[step.name]))
            step.open = False
            self.sweep()

    def cancel(self):
        if self.model.state == "running":
            self.flow.change(decisions.cancel)
            self.model.cancel_all()
            self.sweep()

    def compare(self):
        model, workflow = self.model, self.flow.read()
        assert {name: step.state for name, step in workflow.steps.items()} == {s.name: s.state for s in model.steps}
        assert workflow.state == model.state
        for step in model.steps:
            assert set(workflow.steps[step.name].started_by) == {each.name for each in step.handles}
        shown = [(job, job.state.replace("skipped", "cancelled")) for job in model.jobs()]
        stored = self.store.jobs([job.id for job, _ in shown])
        assert [(job.id, job.state) for job in stored] == [(job.id, state) for job, state in shown if not job.purged]
        assert self.flow.counts() == Counter((job.step.name, state) for job, state in shown)


def test_a_workflow_behaves_as_the_model_does(store, engine, monkeypatch):
    monkeypatch.setattr(resolver, "BATCH", 2)  # so that steps start and are skipped over several transactions
    ends, handled_retries = Counter(), Counter()
    for seed in range(60 if engine == "sqlite" else 12):
        history, moves = History(store, seed), []
        opening = ["feed", "work", "sweep"] * 6 + ["retry"] * 3 if seed % 2 else []
        for move in opening + history.random.choices(list(MOVES), list(MOVES.values()), k=15 if opening else 30):
            moves.append(move)
            try:
                getattr(history, move)()
                history.compare()
            except AssertionError as error:
                error.add_note(f"With the seed {seed}, after {', '.join(moves)}")
                raise
            if history.model.state == "succeeded":
                break
        written = store.read(lambda tx: events.between(tx, store.tenant, 0, NEVER, 999))
        assert sum(event.kind == "workflow.failed" for event in written) == history.model.failures
        ends[history.model.state] += 1
        handled_retries += history.handled_retries
    assert ends["succeeded"] and ends["failed"]
    assert handled_retries[True] and handled_retries[False]
