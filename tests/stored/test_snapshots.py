"""Every database that a released version wrote still opens whole, and can be drained."""

import gzip
import json

import pytest

from tests.stored.snapshots import HERE, PAYLOAD, TENANT, newest_schema, restore, snapshot_name
from tests.support.api import Api
from tests.support.processes import eventually

SCHEMAS = sorted(folder.name for folder in HERE.glob("[0-9]*"))


def test_the_newest_schema_has_its_snapshots():
    assert newest_schema() in SCHEMAS


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_stored_database_opens_whole_and_drains(engine, server, start_gateway, schema):
    expected = json.loads((HERE / schema / f"{engine}.json").read_text())
    url = restore(engine, server, gzip.decompress((HERE / schema / snapshot_name(engine)).read_bytes()))
    api = start_gateway(url).api(TENANT)
    jobs = expected["jobs"]

    # Its lease has most likely lapsed since, and the late ack must stand either way.
    api.settle("ack", {"id": jobs.pop("reserved")["id"], "lease_token": expected["lease_token"]})
    for job in jobs.values():
        assert api.job(job["id"]).items() >= job.items()
        assert PAYLOAD in api.send("GET", f"/v1/jobs/{job['id']}").text
    assert api.counts("mail") == dict.fromkeys(jobs, 1) | {"succeeded": 2}
    assert Api(api.http, expected["key"], TENANT).get("/v1/queues/mail")["retry"]["factor"] == 3
    assert api.get("/v1/schedules/nightly")["timezone"] == "Europe/Paris"
    assert api.get("/v1/producers")["producers"][0]["name"] == "checkout"
    api.refused("invalid_payload", "POST", "/v1/jobs", {"type": "email.send", "payload": {}})
    assert api.enqueue("email.send", payload={"n": 1}, unique_key="u") == jobs["ready"]["id"]

    assert (
        api.post("/v1/jobs/retry", {"filter": {"state": ["failed", "cancelled", "delayed"]}, "all": True})["affected"]
        == 3
    )
    while held := api.reserve("mail"):
        api.settle("ack", held[0])
    assert api.counts("mail") == {"succeeded": 7}
    if "workflow" in expected:
        check_other_queues(api, expected["workflow"], expected["dead_letter"])


def check_other_queues(api, workflow, dead_letter):
    assert api.get(f"/v1/tenants/{TENANT}")["max_waiting"] == 1000
    assert api.job(dead_letter["id"]).items() >= dead_letter.items()
    steps = {name: {"allows_retry": False, "started_by": []} | step for name, step in workflow["steps"].items()}
    assert api.get(f"/v1/workflows/{workflow['id']}").items() >= (workflow | {"steps": steps}).items()
    for step in ("pack", "ship"):
        job = api.reserve_one("orders", wait_seconds=30)
        assert job["workflow"]["step"] == step
        api.settle("ack", job)
    eventually(lambda: api.get(f"/v1/workflows/{workflow['id']}")["state"] == "succeeded")
