"""Whether the database takes writes, for /readyz and the metrics."""

import asyncio

from jobgate.rules.errors import Superseded, Unavailable
from jobgate.store.db.database import Database


class Readiness:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._probe: asyncio.Task[None] | None = None

    async def check(self) -> None:
        """Raises Unavailable unless a write commits. /readyz needs no key, so callers share the write in flight."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._database.probe())
            self._probe.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._probe)

    async def holds(self) -> bool:
        try:
            await self.check()
        except (Unavailable, Superseded):
            return False
        return True
