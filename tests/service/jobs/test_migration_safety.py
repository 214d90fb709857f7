"""A migration that is sent again, and one that is only tried."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.operating import events

PATH = "/v1/jobs/migrate"
FROM_V1 = {"filter": {"type": "t", "version": 1}}
BEHEAD = FROM_V1 | {"patch": [{"op": "remove", "path": "/0"}]}
KEY = {"Idempotency-Key": "drop-the-header"}


def behead(api, **more):
    return api.post(PATH, BEHEAD | more, headers=KEY)


def payloads(api):
    return [job["payload"] for job in reversed(api.get("/v1/jobs", include="payload", limit=1000)["jobs"])]


def rename(api, source="/to", **to):
    patch = [{"op": "move", "from": source, "path": "/recipient"}]
    return api.post(PATH, FROM_V1 | {"to": to or {"version": 2}, "patch": patch, "dry_run": True})


def test_a_patch_that_keeps_the_version_needs_a_key_except_in_a_dry_run(api):
    api.enqueue(payload=["h", "a", "b"])
    assert "Idempotency-Key" in api.refused("invalid_request", "POST", PATH, BEHEAD)["detail"]
    assert api.post(PATH, BEHEAD | {"dry_run": True})["matched"] == 1
    assert payloads(api) == [["h", "a", "b"]]


def test_a_resend_patches_no_job_again_and_spares_those_that_came_later(api):
    api.enqueue_many([{"payload": ["h", "a", "b"]}, {"payload": ["h"]}])
    first = behead(api)
    api.enqueue(payload=["a", "b"])
    assert behead(api) == first == {"affected": 2, "skipped": [], "next_cursor": None}
    assert payloads(api) == [["a", "b"], [], ["a", "b"]]
    assert [event["count"] for event in events(api, "jobs.migrated")] == [2]


def test_a_resend_finishes_what_the_first_call_did_not_reach(api):
    api.enqueue_many([{"payload": ["h", "a", "b"]}] * 5)
    running = api.reserve_one()
    assert behead(api, limit=2)["affected"] == 2
    api.settle("fail", running, permanent=True, error="boom")
    assert behead(api)["affected"] == 5
    assert payloads(api) == [["a", "b"]] * 5


def test_resends_that_run_at_once_patch_each_job_once(api):
    api.enqueue_many([{"payload": ["h", "a", "b"]}] * 450)
    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda _: behead(api), range(4)))
    assert replies == [{"affected": 450, "skipped": [], "next_cursor": None}] * 4
    assert payloads(api) == [["a", "b"]] * 450
    assert sum(event["count"] for event in events(api, "jobs.migrated")) == 450


def test_a_key_stands_for_one_patch_and_a_new_key_patches_again(api):
    api.enqueue(payload=["h", "a", "b"], idempotency_key=KEY["Idempotency-Key"])
    behead(api)
    other = FROM_V1 | {"patch": [{"op": "remove", "path": "/1"}]}
    api.refused("idempotency_key_reused", "POST", PATH, other, headers=KEY)
    api.post(PATH, BEHEAD | {"idempotency_key": "once more"})
    assert payloads(api) == [["b"]]


def test_a_dry_run_says_how_many_fit_and_why_the_others_do_not(api):
    sent = [{"to": "a"}, {"to": 5}, {}, {"to": 6}]
    fit, number, empty, _ = api.enqueue_many([{"payload": payload} for payload in sent])
    api.put("/v1/types/t/versions/2", {"schema": {"properties": {"recipient": {"type": "string"}}}})
    trial = rename(api)["trial"]
    assert (trial["tried"], trial["fit"], trial["warnings"]) == (4, 1, [])
    assert trial["example"] == {"id": fit, "before": {"to": "a"}, "after": {"recipient": "a"}}
    assert [(cause["count"], cause["sample_id"]) for cause in trial["unfit"]] == [(2, number), (1, empty)]
    assert "/payload/recipient" in trial["unfit"][0]["detail"]
    mistyped = rename(api, "/too")["trial"]
    assert (mistyped["fit"], mistyped["example"]) == (0, None)
    assert "/too" in mistyped["unfit"][0]["detail"]
    assert payloads(api) == sent


def test_a_dry_run_tries_a_thousand_jobs_and_counts_them_all(api):
    api.enqueue_many([{"payload": {"to": "a"}}] * 1000)
    api.enqueue()
    reply = rename(api)
    assert (reply["matched"], reply["trial"]["tried"], reply["trial"]["fit"]) == (1001, 1000, 1000)


def test_a_dry_run_points_out_an_unknown_type(api):
    api.enqueue(payload={"to": "a"})
    api.put("/v1/types/email.send", {})
    [warning] = rename(api, type="email.sned")["trial"]["warnings"]
    assert "email.sned" in warning and "email.send" in warning
    assert rename(api, type="email.send")["trial"]["warnings"] == []
    api.patch("/v1/queues/default", {"strict_types": True})
    assert [cause["code"] for cause in rename(api, type="email.sned")["trial"]["unfit"]] == ["unknown_type"]


def test_a_dry_run_shows_nothing_of_a_payload_that_is_sensitive_or_will_be(api):
    def check(**to):
        reply = rename(api, **to)
        assert (reply["trial"]["fit"], reply["trial"]["example"]) == (1, None)
        assert "hush" not in str(reply)

    for name in ("secret", "plain"):
        schema = {"properties": {"recipient": {}}, "additionalProperties": False}
        api.put(f"/v1/types/{name}", {"sensitive": name == "secret"})
        api.put(f"/v1/types/{name}/versions/1", {"schema": schema})
    api.enqueue_many([{"payload": {"to": "hush"}}, {"payload": {"to": "a", "hush": 1}}])
    check(type="secret")
    api.put("/v1/types/t", {"sensitive": True})
    check(type="plain")
