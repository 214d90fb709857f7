"""Symptoms as callers see them, in the topology, the metrics and the alerts of real gateways."""

import contextlib

import pytest

from jobgate.rules.topology.symptoms import CODES
from tests.support.operating import Receiver, events, failed_job
from tests.support.processes import eventually
from tests.support.redis_server import Redis
from tests.telemetry.test_metrics import Scrape

ALERTS = ("queue.failing", "queue.behind", "queue.dead_letters")


def symptoms(api, **query):
    found = api.get("/v1/topology", **query)["diagnostics"]
    return {(each["code"], each["queue"]): each for each in found if each["code"] in CODES}


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("with_redis", [False, True], ids=["sql", "redis"])
def test_two_gateways_add_up_what_each_saw_and_alert_once(server, start_gateway, with_redis):
    with Receiver() as receiver, Redis() if with_redis else contextlib.nullcontext() as redis:
        url, settings = server.new_database(), {"redis_url": redis.url} if redis else {}
        settings |= {"alert_webhook_url": receiver.url, "worker_timeout_seconds": 1.5}
        both = one, other = [start_gateway(url, **settings).api("shop") for _ in range(2)]
        one.configure("slow", max_wait_seconds=0.1, max_waiting=1)
        one.configure("doomed", dead_letter_queue="dead")
        one.enqueue(queue="slow")
        failed_job(one, queue="doomed")
        one.enqueue_many(6)
        for api in both:  # neither sees five failures by itself
            for job in api.reserve(max_jobs=3):
                api.settle("fail", job, delay_seconds=3600, error={"code": "smtp", "message": "hunter2"})
            api.refused("quota_exceeded", "POST", "/v1/jobs", {"type": "t", "queue": "slow"})

        expected = set(zip(CODES, ("default", "slow", "dead", "slow"), strict=True))
        for api in both:
            eventually(lambda api=api: symptoms(api).keys() == expected, every=0.2)
            eventually(lambda api=api: "2 jobs" in symptoms(api)["enqueues_refused", "slow"]["message"], every=0.2)
            shown = Scrape(api).all("queue_symptom")
            assert {(each.labels["code"], each.labels["queue"]) for each in shown if each.value} == expected
        eventually(lambda: all(events(one, kind) for kind in ALERTS), every=0.2)
        eventually(lambda: any(map(receiver.delivered, ALERTS)), seconds=60)

        one.post("/v1/jobs/move", {"filter": {"queue": "dead"}})
        other.settle("ack", other.reserve_one("slow"))
        other.enqueue()
        other.settle("ack", other.reserve_one())
        eventually(lambda: list(symptoms(one)) == [("enqueues_refused", "slow")], every=0.2)
        assert [len(events(one, kind)) for kind in ALERTS] == [1, 1, 1]
    assert not [item for item in receiver.received if b"hunter2" in item.body]


@pytest.mark.engines("sqlite")
def test_each_kind_of_refusal_is_named_to_those_who_see_the_queue(api):
    api.configure("strict", strict_types=True)
    api.put("/v1/types/known/versions/1", {"schema": {"type": "object"}})
    api.put("/v1/types/known/versions/2", {"status": "draining"})
    api.refused("unknown_type", "POST", "/v1/jobs/batch", {"jobs": [{"type": "t"}, {"type": "t", "queue": "strict"}]})
    api.refused("invalid_payload", "POST", "/v1/jobs", {"type": "known", "queue": "new", "payload": "hunter2"})
    api.refused("invalid_request", "POST", "/v1/jobs", {"type": "t", "group": "g"})
    api.enqueue()
    job, follow_up = api.reserve_one(), {"type": "known", "version": 2, "queue": "old"}
    ack = {"lease_token": job["lease_token"], "enqueue": [follow_up]}
    api.refused("version_closed", "POST", f"/v1/jobs/{job['id']}/ack", ack)

    causes = {queue: each["message"].partition("refused ")[2] for (_, queue), each in symptoms(api, fresh=True).items()}
    assert causes == {
        "strict": "1 job because of strict_types.",
        "new": "1 job because of a schema.",
        "old": "1 job because of a closed version.",
    }
    assert symptoms(api, fresh=True)["enqueues_refused", "old"]["causes"] == ["version_closed"]
    assert list(symptoms(api.with_key("observe", queues=["new"]), fresh=True)) == [("enqueues_refused", "new")]
