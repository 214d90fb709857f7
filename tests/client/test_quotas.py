"""The library under a quota, and counting."""

import asyncio
import time

import pytest

from jobgate.client import ApiError, AsyncClient, Client, Worker
from tests.support.api import in_background
from tests.support.processes import eventually

pytestmark = pytest.mark.engines("sqlite")


def refusals(api):
    lines = api.send("GET", "/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if 'route="/v1/jobs",status="429"' in line)


def test_an_enqueue_waits_as_it_is_told_and_is_stored_once_there_is_room(api):
    with Client(api.url, api.key, tenant=api.tenant, retry_seconds=90) as client:
        client.configure_queue("default", max_waiting=1)
        client.enqueue("first")
        before, began = refusals(api), time.monotonic()
        second = in_background(lambda: client.enqueue("second"))
        eventually(lambda: refusals(api) >= before + 2, every=0.1)
        assert time.monotonic() - began >= 1
        api.reserve_one()
        assert api.state(second.result().id) == "ready"
        assert client.count().count == 2
        assert client.count(state=["ready", "failed"], type="second").counts.ready == 1
        assert client.count(metadata={"batch": 7}).count == 0


def test_a_refusal_that_outlasts_the_retries_is_certain_and_names_the_quota(api):
    api.configure(max_waiting=1)
    api.enqueue()
    with Client(api.url, api.key, tenant=api.tenant, retry_seconds=0) as client, pytest.raises(ApiError) as refusal:
        client.enqueue("t")
    assert (refusal.value.code, refusal.value.quota) == ("quota_exceeded", "max_waiting")


def test_a_tenants_quotas_are_set_read_and_removed_one_at_a_time(api):
    async def lift():
        async with AsyncClient(api.url, api.key) as client:
            await client.configure_tenant(api.tenant, max_queues=None)
            return await client.get_tenant(api.tenant)

    with Client(api.url, api.key, tenant=api.tenant, retry_seconds=0) as client:
        assert client.configure_tenant(api.tenant, max_waiting=5, max_queues=1).max_queues == 1
        client.enqueue("t")
        with pytest.raises(ApiError, match="max_queues"):
            client.enqueue("t", queue="second")
        assert client.get_tenant(api.tenant).usage.model_dump() == {"waiting": 1, "queues": 1}
        lifted = asyncio.run(lift())
        assert (lifted.max_waiting, lifted.max_queues) == (5, None)
        assert client.enqueue("t", queue="second").state == "ready"


def test_a_job_whose_ack_is_refused_spoils_no_other_of_its_batch_and_is_not_counted_as_a_success(client, api):
    sent = [client.enqueue("t", queue) for queue in ("default", "second", "default")]
    client.configure_tenant(api.tenant, max_queues=1)
    worker = Worker()
    worker.batch_handler("t")(lambda jobs: [job.enqueue("next", queue=job.payload) for job in jobs])
    assert worker.run(stop_when_empty=True) == 2
    assert [api.state(job.id) for job in sent] == ["succeeded", "failed", "succeeded"]
