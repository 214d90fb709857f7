"""Raising `worker.missing`: once each time that a queue goes short of workers, whichever gateway notices."""

from functools import partial

from jobgate.rules.job import QueueId
from jobgate.rules.times import NEVER
from jobgate.rules.topology import QueuePicture
from jobgate.service import topology
from jobgate.service.gateway import Gateway
from jobgate.store import marks
from jobgate.store.transaction import Tx


class MissingWorkers:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._short_before: set[QueueId] = set()

    async def check(self) -> float:
        """A queue must be short at two checks in a row, so that a restart or a first enqueue raises nothing."""
        gateway = self._gateway
        raised = await gateway.db.read(lambda tx: marks.every(tx, "worker_missing"))
        short: dict[QueueId, QueuePicture] = {}
        for tenant in gateway.db.catalog.tenants():
            queues = (await topology.survey(gateway, tenant)).queues
            short |= {(tenant, queue.name): queue for queue in queues if queue.missing_workers}
        for tenant, name in (short.keys() & self._short_before) - raised.keys():
            await gateway.db.write(partial(_raise, tenant=tenant, queue=short[tenant, name]))
        for tenant, name in raised.keys() - short.keys():
            await gateway.db.write(partial(marks.clear, kind="worker_missing", tenant=tenant, name=name))
        self._short_before = set(short)
        return gateway.settings.worker_timeout_seconds / 3


def _raise(tx: Tx, tenant: str, queue: QueuePicture) -> None:
    if marks.take(tx, "worker_missing", tenant, queue.name, NEVER):
        facts = {
            "expected": queue.settings.expected_workers,
            "workers": len(queue.workers),
            "ready": queue.counts["ready"],
        }
        tx.emit(tenant, "worker.missing", queue.name, **facts)
