"""`group_rate_limit`, `group_ready` and `delay_group` over HTTP. tests/store/jobs/test_groups.py has the rules."""

from collections import defaultdict
from datetime import datetime, timedelta

import pytest

from tests.support.operating import at_once


def test_polls_parked_on_two_gateways_drain_each_group_at_its_rate(api, other_api):
    rate = {"jobs": 3, "per_seconds": 0.3}
    assert api.configure(group_rate_limit=rate, lease_seconds=600)["group_rate_limit"] == rate
    api.enqueue_many([{"group": group} for group in "ab" for _ in range(12)])
    assert api.counts() == {"ready": 6, "blocked": 18}

    def work(caller):
        return [caller.reserve_one(wait_seconds=30) for _ in range(6)]

    started = defaultdict(list)
    for jobs in at_once(*(lambda caller=caller: work(caller) for caller in (api, other_api) * 2)):
        for job in jobs:
            started[job["group"]].append(datetime.fromisoformat(job["lease_expires_at"]))
    for times in map(sorted, started.values()):
        assert len(times) == 12
        assert min(later - first for first, later in zip(times, times[3:], strict=False)) >= timedelta(seconds=0.299)


def test_a_delayed_group_is_held_back_on_every_gateway(api, other_api):
    settings = api.configure(group_concurrency=2)
    api.enqueue_many([{"group": "g"}] * 2)
    api.settle("release", api.reserve_one(), delay_seconds=600, delay_group=True)
    assert other_api.post("/v1/jobs", {"type": "t", "group": "g"})["state"] == "blocked"
    assert (other_api.reserve(), api.counts()) == ([], {"delayed": 1, "blocked": 2})
    assert api.get("/v1/queues/default").keys() == settings.keys()


def test_delay_group_on_a_job_without_a_group_delays_that_job_alone(api):
    api.enqueue_many(2)
    assert api.settle("fail", api.reserve_one(), delay_seconds=600, delay_group=True)["state"] == "delayed"
    api.reserve_one()


def test_a_parked_poll_is_woken_when_a_rate_is_raised(api):
    api.configure(group_rate_limit={"jobs": 1, "per_seconds": 3600})
    _, second = api.enqueue_many([{"group": "g"}] * 2)
    api.reserve_one()
    parked = api.park()
    api.configure(group_rate_limit={"jobs": 2, "per_seconds": 3600})
    assert [job["id"] for job in parked.result()] == [second]


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("settings", "backlog"),
    [
        ({"group_ready": 1}, 40),
        ({"group_ready": 1, "group_concurrency": 3}, 6),
        ({"group_ready": 2, "group_rate_limit": {"jobs": 6, "per_seconds": 3600}}, 12),
        ({"group_rate_limit": {"jobs": 5, "per_seconds": 3600}}, 10),
        ({"group_concurrency": 1}, 2),
    ],
)
def test_the_backlog_is_what_enough_workers_could_run_at_once(api, settings, backlog):
    def shown():
        return api.get("/v1/queues/default?fresh=true")["backlog"]

    api.configure(**settings)
    api.enqueue_many([{"group": group} for group in "ab" for _ in range(20)])
    assert (shown(), len(api.reserve(max_jobs=100)), shown()) == (backlog, backlog, backlog)


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("settings", "pointer"),
    [
        ({"group_ready": 0}, "/group_ready"),
        ({"group_rate_limit": {"jobs": 5}}, "/group_rate_limit/per_seconds"),
        ({"group_rate_limit": 5}, "/group_rate_limit"),
    ],
)
def test_a_wrong_setting_is_refused_by_its_field(api, settings, pointer):
    assert api.refused("invalid_request", "PATCH", "/v1/queues/q", settings)["errors"][0]["pointer"] == pointer
