"""The store with no HTTP and no background duties, under a clock that the test moves."""

import asyncio
import contextlib

from sqlalchemy import Engine, event

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Queue
from jobgate.rules.jobs import admission
from jobgate.rules.times import micros
from jobgate.store.calls import worker_calls
from jobgate.store.calls.hints import Hints
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.store.db.database import Database
from jobgate.store.db.migrate import open_database
from jobgate.store.dialects import dialect_for
from jobgate.store.jobs import enqueue
from jobgate.store.jobs import rows as job_rows
from jobgate.store.maintenance import timers
from jobgate.store.records import catalog, counts
from jobgate.wire.jobs import NewJob


class Store:
    """The methods named `..._work` return a transaction's work, for tests that run it themselves."""

    def __init__(self, url, server_timeout=60):
        self.url = url
        self.tenant = "t"
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.db = Database(dialect_for(url, 5, server_timeout), 60)
        self.hints = Hints(trusted_seconds=3600)
        self.db.on_commit.append(self.hints.note_commit)
        self.run(open_database(self.db, True, 2**20))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self.db.dialect.close())
        self._runner.close()

    def write(self, work):
        return self.run(self.db.write(work, self.tenant))

    def read(self, work):
        return self.run(self.db.read(work))

    @contextlib.contextmanager
    def commits(self):
        """Gathers the effects of each commit within."""
        seen = []
        self.db.on_commit.append(seen.append)
        try:
            yield seen
        finally:
            self.db.on_commit.remove(seen.append)

    @staticmethod
    @contextlib.contextmanager
    def statements():
        """Gathers the SQL that this process sends within."""
        sent = []

        def note(connection, cursor, statement, *_):
            sent.append(statement)

        event.listen(Engine, "before_cursor_execute", note)
        try:
            yield sent
        finally:
            event.remove(Engine, "before_cursor_execute", note)

    def pass_time(self, seconds):
        self.db.skew += micros(seconds)

    def configure(self, **settings):
        self.write(lambda tx: catalog.put(tx, self.tenant, "default", Queue(**settings)))

    def enqueue_call(self, jobs, **options):
        new, known = [NewJob(**{"type": "t"} | job) for job in jobs], self.db.catalog
        call = enqueue.EnqueueCall(Caller(self.tenant, ""), new, **options)
        return enqueue.CheckedCall(call, known, [admission.destination(known, self.tenant, job) for job in new])

    def enqueue(self, *jobs):
        """Returns the receipts."""
        call = self.enqueue_call(jobs)
        [outcome] = self.write(lambda tx: enqueue.enqueue(tx, [call]))
        assert isinstance(outcome, list), outcome
        return outcome

    def reserve_work(self, most=1, lease=60, accepts=None, queue="default"):
        call = worker_calls.WorkerCall(
            Caller(self.tenant, ""), (), ReserveRequest(self.tenant, (queue,), accepts, most, lease, "w", "")
        )
        return lambda tx: worker_calls.serve(tx, [call], self.hints)[0].grant.jobs

    def reserve(self, *arguments, **options):
        return self.write(self.reserve_work(*arguments, **options))

    def settle_work(self, *pairs):
        call = worker_calls.WorkerCall(Caller(self.tenant, ""), pairs)
        return lambda tx: worker_calls.serve(tx, [call], self.hints)[0].settled

    def settle(self, job_id, request):
        return self.write(self.settle_work((job_id, request)))[0]

    def run_timers(self):
        while any(self.write(lambda tx: [self.advance(tx, state) for state in timers.DUTY_LOCKS])):
            pass

    def advance(self, tx, state):
        """Moves on a batch of the tenant's jobs that are due, and returns their ids."""
        others = set()  # the tenants of earlier tests, whose due jobs could fill the batch
        while (due := timers.due(tx, state, others)) and self.tenant not in due:
            others |= due.keys()
        ids = due.get(self.tenant, [])
        timers.advance(tx, self.tenant, state, ids)
        return ids

    def jobs(self, ids):
        return self.read(lambda tx: job_rows.read(tx, self.tenant, ids))

    def counts(self):
        """By type and state, without the zeros."""
        entries = self.read(lambda tx: counts.of_tenant(tx, self.tenant)).entries()
        return {(name, state): n for _, (name, _), counts in entries for state, n in counts.items() if n}
