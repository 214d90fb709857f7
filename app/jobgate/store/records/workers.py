"""Workers' heartbeats, and the leases that they hold."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import bindparam, case, func, select, update

from jobgate.rules.jobs.accepts import Accepts
from jobgate.rules.topology.presence import Heartbeat, Instance
from jobgate.store.dialects.base import Merge
from jobgate.store.schema.columns import Micros, among, state_is
from jobgate.store.schema.tables import by_index, jobs, workers
from jobgate.store.transaction import Tx

_TIMES = ("called_at", "polled_at", "seen_at")
_interests = msgspec.json.Decoder(tuple[tuple[str, ...], Accepts]).decode
_OF_TENANTS = select(workers).where(among(workers.c.tenant, "tenants"))
_RECENT = _OF_TENANTS.where(workers.c.seen_at > bindparam("since"))
_BY_IDS = _OF_TENANTS.where(among(workers.c.worker_id, "ids"))
_THIS_WORKER = (workers.c.tenant == bindparam("of_tenant"), workers.c.worker_id == bindparam("of_id"))
_THIS_INSTANCE = workers.c.instance == bindparam("of_instance")
_AT = bindparam("at", type_=Micros)
_TOUCH = update(workers).where(*_THIS_WORKER, _THIS_INSTANCE, workers.c.seen_at < _AT).values(seen_at=_AT)
_RENEW = (
    update(workers)
    .where(workers.c.tenant == bindparam("of_tenant"), among(workers.c.signature, "signatures"))
    .values({time: case((time > _AT, time), else_=_AT) for time in workers.c["polled_at", "seen_at"]})
)
_LEASES = by_index(
    select(jobs.c.tenant, jobs.c.worker_id, jobs.c.worker_instance, func.count())
    .where(state_is(jobs.c.state, "reserved"), jobs.c.due_at > bindparam("now"), among(jobs.c.tenant, "tenants"))
    .group_by(jobs.c.tenant, jobs.c.worker_id, jobs.c.worker_instance),
    "due",
)


def record(tx: Tx, heartbeats: Collection[Heartbeat], settled_at: Mapping[tuple[str, str, str], int]) -> None:
    """`settled_at` has the last call of instances that only settled here, by tenant, id and instance."""
    rows = [_row(heartbeat) for heartbeat in sorted(heartbeats, key=attrgetter("tenant", "signature"))]
    tx.upsert(workers, rows, Merge(most=_TIMES))
    if settled_at:
        names = ("of_tenant", "of_id", "of_instance")
        tx.run(_TOUCH, [dict(zip(names, key, strict=True), at=at) for key, at in sorted(settled_at.items())])


def renew(tx: Tx, tenant: str, signatures: Collection[str], at: int) -> bool:
    """Notes that these are still polling. False if any of them is not stored."""
    return tx.run(_RENEW, {"of_tenant": tenant, "signatures": signatures, "at": at}).rowcount == len(signatures)


def say_goodbye(tx: Tx, tenant: str, worker_id: str, instance: str | None, at: int) -> None:
    which = _THIS_WORKER if instance is None else (*_THIS_WORKER, _THIS_INSTANCE)
    statement = update(workers).where(*which).values(gone_at=at)
    tx.run(statement, {"of_tenant": tenant, "of_id": worker_id, "of_instance": instance})


def leases(tx: Tx, tenants: Collection[str]) -> dict[Instance, int]:
    tx.dialect.begin_indexed_read(tx.connection)
    rows = tx.rows(_LEASES, tenants=tenants, now=tx.now())
    return {(tenant, worker_id, instance): held for tenant, worker_id, instance, held in rows}


def heartbeat_rows(tx: Tx, tenants: Collection[str], since: int, also: Collection[Instance]) -> list[Any]:
    """Those seen since then, and all that is known of the instances in `also`."""
    rows = list(tx.rows(_RECENT, tenants=tenants, since=since))
    if silent := set(also).difference(map(attrgetter("tenant", "worker_id", "instance"), rows)):
        owners, ids, _ = map(set, zip(*silent, strict=True))
        rows += tx.rows(_BY_IDS, tenants=owners, ids=ids)
    return rows


def as_heartbeats(rows: Iterable[Any]) -> list[Heartbeat]:
    """Apart from reading the rows, so that it can be done off the event loop. A fleet's interests are decoded once."""
    decoded, found = cache(_interests), []
    for tenant, signature, worker_id, instance, named, interests, *times in rows:
        queues, accepts = decoded(interests)
        found.append(Heartbeat(tenant, signature, worker_id, instance, named, queues, accepts, *times))
    return found


def _row(heartbeat: Heartbeat) -> dict[str, Any]:
    row = msgspec.structs.asdict(heartbeat)
    row["interests"] = msgspec.json.encode([row.pop("queues"), row.pop("accepts")]).decode()
    return row
