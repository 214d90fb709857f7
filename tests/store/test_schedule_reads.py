"""What is read of large schedules, in rows and bytes."""

import pytest

from jobgate.rules import cron
from jobgate.rules.access import Caller
from jobgate.rules.times import NEVER
from jobgate.service import scheduling, topology
from jobgate.service.catalog import types
from jobgate.service.maintenance.watch import Watch
from jobgate.store.records import schedules
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.jobs import NewJob
from tests.store.test_width import gateway, store  # noqa: F401

COUNT, SIZE = 120, 100_000


@pytest.fixture
def read(store, monkeypatch):  # noqa: F811
    """Stores the schedules, and gathers the size of each row that is read from then on."""

    def save(tx):
        for n in range(COUNT):
            job = NewJob(type="t", queue=f"q{n}", payload=f'"{"x" * SIZE}"').model_dump_json(exclude_defaults=True)
            schedules.put(
                tx, cron.Schedule(store.tenant, f"s{n:03}", "@yearly", "UTC", "skip", job, 0, NEVER, 0, False)
            )

    def counting(tx, *statement, **values):
        found = rows(tx, *statement, **values)
        sizes.extend(len(str(list(row))) for row in found)
        return found

    store.write(save)
    sizes, rows = [], Tx.rows
    monkeypatch.setattr(Tx, "rows", counting)
    return sizes


def test_a_listing_reads_only_the_schedules_that_it_shows(store, gateway, read):  # noqa: F811
    def listed(queues=None, **paging):
        read.clear()
        page = store.run(scheduling.list_schedules(gateway, Caller(store.tenant, "", queues=queues), Paging(**paging)))
        return [schedule["name"] for schedule in page["schedules"]], page["next_cursor"]

    assert listed(limit=1)[0] == ["s000"] and len(read) < 10 and SIZE < sum(read) < 2 * SIZE
    assert listed(("q119",), limit=1) == (["s119"], None) and sum(read) < 2 * SIZE
    first, cursor = listed(limit=1000)
    assert len(first) < COUNT and sum(read) < (len(first) + 1) * SIZE
    assert first + listed(limit=1000, cursor=cursor)[0] == [f"s{n:03}" for n in range(COUNT)]


def test_no_overview_reads_a_schedules_job(store, gateway, read):  # noqa: F811
    caller = Caller(store.tenant, "")
    store.run(topology.topology(gateway, caller, fresh=True))
    store.run(topology.of_all_tenants(gateway))
    store.run(types.list_types(gateway, caller, Paging()))
    store.run(Watch(gateway).check())
    assert len(read) >= 4 * COUNT and sum(read) < SIZE
