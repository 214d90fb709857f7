"""Enqueueing."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from jobgate.rules.catalog import Catalog, Schema
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs import admission
from jobgate.rules.jobs.accepts import takes
from jobgate.rules.jobs.admission import Destination
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import MINUTE
from jobgate.service.gateway import Gateway
from jobgate.service.jobs import refused_jobs
from jobgate.store.jobs.enqueue import CheckedCall, EnqueueCall, Outdated, Receipt
from jobgate.store.records import memos
from jobgate.store.transaction import Tx
from jobgate.wire.jobs import NewJob

T = TypeVar("T")
TRIES = 5
_EXPLAINED = 3  # of a call's unfit payloads; only one is reported, but those before it may turn out to be repeats


async def enqueue(gateway: Gateway, call: EnqueueCall, size: int = 0) -> list[Receipt]:
    """All or nothing. `size` is that of the request, in bytes."""
    tenant, count = call.caller.tenant, len(call.jobs)
    return await check_and_store(gateway, call, lambda checked: gateway.enqueues.submit(tenant, checked, count, size))


async def check_and_store(
    gateway: Gateway, call: EnqueueCall, store: Callable[[CheckedCall], Awaitable[T | Exception]]
) -> T:
    """Checks the jobs again for as long as `store` finds that the catalog has changed since."""
    for _ in range(TRIES):
        checked = await check(gateway, call)
        outcome = await store(checked)
        if not isinstance(outcome, Exception):
            return outcome
        if isinstance(outcome, Problem) and outcome.code == "no_active_worker" and not call.dry_run:
            await _report_no_worker(gateway, checked)
        if isinstance(outcome, Problem):
            refused_jobs.note(gateway, checked, outcome)
        if not isinstance(outcome, Outdated):
            raise outcome
    raise keeps_changing()


def keeps_changing() -> Problem:
    return Problem("overloaded", "The type of this job keeps being changed. Nothing was stored; try again.")


async def check(gateway: Gateway, call: EnqueueCall, catalog: Catalog | None = None) -> CheckedCall:
    """Does the checks that are too slow for a shared transaction, which then only confirms what they relied on."""
    catalog, caller, jobs = catalog or gateway.db.catalog, call.caller, call.jobs
    destinations = [admission.destination(catalog, caller.tenant, job) for job in jobs]
    if caller.queues is not None:
        routes = ((job.queue, destination.queue) for job, destination in zip(jobs, destinations, strict=True))
        for named, queue in dict.fromkeys(routes):
            caller.check_destination(named, queue)
    needs_workers = any(job.require_worker for job in jobs)
    refusals = await _without_workers(gateway, caller.tenant, jobs, destinations) if needs_workers else {}
    for schema, indexes in _by_schema(destinations).items():
        unfit = await gateway.schemas.unfit(schema, [jobs[index].payload or "null" for index in indexes])
        for rank, place in enumerate(sorted(unfit)):
            index, explain = indexes[place], rank < _EXPLAINED
            refusals[index] = await _misfit(
                gateway, schema, jobs[index], destinations[index].type, unfit[place], explain
            )
    return CheckedCall(call, catalog, destinations, refusals)


async def check_payload(gateway: Gateway, schema: Schema, job: Job) -> None:
    for in_time in (await gateway.schemas.unfit(schema, [job.payload or "null"])).values():
        raise await _misfit(gateway, schema, job, job.type, in_time, explain=True)


def _by_schema(destinations: Sequence[Destination]) -> dict[Schema, list[int]]:
    """The indexes of the jobs that each schema has to check."""
    indexes: dict[Schema, list[int]] = {}
    for index, destination in enumerate(destinations):
        if destination.schema and not destination.refusal:
            indexes.setdefault(destination.schema, []).append(index)
    return indexes


async def _misfit(
    gateway: Gateway, schema: Schema, job: NewJob | Job, type_name: str, in_time: bool, explain: bool
) -> Problem:
    subject = f"{type_name} version {job.version}"
    if not in_time:
        detail = f"Checking the payload against the schema of {subject} took too long. Simplify one of them."
        return invalid_field("/payload", detail, "invalid_payload")
    if explain:
        return await gateway.schemas.explain(schema, job.payload or "null", subject)
    return invalid_field("/payload", f"The payload does not fit the schema of {subject}.", "invalid_payload")


async def _without_workers(
    gateway: Gateway, tenant: str, jobs: Sequence[NewJob], destinations: Sequence[Destination]
) -> dict[int, Problem]:
    workers = await gateway.presence.workers(tenant, busy_too=False)
    offers = {
        (queue, heartbeat.accepts)
        for worker in workers
        for heartbeat in worker.heartbeats
        for queue in heartbeat.queues
    }
    return {
        index: invalid_field(
            "/require_worker",
            f"No active worker on the queue {destination.queue} accepts {destination.type} version "
            f"{job.version}, so nothing was stored. Start one, or leave out require_worker to let the job wait.",
            "no_active_worker",
        )
        for index, (job, destination) in enumerate(zip(jobs, destinations, strict=True))
        if job.require_worker
        and not any(
            queue == destination.queue and takes(accepts, (destination.type, job.version)) for queue, accepts in offers
        )
    }


async def _report_no_worker(gateway: Gateway, checked: CheckedCall) -> None:
    refused = [index for index, problem in checked.refusals.items() if problem.code == "no_active_worker"]
    types = {destination.queue: destination.type for destination in (checked.destinations[index] for index in refused)}
    tenant = checked.call.caller.tenant

    def report(tx: Tx) -> None:
        for queue, type_name in types.items():
            if memos.take(tx, "no_worker", tenant, queue, tx.now() + 5 * MINUTE):
                tx.emit(tenant, "enqueue.no_worker", queue, type=type_name)

    await gateway.db.write(report, ())
