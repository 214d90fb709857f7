"""What follows each kind of write: counts, statistics, steps, groups, entries, events and the deletion of unkept jobs.

Anything that must happen whenever a job is enqueued, is handed out, succeeds or gets a `Report` belongs here.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from sqlalchemy import delete as delete_from

from jobgate.rules.jobs.job import UNFINISHED, Acked, Handout, Job, QueueId, Report, ReportKind
from jobgate.store.jobs import entries, groups, saved, sqs_messages
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

_DELETE = delete_from(table).where(*by_ids(table))


def enqueued(tx: Tx, jobs: Sequence[Job]) -> None:
    tx.effects.enter(jobs)
    for queue, count in Counter(map(attrgetter("tenant", "queue"), jobs)).items():
        tx.effects.activity[queue].enqueued += count
    for tenant in {job.tenant for job in jobs if job.reports}:  # such as those of a step that was skipped
        _follow_reports(tx, tenant, [job for job in jobs if job.tenant == tenant])


def handed_out(tx: Tx, queue: QueueId, jobs: Mapping[State, Sequence[Handout]], now: int) -> None:
    effects, (tenant, _) = tx.effects, queue
    for origin, some in jobs.items():
        effects.move(tenant, some, origin, "reserved")
        effects.next_due = min([effects.next_due, *map(attrgetter("due_at"), some)])
        effects.activity[queue].waits += [max(0, now - job.run_at) if origin == "ready" else 0 for job in some]
    groups.note_handouts(tx, queue, jobs, now)


def succeeded(tx: Tx, tenant: str, jobs: Sequence[Acked], origin: State) -> None:
    """`origin` is `reserved`, except for an ack that came after its lease had lapsed."""
    tx.effects.move(tenant, jobs, origin, "succeeded")
    by_queue, now = defaultdict(list), tx.now()
    with_entries = [job for job in jobs if job.last_entry]
    hidden = [job.id for job in with_entries if job.sensitive or tx.catalog.is_sensitive(tenant, job.type)]
    saved.erase_values(tx, tenant, hidden)
    for job in jobs:
        by_queue[job.queue].append(job)
        tx.stored.pop(job.id, None)
    for name, own in by_queue.items():
        activity = tx.effects.activity[tenant, name]
        activity.succeeded += len(own)
        if origin == "reserved":
            activity.runs += [now - job.leased_at for job in own]
        _delete_unless_kept(tx, (tenant, name), own)
    if origin in UNFINISHED:
        groups.note_leavers(tx, tenant, jobs, origin)


def changed(tx: Tx, tenant: str, as_read: Sequence[Job], jobs: Sequence[Job]) -> None:
    """For jobs that were changed by the functions of rules/jobs/transitions.py."""
    tx.effects.leave(as_read)
    tx.effects.enter(jobs)
    _follow_reports(tx, tenant, jobs)


def _follow_reports(tx: Tx, tenant: str, jobs: Sequence[Job]) -> None:
    reported: dict[ReportKind, list[Job]] = defaultdict(list)
    for job in jobs:
        for report in job.reports:
            reported[report.kind].append(job)
            _count(tx, job, report)
            if report.kind in ("failed", "dead_lettered"):
                _announce_failure(tx, job, report)
        job.reports = ()
    entries.unlist_errors(tx, tenant, [job.id for job in reported["unskipped"]])
    entries.erase_content(tx, tenant, [job.id for job in reported["concealed"]])
    saved.erase_values(tx, tenant, [job.id for job in reported["concealed"] if job.state == "succeeded"])
    saved.forget(tx, tenant, [job.id for job in reported["started_over"]])
    entries.add(tx, tenant, [job for job in jobs if job.new_entries])
    past_retention = sqs_messages.under_retention(tx, tenant, reported["expired"])
    delete(tx, tenant, [job for job in reported["expired"] if job.id in past_retention])


def _count(tx: Tx, job: Job, report: Report) -> None:
    activity = tx.effects.activity[job.tenant, report.queue]
    match report.kind:
        case "attempt_failed":
            activity.timed_out += job.error_code == "timed_out"
            if job.state != "cancelled":  # or it was told to stop
                is_retried = job.state in UNFINISHED and job.queue == report.queue
                activity.failures.append((job.error_code or "", job.id, is_retried))
            if report.ran_for is not None:
                activity.runs.append(report.ran_for)
        case "retry_scheduled":
            activity.retried += 1
        case "dead_lettered":
            activity.failed += 1
            tx.effects.activity[job.tenant, job.queue].enqueued += 1
        case "failed":
            activity.failed += 1
        case "cancelled":
            activity.cancelled += 1
        case "replaced":
            activity.replaced += 1
        case "expired":
            activity.expired += 1


def _announce_failure(tx: Tx, job: Job, report: Report) -> None:
    entry = tx.catalog.job_type(job.tenant, job.type)
    tx.emit(
        job.tenant,
        "job.failed",
        report.queue,
        job_id=job.id,
        type=job.type,
        version=job.version,
        title=(entry and entry.title) or job.type,
        attempts=report.attempt,
        error_code=job.error_code,
        link=entry and entry.link,
        **{"dead_letter_queue": job.queue} if report.kind == "dead_lettered" else {},
    )


def _delete_unless_kept(tx: Tx, queue: QueueId, jobs: Sequence[Acked]) -> None:
    """A workflow's members are kept for as long as the workflow is."""
    tenant, _ = queue
    if not tx.catalog.queue(*queue).keep_succeeded_seconds:
        delete(tx, tenant, [job for job in jobs if not job.workflow_id])


def delete(tx: Tx, tenant: str, doomed: Sequence[Job | Acked]) -> None:
    """Deletes finished jobs whose rows are locked, with their entries."""
    if doomed:
        tx.run(_DELETE, {"of_tenant": tenant, "ids": [job.id for job in doomed]})
        entries.forget(tx, tenant, doomed)
        tx.effects.delete(tenant, doomed)
        for job in doomed:
            tx.stored.pop(job.id, None)
