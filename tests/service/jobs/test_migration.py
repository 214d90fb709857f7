"""Moving stored jobs to another version or name, and the rolling upgrade that it completes."""

import pytest

from tests.support.operating import events, failed_job, follow, heartbeat, ids_of, pointers, versions

V1, V2 = "/v1/types/t/versions/1", "/v1/types/t/versions/2"
FROM_V1 = {"filter": {"type": "t", "version": 1}}
TO_V2 = FROM_V1 | {"to": {"version": 2}}
IN_PLACE = FROM_V1 | {"idempotency_key": "k"}
RENAME = [{"op": "move", "from": "/to", "path": "/recipient"}]


def migrate(api, body):
    return api.post("/v1/jobs/migrate", body)


def test_a_rolling_upgrade_from_first_job_to_retirement(api):
    def poll(worker, *numbers):
        return api.reserve(worker_id=worker, accepts=[{"type": "t", "versions": numbers}], max_jobs=10)

    api.put(V1, {"schema": {"required": ["to"]}})
    failed = failed_job(api, payload={"to": "a"}, metadata={"tags": ["finance"]})
    later = api.enqueue(payload={"to": "b"}, delay_seconds=3600)
    heartbeat(api, "old", reads={"t": [1]})

    # Version 2 is registered and gains a reader, but the old worker lags.
    api.put(V2, {"schema": {"required": ["recipient"]}})
    heartbeat(api, "new", reads={"t": [1, 2]})
    second = versions(api, "t")[2]
    assert (second["readers"], second["lagging_workers"], second["safe_to_write"]) == (["new"], ["old"], False)

    # A job that is written too early waits for the new worker, untouched.
    early, current = api.enqueue(version=2, payload={"recipient": "c"}), api.enqueue(payload={"to": "d"})
    [by_old], [by_new] = poll("old", 1), poll("new", 1, 2)
    assert (by_old["id"], by_new["id"], by_new["attempt"]) == (current, early, 1)
    api.settle("ack", by_new)
    api.delete("/v1/workers/old")
    assert versions(api, "t")[2]["safe_to_write"]

    # Version 1 is drained and migrated. The job that is running holds up its retirement.
    api.patch(V1, {"status": "draining"})
    api.refused("version_closed", "POST", "/v1/jobs", {"type": "t", "payload": {"to": "e"}})
    api.refused("version_in_use", "PATCH", V1, {"status": "retired"})
    assert migrate(api, TO_V2 | {"patch": RENAME, "dry_run": True})["matched"] == 2
    assert migrate(api, TO_V2 | {"patch": RENAME})["affected"] == 2
    api.refused("version_in_use", "PATCH", V1, {"status": "retired"})
    api.settle("ack", by_old)
    assert versions(api, "t")[1]["safe_to_retire"]
    assert api.patch(V1, {"status": "retired"})["status"] == "retired"

    # Nothing was lost.
    assert api.post("/v1/jobs/retry", {"filter": {"type": "t", "state": ["failed", "delayed"]}})["affected"] == 2
    assert [(job["id"], job["payload"], job["metadata"]) for job in poll("new", 2)] == [
        (failed, {"recipient": "a"}, {"tags": ["finance"]}),
        (later, {"recipient": "b"}, {}),
    ]


def test_migration_changes_only_the_type_and_version_of_waiting_and_failed_jobs(api):
    failed = failed_job(api, priority=7, unique_key="k", metadata={"n": 1})
    succeeded, reserved, other = api.enqueue(), api.enqueue(), api.enqueue(version=3)
    api.settle("ack", api.reserve(max_jobs=2)[0])
    delayed = api.enqueue(delay_seconds=600)
    before = {job_id: api.job(job_id) for job_id in (failed, delayed, succeeded, reserved, other)}
    assert migrate(api, FROM_V1 | {"to": {"type": "u"}}) == {"affected": 2, "skipped": [], "next_cursor": None}
    for job_id, job in before.items():
        assert api.job(job_id) == job | ({"type": "u"} if job_id in (failed, delayed) else {})


def test_a_migrated_job_wakes_a_poll_that_accepts_only_its_new_version(api):
    job_id = api.enqueue()
    poll = api.park(accepts=[{"type": "t", "versions": [2]}])
    migrate(api, TO_V2)
    assert ids_of(poll.result()) == [job_id]


def test_a_job_that_the_patch_or_the_targets_schema_does_not_suit_is_skipped_unchanged(api):
    payloads = [{"to": "a"}, {"to": 5}, {}, None, "text", [1]]
    fit, *unfit = api.enqueue_many([{"payload": payload} for payload in payloads])
    api.put(V2, {"schema": {"properties": {"recipient": {"type": "string"}}}})
    reply = migrate(api, TO_V2 | {"patch": RENAME})
    assert (reply["affected"], reply["skipped"]) == (1, [{"id": job, "code": "invalid_payload"} for job in unfit])
    assert [(job["version"], job["payload"]) for job in map(api.job, unfit)] == [(1, p) for p in payloads[1:]]
    assert api.job(fit)["payload"] == {"recipient": "a"}


def test_numbers_keep_their_digits_through_a_patch_and_payloads_their_bytes_without_one(api):
    numbers = "[9007199254740993,18446744073709551617,1.0,-0.0,1E+400,0.10000000000000000001]"
    sent = f'{{"to": "\\u0000é", "n":{numbers}}}'
    job_id = api.post("/v1/jobs/raw", sent, type="t")["id"]
    migrate(api, FROM_V1 | {"to": {"type": "u"}})
    assert sent in api.send("GET", f"/v1/jobs/{job_id}").text
    patch = '"patch":[{"op":"add","path":"/m","value":2.50}]'
    migrate(api, '{"filter":{"type":"u","version":1},"idempotency_key":"k",' + patch + "}")
    assert f'{{"to":"\\u0000é","n":{numbers},"m":2.50}}' in api.send("GET", f"/v1/jobs/{job_id}").text


def test_a_patch_in_place_touches_each_job_once_even_in_a_draining_version(api):
    api.enqueue_many([{"payload": []}] * 5)
    api.put(V1, {"status": "draining"})
    replies = follow(api, "migrate", IN_PLACE | {"limit": 2, "patch": [{"op": "add", "path": "/-", "value": "once"}]})
    assert [reply["affected"] for reply in replies] == [2, 2, 1]
    assert [job["payload"] for job in api.reserve(max_jobs=10)] == [["once"]] * 5
    assert "once" not in str(events(api, "jobs.migrated"))


def test_a_late_ack_does_not_count_after_a_migration(api):
    job_id = api.enqueue()
    held = api.reserve_one(lease_seconds=0.1)
    api.wait_for(job_id, "ready")
    migrate(api, TO_V2)
    api.lost("ack", held)


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("payload", "patch", "outcome"),
    [
        (None, [{"op": "replace", "path": "", "value": {"a": 1}}], {"a": 1}),
        (5, [{"op": "add", "path": "", "value": [1]}], [1]),
        ([1], [{"op": "add", "path": "", "value": {}}], {}),
        ({"a": {"b": 1}}, [{"op": "move", "from": "/a", "path": ""}], {"b": 1}),
        ({"a": 1}, [{"op": "copy", "from": "", "path": "/b"}], {"a": 1, "b": {"a": 1}}),
        ({"a": 1.0}, [{"op": "test", "path": "/a", "value": 1}, {"op": "remove", "path": "/a"}], {}),
        ({"-": 1}, [{"op": "replace", "path": "/-", "value": 2}], {"-": 2}),
        ({"a": True}, [{"op": "test", "path": "/a", "value": 1}], "invalid_payload"),
        ({"a": "text"}, [{"op": "copy", "from": "/a/0", "path": "/b"}], "invalid_payload"),
        ({"a": [[1], [2]]}, [{"op": "move", "from": "/a/0", "path": "/a/0/0"}], "invalid_payload"),
        ({"a": ["x" * 999]}, [{"op": "copy", "from": "/a", "path": "/a/-"}] * 40, "too_large"),
    ],
)
def test_a_patch_means_what_rfc_6902_says(api, payload, patch, outcome):
    job_id = api.enqueue(payload=payload)
    skipped = migrate(api, IN_PLACE | {"patch": patch})["skipped"]
    assert (skipped[0]["code"] if skipped else api.job(job_id)["payload"]) == outcome


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("body", "pointer"),
    [
        ({"filter": {"type": "t"}, "to": {"version": 2}}, "/filter"),
        (FROM_V1, "/to"),
        (FROM_V1 | {"patch": []}, "/to"),
        (TO_V2 | {"patch": {"op": "remove"}}, "/patch"),
        (TO_V2 | {"patch": [{"op": "rename", "path": "/a"}]}, "/patch/0"),
        (TO_V2 | {"patch": [{"op": "add", "path": "/a"}]}, "/patch/0"),
        (TO_V2 | {"patch": [{"op": "remove", "path": "a"}]}, "/patch/0/path"),
        (TO_V2 | {"filter": {"type": "t", "version": 1, "state": "reserved"}}, "/filter/state"),
    ],
)
def test_a_migration_that_makes_no_sense_is_refused(api, body, pointer):
    assert pointers(api.refused("invalid_request", "POST", "/v1/jobs/migrate", body)) == [pointer]


def test_the_target_must_be_a_registered_version_and_may_be_an_alias(api):
    job_id = api.enqueue()
    api.put("/v1/types/new/versions/1", {})
    api.put("/v1/types/old", {"alias_of": "new"})
    api.refused("unknown_version", "POST", "/v1/jobs/migrate", FROM_V1 | {"to": {"type": "new", "version": 2}})
    migrate(api, FROM_V1 | {"to": {"type": "old"}})
    assert api.job(job_id)["type"] == "new"
