"""Going through the blocked jobs now and then, to free any group that is stuck."""

from functools import partial

import structlog

from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Database
from jobgate.store.maintenance import stuck_groups

log = structlog.get_logger()
_BETWEEN_BATCHES_SECONDS = 0.25
BETWEEN_ROUNDS_SECONDS = 30


class StuckGroups:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._tenants: list[str] = []  # those still to come in this round, the current one last
        self._after = ""
        self._held_up: HeldUp[str] = HeldUp()

    async def check(self) -> float:
        reach = self._db.reach
        self._tenants = self._tenants or await self._db.scan(reach.narrowed(stuck_groups.tenants_with_blocked_jobs), "")
        while self._tenants and self._tenants[-1] in reach.cut_off:
            self._tenants, self._after = self._tenants[:-1], ""
        if self._tenants:
            tenant = self._tenants[-1]
            stuck, reached = await self._db.read(partial(stuck_groups.find, tenant=tenant, after=self._after))
            self._after = reached or ""
            if reached is None:
                self._tenants.pop()
            if stuck and not self._held_up.passes_over(tenant):
                with self._held_up.trying(tenant):
                    free = partial(stuck_groups.free, tenant=tenant, ids=stuck)
                    if freed := await self._db.write(free, tenant, waits_for_locks=False):
                        log.warning("Freed groups that were stuck", tenant=tenant, groups=freed)
        return _BETWEEN_BATCHES_SECONDS if self._tenants else BETWEEN_ROUNDS_SECONDS
