"""How often a call goes to the database, as counted on the wire."""

import pytest

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Rate
from jobgate.store.calls import worker_calls
from jobgate.store.calls.reserve import ReserveRequest
from jobgate.wire.work import Ack
from tests.support.proxy import Proxy
from tests.support.store import Store

KINDS = frozenset({("a", 1), ("b", 1)})


@pytest.fixture
def counted(server, monkeypatch):
    """A store behind a proxy, and a function that counts what a call sends once its statements are prepared."""
    monkeypatch.setattr("jobgate.connecting.pool._TRUSTED_IDLE_SECONDS", 3600)
    with (
        Proxy(server.port) as proxy,
        Store(server.new_database().replace(f":{server.port}/", f":{proxy.port}/")) as store,
    ):

        def round_trips(call):
            for _ in range(3):
                call()
            sent = []
            proxy.on_request = sent.append
            call()
            return len(sent)

        yield store, round_trips


def ack_and_reserve(store, held, most, accepts=None, queues=None):
    """Leaves the new jobs in `held`."""
    acks = [(job.id, Ack(lease_token=job.lease_token)) for job in held]
    request = ReserveRequest(store.tenant, ("default",), accepts, most, 60, "w", "")
    call = worker_calls.WorkerCall(Caller(store.tenant, "", queues=queues), acks, request)
    [outcome] = store.write(lambda tx: worker_calls.serve(tx, [call], store.hints))
    assert all(job.state == "succeeded" for job in outcome.settled) and len(outcome.grant.jobs) == most
    held[:] = outcome.grant.jobs


@pytest.mark.engines("postgresql", "mysql")
def test_an_enqueue(counted, engine):
    store, round_trips = counted
    assert round_trips(lambda: store.enqueue({"type": "a"}, {"type": "b"})) == {"postgresql": 3, "mysql": 4}[engine]


@pytest.mark.engines("postgresql", "mysql")
@pytest.mark.parametrize("how", [{}, {"accepts": KINDS}, {"queues": ("def*",)}], ids=["plain", "accepts", "narrowed"])
def test_a_reserve_with_acks(counted, engine, how):
    (store, round_trips), held = counted, []
    store.enqueue(*[{"type": "a"}, {"type": "b"}] * 30)
    assert round_trips(lambda: ack_and_reserve(store, held, 10, **how)) == {"postgresql": 4, "mysql": 8}[engine]


@pytest.mark.engines("postgresql")
def test_a_reserve_with_acks_that_keeps_up_with_its_producers(counted):
    (store, round_trips), held = counted, []

    def both():
        store.enqueue({"type": "a"})
        ack_and_reserve(store, held, 1, KINDS)

    assert round_trips(both) == 3 + 4


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("groups", [1, 4, 30])
@pytest.mark.parametrize(
    "settings", [{"group_ready": 1}, {"group_rate_limit": Rate(1000, 3600)}], ids=["turns", "rate"]
)
def test_a_reserve_of_100_takes_at_most_16_statements_however_few_the_groups(store, settings, groups):
    store.configure(**settings)
    store.enqueue(*({"group": f"g{n % groups}"} for n in range(360)))
    ack_and_reserve(store, held := [], 100)
    with store.statements() as sent:
        ack_and_reserve(store, held, 100)
    assert 0 < len(sent) <= 16
