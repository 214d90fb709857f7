"""Enqueueing."""

from collections.abc import Sequence

from jobgate.rules import admission
from jobgate.rules.accepts import takes
from jobgate.rules.access import Caller
from jobgate.rules.admission import Run
from jobgate.rules.catalog import Schema
from jobgate.rules.errors import Problem, at
from jobgate.rules.times import MINUTE
from jobgate.service.gateway import Gateway
from jobgate.store import marks
from jobgate.store.enqueue import Outdated, Receipt, Submission
from jobgate.store.transaction import Tx
from jobgate.wire.jobs import NewJob

_TRIES = 5
_EXPLAINED = 3  # of a call's unfit payloads; only one is reported, but those before it may turn out to be repeats


async def enqueue(
    gateway: Gateway,
    caller: Caller,
    jobs: Sequence[NewJob],
    *,
    size: int = 0,
    pointer: str = "",
    key: str | None = None,
    traceparent: str | None = None,
    dry_run: bool = False,
) -> list[Receipt]:
    """All or nothing. `pointer` says where job number {} sits in the request, and `key` covers the whole call."""
    for _ in range(_TRIES):
        submission = await prepare(gateway, caller, jobs)
        submission.pointer, submission.key = pointer, key
        submission.traceparent, submission.dry_run = traceparent, dry_run
        outcome = await gateway.enqueues.submit(submission, len(jobs), size)
        if isinstance(outcome, list):
            return outcome
        if isinstance(outcome, Problem) and outcome.code == "no_active_worker" and not dry_run:
            await _report_no_worker(gateway, submission)
        if not isinstance(outcome, Outdated):
            raise outcome
    raise Problem("overloaded", "The type of this job keeps being changed. Nothing was stored; try again.")


async def prepare(gateway: Gateway, caller: Caller, jobs: Sequence[NewJob]) -> Submission:
    """Does the checks that are too slow for a shared transaction, which then only confirms what they relied on."""
    catalog = gateway.db.catalog
    runs = admission.runs(catalog, caller.tenant, jobs)
    if caller.queues is not None:
        for queue in dict.fromkeys(run.route.queue for run in runs):
            caller.check_queue(queue)
    needs_workers = any(run.jobs[0].require_worker for run in runs)
    refusals = await _without_workers(gateway, caller.tenant, _apart(runs)) if needs_workers else {}
    for schema, indexes in _by_schema(runs).items():
        if unfit := await gateway.schemas.unfit(schema, [jobs[index].payload or "null" for index in indexes]):
            runs = runs if len(runs) == len(jobs) else _apart(runs)
            for rank, place in enumerate(sorted(unfit)):
                index = indexes[place]
                refusals[index] = await _misfit(gateway, schema, runs[index], unfit[place], explain=rank < _EXPLAINED)
    return Submission(caller.tenant, _apart(runs) if refusals else runs, catalog, refusals)


def _apart(runs: list[Run]) -> list[Run]:
    return [one for run in runs for one in run.apart()]


def _by_schema(runs: list[Run]) -> dict[Schema, list[int]]:
    """The indexes of the jobs that each schema has to check."""
    indexes: dict[Schema, list[int]] = {}
    start = 0
    for run in runs:
        if run.route.schema and not run.route.refusal:
            indexes.setdefault(run.route.schema, []).extend(range(start, start + len(run.jobs)))
        start += len(run.jobs)
    return indexes


async def _misfit(gateway: Gateway, schema: Schema, run: Run, in_time: bool, explain: bool) -> Problem:
    [job] = run.jobs
    subject = f"{run.route.type} version {job.version}"
    if not in_time:
        detail = f"Checking the payload against the schema of {subject} took too long. Simplify one of them."
        return at("/payload", detail, "invalid_payload")
    if explain:
        return await gateway.schemas.explain(schema, job.payload or "null", subject)
    return at("/payload", f"The payload does not fit the schema of {subject}.", "invalid_payload")


async def _without_workers(gateway: Gateway, tenant: str, singles: list[Run]) -> dict[int, Problem]:
    workers = await gateway.presence.workers(tenant, busy_too=False)
    offers = {
        (queue, sighting.accepts) for worker in workers for sighting in worker.sightings for queue in sighting.queues
    }
    return {
        index: at(
            "/require_worker",
            f"No active worker on the queue {route.queue} accepts {route.type} version {job.version}, so nothing was "
            "stored. Start one, or leave out require_worker to let the job wait.",
            "no_active_worker",
        )
        for index, (job, route) in enumerate((run.jobs[0], run.route) for run in singles)
        if job.require_worker
        and not any(queue == route.queue and takes(accepts, (route.type, job.version)) for queue, accepts in offers)
    }


async def _report_no_worker(gateway: Gateway, submission: Submission) -> None:
    refused = [index for index, problem in submission.refusals.items() if problem.code == "no_active_worker"]
    types = {route.queue: route.type for route in (submission.runs[index].route for index in refused)}

    def report(tx: Tx) -> None:
        for queue, type_name in types.items():
            if marks.take(tx, "no_worker", submission.tenant, queue, tx.now() + 5 * MINUTE):
                tx.emit(submission.tenant, "enqueue.no_worker", queue, type=type_name)

    await gateway.db.write(report)
