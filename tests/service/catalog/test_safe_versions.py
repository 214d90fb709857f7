"""A version is called safe only if no job of it could be left without a reader."""

import pytest

from tests.support.workflows import submit


def version(api, name):
    return api.get(f"/v1/types/{name}")["versions"][0]


def read(api, name, *queues):
    api.reserve(*queues, worker_id="w", accepts=[{"type": name}])


def test_an_alias_is_judged_by_the_readers_of_the_type_that_it_stands_for(api):
    api.put("/v1/types/old/versions/1", {})
    api.patch("/v1/types/old", {"alias_of": "new", "queue": "q"})
    read(api, "old", "q")
    assert not version(api, "old")["safe_to_write"] and "stored as new" in version(api, "old")["why_not_write"]
    read(api, "new", "q")
    assert version(api, "old")["safe_to_write"]
    api.put("/v1/types/new/versions/1", {"status": "draining"})
    assert not version(api, "old")["safe_to_write"]


@pytest.mark.parametrize("route", [None, "q"])
@pytest.mark.parametrize("source", ["schedule", "job"])
def test_every_queue_that_a_type_is_put_in_needs_a_reader(api, source, route):
    api.put("/v1/types/t", {"queue": route})
    api.enqueue(queue="q")
    read(api, "t", "q")
    assert version(api, "t")["safe_to_write"]
    if source == "schedule":
        api.put("/v1/schedules/s", {"cron": "@yearly", "job": {"type": "t", "queue": "other"}})
    else:
        api.enqueue(queue="other")
    assert not version(api, "t")["safe_to_write"]
    read(api, "t", "q", "other")
    assert version(api, "t")["safe_to_write"]


def test_dead_letters_need_no_reader(api):
    api.configure("q", dead_letter_queue="dead")
    api.enqueue(queue="q")
    api.settle("fail", api.reserve_one("q", worker_id="w", accepts=[{"type": "t"}]), permanent=True)
    assert api.counts("dead") == {"ready": 1} and version(api, "t")["safe_to_write"]


def with_a_skipped_step(api):
    flow = submit(api, charge={}, ship={"after": ["charge"]})
    flow.fail("charge")
    assert flow.end() == "failed"
    return flow


def test_a_version_is_in_use_while_a_retry_could_bring_back_its_skipped_jobs(api):
    flow = with_a_skipped_step(api)
    assert not version(api, "ship")["safe_to_retire"]
    assert flow.id in api.refused("version_in_use", "PUT", "/v1/types/ship/versions/1", {"status": "retired"})["detail"]
    api.refused("version_in_use", "DELETE", "/v1/types/ship")
    api.delete(flow.path)
    assert api.put("/v1/types/ship/versions/1", {"status": "retired"})["safe_to_retire"]


def test_a_step_that_was_not_needed_holds_no_version(api):
    flow = submit(api, charge={}, refund={"after": ["charge"], "when": "failed"}, other={})
    flow.succeed("charge")
    flow.fail("other")
    assert flow.end() == "failed" and version(api, "refund")["safe_to_retire"]


def test_a_retry_revives_no_job_of_a_version_that_an_earlier_release_let_retire(api, server, gateway):
    api.put("/v1/types/ship/versions/1", {})
    api.put("/v1/types/ship/versions/2", {"status": "retired"})
    flow = with_a_skipped_step(api)
    [ship] = flow.ids["ship"]
    server.sql(
        f"UPDATE jobgate_jobs SET version = 2 WHERE tenant = '{api.tenant}' AND id = '{ship}'", gateway.database_url
    )
    tallies = f"UPDATE jobgate_tallies SET version = 2 WHERE tenant = '{api.tenant}' AND type = 'ship'"
    server.sql(tallies, gateway.database_url)
    api.post(f"{flow.path}/retry")
    assert api.state(ship) == "cancelled" and api.job(ship)["errors"][-1]["code"] == "version_closed"
    flow.succeed("charge")
    assert flow.end() == "failed"
