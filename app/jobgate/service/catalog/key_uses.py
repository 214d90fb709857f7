"""When each key was last used. It is kept in memos, since a change of the catalog would reach every gateway."""

from functools import partial

from jobgate.rules.catalog import AccessKey
from jobgate.rules.times import MINUTE
from jobgate.service.duty import Duty
from jobgate.store.db.database import Database
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

_PERIOD = 30 * MINUTE
_IDLE_SECONDS = 3600


class KeyUses:
    """Stores each key's first use in every half hour, after the call and not as part of it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._period = 0
        self._noted: set[str] = set()
        self._unstored: dict[str, dict[str, int]] = {}
        self.storing = Duty("store the uses of keys", self.flush, least_gap=1)

    def note(self, tenant: str, key_id: str) -> None:
        now = self._database.now()
        if now // _PERIOD != self._period:
            self._period, self._noted = now // _PERIOD, set()
        if key_id not in self._noted:
            self._noted.add(key_id)
            self._unstored[tenant] = self._unstored.get(tenant, {}) | {key_id: now}
            self.storing.wake()

    async def flush(self) -> float:
        for tenant, uses in list(self._unstored.items()):
            if tenant in self._database.reach.cut_off:
                self.storing.wake()
                continue
            await self._database.write(partial(_store, tenant, uses), tenant)
            if self._unstored.get(tenant) is uses:  # otherwise more were noted meanwhile
                del self._unstored[tenant]
        return _IDLE_SECONDS


def _store(tenant: str, uses: dict[str, int], tx: Tx) -> None:
    keys, stored = tx.catalog.all(tenant, AccessKey), memos.times(tx, "key_used", tenant)
    for key_id, at in sorted(uses.items()):
        if key_id in keys and at > stored.get(key_id, 0):
            memos.put(tx, "key_used", tenant, key_id, at)
