"""The usual ack in one statement: a live lease, and a job with no group and nothing to erase.

That spares reading the jobs first, and a job that its queue does not keep is deleted without being updated first.
Any ack that it passes over is applied like the other settlements.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import Executable, bindparam, delete, func, literal_column, select, tuple_, update

from jobgate.rules.jobs import transitions
from jobgate.rules.jobs.job import Job
from jobgate.store.dialects import Dialect
from jobgate.store.jobs.changes import moved
from jobgate.store.jobs.rows import FIELDS, as_jobs, job_columns
from jobgate.store.schema.columns import among, state_is
from jobgate.store.schema.tables import jobs
from jobgate.store.transaction import Tx
from jobgate.wire.work import Ack

_USUAL = (
    jobs.c.tenant == bindparam("of_tenant"),
    state_is(jobs.c.state, "reserved"),
    ~jobs.c.sensitive,
    jobs.c.group_key.is_(None),
)
_MOST_QUEUES = 100  # their names go with every ack, which costs more than it saves if there are very many


@lru_cache(maxsize=4)
def _deleting(dialect: Dialect) -> Executable:
    sent = dialect.text_rows("id", "token")
    return (
        delete(jobs)
        .where(tuple_(jobs.c.id, jobs.c.lease_token).in_(select(sent.c.id, sent.c.token)), *_USUAL)
        .where(among(jobs.c.queue, "queues"), jobs.c.workflow_id.is_(None))
        .returning(*job_columns())
    )


@lru_cache(maxsize=4)
def _updating(dialect: Dialect) -> Executable:
    sent = dialect.text_rows("id", "token", "result")
    assignments = _changes_of_an_ack(func.nullif(sent.c.result, literal_column("''")), bindparam("now"))
    return (
        update(jobs)
        .where(jobs.c.id == sent.c.id, jobs.c.lease_token == sent.c.token, *_USUAL)
        .values(**assignments, revision=jobs.c.revision + 1)
        .returning(*job_columns())
    )


def _changes_of_an_ack(result: Any, now: Any) -> dict[str, Any]:
    """The SET clause is whatever `transitions.ack` assigns, so the rule is not written a second time in SQL.

    The rule is applied to a job whose fields are the table's columns, apart from those that the WHERE clause settles.
    If the rule comes to decide by another field, settle that field in both places.
    """
    fields: dict[str, Any] = {name: jobs.c[name] for name in FIELDS}
    fields |= {"state": "reserved", "sensitive": False, "lease_token": "token"}
    job = Job(**fields)
    transitions.ack(job, "token", result, now)
    return {name: value for name, value in asdict(job).items() if value is not fields[name]}


def _plain(text: str) -> bool:
    """Ids and tokens are letters and digits. Any other text might hold a separator, or be refused by an engine."""
    return text.isascii() and text.encode().isalnum()


def ack_directly(tx: Tx, tenant: str, acks: Mapping[str, Ack]) -> list[Job]:
    """`acks` are by job id. Returns the jobs that it could ack."""
    acks = dict(sorted(acks.items()))
    if not (tx.dialect.updates_return and _plain("".join([*acks, *(ack.lease_token for ack in acks.values())]))):
        return []
    queues = tx.catalog.queues_keeping_none(tenant)
    deleted = _delete(tx, tenant, acks, queues) if 0 < len(queues) <= _MOST_QUEUES else []
    for job in deleted:
        del acks[job.id]
    return deleted + _update(tx, tenant, acks) if acks else deleted


def _delete(tx: Tx, tenant: str, acks: Mapping[str, Ack], queues: set[str]) -> list[Job]:
    sent = tx.dialect.text_rows_parameters({"id": list(acks), "token": [ack.lease_token for ack in acks.values()]})
    before = as_jobs(tx.rows(_deleting(tx.dialect), of_tenant=tenant, queues=queues, **sent))
    acked, now = list(map(replace, before)), tx.now()
    for job in acked:
        transitions.ack(job, acks[job.id].lease_token, acks[job.id].result, now)
    moved(tx, list(zip(before, acked, strict=True)), deleted=True)
    return acked


def _update(tx: Tx, tenant: str, acks: Mapping[str, Ack]) -> list[Job]:
    tokens, results = [ack.lease_token for ack in acks.values()], [ack.result or "" for ack in acks.values()]
    tx.deadline.allow_for(sum(map(len, results)))
    sent = tx.dialect.text_rows_parameters({"id": list(acks), "token": tokens, "result": results})
    acked = as_jobs(tx.rows(_updating(tx.dialect), of_tenant=tenant, now=tx.now(), **sent))
    # Of each job as it was, only the state is known. Its queue, kind and group have not changed.
    moved(tx, [(replace(job, state="reserved"), job) for job in acked])
    return acked
