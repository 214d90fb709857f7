"""A sensitive job's payload is for its worker alone."""

import json

from tests.support.operating import fail_ready, failed_job

SECRET = "hunter2"
ERROR = {"code": "bad_login", "message": f"{SECRET} was refused", "trace": f"login({SECRET})"}


def everything_shown(api):
    jobs = api.get("/v1/jobs", include="payload")["jobs"]
    others = [api.get(f"/v1/{path}") for path in ("events", "failures", "topology", "types", "schedules")]
    return json.dumps([jobs, others, [api.job(job["id"]) for job in jobs]])


def stored(server, gateway, job_id):
    payload = f"SELECT payload FROM jobgate_jobs WHERE id = '{job_id}'"
    errors = f"SELECT content FROM jobgate_entries WHERE job_id = '{job_id}'"
    return repr([server.sql(query, gateway.database_url) for query in (payload, errors)])


def test_only_a_reserve_shows_the_payload_and_errors_keep_only_their_code(api):
    api.put("/v1/types/t", {"sensitive": True})
    api.put("/v1/schedules/s", {"cron": "0 0 1 1 *", "job": {"type": "t", "payload": SECRET}})
    job_id = failed_job(api, ERROR, payload=SECRET)
    assert SECRET not in everything_shown(api)
    assert [(e["code"], e["message"], e["trace"]) for e in api.job(job_id)["errors"]] == [("bad_login", None, None)]
    assert SECRET not in json.dumps(api.post(f"/v1/jobs/{job_id}/retry"))
    assert api.reserve_one()["payload"] == SECRET


def test_the_payload_is_erased_from_the_database_when_the_job_succeeds(api, server, gateway):
    api.put("/v1/types/t", {"sensitive": True})
    job_id = api.enqueue(payload=SECRET)
    api.settle("fail", api.reserve_one(), error=ERROR, delay_seconds=0.001)
    assert stored(server, gateway, job_id).count(SECRET) == 1
    api.settle("ack", api.reserve_one(wait_seconds=10))
    assert SECRET not in stored(server, gateway, job_id)


def test_a_job_stays_sensitive_when_its_type_stops_being_so_or_it_is_migrated(api):
    api.put("/v1/types/t", {"sensitive": True})
    api.enqueue(payload=SECRET)
    api.patch("/v1/types/t", {"sensitive": False})
    api.post("/v1/jobs/migrate", {"filter": {"type": "t", "version": 1}, "to": {"type": "plain"}})
    fail_ready(api, error=ERROR)
    assert SECRET not in everything_shown(api)


def test_marking_a_type_sensitive_covers_its_stored_jobs_for_life(api, server, gateway):
    failed = failed_job(api, ERROR, payload=SECRET)
    succeeded = api.enqueue(payload=SECRET)
    api.settle("ack", api.reserve_one())
    plain = api.enqueue("plain", payload="shown")
    api.put("/v1/types/t", {"sensitive": True})
    api.patch("/v1/types/t", {"sensitive": False})
    assert SECRET not in everything_shown(api) + stored(server, gateway, succeeded)
    assert stored(server, gateway, failed).count(SECRET) == 1
    assert api.job(plain)["payload"] == "shown"


def test_a_job_migrated_to_a_sensitive_type_or_sent_through_a_sensitive_alias_is_sensitive(api):
    failed_job(api, ERROR, type="plain", payload=SECRET)
    api.put("/v1/types/t", {"sensitive": True})
    api.post("/v1/jobs/migrate", {"filter": {"type": "plain", "version": 1}, "to": {"type": "t"}})
    api.patch("/v1/types/t", {"sensitive": False})
    api.put("/v1/types/old", {"sensitive": True, "alias_of": "new"})
    api.enqueue("old", payload=SECRET)
    assert SECRET not in everything_shown(api)


def test_a_type_that_is_renamed_twice_stays_sensitive_and_on_its_queue_under_its_first_name(api):
    api.put("/v1/types/first", {"alias_of": "second"})
    api.put("/v1/types/second", {"alias_of": "third", "sensitive": True, "queue": "private"})
    job = api.job(api.enqueue("first", payload="secret"))
    assert (job["type"], job["queue"], job["sensitive"], "payload" in job) == ("third", "private", True, False)
