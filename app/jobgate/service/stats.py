"""Per-minute statistics, added up here and written every few seconds. A killed gateway loses those seconds."""

from collections import defaultdict

from jobgate.rules.jobs.effects import Effects
from jobgate.rules.times import MINUTE
from jobgate.store.db.database import Database
from jobgate.store.records import stats

_EVERY_SECONDS = 2


class StatsWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._minutes: defaultdict[stats.MinuteId, stats.Minute] = defaultdict(stats.Minute)

    def note(self, effects: Effects) -> None:
        minute = self._database.now() // MINUTE * MINUTE
        for (tenant, queue), activity in effects.activity.items():
            self._minutes[tenant, queue, minute].add(activity)

    async def flush(self) -> float:
        cut_off = self._database.reach.cut_off
        minutes = {key: self._minutes.pop(key) for key in list(self._minutes) if key[0] not in cut_off}
        # Not kept for another try: after a commit of unknown outcome that would count them twice.
        if minutes:
            await self._database.write(lambda tx: stats.add(tx, minutes), ())
        return _EVERY_SECONDS
