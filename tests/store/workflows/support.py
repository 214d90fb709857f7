"""One workflow in a store, with no duty to move it on."""

from functools import partial

from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.store.calls import operations, worker_calls
from jobgate.store.calls.follow_ups import FollowUps
from jobgate.store.jobs.rows import load
from jobgate.store.records import step_counts
from jobgate.store.workflows import adding, resolver, rows
from jobgate.wire.operations import BulkRetry
from jobgate.wire.work import Ack
from jobgate.wire.workflows import NewWorkflow


class StoredWorkflow:
    def __init__(self, store, **steps):
        """A step's `jobs` is a count."""
        self.store, self.tenant = store, store.tenant
        steps = {name: step | {"jobs": [{"type": "t"}] * step.get("jobs", 1)} for name, step in steps.items()}
        checked = store.enqueue_call([job for step in steps.values() for job in step["jobs"]])
        [created] = store.write(lambda tx: adding.create(tx, [adding.WorkflowCall(NewWorkflow(steps=steps), checked)]))
        self.id, self.jobs = created.id, created.jobs

    def read(self):
        return self.store.read(lambda tx: rows.read(tx, self.tenant, self.id))

    def states(self):
        return {name: step.state for name, step in self.read().steps.items()}

    def counts(self):
        """By step and state, without the zeros."""
        found = self.store.read(lambda tx: step_counts.read(tx, self.tenant, [self.id]))[self.id]
        return {(step, state): n for step, each in found.items() for state, n in each.items() if n}

    def resolve_work(self, tx):
        return resolver.resolve(tx, self.tenant, [self.id])

    def sweep(self):
        """Does what a gateway's sweep would, knowing only what the tables say."""
        while (self.tenant, self.id) in self.store.read(
            lambda tx: step_counts.with_unseen_finishes(tx, 9999) + rows.due(tx, 9999)
        ):
            self.store.write(self.resolve_work)

    def change(self, change):
        def work(tx):
            [workflow] = rows.lock(tx, self.tenant, [self.id]).values()
            change(workflow)
            resolver.advance(tx, self.tenant, [workflow])

        self.store.write(work)

    def add_page_work(self, step, count):
        checked = self.store.enqueue_call([{}] * count)
        return lambda tx: adding.add_page(tx, self.id, step, checked)

    def ack_work(self, job_id, token, add=()):
        """`add` has a step for each new job."""
        call = worker_calls.WorkerCall(Caller(self.tenant, ""), [(job_id, Ack(lease_token=token))])
        if add:
            call = replace(call, follow_ups={0: FollowUps(self.store.enqueue_call([{}] * len(add), key=token), add)})
        return lambda tx: worker_calls.serve(tx, [call], self.store.hints)[0].settled[0]

    def operate(self, act, job_id, **options):
        """Returns whether it was done."""
        how = [BulkRetry()] if act == "retry" else []
        work = partial(getattr(operations, act), **options)
        return not self.store.write(lambda tx: work(tx, [*load(tx, self.tenant, [job_id], lock=True).values()], *how))
