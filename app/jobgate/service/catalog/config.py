"""Checking changes that depend on each other: they are really made, in a transaction that is rolled back."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Problem, Unavailable
from jobgate.service import scheduling, topology
from jobgate.service.catalog import access, limits, queues, types
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import producing
from jobgate.store.db.database import Work
from jobgate.store.jobs import enqueue
from jobgate.store.jobs.enqueue import CheckedCall, EnqueueCall
from jobgate.store.transaction import Tx
from jobgate.wire.config import PlannedChanges

Writes = list[tuple[str, Work[object]]]  # each with its pointer into the request


class _RollBack(Exception):
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog


@contextmanager
def _at(pointer: str) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except Problem as problem:
        raise problem.under(pointer) from None


async def check(gateway: Gateway, caller: Caller, changes: PlannedChanges) -> None:
    writes = await _catalog_writes(gateway, caller, changes)
    trials: list[tuple[str, EnqueueCall]] = []
    for index, schedule in enumerate(changes.schedules):
        with _at(pointer := f"/schedules/{index}/body"):
            write, trial, _ = await scheduling.prepare_save(gateway, caller, schedule.name, schedule.body)
        writes.append((pointer, write))
        trials += [(pointer, trial)] if trial else []
    catalog = await _roll_back(gateway, caller, writes)
    # Payloads are checked outside any transaction, so against the catalog that the first one arrived at.
    for pointer, trial in trials:
        writes.append((pointer, partial(_try_job, checked=await producing.check(gateway, trial, catalog))))
    if trials:
        await _roll_back(gateway, caller, writes)


async def _catalog_writes(gateway: Gateway, caller: Caller, changes: PlannedChanges) -> Writes:
    writes: Writes = []
    if changes.tenants and not caller.root:
        raise Problem("forbidden", "A tenant's quotas need the root key.")
    for index, tenant in enumerate(changes.tenants):
        if tenant.name == caller.tenant:  # another's quotas bear on nothing here, and nothing can refuse them
            save_quotas = partial(access.save_quotas, root=caller, tenant=tenant.name, request=tenant.body)
            writes.append((f"/tenants/{index}/body", save_quotas))
    for index, name in enumerate(changes.delete_schedules):
        writes.append((f"/delete_schedules/{index}", partial(scheduling.remove, caller=caller, name=name)))
    for index, name in enumerate(changes.delete_producers):
        writes.append((f"/delete_producers/{index}", partial(topology.remove_producer, caller=caller, name=name)))
    for index, limit in enumerate(changes.limits):
        writes.append(
            (f"/limits/{index}/body", partial(limits.save, caller=caller, name=limit.name, request=limit.body))
        )
    for index, queue in enumerate(changes.queues):
        with _at(pointer := f"/queues/{index}/body"):
            writes.append((pointer, queues.prepare_change(caller, queue.name, queue.body)))
    for index, job_type in enumerate(changes.types):
        with _at(pointer := f"/types/{index}/body"):
            writes.append((pointer, types.prepare_change(caller, job_type.name, job_type.body, whole=False)))
    for index, version in enumerate(changes.versions):
        with _at(pointer := f"/versions/{index}/body"):
            write = await types.prepare_version(gateway, caller, version.name, version.version, version.body, False)
        writes.append((pointer, write))
    for index, producer in enumerate(changes.producers):
        save = partial(topology.save_producer, caller=caller, name=producer.name, request=producer.body)
        writes.append((f"/producers/{index}/body", save))
    return writes


def _try_job(tx: Tx, checked: CheckedCall) -> None:
    [outcome] = enqueue.enqueue(tx, [checked])
    if isinstance(outcome, Exception):
        raise outcome if isinstance(outcome, Problem) else producing.keeps_changing()


async def _roll_back(gateway: Gateway, caller: Caller, writes: Writes) -> Catalog:
    """Returns the catalog as the writes would have left it."""

    def work(tx: Tx) -> Catalog:
        for pointer, write in writes:
            with _at(pointer):
                write(tx)
        raise _RollBack(tx.catalog)

    try:
        return await gateway.db.write(work, caller.tenant, exclusive=True)
    except _RollBack as rolled_back:
        return rolled_back.catalog
