"""What an operator does to jobs. Each function takes one tenant's loaded jobs, and returns those it had to skip.

`by` is the name of the operator's key, for the jobs' histories.
"""

import random
from collections.abc import Mapping, Sequence

from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem
from jobgate.rules.jobs import admission, durable, history, transitions
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import micros
from jobgate.rules.workflows import members
from jobgate.rules.workflows.workflow import workflow_beyond_key
from jobgate.store.jobs import changes, held_keys
from jobgate.store.jobs.enqueue import holders_of
from jobgate.store.jobs.rows import by_tenant
from jobgate.store.records import catalog
from jobgate.store.transaction import Tx
from jobgate.store.workflows import rows as workflow_rows
from jobgate.wire.operations import BulkRetry

Skipped = dict[str, Problem]


def beyond_key(tx: Tx, caller: Caller, chosen: Sequence[Job]) -> Skipped:
    """The members that a narrowed key must leave alone, since what is done to one moves its whole workflow."""
    hidden = workflow_rows.hidden_from(tx, caller, {job.workflow_id for job in chosen if job.workflow_id})
    return {job.id: workflow_beyond_key(caller) for job in chosen if job.workflow_id in hidden}


def cancel(tx: Tx, chosen: Sequence[Job], force: bool = False, by: str | None = None) -> Skipped:
    skipped, now = {}, tx.now()
    for job in chosen:
        try:
            transitions.cancel(job, now, force, by)
            members.keep_cancelled(job)
        except Problem as problem:
            skipped[job.id] = problem
    changes.save(tx, chosen)
    return skipped


def purge(tx: Tx, chosen: Sequence[Job]) -> Skipped:
    for tenant, own in by_tenant(chosen):
        changes.purge(tx, tenant, own)
    return {}


def retry(
    tx: Tx,
    chosen: Sequence[Job],
    how: BulkRetry,
    resume_handled: bool = False,
    by: str | None = None,
    payload: str | None = None,
) -> Skipped:
    locks = {job.id: lock for job in chosen if (lock := transitions.lock_on_retry(job, how.to_queue or job.queue))}
    holders = holders_of(tx, chosen[0].tenant, set(locks.values())) if locks else {}
    ids = {job.workflow_id for job in chosen if job.workflow_id}
    workflows = workflow_rows.lock(tx, chosen[0].tenant, ids) if ids else {}
    skipped, now = {}, tx.now()
    for job in chosen:
        queue = how.to_queue or job.queue
        try:
            transitions.check_retry(job, queue, how.ignore_expiry, now)
            _check_may_wait(tx, job, queue)
            if job.workflow_id:
                members.check_retry(job, workflows.get(job.workflow_id))
                if not resume_handled:
                    members.check_not_handled(job, workflows[job.workflow_id])
            claim_unique_key(job, locks.get(job.id), holders)
        except Problem as problem:
            skipped[job.id] = problem
            continue
        catalog.ensure_queue(tx, job.tenant, queue)
        run_at = now + micros(random.random() * how.spread_seconds)
        queues = {"from_queue": job.queue, "to_queue": queue} if queue != job.queue else {}
        corrected, anew = payload is not None or None, how.from_start or None
        history.record(job, "retried", now, key_name=by, payload_changed=corrected, from_start=anew, **queues)
        if how.from_start:
            durable.start_over(job)
        transitions.change_payload(job, payload)
        transitions.retry(job, queue, how.priority, how.ignore_expiry, run_at, now)
        if job.workflow_id:
            members.after_retry(job, workflows[job.workflow_id], now)
    changes.save(tx, chosen)
    held_keys.follow(tx, (job for job in chosen if how.to_queue and job.id not in skipped))
    workflow_rows.save(tx, workflows.values())
    return skipped


def claim_unique_key(job: Job, lock: str | None, holders: dict[str, str]) -> None:
    """Enters the job among the `holders` of unique locks, or raises a Problem if another job has that lock."""
    if lock and (holder := holders.setdefault(lock, job.id)) != job.id:
        raise Problem("unique_conflict", f"The job {holder} holds this job's unique_key. Let it finish first.")


def _check_may_wait(tx: Tx, job: Job, queue: str) -> None:
    if admission.is_retired(tx.catalog, job.tenant, job.type, job.version):
        raise Problem("version_closed", f"Version {job.version} of {job.type} is retired, so no worker reads it.")
    grouped = job.group_key is not None
    if queue != job.queue and (refusal := admission.queue_refusal(tx.catalog, job.tenant, queue, job.type, grouped)):
        raise refusal


def migrate(
    tx: Tx, chosen: Sequence[Job], type_name: str, version: int, payloads: Mapping[str, str], by: str | None = None
) -> Skipped:
    """`payloads` has the new payload of each job that does not keep its own."""
    skipped = {}
    for job in chosen:
        if refusal := admission.queue_refusal(tx.catalog, job.tenant, job.queue, type_name, grouped=False):
            skipped[job.id] = refusal
            continue
        if any(tx.catalog.is_sensitive(job.tenant, name) for name in (job.type, type_name)):
            transitions.make_sensitive(job)
        patched = job.id in payloads or None
        history.record(job, "migrated", tx.now(), key_name=by, type=type_name, version=version, payload_changed=patched)
        transitions.migrate(job, type_name, version, payloads.get(job.id))
    changes.save(tx, chosen)
    return skipped
