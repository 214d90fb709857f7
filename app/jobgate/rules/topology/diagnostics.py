"""What is wrong with a tenant's topology, and what a person can do about it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, JobType
from jobgate.rules.errors import Names, quoted
from jobgate.rules.jobs import admission
from jobgate.rules.jobs.accepts import takes
from jobgate.rules.times import SECOND, ClockStep, rfc3339
from jobgate.rules.topology.overview import QueueTopology, quotas_in_use, systemd_unit
from jobgate.rules.topology.presence import Worker, clashing_ids


class Diagnostic(NamedTuple):
    code: str
    severity: Literal["error", "warning"]
    queue: str | None
    message: str
    remedy: str
    job_id: str | None = None
    causes: Sequence[str] = ()


def some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def diagnose(
    caller: Caller,
    catalog: Catalog,
    queues: Sequence[QueueTopology],
    workers: Sequence[Worker],
    degraded_since: int | None,
    most_hints: int = 500,
) -> list[Diagnostic]:
    """Errors first. No message names a queue that the caller may not see.

    Looking for the queue that a name is a slip of is the costly part, and is done `most_hints` times at most.
    """
    tenant = caller.tenant
    types = catalog.all(tenant, JobType)
    homes = {name: queue.name for queue in queues for producer in queue.producers.values() for name in producer.types}
    homes |= {name: queue.name for queue in queues for name, _ in queue.kinds}
    for name, entry in types.items():
        if entry.queue or name not in homes:
            homes[name] = admission.destination_of(catalog, tenant, name, 1, None, False).queue
    homes = {name: queue for name, queue in homes.items() if caller.sees(queue)}
    routed = {entry.queue for entry in types.values()}
    real = {queue.name for queue in queues if queue.declared or queue.name in routed}
    known = {queue.name for queue in queues if queue.exists} | {*real, *filter(None, filter(caller.sees, routed))}
    names, hints = Names(known), itertools.count(1)
    found = list(_duplicate_ids(caller, workers))
    found += _of_quotas(caller, catalog, queues)
    for queue in queues:
        found += _of_workers(tenant, queue)
        found += _of_jobs(queue)
        found += _of_schedules(queue)
        found += _misrouted(caller, catalog, queue)
        if queue.workers and queue.name not in real:
            if queue.name in homes and not queue.exists:
                found.append(_polls_a_type(queue, homes))
            else:
                close = names.nearest(queue.name, cutoff=0.6) if next(hints) <= most_hints else None
                found.append(_unfed(queue, close))
    if degraded_since is not None:
        message = f"Redis has not answered since {rfc3339(degraded_since)}. No job is at risk, but polls wake later."
        remedy = "Check the Redis server and JOBGATE_REDIS_URL. The gateways go back to it by themselves."
        found.append(Diagnostic("redis_degraded", "warning", None, message, remedy))
    return sorted(found, key=lambda diagnostic: diagnostic.severity)


def of_the_clock(step: ClockStep | None) -> Iterator[Diagnostic]:
    if step:
        size = some(round(abs(step.by) / SECOND), "second")
        effect = (
            "ahead. Delayed jobs and schedules may have run early, and jobs may have expired early."
            if step.by > 0
            else "back. Leases and delays that began before then last that much longer."
        )
        yield Diagnostic(
            "clock_stepped",
            "warning",
            None,
            f"At {rfc3339(step.at)} the database's clock jumped {size} {effect}",
            "Keep the clocks of the database's servers under NTP. This warning ends an hour after the jump.",
        )


def _of_workers(tenant: str, queue: QueueTopology) -> Iterator[Diagnostic]:
    name = queue.name
    if queue.missing_workers:
        slot = next(worker_id for worker_id, filled in queue.slots(tenant) if not filled)
        yield Diagnostic(
            "missing_worker",
            "error",
            name,
            f"{name} expects {some(queue.settings.expected_workers, 'worker')} and has {len(queue.workers)}, "
            f"with {some(queue.counts['ready'], 'job')} ready.",
            f"Start a worker: `jobgate work module:worker --queue {name} --slot {slot.rpartition('.')[2]}`, or "
            f"`systemctl start {systemd_unit(slot)}`. If fewer are enough, lower the queue's expected_workers.",
        )
    offered = {s.accepts for worker in queue.workers for s in worker.heartbeats if name in s.queues}
    for (type_name, version), counts in sorted(queue.kinds.items()):
        if offered and counts["ready"] and not any(takes(accepts, (type_name, version)) for accepts in offered):
            yield Diagnostic(
                "unreadable_jobs",
                "error",
                name,
                f"{name} has {some(counts['ready'], 'ready job')} of {type_name} version {version}, "
                "which none of its workers accepts.",
                f"Deploy a worker that accepts {type_name} version {version}, or migrate the jobs to a version that "
                "one does (POST /v1/jobs/migrate).",
            )


def _of_jobs(queue: QueueTopology) -> Iterator[Diagnostic]:
    name = queue.name
    if failed := queue.counts["failed"]:
        remedy = f"See why with `jobgate failed list --queue {name}`. Mend the cause, then retry or purge them."
        yield Diagnostic("failed_jobs", "warning", name, f"{name} has {some(failed, 'failed job')}.", remedy)
    if hung := queue.long_running:
        yield Diagnostic(
            "long_running",
            "warning",
            name,
            f"{name} has had {some(hung.jobs, 'job')} running for over an hour with no time limit.",
            f"Look at one with `jobgate jobs show {hung.sample_id}`, and if it hangs, cancel it with --force. "
            "Then set timeout_seconds on the job, its type or the queue.",
            hung.sample_id,
        )
    if queue.settings.paused:
        message = f"{name} is paused, with {some(queue.counts['ready'], 'job')} ready."
        yield Diagnostic("queue_paused", "warning", name, message, f"Resume it with `jobgate queues resume {name}`.")


def _of_quotas(caller: Caller, catalog: Catalog, queues: Sequence[QueueTopology]) -> Iterator[Diagnostic]:
    for name, quota, most, used in quotas_in_use(caller.tenant, catalog, queues):
        if used >= most and caller.sees(name):
            owner = f"The queue {name}" if name else f"The tenant {caller.tenant}"
            things, relief = ("queue", "Delete a queue") if quota == "max_queues" else ("waiting job", "Add workers")
            message = f"{owner} has {some(used, things)} and {quota} {most:,}, so a new one is refused."
            command = (
                f"queues set {name} {quota}=N" if name else f"tenants set {caller.tenant} --{quota.replace('_', '-')} N"
            )
            yield Diagnostic("quota_reached", "warning", name, message, f"{relief}, or run `jobgate {command}`.")


def _of_schedules(queue: QueueTopology) -> Iterator[Diagnostic]:
    for target in queue.schedules:
        if target.error:
            message = f"The last tick of the schedule {target.name} made no job. {target.error}"
            remedy = (
                f"Mend that, or change the schedule's job. `jobgate schedules run {target.name}` makes up the tick."
            )
            yield Diagnostic("schedule_failing", "error", queue.name, message, remedy)


def _misrouted(caller: Caller, catalog: Catalog, queue: QueueTopology) -> Iterator[Diagnostic]:
    tenant = caller.tenant
    for name, producer in queue.producers.items():
        for type_name in producer.types:
            entry = catalog.job_type(tenant, admission.resolve_alias(catalog, tenant, type_name))
            if entry and entry.queue and entry.queue != queue.name and caller.sees(entry.queue):
                yield Diagnostic(
                    "routing_mismatch",
                    "warning",
                    queue.name,
                    f"The producer {name} sends {type_name} to {queue.name}, but that type's queue is {entry.queue}.",
                    f"Declare {name} with the queue {entry.queue}, or change the queue of the type {type_name}.",
                )


def _polls_a_type(queue: QueueTopology, homes: dict[str, str]) -> Diagnostic:
    message = f"The worker {quoted(queue.workers[0].id)} polls {queue.name}, which is a job type and not a queue."
    remedy = f"Have it poll the queue {homes[queue.name]}, and name {queue.name} in its accepts."
    return Diagnostic("queue_is_job_type", "error", queue.name, message, remedy)


def _unfed(queue: QueueTopology, close: str | None) -> Diagnostic:
    message = f"The worker {quoted(queue.workers[0].id)} polls {queue.name}, which nothing declares or has enqueued to."
    remedy = f"If {queue.name} is right, declare its producer with PUT /v1/producers/{{name}}."
    if close:
        message += f" The nearest queue is {close}."
        remedy = f"If it should poll {close}, correct its queue. {remedy}"
    return Diagnostic("queue_without_producer", "warning", queue.name, message, remedy)


def _duplicate_ids(caller: Caller, workers: Sequence[Worker]) -> Iterator[Diagnostic]:
    for worker_id, users in clashing_ids(workers).items():
        queues = sorted({queue for user in users for queue in user.queues if caller.sees(queue)})
        if not queues:
            continue
        how = f"{len(users)} instances" if len(users) > 1 else "polls of different queues"
        yield Diagnostic(
            "duplicate_worker_id",
            "error",
            queues[0],
            f"The worker id {quoted(worker_id)} is in use by {how} at once, on {', '.join(queues)}.",
            "Give each worker its own worker_id or --slot, or stop the one that should not be running.",
        )
