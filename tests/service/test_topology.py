"""Producers, expected and actual workers, and each diagnostic from its real cause to its remedy."""

import json

import pytest

from tests.support.operating import failed_job, heartbeat, pages
from tests.support.processes import eventually

ERRORS = {"missing_worker", "duplicate_worker_id", "queue_is_job_type", "unreadable_jobs"}


def topology(api):
    return api.get("/v1/topology", fresh=True)


def the_diagnostic(api, code, queue):
    seen = topology(api)
    [diagnostic] = seen["diagnostics"]
    assert (diagnostic["code"], diagnostic["queue"]) == (code, queue)
    assert (diagnostic["severity"], seen["ok"]) == (("error", False) if code in ERRORS else ("warning", True))
    return diagnostic


def assert_clear(api):
    seen = topology(api)
    assert (seen["diagnostics"], seen["ok"]) == ([], True)


def test_topology_shows_the_transport_and_changes_and_reveals_nothing(api, gateway):
    api.enqueue(payload="hunter2")
    heartbeat(api, "w", "default", "polled")
    seen = api.get("/v1/topology")
    database = gateway.database_url.partition(":")[0]
    plain = {"selected": "sql", "active": "sql", "fallback": None, "database": database, "degraded_since": None}
    assert (seen["tenant"], seen["transport"]) == (api.tenant, plain)
    assert [(queue["name"], queue["backlog"]) for queue in seen["queues"]] == [("default", 1), ("polled", 0)]
    assert "hunter2" not in json.dumps(seen) and "://" not in json.dumps(seen)
    assert [queue["name"] for queue in api.get("/v1/queues")["queues"]] == ["default"]


def test_producers_are_declared_replaced_listed_and_withdrawn(api):
    api.put("/v1/producers/b", {"queue": "mail", "types": ["t"], "active": False, "link": "https://example.com"})
    replaced = api.put("/v1/producers/b", {"queue": "other"})
    assert replaced == {"name": "b", "queue": "other", "types": [], "active": True, "link": None}
    first = api.put("/v1/producers/a", {"queue": "other"})
    assert pages(api, "/v1/producers", "producers", limit=1) == [[first], [replaced]]
    api.delete("/v1/producers/a")
    assert topology(api)["queues"][0]["producers"] == [replaced]


def test_expected_workers_sums_the_queues_that_need_workers(api):
    failed_job(api, queue="failed")
    for queue, expected in {"producer": 1, "schedule": 2, "job": 4, "inactive": 8, "stopped": 16, "failed": 32}.items():
        api.configure(queue, expected_workers=expected)
    api.enqueue(queue="job", delay_seconds=600)
    for queue in ("producer", "inactive"):
        api.put(f"/v1/producers/{queue}", {"queue": queue, "active": queue == "producer"})
    for queue in ("schedule", "stopped"):
        job = {"type": "t", "queue": queue}
        api.put(f"/v1/schedules/{queue}", {"cron": "0 0 1 1 *", "job": job, "paused": queue == "stopped"})
    seen = topology(api)
    assert seen["expected_workers"] == 7
    assert [d["queue"] for d in seen["diagnostics"] if d["code"] == "missing_worker"] == ["job", "producer", "schedule"]


def test_missing_worker_names_the_free_slot_and_any_id_fills_it(api, other_api):
    api.configure("mail", expected_workers=2)
    api.put("/v1/producers/shop", {"queue": "mail"})
    first, second = (f"{api.tenant}.mail.{n}" for n in (1, 2))
    heartbeat(other_api, second, "mail")
    unit = f"jobgate-worker@{first}.service"
    assert unit in the_diagnostic(api, "missing_worker", "mail")["remedy"]
    free, filled = topology(api)["queues"][0]["slots"]
    assert free == {"worker_id": first, "systemd_unit": unit, "active": False} and filled["active"]
    heartbeat(api, "laptop", "mail")
    assert_clear(api)
    api.delete("/v1/workers/laptop")
    the_diagnostic(api, "missing_worker", "mail")
    api.configure("mail", expected_workers=1)
    assert_clear(api)


def test_a_silent_worker_fills_its_place_only_while_it_holds_a_lease(start_gateway, sqlite_url):
    api = start_gateway(sqlite_url, worker_timeout_seconds=0.3).api()
    api.enqueue_many(2)
    held = api.reserve_one(worker_id="w")
    eventually(lambda: topology(api)["queues"][0]["workers"][0]["status"] == "busy")
    assert_clear(api)
    api.settle("ack", held)
    eventually(lambda: not topology(api)["ok"])
    the_diagnostic(api, "missing_worker", "default")


def test_duplicate_worker_id_is_two_instances_at_once_and_not_a_restart(api, other_api):
    api.enqueue()
    heartbeat(api, "w", instance="one")
    heartbeat(other_api, "w", instance="two")
    assert_clear(api)
    heartbeat(api, "w", instance="one")
    heartbeat(other_api, "w", instance="two")
    assert "'w'" in the_diagnostic(api, "duplicate_worker_id", "default")["message"]
    api.delete("/v1/workers/w", instance="one")
    assert_clear(api)


def test_duplicate_worker_id_is_also_one_given_id_on_two_sets_of_queues(api):
    for queue in ("a", "b"):
        api.put(f"/v1/producers/{queue}", {"queue": queue})
    for queue in "abab":
        api.reserve(queue)
    assert_clear(api)
    for queue in "abab":
        api.reserve(queue, worker_id="w")
    the_diagnostic(api, "duplicate_worker_id", "a")
    heartbeat(api, "w", "a", "b")
    assert_clear(api)


@pytest.mark.parametrize("known_by", ["the registry", "a stored job", "a producer"])
def test_queue_is_job_type_names_the_queue_to_poll(api, known_by):
    api.configure("mail", expected_workers=0)
    if known_by == "the registry":
        api.put("/v1/types/email.send", {"queue": "mail"})
    elif known_by == "a stored job":
        api.enqueue("email.send", queue="mail")
    else:
        api.put("/v1/producers/shop", {"queue": "mail", "types": ["email.send"]})
    heartbeat(api, "w", "email.send")
    assert "queue mail" in the_diagnostic(api, "queue_is_job_type", "email.send")["remedy"]
    heartbeat(api, "w", "mail")
    assert_clear(api)


def test_unreadable_jobs_are_ready_ones_that_no_worker_of_their_queue_accepts(api):
    heartbeat(api, "w", reads={"t": [1]})
    api.enqueue_many([{}, {"version": 3, "delay_seconds": 600}])
    assert_clear(api)
    api.enqueue(version=2)
    assert "t version 2" in the_diagnostic(api, "unreadable_jobs", "default")["message"]
    heartbeat(api, "w", reads={"t": [1, 2]})
    assert_clear(api)


@pytest.mark.parametrize("known_by", ["a stored job", "its settings", "a type"])
def test_queue_without_producer_names_the_nearest_queue(api, known_by):
    api.post(f"/v1/jobs/{api.enqueue(queue='billing')}/cancel")
    if known_by == "a stored job":
        api.post(f"/v1/jobs/{api.enqueue(queue='notifications')}/cancel")
    elif known_by == "its settings":
        api.configure("notifications")
    else:
        api.put("/v1/types/u", {"queue": "notifications"})
    heartbeat(api, "w", "notifcations")
    assert "notifications" in the_diagnostic(api, "queue_without_producer", "notifcations")["message"]
    api.put("/v1/producers/shop", {"queue": "notifcations"})
    assert_clear(api)


def test_queue_without_producer_suggests_no_queue_whose_name_is_unlike(api):
    api.configure("articles")
    heartbeat(api, "w", "renders")
    found = the_diagnostic(api, "queue_without_producer", "renders")
    assert "articles" not in found["message"] + found["remedy"]


def test_a_queue_whose_jobs_are_all_gone_still_has_had_a_producer(api):
    api.configure(keep_succeeded_seconds=0)
    api.enqueue()
    api.settle("ack", api.reserve_one())
    assert_clear(api)


def test_routing_mismatch_is_a_producer_on_another_queue_than_its_types(api):
    api.put("/v1/types/t", {"queue": "mail"})
    api.put("/v1/producers/shop", {"queue": "default", "types": ["t"]})
    heartbeat(api, "w", "default", "mail")
    assert "mail" in the_diagnostic(api, "routing_mismatch", "default")["remedy"]
    api.patch("/v1/types/t", {"queue": "default"})
    heartbeat(api, "w")
    assert_clear(api)


def test_failed_jobs_clears_when_they_are_dealt_with(api):
    failed_job(api)
    the_diagnostic(api, "failed_jobs", "default")
    api.post("/v1/jobs/purge", {"all": True, "reason": "test data"})
    assert_clear(api)


def test_a_paused_queue_is_a_warning_and_misses_no_worker(api):
    api.enqueue()
    api.post("/v1/queues/default/pause")
    the_diagnostic(api, "queue_paused", "default")
    api.post("/v1/queues/default/resume")
    the_diagnostic(api, "missing_worker", "default")


def test_a_queues_first_job_counts_at_once_although_counts_are_cached(api):
    api.get("/v1/topology")
    api.enqueue(queue="new")
    api.put("/v1/workers/w", {"queues": ["new"]})
    assert api.get("/v1/topology")["diagnostics"] == []


@pytest.mark.engines("sqlite")
def test_a_new_worker_in_a_crowd_shows_at_once_with_fresh_and_otherwise_soon(api):
    def listed(**query):
        return len(api.get("/v1/topology", **query)["queues"][0]["workers"])

    for n in range(100):
        api.put(f"/v1/workers/w{n}", {"queues": ["q"]})
    assert listed() == 100
    api.put("/v1/workers/late", {"queues": ["q"]})
    assert listed(fresh=True) == 101
    eventually(lambda: listed() == 101)
