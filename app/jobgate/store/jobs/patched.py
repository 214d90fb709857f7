"""Which jobs a migration's idempotency key has patched. Each has a record, which is committed with its new payload."""

from collections.abc import Iterable
from typing import NamedTuple

from jobgate.rules.jobs.job import digest
from jobgate.store.jobs import idempotency
from jobgate.store.jobs.idempotency import Fingerprint, Record
from jobgate.store.transaction import Tx


class MigrationKey(NamedTuple):
    tenant: str
    name: str
    first_used_at: int

    def record_of(self, job_id: str) -> idempotency.KeyId:
        return self.tenant, digest("patched", self.name, self.first_used_at, job_id)


def use_key(tx: Tx, tenant: str, name: str, asked: Fingerprint) -> MigrationKey:
    """Records a new key, and refuses one that was used for a different migration."""
    place = tenant, digest("migration", name)
    other, advice = "a migration with another type, version or patch", "Resend the same one, or use a new key"
    made = idempotency.made_before(idempotency.find(tx, [place]).get(place), asked, other, advice)
    if made is None:
        made = [("", str(tx.now()))]  # a migration makes no jobs, so its record holds its moment in their place
        idempotency.insert(tx, {place: Record(*asked, made)})
    return MigrationKey(tenant, name, int(made[0][1]))


def among(tx: Tx, key: MigrationKey, ids: Iterable[str]) -> set[str]:
    """Those of the jobs that have been patched under this key."""
    by_record = {key.record_of(job_id): job_id for job_id in ids}
    return {by_record[found] for found in idempotency.find(tx, by_record)}


def add(tx: Tx, key: MigrationKey, ids: Iterable[str]) -> None:
    idempotency.insert(tx, {key.record_of(job_id): Record("", "", []) for job_id in ids})
