"""The event feed. Positions come from a counter row, locked until the commit, so that they become visible in order."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, select

from jobgate.store.dialects.base import Merge
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import event_counters, events
from jobgate.store.transaction import Tx

_COUNTERS = select(event_counters.c.tenant, event_counters.c.position)
_LATEST = _COUNTERS.where(among(event_counters.c.tenant, "tenants"))
_OF_TENANT = select(events).where(events.c.tenant == bindparam("tenant"))


class Place(NamedTuple):
    """How far a reader has got. The time is needed because a restored database gives out positions a second time."""

    position: int
    at: int


def flush(tx: Tx) -> None:
    by_tenant = defaultdict(list)
    for event in tx.events:
        by_tenant[event.tenant].append(event)
    for tenant, new in sorted(by_tenant.items()):
        tx.upsert(event_counters, [{"tenant": tenant, "position": len(new)}], Merge(add=("position",)))
        last = latest(tx, [tenant])[tenant]
        columns: dict[str, Sequence[Any]] = {
            "tenant": [tenant] * len(new),
            "position": list(range(last - len(new) + 1, last + 1)),
            "kind": [event.kind for event in new],
            "at": [tx.now()] * len(new),
            "queue": [event.queue for event in new],
            "details": [msgspec.json.encode(event.details).decode() for event in new],
        }
        tx.insert(events, columns)
        tx.effects.tenants_with_events.add(tenant)


def latest(tx: Tx, tenants: Collection[str] | None = None) -> dict[str, int]:
    """Each tenant's last position."""
    return dict(map(tuple, tx.rows(_COUNTERS) if tenants is None else tx.rows(_LATEST, tenants=tenants)))


def between(tx: Tx, tenant: str, after: int, through: int, limit: int, newest_first: bool = False) -> Sequence[Any]:
    query = _OF_TENANT.where(events.c.position > after, events.c.position <= through).limit(limit)
    return tx.rows(query.order_by(events.c.position.desc() if newest_first else events.c.position), tenant=tenant)


def last_seen(tx: Tx, tenant: str, place: Place) -> Place:
    """The newest stored event that a reader at `place` has had. That is the one at `place`, unless it is gone."""
    query = select(events.c.position, events.c.at).where(
        events.c.tenant == tenant, events.c.position <= place.position, events.c.at <= place.at
    )
    rows = tx.rows(query.order_by(events.c.position.desc()).limit(1))
    return Place(*rows[0]) if rows else Place(0, 0)
