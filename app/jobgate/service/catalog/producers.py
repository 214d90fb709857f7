"""The producers that are declared, so that topology knows which queues need workers."""

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Producer
from jobgate.rules.cursors import page
from jobgate.rules.errors import no_such
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.store.records import catalog
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.topology import NewProducer


async def put(gateway: Gateway, caller: Caller, name: str, request: NewProducer) -> views.View:
    return views.named(name, await gateway.db.write(lambda tx: save(tx, caller, name, request), caller.tenant))


def save(tx: Tx, caller: Caller, name: str, request: NewProducer) -> Producer:
    caller.check_queue(request.queue)
    producer = Producer(request.queue, request.types, request.active, request.link)
    old = tx.catalog.all(caller.tenant, Producer).get(name)
    if old is not None:
        caller.check_job_queue(old.queue)
    if old != producer:  # producers declare themselves at every start
        catalog.put(tx, caller.tenant, name, producer)
        audit.record(tx, caller, "producer.changed", producer.queue, producer=name)
    return producer


async def delete(gateway: Gateway, caller: Caller, name: str) -> None:
    await gateway.db.write(lambda tx: remove(tx, caller, name), caller.tenant, exclusive=True)


def remove(tx: Tx, caller: Caller, name: str) -> None:
    if (old := tx.catalog.all(caller.tenant, Producer).get(name)) is None:
        raise no_such("producer", name)
    caller.check_job_queue(old.queue)
    catalog.remove(tx, caller.tenant, Producer, name)
    audit.record(tx, caller, "producer.deleted", old.queue, producer=name)


async def list_producers(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    producers = (await gateway.db.refresh()).all(caller.tenant, Producer)
    names, cursor = page((name for name, producer in producers.items() if caller.sees(producer.queue)), str, paging)
    return {"producers": [views.named(name, producers[name]) for name in names], "next_cursor": cursor}
