"""Checkpoints, waits and signals over HTTP, and how they meet the other features."""

import json

import pytest

from jobgate.wire.fields import MIB
from tests.support.api import in_background
from tests.support.processes import eventually

WAIT = {"until_signal": "approval", "delay_seconds": 3600}
on_sqlite = pytest.mark.engines("sqlite")


def running(api, **fields):
    api.enqueue(**fields)
    return api.reserve_one()


def asleep(api, **fields):
    """Returns the id of a job that has saved a draft and waits for its approval."""
    return api.settle("release", running(api, **fields), checkpoints={"draft": 1}, **WAIT)["id"]


def signal(api, job_id, value=None, name="approval"):
    return api.post(f"/v1/jobs/{job_id}/signals/{name}", {"value": value})


def refused(api, code, verb, job, **fields):
    return api.refused(code, "POST", f"/v1/jobs/{job['id']}/{verb}", {"lease_token": job["lease_token"], **fields})


def saved(job):
    return job.get("checkpoints"), job.get("signals")


def next_run(api, job):
    api.settle("release", job)
    return api.reserve_one()


def history(api, job_id, *kinds):
    return [entry for entry in api.get(f"/v1/jobs/{job_id}/history")["entries"] if not kinds or entry["kind"] in kinds]


def test_checkpoints_ride_on_each_settlement_and_come_back_byte_for_byte(api):
    job, value = running(api), '{"b": 1.50,  "a":12345678901234567890123, "\\u0000é": null}'
    assert saved(job) == (None, None)
    names = {"Step": 1, "step": 2, "step ": 3, "é/\"'%😀": None}
    api.settle("extend", job, checkpoints=names | {"cursor": 1})
    api.settle("fail", job, checkpoints={"cursor": 2, "é/\"'%😀": []}, delay_seconds=0.001)
    job = api.reserve_one(wait_seconds=20)
    api.post(f"/v1/jobs/{job['id']}/release", f'{{"lease_token":"{job["lease_token"]}","checkpoints":{{"x":{value}}}}}')
    api.post(f"/v1/jobs/{job['id']}/signals/x", f'{{"value": {value}}}')
    reply = api.send("POST", "/v1/reserve", {"queues": ["default"]})
    exact = {"x": json.loads(value)}
    assert saved(reply.json()["jobs"][0]) == (names | {"cursor": 2, "é/\"'%😀": []} | exact, exact)
    assert reply.text.count(value) == 2


@pytest.mark.parametrize("when", ["before the first run", "before the release", "after the release"])
def test_a_signal_from_another_gateway_wakes_its_job(api, other_api, when):
    job_id = api.enqueue()
    if when == "before the first run":
        signal(other_api, job_id, "yes")
    job = api.reserve_one()
    if when == "before the release":
        assert signal(other_api, job_id, "yes") == {"id": job_id, "state": "reserved", "duplicate": False}
    assert api.settle("release", job, **WAIT)["state"] == ("delayed" if when == "after the release" else "ready")
    poll = api.park()
    if when == "after the release":
        signal(other_api, job_id, "yes")
    [again] = poll.result()
    assert (again["signals"], again["attempt"], api.job(job_id)["waiting_for"]) == ({"approval": "yes"}, 1, None)


def test_signals_that_come_during_their_releases_wake_every_job(api, other_api):
    ids = api.enqueue_many(20)
    for job in api.reserve(max_jobs=20, lease_seconds=600):
        racing = in_background(lambda job=job: signal(other_api, job["id"]))
        api.settle("release", job, **WAIT)
        racing.result()
    assert sorted(job["id"] for job in api.reserve(max_jobs=20) if "signals" in job) == ids


def test_the_first_value_stands_and_only_the_awaited_name_wakes(api):
    job_id = asleep(api)
    assert signal(api, job_id, name="Approval")["state"] == "delayed"
    assert signal(api, job_id, 1) == {"id": job_id, "state": "ready", "duplicate": False}
    assert signal(api, job_id, 2)["duplicate"]
    job = api.reserve_one()
    assert saved(job) == ({"draft": 1}, {"Approval": None, "approval": 1})
    api.settle("release", job, delay_seconds=3600)
    assert signal(api, job_id, name="other")["state"] == "delayed"  # a sleep is not a wait
    api.post(f"/v1/jobs/{job_id}/cancel")
    assert signal(api, job_id, 3) == {"id": job_id, "state": "cancelled", "duplicate": True}
    api.refused("wrong_state", "POST", f"/v1/jobs/{job_id}/signals/new")


@on_sqlite
def test_a_checkpoint_whose_reply_is_lost_is_kept_once(api):
    job = running(api)
    for verb, fields in (("extend", {}), ("release", WAIT)):
        for _ in ("its reply is lost", "so it is sent again"):
            api.settle(verb, job, checkpoints={verb: 1}, **fields)
    signal(api, job["id"])
    assert api.settle("release", job, checkpoints={"release": 1}, **WAIT)["state"] == "ready"  # and stays awake
    assert [entry["name"] for entry in history(api, job["id"], "checkpoint")] == ["extend", "release"]
    assert api.reserve_one()["checkpoints"] == {"extend": 1, "release": 1}


def test_a_job_that_is_full_keeps_its_lease_and_may_still_replace_values(api):
    job = running(api)
    api.settle("extend", job, checkpoints={f"n{n}": n for n in range(999)} | {"big": "é" * MIB})
    for verb, fields in (("extend", {}), ("fail", {}), ("release", WAIT)):
        assert "1001" in refused(api, "too_large", verb, job, checkpoints={"n0": "x", "more": 1}, **fields)["detail"]
    assert "bytes" in refused(api, "too_large", "release", job, checkpoints={"n0": "x" * 6 * MIB})["detail"]
    api.refused("too_large", "POST", f"/v1/jobs/{job['id']}/signals/s", {"value": "x" * 6 * MIB})
    assert api.state(job["id"]) == "reserved"
    api.settle("extend", job, checkpoints={"n0": "x" * 6 * MIB, "big": 0})
    found = next_run(api, job)["checkpoints"]
    assert (len(found), len(found["n0"]), found["big"]) == (1000, 6 * MIB, 0)


@on_sqlite
def test_a_job_takes_a_hundred_signals(api):
    job_id = api.enqueue()
    for number in range(100):
        signal(api, job_id, name=number)
    api.refused("too_large", "POST", f"/v1/jobs/{job_id}/signals/more")
    assert signal(api, job_id, name=0)["duplicate"]


@on_sqlite
def test_what_is_saved_counts_towards_the_size_of_a_reply(api):
    api.enqueue_many(3)
    for job in api.reserve(max_jobs=3):
        api.settle("release", job, checkpoints={"big": "x" * 3 * MIB})
    assert [len(api.reserve(max_jobs=3)) for _ in range(2)] == [2, 1]


@on_sqlite
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"until_signal": "a"}, "needs a delay_seconds"),
        (WAIT | {"delay_group": True}, "cannot go with delay_group"),
        (WAIT | {"until_signal": "a" * 129}, "128"),
        ({"checkpoints": {"a" * 129: 1}}, "128"),
        ({"checkpoints": {"a\x00": 1}}, "control characters"),
        ({"checkpoints": ["a"]}, "must be an object"),
        ({"checkpoints": {"a": json.loads("[" * 65 + "]" * 65)}}, "nested"),
    ],
)
def test_a_bad_release_names_its_cause_and_stands_alone(api, fields, words):
    job = running(api)
    assert words in refused(api, "invalid_request", "release", job, **fields)["detail"]
    item = {"id": job["id"], "lease_token": job["lease_token"]}
    reply = api.post("/v1/settle", {"release": [item | fields], "extend": [item | {"checkpoints": []}]})
    assert (reply["release"][0]["ok"], reply["extend"][0]["ok"]) == (False, True)


def test_one_call_may_save_a_name_twice_and_then_ack(api):
    job = running(api)
    item = {"id": job["id"], "lease_token": job["lease_token"]}
    api.post("/v1/settle", {"extend": [item | {"checkpoints": {"a": n}} for n in (1, 2)], "ack": [item]})
    told = [(entry["kind"], entry.get("value")) for entry in history(api, job["id"])]
    assert told == [("enqueued", None), ("started", None), ("checkpoint", 2), ("succeeded", None)]


def test_the_history_shows_them_and_its_caps_neither_drop_nor_count_them(api):
    job_id = asleep(api)
    signal(api.with_key("produce", name="finance"), job_id, "yes")
    _, _, draft, released, approval = history(api, job_id)
    assert (draft["name"], draft["value"], released["waiting_for"]) == ("draft", 1, "approval")
    assert (approval["name"], approval["value"], approval["key_name"]) == ("approval", "yes", "finance")
    assert not any("value" in entry for entry in history(api.with_key("observe"), job_id))
    job = api.reserve_one()
    for _ in range(2):
        api.settle("extend", job, checkpoints=dict.fromkeys(map(str, range(300)), 0))
    next_run(api, job)
    page = api.get(f"/v1/jobs/{job_id}/history")
    assert (len(page["entries"]), page["dropped"]) == (308, 0)


def test_jobs_are_found_and_changed_by_what_they_wait_for(api):
    waiting, woken, cancelled = (asleep(api) for _ in range(3))
    api.settle("release", running(api), until_signal="other", delay_seconds=3600)
    signal(api, woken)
    assert api.post(f"/v1/jobs/{cancelled}/cancel")["waiting_for"] is None
    found = api.get("/v1/jobs", waiting_for="approval")["jobs"]
    assert [(job["id"], job["state"], job["waiting_for"]) for job in found] == [(waiting, "delayed", "approval")]
    assert api.get("/v1/jobs/count", waiting_for="approval")["count"] == 1
    assert api.get("/v1/failures", state="delayed")["failures"] == []
    assert api.post("/v1/jobs/cancel", {"filter": {"waiting_for": "approval"}})["affected"] == 1


@pytest.mark.parametrize("from_start", [False, True])
@pytest.mark.parametrize("route", ["one", "bulk", "workflow"])
@on_sqlite
def test_a_retry_goes_on_from_the_checkpoints_unless_it_is_from_the_start(api, route, from_start):
    workflow = api.post("/v1/workflows", {"steps": {"s": {"jobs": [{"type": "t"}]}}})["id"]
    job = api.reserve_one()
    signal(api, job["id"])
    api.settle("fail", job, permanent=True, checkpoints={"draft": 1})
    api.get(f"/v1/workflows/{workflow}", wait_seconds=30)
    path = {"one": f"jobs/{job['id']}", "bulk": "jobs", "workflow": f"workflows/{workflow}"}[route]
    api.post(f"/v1/{path}/retry", {"from_start": from_start} | ({"all": True} if route == "bulk" else {}))
    job = api.reserve_one(wait_seconds=20)
    assert saved(job) == ((None, None) if from_start else ({"draft": 1}, {"approval": None}))
    assert signal(api, job["id"])["duplicate"] is not from_start
    assert next_run(api, job).get("checkpoints") == (None if from_start else {"draft": 1})


@pytest.mark.parametrize("marked", ["before", "while it sleeps", "after it has succeeded"])
def test_a_sensitive_job_shows_values_only_to_its_worker_and_erases_them(api, gateway, server, marked):
    def mark(when):
        if when == marked:
            api.put("/v1/types/t", {"sensitive": True})

    mark("before")
    job_id = asleep(api)
    mark("while it sleeps")
    signal(api, job_id, "secret")
    stored = f"SELECT content FROM jobgate_entries WHERE job_id = '{job_id}' AND content IS NOT NULL"
    if marked != "after it has succeeded":
        eventually(
            lambda: server.sql(f"SELECT j.sensitive FROM jobgate_jobs j WHERE id = '{job_id}'", gateway.database_url)[
                0
            ][0]
        )
        assert not any("value" in entry for entry in history(api, job_id))
    job = api.reserve_one()
    assert saved(job) == ({"draft": 1}, {"approval": "secret"})
    api.settle("ack", job)
    mark("after it has succeeded")
    assert not any("value" in entry for entry in history(api, job_id))
    eventually(lambda: not server.sql(stored, gateway.database_url))
    assert signal(api, job_id)["duplicate"]


@on_sqlite
def test_they_follow_a_job_that_is_moved_migrated_and_dead_lettered(api):
    api.configure("slow", dead_letter_queue="dead")
    job_id = asleep(api)
    api.post("/v1/jobs/move", {"filter": {"waiting_for": "approval"}, "to_queue": "slow"})
    api.post("/v1/jobs/migrate", {"filter": {"type": "t", "version": 1}, "to": {"version": 2}})
    assert signal(api, job_id)["state"] == "ready"
    api.settle("fail", api.reserve_one("slow"), permanent=True, checkpoints={"sent": 2})
    api.post("/v1/jobs/move", {"filter": {"queue": "dead"}})
    job = api.reserve_one("slow")
    assert (job["version"], *saved(job)) == (2, {"draft": 1, "sent": 2}, {"approval": None})


@on_sqlite
def test_a_repeat_does_not_put_a_new_payload_under_what_was_saved_for_the_old(api):
    debounced = {"unique_key": "k", "on_duplicate": "replace"}
    signal(api, api.enqueue(payload="approved", **debounced))
    api.enqueue(payload="changed", **debounced)
    assert [(job["payload"], "signals" in job) for job in api.reserve(max_jobs=2)] == [
        ("approved", True),
        ("changed", False),
    ]


def test_a_waiting_job_holds_no_worker_but_keeps_its_place_in_an_ordered_group(api):
    api.configure(concurrency=1, group_concurrency=1)
    first = asleep(api, group="g")
    second, other = api.enqueue(group="g"), api.enqueue()
    assert signal(api, second)["state"] == "blocked"
    assert api.settle("ack", api.reserve_one())["id"] == other and api.reserve() == []
    signal(api, first)
    assert [api.settle("ack", api.reserve_one())["id"] for _ in range(2)] == [first, second]


@on_sqlite
def test_a_step_waits_for_an_approval_that_may_come_before_it_has_started(api):
    steps = {"ask": {"jobs": [{"type": "t"}]}, "send": {"after": ["ask"], "jobs": [{"type": "t"}]}}
    made = api.post("/v1/workflows", {"steps": steps})
    ask, send = (made["steps"][name]["job_ids"][0] for name in steps)
    assert signal(api, send, "early")["state"] == "blocked"
    api.settle("fail", api.reserve_one(), permanent=True)
    api.wait_for(send, "cancelled")
    api.post(f"/v1/workflows/{made['id']}/retry")
    api.settle("release", api.reserve_one(wait_seconds=20), **WAIT)
    assert api.get(f"/v1/workflows/{made['id']}")["steps"]["ask"]["state"] == "running"
    signal(api, ask)
    api.settle("ack", api.reserve_one())
    assert api.reserve_one(wait_seconds=20)["signals"] == {"approval": "early"}


@on_sqlite
def test_the_metrics_count_checkpoints_and_new_signals(sqlite_url, start_gateway):
    api = start_gateway(sqlite_url).api("acme")
    job_id = asleep(api)
    for name in ("a", "a", "b"):
        signal(api, job_id, name=name)
    text = api.send("GET", "/metrics").text
    for name, count in (("checkpoints", 1), ("signals", 2)):
        assert f'jobgate_{name}_total{{queue="default",tenant="acme"}} {count}.0' in text
