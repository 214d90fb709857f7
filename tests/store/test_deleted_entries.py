"""Deleted entries of the catalog are pruned, and no gateway misses a deletion for it."""

from functools import partial

import pytest

from jobgate.rules.catalog import Queue
from jobgate.service.maintenance import retention
from jobgate.store.records import catalog
from tests.support.store import Store

_ROWS = "SELECT name FROM jobgate_catalog WHERE kind = 'queue' ORDER BY name"


@pytest.mark.parametrize("catches_up_by", ["reading", "writing", "changing the catalog"])
def test_deleted_queues_leave_no_rows_and_a_gateway_that_was_behind_learns_of_them(server, monkeypatch, catches_up_by):
    monkeypatch.setattr(retention, "_RECORDS_EVERY_SECONDS", 0)
    names = [f"reply{n}" for n in range(100)]
    with Store(server.new_database()) as store:
        store.configure()
        store.write(lambda tx: [catalog.put(tx, "t", name, Queue()) for name in names])
        store.run(store.db.write(partial(catalog.put, tenant="gone", name="only", entry=Queue()), "gone"))
        with Store(store.url) as behind:
            store.write(lambda tx: [catalog.remove(tx, "t", Queue, name) for name in names])
            store.run(store.db.write(partial(catalog.remove, tenant="gone", kind=Queue, name="only"), "gone"))
            duty = retention.Retention(store.db)
            store.run(duty.prune())
            assert len(server.sql(_ROWS, store.url)) == 102  # running gateways get a round in which to read them
            store.write(partial(catalog.put, tenant="t", name="reply7", entry=Queue(paused=True)))
            store.run(duty.prune())
            assert [name for (name,) in server.sql(_ROWS, store.url)] == ["default", "reply7"]
            revision = store.db.catalog.revision
            store.run(duty.prune())
            assert store.db.catalog.revision == revision

            if catches_up_by == "reading":
                behind.run(behind.db.refresh())
            elif catches_up_by == "writing":
                behind.enqueue({})
            else:
                behind.configure()
            for known in (store.db.catalog, behind.db.catalog):
                assert known.all("t", Queue) == {"default": Queue(), "reply7": Queue(paused=True)}
                assert known.tenants() == ["t"]
