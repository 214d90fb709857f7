"""Statistics and setbacks, added up here and written every few seconds. A killed gateway loses those seconds."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import MINUTE
from jobgate.rules.topology.setbacks import Failure, Setbacks
from jobgate.store.db.database import Database
from jobgate.store.records import setbacks, stats
from jobgate.store.transaction import Tx

_EVERY_SECONDS = 2
_MOST_UNKNOWN_QUEUES = 10  # of a tenant in one write, since a refused job can name any queue


class _Unwritten:
    """Of one tenant."""

    def __init__(self) -> None:
        self.minutes: defaultdict[stats.MinuteId, stats.Minute] = defaultdict(stats.Minute)
        self.successes: dict[QueueId, int] = {}
        self.setbacks: defaultdict[tuple[setbacks.Kind, str], Setbacks] = defaultdict(Setbacks)
        self.unknown_queues: set[str] = set()


class StatsWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: defaultdict[str, _Unwritten] = defaultdict(_Unwritten)

    def note(self, effects: Effects) -> None:
        now = self._database.now()
        minute = now // MINUTE * MINUTE
        for (tenant, queue), activity in effects.activity.items():
            own = self._unwritten[tenant]
            own.minutes[tenant, queue, minute].add(activity)
            if activity.succeeded:
                own.successes[tenant, queue] = now
            if activity.failures:
                own.setbacks["failures", queue].add_failures([Failure(now, *each) for each in activity.failures])

    def note_refusal(self, tenant: str, queue: str, cause: str, jobs: int) -> None:
        own = self._unwritten[tenant]
        if not self._database.catalog.has_queue(tenant, queue):
            if queue not in own.unknown_queues and len(own.unknown_queues) >= _MOST_UNKNOWN_QUEUES:
                return
            own.unknown_queues.add(queue)
        own.setbacks["refusals", queue].count(self._database.now(), cause, jobs)

    async def flush(self) -> float:
        db = self._database
        # Not kept for another try: after a commit of unknown outcome that would count them twice.
        taken = {
            tenant: self._unwritten.pop(tenant) for tenant in list(self._unwritten) if tenant not in db.reach.cut_off
        }
        if any(own.minutes for own in taken.values()):
            await db.write(partial(_write_activity, unwritten=taken.values()), ())
        for tenant, own in taken.items():
            if own.setbacks:
                await db.write(partial(setbacks.add, tenant=tenant, new=own.setbacks), ())
        return _EVERY_SECONDS


def _write_activity(tx: Tx, unwritten: Collection[_Unwritten]) -> None:
    stats.add(tx, {key: minute for own in unwritten for key, minute in own.minutes.items()})
    setbacks.note_successes(tx, {queue: at for own in unwritten for queue, at in own.successes.items()})
