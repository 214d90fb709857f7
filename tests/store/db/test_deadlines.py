"""How long a write may take. A pause in the work stands for a database that is slow."""

import asyncio

import pytest
from sqlalchemy.util import await_

from jobgate.rules.errors import Unavailable
from jobgate.store.jobs import enqueue
from jobgate.wire.work import Ack

pytestmark = pytest.mark.engines("postgresql", "mysql")
USUAL_SECONDS = 1
LARGE = '"' + "x" * 10_000 + '"'


@pytest.fixture
def slowly(store, monkeypatch):
    def write(work):
        def slow(tx):
            result = work(tx)
            await_(asyncio.sleep(USUAL_SECONDS * 1.2))
            return result

        with monkeypatch.context() as patched:
            patched.setattr(store.db, "_timeout", USUAL_SECONDS)
            return store.write(slow)

    monkeypatch.setattr("jobgate.store.transaction._BYTES_PER_TIMEOUT", 1000)
    store.configure()
    return write


def test_a_small_write_that_is_slow_is_given_up_and_rolled_back(store, slowly):
    with pytest.raises(Unavailable, match="did not answer within 1 s"):
        slowly(lambda tx: enqueue.enqueue(tx, [store.enqueue_call([{}])]))
    assert store.counts() == {}


def test_a_write_that_carries_much_is_given_longer(store, slowly):
    call = store.enqueue_call([{"payload": LARGE}] * 8)
    slowly(lambda tx: enqueue.enqueue(tx, [call]))
    jobs = slowly(store.reserve_work(8))
    slowly(store.settle_work(*((job.id, Ack(lease_token=job.lease_token, result=LARGE)) for job in jobs)))
    assert store.counts() == {("t", "succeeded"): 8}
