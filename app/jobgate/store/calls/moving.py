"""Moving waiting jobs to another queue, for an operator's call and for SQS's move tasks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import and_, or_, select

from jobgate.rules import quotas
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, no_such_job
from jobgate.rules.jobs import admission, history, transitions
from jobgate.rules.jobs.filters import JobFilter
from jobgate.rules.jobs.job import WAITING, Job, unique_lock
from jobgate.rules.times import SECOND
from jobgate.rules.workflows.workflow import Workflow
from jobgate.store.calls.operations import Skipped, claim_unique_key
from jobgate.store.jobs import arrivals, changes, groups, held_keys, search, sqs_messages
from jobgate.store.jobs.enqueue import holders_of
from jobgate.store.records import catalog
from jobgate.store.schema.columns import by_ids
from jobgate.store.schema.tables import by_index, jobs
from jobgate.store.transaction import Tx
from jobgate.store.workflows import rows as workflow_rows

_PLACE = select(*jobs.c["id", "payload_size", "last_entry", "queue", "group_key", "group_position"]).where(
    jobs.c.group_position.is_not(None)
)
_PLACES_OF = by_index(_PLACE.where(*by_ids(jobs)), "PRIMARY")
_GROUPS_IN_A_READ = 100


class Move(NamedTuple):
    caller: Caller
    to_queue: str | None  # by default each job goes back to where it failed
    ignore_expiry: bool = False
    # As in SQS: each job arrives as a new message would, with new attempts and retention, and holds no unique key.
    as_messages: bool = False


def move(tx: Tx, chosen: Sequence[Job], how: Move) -> Skipped:
    """Moves waiting jobs that were loaded with a lock, and returns those that it had to leave as they were."""
    tenant = how.caller.tenant
    in_order = sorted(chosen, key=lambda job: (job.group_position is None, job.group_position or 0, job.id))
    locks = {job.id: lock for job in chosen if (lock := _lock_needed(job, how))}
    holders = holders_of(tx, tenant, set(locks.values())) if locks else {}
    fronts = {} if how.as_messages else _fronts_of_ordered_groups(tx, tenant, chosen)
    workflows = workflow_rows.lock(tx, tenant, {job.workflow_id for job in chosen if job.workflow_id})
    retained = sqs_messages.under_retention(tx, tenant, chosen) if how.as_messages else set()
    skipped = {}
    for job in in_order:
        front = fronts.get((job.queue, job.group_key), []) if job.group_position else []
        try:
            queue = _destination(tx, job, how, job.id in retained)
            if front and front[0] != job.id:
                raise Problem("wrong_state", f"The job would overtake {front[0]}, which is ahead of it in its group.")
            if job.workflow_id:
                _check_member(job, workflows.get(job.workflow_id), how)
            claim_unique_key(job, locks.get(job.id), holders)
        except Problem as problem:
            skipped[job.id] = problem
            continue
        del front[:1]
        catalog.ensure_queue(tx, tenant, queue)
        history.record(job, "moved", tx.now(), key_name=how.caller.name, from_queue=job.queue, to_queue=queue)
        if how.as_messages:
            _renew(tx, job, queue, job.id in retained)
        transitions.move(job, queue, locks.get(job.id), how.ignore_expiry, tx.now())
        if job.workflow_id:
            workflows[job.workflow_id].queues.add(queue)
    if destinations := {job.queue for job in chosen if job.id not in skipped}:
        arrivals.note(tx, tenant, destinations)
    changes.save(tx, in_order)  # they join their groups in this order
    held_keys.follow(tx, (job for job in chosen if job.id not in skipped))
    workflow_rows.save(tx, workflows.values())
    return skipped


def _fronts_of_ordered_groups(tx: Tx, tenant: str, chosen: Sequence[Job]) -> dict[tuple[str, str | None], list[str]]:
    """For each group under a `group_concurrency`, the ids of its first members: as many as it has among the jobs."""
    lengths: dict[str, Counter[str]] = defaultdict(Counter)
    for job in chosen:
        if job.group_key and job.group_position:
            lengths[job.queue][job.group_key] += 1
    return {
        (queue, name): [job.id for job in front]
        for queue in sorted(lengths)
        for name, front in groups.first_in_order(tx, (tenant, queue), lengths[queue]).items()
    }


def _lock_needed(job: Job, how: Move) -> str | None:
    """A job takes its unique key along, and a dead letter takes up the one that it gave up."""
    queue = how.to_queue or job.dead_letter_source
    if queue and job.unique_key and not how.as_messages and (job.unique_lock or job.dead_letter_source):
        return unique_lock(job.tenant, queue, job.unique_key)
    return None


def _destination(tx: Tx, job: Job, how: Move, new_retention: bool) -> str:
    """Raises a Problem unless the job may go there."""
    queue = how.to_queue or job.dead_letter_source
    if queue is None:
        raise Problem("wrong_state", "The job is no dead letter, so it has no queue to go back to. Send to_queue.")
    if queue == job.queue:
        raise Problem("wrong_state", f"The job is in {queue} already.")
    how.caller.check_job_queue(queue)
    if how.as_messages and not tx.catalog.has_queue(job.tenant, queue):
        raise Problem("not_found", f"The queue {queue} has been deleted. Name another destination.")
    quotas.check_queues(tx.catalog, job.tenant, [queue])
    needs_groups = job.group_key is not None and queue != job.dead_letter_source and not how.as_messages
    if refusal := admission.queue_refusal(tx.catalog, job.tenant, queue, job.type, needs_groups):
        raise refusal
    if job.cost and queue != job.dead_letter_source:
        admission.check_cost(tx.catalog, job.tenant, queue, job.cost)
    if not how.ignore_expiry and not new_retention:
        transitions.check_unexpired(job, queue, tx.now())
    return queue


def _check_member(job: Job, workflow: Workflow | None, how: Move) -> None:
    if workflow is None or workflow.state == "deleting":
        raise no_such_job(job.id)
    if how.as_messages:
        raise Problem("wrong_state", "The job belongs to a workflow, so it is no dead letter.")


def _renew(tx: Tx, job: Job, queue: str, new_retention: bool) -> None:
    expires_at = transitions.expiry_in(job, queue)
    if new_retention:
        seconds = tx.catalog.queue(job.tenant, queue).sqs.retention_seconds
        expires_at = tx.now() + seconds * SECOND if seconds else None
    transitions.renew(job, expires_at, tx.now())


def in_order_of_lines(tx: Tx, matching: JobFilter, page: Sequence[Any]) -> list[Any]:
    """Puts a page of `search.oldest` in the order in which its jobs must move.

    A job that was retried stands behind later ones in its group. Those that match are added, so that they go first.
    """
    members = list(tx.rows(_PLACES_OF, of_tenant=matching.tenant, ids=[row.id for row in page])) if page else []
    ends: dict[tuple[str, str], int] = defaultdict(int)
    for row in members:
        ends[row.queue, row.group_key] = max(ends[row.queue, row.group_key], row.group_position)
    lines = [
        and_(jobs.c.queue == queue, jobs.c.group_key == group, jobs.c.group_position < end)
        for (queue, group), end in ends.items()
    ]
    for start in range(0, len(lines), _GROUPS_IN_A_READ):
        ahead = _PLACE.where(jobs.c.id > page[-1].id, or_(*lines[start : start + _GROUPS_IN_A_READ]))
        members += tx.rows(by_index(search.narrowed(tx, ahead, matching, matching.states or WAITING), "group"))
    in_a_line = {row.id for row in members}
    return sorted(members, key=lambda row: row.group_position) + [row for row in page if row.id not in in_a_line]
