"""A queue's backlog is what more workers could start, so that an autoscaler adds none that its limits would idle."""

import pytest


def backlog(api):
    [pictured] = api.get("/v1/topology", fresh=True)["queues"]
    [listed] = api.get("/v1/queues")["queues"]
    assert pictured["backlog"] == listed["backlog"] == api.get("/v1/queues/default")["backlog"]
    return listed["backlog"]


def test_the_backlog_is_never_above_concurrency_nor_what_the_rate_has_left(api):
    api.configure(concurrency=5)
    api.enqueue_many(50)
    assert backlog(api) == 5
    api.configure(concurrency=None, rate_limit={"jobs": 8, "per_seconds": 3600})
    assert backlog(api) == 8
    first, *_ = api.reserve(max_jobs=3)
    api.settle("ack", first)
    assert backlog(api) == 2 + 5
    api.configure(rate_limit={"jobs": 2, "per_seconds": 3600})
    assert backlog(api) == 2
    api.configure(concurrency=1)
    assert backlog(api) == 1


@pytest.mark.engines("sqlite")
def test_a_short_window_counts_each_time_that_it_opens_in_a_minute(api):
    api.configure(rate_limit={"jobs": 2, "per_seconds": 10})
    api.enqueue_many(50)
    assert backlog(api) == 12
