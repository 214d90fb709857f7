"""A copy of a database that uses the original's Redis."""

import sqlite3
from contextlib import closing

from tests.support.cluster import wait_for_transport
from tests.support.processes import eventually


def test_a_copy_of_a_database_does_not_see_the_originals_workers_or_counts(pair, start_gateway, tmp_path):
    original, sibling = pair.apis()
    source, target = sqlite3.connect(pair.url.partition(":///")[2]), sqlite3.connect(tmp_path / "copy.db")
    with closing(source), closing(target):
        source.backup(target)
    staging = start_gateway(f"sqlite:///{tmp_path}/copy.db", redis_url=pair.redis.url, worker_timeout_seconds=3600)
    copy = staging.api(original.tenant)
    wait_for_transport("redis", copy)

    poll = original.park("default")
    original.enqueue(queue="other")
    eventually(lambda: any(queue["counts"]["ready"] for queue in sibling.get("/v1/topology")["queues"]))
    assert copy.get("/v1/topology")["queues"] == []
    assert copy.get("/v1/workers")["workers"] == []
    sibling.enqueue()
    assert len(poll.result()) == 1
