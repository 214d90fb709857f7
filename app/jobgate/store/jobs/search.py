"""Finding jobs by a filter."""

import operator
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, asc, bindparam, desc, false, func, or_, select

from jobgate.rules.counts import Counts, no_jobs
from jobgate.rules.jobs.causes import NO_TEXT, PLAIN
from jobgate.rules.jobs.durable import MAY_SLEEP
from jobgate.rules.jobs.filters import JobFilter
from jobgate.rules.jobs.job import FINISHED, STATES, Job, QueueId
from jobgate.rules.times import HOUR, from_datetime
from jobgate.rules.topology.overview import LongRunning
from jobgate.store.records import counts
from jobgate.store.schema.columns import Query, among, by_ids, state_is
from jobgate.store.schema.tables import by_index, jobs, tallies
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State
from jobgate.wire.operations import Conditions

_EQUAL = {name: name for name in ("queue", "type", "version", "error_code", "step", "worker_id")}
_EQUAL |= {"group": "group_key", "workflow": "workflow_id"}
_COUNTED_BY = ("queue", "type", "version")
_TIMES = {
    "created_before": (jobs.c.created_at, operator.lt),
    "created_after": (jobs.c.created_at, operator.gt),
    "finished_before": (jobs.c.finished_at, operator.lt),
    "finished_after": (jobs.c.finished_at, operator.gt),
}
_SET_ASIDE = frozenset({"delayed", "blocked", "failed", "cancelled"})
# Not a job that was scheduled for later, nor one that its worker released.
_RETRYING = (jobs.c.state == "delayed") & or_(
    *(jobs.c.lease_ended_by.is_not_distinct_from(end) for end in ("fail", "timeout"))
)
_FINISHED = by_index(select(jobs.c.id, jobs.c.state, jobs.c.revision), "PRIMARY").where(
    among(jobs.c.tenant, "tenants"), among(jobs.c.id, "ids")
)


def _conditions(tx: Tx, matching: JobFilter, but_ids: bool = False) -> list[ColumnElement[bool]]:
    """All but the tenant and the state."""
    given, dialect = matching.conditions, tx.dialect
    found = [jobs.c[column] == value for name, column in _EQUAL.items() if (value := getattr(given, name)) is not None]
    found += [
        compare(column, from_datetime(moment))
        for name, (column, compare) in _TIMES.items()
        if (moment := getattr(given, name))
    ]
    found += [or_(*(dialect.has_metadata(key, value) for value in values)) for key, values in matching.metadata.items()]
    if given.error_line is not None:
        found.append(_has_error_line(given.error_line, tx.catalog.sensitive_types(matching.tenant)))
    if given.retrying is not None:
        found.append(_RETRYING if given.retrying else ~_RETRYING)
    if given.waiting_for is not None:
        found += [jobs.c.waiting_for == given.waiting_for, jobs.c.state.in_(MAY_SLEEP)]
    if given.tag is not None:
        found.append(dialect.has_tag(given.tag))
    if given.ids is not None and not but_ids:
        found.append(among(jobs.c.id, "ids", given.ids))
    if matching.queues is not None:
        found.append(among(jobs.c.queue, "queues", matching.queues))
    if matching.but_queue is not None:
        found.append(jobs.c.queue != matching.but_queue)
    if matching.cutoff is not None:
        found += [jobs.c.created_at <= matching.cutoff, func.coalesce(jobs.c.finished_at, 0) <= matching.cutoff]
    return found


def _has_error_line(line: str, sensitive_types: Collection[str]) -> ColumnElement[bool]:
    """Selects the jobs for which `causes.shown_line` gives this line."""
    same = jobs.c.error_line == line
    # On MySQL a test against an empty list is NULL, and so is its negation.
    hidden = among(jobs.c.type, "sensitive_types", sensitive_types) if sensitive_types else false()
    shown = same | hidden | jobs.c.error_line.is_(None) if line == NO_TEXT else same & ~hidden
    return (jobs.c.error_code == PLAIN) & shown


def narrowed(tx: Tx, query: Query, matching: JobFilter, states: Collection[State]) -> Query:
    return query.where(jobs.c.tenant == matching.tenant, state_is(jobs.c.state, *states), *_conditions(tx, matching))


def still_matching(tx: Tx, matching: JobFilter, loaded: Collection[Job]) -> list[Job]:
    """Checks the whole filter again, on jobs that are locked or whose save will fail if they have changed."""
    fit = {job.id: job for job in loaded if matching.still_matches(job)}
    if not fit:
        return []
    query = select(jobs.c.id).where(*by_ids(jobs), *_conditions(tx, matching, but_ids=True))
    found = tx.rows(by_index(query, "PRIMARY"), of_tenant=matching.tenant, ids=list(fit))
    return [fit[job_id] for job_id in sorted(row.id for row in found)]


def _counted(tx: Tx, matching: JobFilter) -> Counts:
    """By state, the jobs that match as far as the counts can tell: by queue, type, version and state."""
    given = matching.conditions
    narrowed = [tallies.c[name] == value for name in _COUNTED_BY if (value := getattr(given, name)) is not None]
    if matching.queues is not None:
        narrowed.append(among(tallies.c.queue, "queues", matching.queues))
    if matching.but_queue is not None:
        narrowed.append(tallies.c.queue != matching.but_queue)
    found = counts.totals(tx, matching.tenant, *narrowed)
    return {state: found[state] if matching.states is None or state in matching.states else 0 for state in STATES}


def _occupied_states(tx: Tx, matching: JobFilter) -> list[State]:
    """The counts say where there is nothing to find, which spares a scan of everything else."""
    possible = STATES if matching.conditions.waiting_for is None else MAY_SLEEP
    return [state for state, count in _counted(tx, matching).items() if count and state in possible]


def _in_id_order(tx: Tx, matching: JobFilter, after: str | None, limit: int, newest: bool) -> list[Any]:
    """Set-aside states each have an index in this order. The others are found by walking the primary key."""
    states = _occupied_states(tx, matching)
    direction = desc if newest else asc
    query = select(jobs.c.id, jobs.c.payload_size, jobs.c.last_entry).where(*_conditions(tx, matching)).limit(limit)
    if after:
        query = query.where(jobs.c.id < after if newest else jobs.c.id > after)
    if matching.conditions.ids is not None or matching.conditions.workflow or not _SET_ASIDE.issuperset(states):
        walk = query.where(jobs.c.tenant == matching.tenant, state_is(jobs.c.state, *states))
        return list(tx.rows(walk.order_by(direction(jobs.c.id)))) if states else []
    tx.dialect.begin_indexed_read(tx.connection)
    query = tx.dialect.within_tenant(query, matching.tenant, direction)
    query = by_index(query.order_by(direction(jobs.c.id)), "set_aside")
    rows = [row for state in states for row in tx.rows(query.where(state_is(jobs.c.state, state)))]
    return sorted(rows, key=lambda row: row.id, reverse=newest)[:limit]


def oldest(tx: Tx, matching: JobFilter, after: str | None, limit: int) -> list[Any]:
    """Ids, with each payload's size."""
    return _in_id_order(tx, matching, after, limit, newest=False)


def newest(tx: Tx, matching: JobFilter, before: str | None, limit: int) -> list[Any]:
    """Ids, with each payload's size."""
    return _in_id_order(tx, matching, before, limit, newest=True)


def count(tx: Tx, matching: JobFilter) -> int:
    return sum(count_by_state(tx, matching).values())


def count_by_state(tx: Tx, matching: JobFilter) -> Counts:
    """A filter that the counts can answer reads no job."""
    counted = _counted(tx, matching)
    given = matching.conditions.model_dump(include=set(Conditions.model_fields), exclude_none=True)
    states = [state for state in STATES if counted[state]]
    if not states or (given.keys() <= {"state", *_COUNTED_BY} and not matching.metadata and matching.cutoff is None):
        return counted
    query = select(jobs.c.state, func.count()).where(jobs.c.tenant == matching.tenant, *_conditions(tx, matching))
    return no_jobs() | dict(map(tuple, tx.rows(query.where(state_is(jobs.c.state, *states)).group_by(jobs.c.state))))


def failures(tx: Tx, matching: JobFilter, states: Collection[State], by_line: bool) -> list[Any]:
    """A row for each cause in each of the states. Of delayed jobs, only those that await another attempt count."""
    cause = [*jobs.c["state", "queue", "type", "version", "error_code"], *([jobs.c.error_line] if by_line else [])]
    failed_at = func.coalesce(jobs.c.finished_at, jobs.c.leased_at, jobs.c.created_at)
    query = select(
        *cause,
        func.count().label("jobs"),
        func.min(failed_at).label("first_at"),
        func.max(failed_at).label("last_at"),
        func.min(jobs.c.run_at).label("next_at"),
        func.max(jobs.c.id).label("sample_id"),
    )
    query = by_index(query.group_by(*cause), "set_aside")
    found: list[Any] = []
    for state in _occupied_states(tx, matching):
        if state in states:
            found += tx.rows(narrowed(tx, query.where(_RETRYING) if state == "delayed" else query, matching, [state]))
    return found


def no_longer_running(tx: Tx, tenants: Collection[str], ids: Collection[str]) -> set[str]:
    """Those of the jobs that are finished or deleted."""
    return set(ids) - {row.id for row in tx.rows(_FINISHED, tenants=tenants, ids=ids) if row.state not in FINISHED}


def revisions(tx: Tx, tenants: Collection[str], ids: Collection[str]) -> dict[str, int]:
    return {row.id: row.revision for row in tx.rows(_FINISHED, tenants=tenants, ids=ids)}


_LONG_RUNNING = by_index(
    select(jobs.c.tenant, jobs.c.queue, func.count(), func.min(jobs.c.id))
    .where(state_is(jobs.c.state, "reserved"), jobs.c.due_at.is_not(None), among(jobs.c.tenant, "tenants"))
    .where(jobs.c.times_out_at.is_(None), jobs.c.leased_at < bindparam("before"))
    .group_by(jobs.c.tenant, jobs.c.queue),
    "due",
)


def long_running(tx: Tx, tenants: Collection[str]) -> dict[QueueId, LongRunning]:
    """By queue, the jobs that have run for over an hour with no time limit."""
    rows = tx.rows(_LONG_RUNNING, tenants=tenants, before=tx.now() - HOUR)
    return {(tenant, queue): LongRunning(count, sample) for tenant, queue, count, sample in rows}
