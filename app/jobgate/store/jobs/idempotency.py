"""Idempotency keys, by which a resent job, batch or workflow is stored only once. A key outlives what it made."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, select

from jobgate.rules.errors import invalid_field
from jobgate.rules.times import DAY, NEVER
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import idempotency
from jobgate.store.transaction import Tx

KeyId = tuple[str, str]  # tenant, the key's digest
_OF_TENANT = idempotency.c.tenant == bindparam("of_tenant")
_FIND = select(idempotency).where(_OF_TENANT)
_FORGET = delete(idempotency).where(
    _OF_TENANT, among(idempotency.c.key_digest, "digests"), idempotency.c.expires_at <= bindparam("now")
)


class Fingerprint(NamedTuple):
    """Digests of a request, as it was sent and as it was routed. A true resend may differ in one, but not in both."""

    as_sent: str
    as_routed: str


ANY_CONTENT = Fingerprint("any", "any")


class Record(NamedTuple):
    """What is stored under a key: the request's fingerprint, and the jobs that it made."""

    as_sent: str
    as_routed: str
    jobs: list[tuple[str, str]]  # id, queue
    lifetime: int = DAY  # of a new record


def made_before(record: Record | None, asked: Fingerprint, other: str, advice: str) -> list[tuple[str, str]] | None:
    """Returns what a repeated request made the first time, or None if its key has no record.

    Refuses a key that was used for a different request, which the message calls `other`.
    """
    if record is None:
        return None
    if record.as_sent != asked.as_sent and record.as_routed != asked.as_routed:
        detail = f"This idempotency key was used in the last 24 hours for {other}. {advice}."
        raise invalid_field("/idempotency_key", detail, "idempotency_key_reused")
    return record.jobs


def find(tx: Tx, keys: Collection[KeyId]) -> dict[KeyId, Record]:
    """Reads the records of these keys, and deletes those that have expired."""
    by_tenant = defaultdict(list)
    for tenant, key_digest in keys:
        by_tenant[tenant].append(key_digest)
    found, now = {}, tx.now()
    for tenant, digests in by_tenant.items():
        rows = tx.rows_by(_FIND, idempotency.c.key_digest, digests, of_tenant=tenant)
        for row in rows:
            if row.expires_at > now:
                made = msgspec.json.decode(row.jobs, type=list[tuple[str, str]])
                found[tenant, row.key_digest] = Record(row.as_sent, row.as_routed, made)
        if lapsed := [row.key_digest for row in rows if row.expires_at <= now]:
            tx.run(_FORGET, {"of_tenant": tenant, "digests": lapsed, "now": now})
    return found


def forget(tx: Tx, tenant: str, digests: Collection[str]) -> None:
    """Ends keys before their time."""
    if digests:
        tx.run(_FORGET, {"of_tenant": tenant, "digests": digests, "now": NEVER})


def insert(tx: Tx, records: Mapping[KeyId, Record]) -> None:
    """Stores new records. If another gateway was first, the primary key refuses, and the retry finds its record."""
    if records:
        now = tx.now()
        keys, kept = zip(*sorted(records.items()), strict=True)
        columns = {
            "tenant": [tenant for tenant, _ in keys],
            "key_digest": [key_digest for _, key_digest in keys],
            "as_sent": [record.as_sent for record in kept],
            "as_routed": [record.as_routed for record in kept],
            "jobs": [msgspec.json.encode(record.jobs).decode() for record in kept],
            "expires_at": [now + record.lifetime for record in kept],
        }
        tx.send_with_commit(tx.dialect.insert(idempotency, columns))
