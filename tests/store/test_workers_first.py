"""A crowd of producers is served a few at a time, so that it cannot hold up the workers."""

import asyncio

from jobgate.service.lifecycle import running
from jobgate.settings import Settings
from tests.support.store import Store


def test_thousands_of_single_enqueues_wait_their_turn_and_none_is_refused(server):
    url, batches = server.new_database(), []
    with Store(url) as store:
        call = store.enqueue_call([{}])

        async def crowd():
            async with running(Settings(database_url=url)) as gateway:
                gateway.enqueues.on_batch = batches.append
                await asyncio.gather(*(gateway.enqueues.submit(store.tenant, call, jobs=1) for _ in range(2500)))

        store.run(crowd())
        assert store.counts() == {("t", "ready"): 2500}
    assert max(batches) == 64
