"""Correcting the counts after jobs' rows were changed by hand."""

from collections import Counter, defaultdict
from collections.abc import Collection

from sqlalchemy import bindparam, func, select

from jobgate.rules.counts import Counts
from jobgate.rules.jobs.effects import StepId
from jobgate.rules.jobs.job import STATES, UNFINISHED, QueueId
from jobgate.store.jobs import groups
from jobgate.store.records import counts, step_counts
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import groups as group_table
from jobgate.store.schema.tables import jobs, tallies, workflows
from jobgate.store.transaction import Tx
from jobgate.store.workflows.members import MEMBERS
from jobgate.wire.fields import State

BATCH = 1000
_WORKFLOWS = (
    select(workflows.c.id)
    .where(workflows.c.tenant == bindparam("tenant"), workflows.c.id > bindparam("after"))
    .order_by(workflows.c.id)
    .limit(bindparam("limit"))
)
_KEY = jobs.c["workflow_id", "step", "state"]
_BY_STEP = MEMBERS.with_only_columns(*_KEY, func.count()).where(among(jobs.c.workflow_id, "ids")).group_by(*_KEY)
_POSITIONS = func.min(jobs.c.group_position), func.max(jobs.c.group_position)
_GROUP_MEMBERS = (
    groups.MEMBERS.with_only_columns(jobs.c.group_key, jobs.c.state, func.count(), *_POSITIONS)
    .where(among(jobs.c.group_key, "names"))
    .group_by(jobs.c.group_key, jobs.c.state)
)
_SLEEPING = (
    select(jobs.c.queue, jobs.c.group_key, func.count())
    .where(jobs.c.tenant == bindparam("tenant"), jobs.c.state == "delayed")
    .where(jobs.c.group_key.is_not(None), jobs.c.group_position.is_(None))
    .group_by(jobs.c.queue, jobs.c.group_key)
)


def tenants_to_recount(tx: Tx) -> list[str]:
    """Those that have counts, jobs or workflows."""
    sources = tallies, jobs, workflows
    return sorted({tenant for source in sources for (tenant,) in tx.rows(select(source.c.tenant).distinct())})


def recount(tx: Tx, tenant: str) -> int:
    """Goes through the jobs themselves and corrects the counts by the difference. Returns how many were wrong.

    Only with the catalog held exclusively.
    """
    key = [jobs.c[name] for name in ("tenant", "queue", "type", "version", "state")]
    stored = select(*key, func.count()).where(jobs.c.tenant == tenant).group_by(*key)
    for _, queue, name, version, state, count in tx.rows(stored):
        tx.effects.entered[tenant, queue, name, version, state] += count
    for row in counts.rows_of_tenant(tx, tenant):
        for state in STATES:
            tx.effects.left[row.tenant, row.queue, row.type, row.version, state] += getattr(row, state)
    entered, left = tx.effects.entered, tx.effects.left
    wrong = sum(entered[count_key] != left[count_key] for count_key in {*entered, *left})
    return wrong + counts.correct_totals(tx, tenant) + _recount_every_group(tx, tenant) + _recount_steps(tx, tenant)


def _recount_every_group(tx: Tx, tenant: str) -> int:
    known = select(group_table.c.queue, group_table.c.name).where(
        group_table.c.tenant == tenant, group_table.c.name != ""
    )
    in_use = select(jobs.c.queue, jobs.c.group_key).where(jobs.c.tenant == tenant, jobs.c.group_position.is_not(None))
    names = defaultdict(set)
    sleeping = {(queue, name): count for queue, name, count in tx.rows(_SLEEPING, tenant=tenant)}
    for queue, name in (*tx.rows(known), *tx.rows(in_use.distinct()), *sleeping):
        names[queue].add(name)
    wrong = sum(recount_groups(tx, (tenant, queue), own) for queue, own in sorted(names.items()))
    for queue, own in names.items():
        for name, group in groups.touch(tx, (tenant, queue), own).items():
            wrong += group.sleeping != sleeping.get((queue, name), 0)
            group.sleeping = sleeping.get((queue, name), 0)
    groups.arrange(tx)
    return wrong


def recount_groups(tx: Tx, queue: QueueId, names: Collection[str]) -> int:
    """Corrects these groups' rows from their members, and returns how many were wrong. `arrange` has to follow."""
    (tenant, queue_name), stored = queue, groups.touch(tx, queue, names)
    found: dict[str, Counter[State]] = defaultdict(Counter)
    for name, state, count, first, last in tx.rows(_GROUP_MEMBERS, tenant=tenant, queue=queue_name, names=names):
        found[name][state], group = count, stored[name]
        group.last_position = max(group.last_position, last)
        if state == "blocked":
            group.blocked_from = first
        else:
            group.admitted_to = max(group.admitted_to, last)
    wrong = [
        (name, state) for name in names for state in UNFINISHED if getattr(stored[name], state) != found[name][state]
    ]
    for name, state in wrong:
        setattr(stored[name], state, found[name][state])
    return len(wrong)


def _recount_steps(tx: Tx, tenant: str) -> int:
    """Returns how many counts were wrong. Only with the catalog held exclusively."""
    wrong, after = 0, ""
    while ids := [row.id for row in tx.rows(_WORKFLOWS, tenant=tenant, after=after, limit=BATCH)]:
        stored, found = step_counts.read(tx, tenant, ids), step_counts.nothing()
        for workflow_id, step, state, count in tx.rows(_BY_STEP, tenant=tenant, ids=ids):
            found[workflow_id][step][state] = count
        for workflow_id in ids:
            for step in {*stored[workflow_id], *found[workflow_id]}:
                step_id = StepId(tenant, workflow_id, step)
                wrong += _correct(tx, step_id, stored[workflow_id][step], found[workflow_id][step])
        after = ids[-1]
    return wrong


def _correct(tx: Tx, step: StepId, stored: Counts, found: Counts) -> int:
    right = _with_deleted_jobs(stored, found)
    wrong = [state for state in STATES if right[state] != stored[state]]
    for state in wrong:
        tx.effects.step_moves[step, state] += right[state] - stored[state]
        tx.effects.steps_to_decide.add(step)
    return len(wrong)


def _with_deleted_jobs(stored: Counts, found: Counts) -> Counts:
    """As after a purge, a job that is gone stays counted as it ended, or as cancelled if it had not.

    The counts do not say which jobs are gone, so failures are kept first: a step never succeeds by a guess.
    """
    right, gone = dict(found), max(0, sum(stored.values()) - sum(found.values()))
    for state in ("failed", "cancelled", "succeeded"):
        ended_so = min(gone, max(0, stored[state] - found[state]))
        right[state] += ended_so
        gone -= ended_so
    right["cancelled"] += gone
    return right
