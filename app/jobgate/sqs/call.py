"""The context that every SQS action gets: the gateway, the caller, and a way to find a queue."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Queue
from jobgate.service.catalog.queues import existing
from jobgate.service.gateway import Gateway
from jobgate.service.waiting.waiters import Peer
from jobgate.sqs.queue_attributes import name_in


@dataclass(slots=True)
class SqsCall:
    gateway: Gateway
    caller: Caller
    origin: str  # of the queues' URLs
    region: str  # of their ARNs
    size: int
    peer: Callable[[], AbstractContextManager[Peer]]

    async def queue(self, address: str, fresh: bool = False) -> tuple[str, Queue]:
        """The name and settings of the queue at a URL or an ARN. Another gateway may have made it a moment ago."""
        name, catalog = name_in(address), self.gateway.db.catalog
        if fresh or not catalog.has_queue(self.caller.tenant, name):
            catalog = await self.gateway.db.refresh()
        return name, existing(catalog, self.caller, name)
