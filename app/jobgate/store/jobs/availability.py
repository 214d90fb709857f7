"""A queue's unfinished jobs as a consumer sees them, to whom a blocked job is either in line or not yet due."""

from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from jobgate.rules.jobs.job import QueueId
from jobgate.rules.times import MINUTE
from jobgate.store.records import counts
from jobgate.store.schema.columns import state_is
from jobgate.store.schema.tables import by_index, groups, jobs, tallies
from jobgate.store.transaction import Tx

LONGEST_DELAY = 15 * MINUTE  # of an SQS message
_ALL_BLOCKED, _IN_LINES = (
    select(func.coalesce(func.sum(table.c.blocked), 0))
    .where(table.c.tenant == bindparam("tenant"), table.c.queue == bindparam("queue"))
    .scalar_subquery()
    for table in (tallies, groups)
)
_AWAITING_A_STEP = select(_ALL_BLOCKED - _IN_LINES)


class Availability(NamedTuple):
    available: int  # now, or as soon as the jobs ahead of them in their groups are done
    reserved: int
    later: int  # after a delay, or once their workflow's step starts


def count(tx: Tx, queue: QueueId, may_delay: bool) -> Availability:
    """Finding the delayed jobs in groups' lines takes a scan, which is made only where there is a sign of any."""
    tenant, name = queue
    held, not_due = counts.of_tenant(tx, tenant, [name]).of_queue(name), 0
    if held["blocked"]:
        not_due = int(tx.rows(_AWAITING_A_STEP, tenant=tenant, queue=name)[0][0])
        if tx.catalog.queue(*queue).group_concurrency and (may_delay or held["delayed"]):
            not_due += _delayed_in_lines(tx, queue)
        not_due = max(0, min(not_due, held["blocked"]))
    return Availability(held["ready"] + held["blocked"] - not_due, held["reserved"], held["delayed"] + not_due)


def _delayed_in_lines(tx: Tx, queue: QueueId) -> int:
    """Reads only recent jobs, going by the time with which an id starts."""
    (tenant, name), now = queue, tx.now()
    blocked = by_index(select(func.count(jobs.c.id)), "set_aside").where(state_is(jobs.c.state, "blocked"))
    recent = blocked.where(jobs.c.tenant == tenant, jobs.c.id > f"{now - LONGEST_DELAY:014x}")
    delayed = recent.where(jobs.c.queue == name, jobs.c.run_at > now, jobs.c.group_position.is_not(None))
    return int(tx.rows(delayed)[0][0])
