"""The usual ack in one statement: a live lease, and a job with no group and nothing to erase.

It does to the row what `transitions.ack` does, without reading it first. Whatever it leaves goes the general way.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Executable, bindparam, func, literal_column, update

from jobgate.store.columns import state_is
from jobgate.store.dialects import Dialect
from jobgate.store.jobs import delete_finished
from jobgate.store.schema import jobs
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State

_lease_of = itemgetter(slice(1, 7))


class Acked(NamedTuple):
    """Stands for a job that has succeeded, with as much of it as a reply and presence need."""

    tenant: str
    worker_id: str
    worker_instance: str
    state: State = "succeeded"


@lru_cache(maxsize=4)
def _statement(dialect: Dialect) -> Executable:
    sent = dialect.text_rows("id", "token", "result")
    return (
        update(jobs)
        .where(jobs.c.id == sent.c.id, jobs.c.lease_token == sent.c.token, jobs.c.tenant == bindparam("of_tenant"))
        .where(state_is(jobs.c.state, "reserved"), jobs.c.group_key.is_(None), ~jobs.c.sensitive)
        .values(state="succeeded", lease_ended_by="ack", finished_at=bindparam("now"), due_at=None, unique_lock=None)
        .values(result=func.nullif(sent.c.result, literal_column("''")), revision=jobs.c.revision + 1)
        .returning(*jobs.c["id", "queue", "type", "version", "leased_at", "worker_id", "worker_instance"])
    )


def ack_directly(tx: Tx, tenant: str, acks: Sequence[tuple[str, str, str]]) -> dict[str, Acked]:
    """Takes ids, tokens and results ("" for none), each id once. Returns those that it could ack."""
    now, effects = tx.now(), tx.effects
    sent = tx.dialect.text_rows_parameters(("id", "token", "result"), sorted(acks))
    rows = tx.rows(_statement(tx.dialect), of_tenant=tenant, now=now, **sent)
    leases = list(map(_lease_of, rows))
    outcomes, unkept = {}, set()
    for lease, count in Counter(leases).items():
        queue, name, version, leased_at, worker_id, instance = lease
        outcomes[lease] = Acked(tenant, worker_id, instance)
        effects.left[tenant, queue, name, version, "reserved"] += count
        effects.entered[tenant, queue, name, version, "succeeded"] += count
        effects.activity[tenant, queue].succeeded += count
        effects.activity[tenant, queue].runs += [now - leased_at] * count
        if not tx.catalog.queue(tenant, queue).keep_succeeded_seconds:
            unkept.add(queue)
    if unkept:
        delete_finished(tx, [(row.id, tenant, *row[1:4], "succeeded") for row in rows if row.queue in unkept])
    return {row[0]: outcomes[lease] for row, lease in zip(rows, leases, strict=True)}
