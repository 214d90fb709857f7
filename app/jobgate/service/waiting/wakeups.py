"""Waking the calls that wait: at once on a notice, and by looking in SQL for whatever no notice told of."""

from contextlib import AbstractContextManager

from jobgate.redis.connection import RedisConnection
from jobgate.redis.notices import Notice
from jobgate.rules.jobs.job import JobKind, QueueId
from jobgate.rules.jobs.rates import Allowance
from jobgate.rules.times import NEVER, SECOND
from jobgate.rules.workflows.workflow import WorkflowId
from jobgate.service.duty import Duty
from jobgate.service.waiting.waiters import ParkedPolls, Waiter, Watchers
from jobgate.store.db.database import Database
from jobgate.store.jobs import search
from jobgate.store.records import counts, events, group_rows, limits
from jobgate.store.transaction import Tx
from jobgate.store.workflows import rows as workflow_rows

_WITHOUT_REDIS_SECONDS, _WITH_REDIS_SECONDS = 0.1, 1.0
_EXPIRY_SECONDS = 1
_Own = list[tuple[QueueId, counts.ReadyCounts, Allowance]]


class Wakeups:
    def __init__(self, database: Database, redis: RedisConnection) -> None:
        self.parked = ParkedPolls()
        self.results: Watchers[str] = Watchers()
        self.histories: Watchers[str] = Watchers()
        self.workflows: Watchers[WorkflowId] = Watchers()
        self.events: Watchers[str] = Watchers()
        self.looks_for_work = 0
        self._database, self._redis = database, redis
        self.duties = {
            "work": Duty("look for work", self._look_for_work, least_gap=0.002),
            "results": Duty("look for results", self._look_for_results, least_gap=0.01),
            "histories": Duty("look for entries", self._look_for_entries, least_gap=0.01),
            "workflows": Duty("look for ended workflows", self._look_for_workflows, least_gap=0.01),
            "events": Duty("look for events", self._look_for_events, least_gap=0.01),
        }

    def hear(self, notice: Notice) -> None:
        for (tenant, queue, name, version), count in notice.ready:
            self.parked.offer((tenant, queue), (name, version), count)
        for topic, anyone in (
            ("work", self.parked.polls),
            ("results", self.results.by_key),
            ("workflows", self.workflows.by_key),
            ("events", self.events.by_key),
        ):
            if anyone and topic in notice.topics:
                self.duties[topic].wake()

    def following(self, job_id: str, waiter: Waiter) -> AbstractContextManager[None]:
        """No notice tells of an entry, or every hand-out would have to send one. So SQL is asked, Redis or not."""
        self.duties["histories"].wake(_WITHOUT_REDIS_SECONDS)
        return self.histories.watching(job_id, waiter)

    def look_now(self) -> None:
        for duty in self.duties.values():
            duty.wake()

    def catalog_changed(self) -> None:
        """A queue may have been resumed or given more room, and a key may have been revoked."""
        self.duties["work"].wake()
        self._dismiss_withdrawn()

    async def dismiss_expired(self) -> float:
        self._dismiss_withdrawn()
        return _EXPIRY_SECONDS

    def _dismiss_withdrawn(self) -> None:
        catalog, now = self._database.catalog, self._database.now()
        for waiter in self._waiters():
            if not waiter.caller.still_valid(catalog, now):
                waiter.dismiss()

    def dismiss_all(self) -> None:
        for waiter in self._waiters():
            waiter.dismiss()

    def _waiters(self) -> list[Waiter]:
        return [*self.parked.polls, *self.results, *self.histories, *self.workflows, *self.events]

    def _interval(self) -> float:
        return _WITH_REDIS_SECONDS if self._redis.active else _WITHOUT_REDIS_SECONDS

    async def _look_for_work(self) -> float:
        watched = self.parked.watched()
        if not watched:
            return self._interval()

        def look(tx: Tx) -> tuple[_Own, dict[tuple[QueueId, JobKind], Allowance]]:
            found = counts.ready_in_watched(tx, watched).items()
            own = [(queue, held, group_rows.queue_allowance(tx, queue, held.reserved)) for queue, held in found]
            return own, limits.worth_waking(tx, [queue for queue, _, allowance in own if allowance.jobs])

        self.looks_for_work += 1
        own, shared = await self._database.survey(look)
        next_change = min((allowance.grows_at for allowance in shared.values()), default=NEVER)
        for queue, held, (allowed, grows_at) in own:
            if allowed < held.ready.total():
                next_change = min(next_change, grows_at)
            for kind, count in held.ready.items():
                most = shared.get((queue, kind), Allowance(count)).jobs
                allowed -= self.parked.offer(queue, kind, min(most, allowed))
        return min(self._interval(), (next_change - self._database.now()) / SECOND)

    async def _look_for_results(self) -> float:
        if ids := list(self.results.by_key):
            tenants = {waiter.caller.tenant for waiter in self.results}
            self.results.wake(await self._database.survey(lambda tx: search.no_longer_running(tx, tenants, ids)))
        return self._interval()

    async def _look_for_entries(self) -> float:
        if not (ids := list(self.histories.by_key)):
            return _WITH_REDIS_SECONDS
        tenants = {waiter.caller.tenant for waiter in self.histories}
        revisions = await self._database.survey(lambda tx: search.revisions(tx, tenants, ids))
        for job_id in ids:
            for waiter in self.histories.by_key.get(job_id, ()):
                if revisions.get(job_id) != waiter.position:
                    waiter.wake()
        return _WITHOUT_REDIS_SECONDS

    async def _look_for_workflows(self) -> float:
        if watched := list(self.workflows.by_key):
            self.workflows.wake(await self._database.survey(lambda tx: workflow_rows.no_longer_running(tx, watched)))
        return self._interval()

    async def _look_for_events(self) -> float:
        if tenants := list(self.events.by_key):
            for tenant, position in (await self._database.survey(lambda tx: events.latest(tx, tenants))).items():
                for waiter in self.events.by_key.get(tenant, ()):
                    if position > waiter.position:
                        waiter.wake()
        return self._interval()
