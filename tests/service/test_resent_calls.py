"""The operator's calls that make something new each time, unless they carry an Idempotency-Key."""

from tests.support.api import Api
from tests.support.operating import at_once, events, moment
from tests.support.processes import eventually

ONCE = {"Idempotency-Key": "k"}
KEY = {"name": "deploy", "scopes": ["observe"]}


def test_a_schedule_that_is_run_again_with_one_key_makes_one_job(api):
    for name in "ab":
        api.put(f"/v1/schedules/{name}", {"cron": "@yearly", "job": {"type": "t"}})
    replies = at_once(*[lambda: api.send("POST", "/v1/schedules/a/run", headers=ONCE)] * 3)
    assert sorted(reply.status_code for reply in replies) == [200, 200, 201]
    assert len({reply.json()["id"] for reply in replies}) == len(events(api, "schedule.run")) == 1
    assert api.send("POST", "/v1/schedules/b/run", headers=ONCE).status_code == 201
    assert api.send("POST", "/v1/schedules/a/run").status_code == 201
    assert api.counts() == {"ready": 3}


def test_a_key_that_is_asked_for_again_is_made_once_and_shown_only_to_its_maker(api):
    first, second = at_once(*[lambda: api.send("POST", "/v1/keys", KEY, ONCE).json()] * 2)
    assert first == second and len(api.get("/v1/keys")["keys"]) == len(events(api, "key.created")) == 1
    assert Api(api.http, first["key"], api.tenant).get("/v1/whoami")["key_name"] == "deploy"
    api.refused("idempotency_key_reused", "POST", "/v1/keys", KEY | {"scopes": ["admin"]}, headers=ONCE)
    assert api.with_key("admin").send("POST", "/v1/keys", KEY, ONCE).json()["key"] != first["key"]
    api.delete(f"/v1/keys/{first['id']}")
    assert "revoked" in api.refused("idempotency_key_reused", "POST", "/v1/keys", KEY, headers=ONCE)["detail"]


def test_a_key_that_is_asked_for_again_after_it_has_expired_is_still_the_same_key(api):
    body = KEY | {"expires_at": moment(4)}
    first = api.send("POST", "/v1/keys", body, ONCE).json()
    holder = Api(api.http, first["key"], api.tenant)
    eventually(lambda: holder.send("GET", "/v1/whoami").status_code == 401)
    assert api.send("POST", "/v1/keys", body, ONCE).json() == first
