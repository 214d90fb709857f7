"""Reading and changing the catalog.

Each tenant's part of the catalog has a lock. A write holds its tenants' locks in shared mode and checks the revision,
and a change holds its tenant's lock alone. So no write ever acts on an outdated setting, whatever each gateway has
cached. The revision is one for all tenants, and changes take turns at it only for their last few statements.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace
from sqlalchemy import bindparam, delete, select, update

from jobgate.rules import quotas
from jobgate.rules.catalog import DEFAULT_QUEUE, KINDS, Catalog, Change, Entry, Queue
from jobgate.store.dialects.base import Beginning, Merge
from jobgate.store.schema.tables import catalog
from jobgate.store.schema.tables import revision as revision_table
from jobgate.store.transaction import NeedsCatalog, Tx

_KIND_NAMES = {kind: name for name, kind in KINDS.items()}
_NEWER = select(catalog.c.tenant, catalog.c.kind, catalog.c.name, catalog.c.document).where(
    catalog.c.revision > bindparam("known")
)
_DELETED = catalog.c.document.is_(None), catalog.c.revision <= bindparam("through")
_TENANTS_WITH_DELETED = select(catalog.c.tenant).distinct().where(*_DELETED)


def clock_and_revision(tx: Tx) -> Beginning:
    return Beginning(*tx.run(select(tx.dialect.clock, *revision_table.c["revision", "format"])).one())


def catch_up(tx: Tx, revision: int) -> None:
    if revision == tx.catalog.revision:
        return
    known = tx.catalog if revision > tx.catalog.revision else Catalog()
    caught_up = known.updated(revision, _changes_after(tx, known.revision))
    if 0 < known.revision < caught_up.site.pruned_through:  # it may have missed a deletion
        caught_up = Catalog().updated(revision, _changes_after(tx, 0))
    tx.catalog = caught_up


def _changes_after(tx: Tx, revision: int) -> Iterator[Change]:
    for tenant, kind, name, document in tx.rows(_NEWER, known=revision):
        yield tenant, KINDS[kind], name, None if document is None else msgspec.json.decode(document, type=KINDS[kind])


def has_deleted(tx: Tx, through: int) -> bool:
    return bool(tx.rows(_TENANTS_WITH_DELETED.limit(1), through=through))


def forget_deleted(tx: Tx, through: int) -> None:
    """Drops the rows of entries deleted up to that revision. A gateway that is further behind then reads all anew."""
    through, site = min(through, tx.catalog.revision), tx.catalog.site
    put(tx, "", "", replace(site, pruned_through=max(through, site.pruned_through)))
    tx.rows(select(revision_table.c.id).with_for_update())  # before the catalog's rows, as in `flush`
    for (tenant,) in tx.rows(_TENANTS_WITH_DELETED, through=through):
        tx.run(delete(catalog).where(catalog.c.tenant == tenant, *_DELETED), {"through": through})


def put(tx: Tx, tenant: str, name: str, entry: Entry) -> None:
    """Every queue is made here, so none escapes the tenant's `max_queues`."""
    if isinstance(entry, Queue):
        quotas.check_queues(tx.catalog, tenant, [name])
    _change(tx, tenant, type(entry), name, entry)


def remove(tx: Tx, tenant: str, kind: type[Entry], name: str) -> None:
    _change(tx, tenant, kind, name, None)


def ensure_queue(tx: Tx, tenant: str, name: str) -> None:
    if not tx.catalog.has_queue(tenant, name):
        put(tx, tenant, name, DEFAULT_QUEUE)


def _change(tx: Tx, tenant: str, kind: type[Entry], name: str, entry: Entry | None) -> None:
    tx.check_named(tenant)
    if tenant not in tx.exclusive:
        raise NeedsCatalog(tenant)
    tx.catalog_changes[tenant, kind, name] = entry
    tx.catalog = tx.catalog.updated(tx.catalog.revision, [(tenant, kind, name, entry)])


def flush(tx: Tx) -> None:
    if not tx.catalog_changes:
        return
    tx.run(update(revision_table).values(revision=revision_table.c.revision + 1))
    revision = clock_and_revision(tx).revision
    catch_up(tx, revision - 1)  # other tenants may have changed theirs meanwhile
    rows = [
        {"tenant": tenant, "kind": _KIND_NAMES[kind], "name": name, "revision": revision}
        | {"document": None if entry is None else msgspec.json.encode(entry).decode()}
        for (tenant, kind, name), entry in tx.catalog_changes.items()
    ]
    tx.upsert(catalog, rows, Merge(put=("revision", "document")))
    tx.dialect.note_revision(tx.connection, tx.exclusive, revision)
    tx.catalog = tx.catalog.updated(revision, [(*key, entry) for key, entry in tx.catalog_changes.items()])
    tx.effects.catalog_changed = True
