"""Failures by cause: plain-text errors, jobs that await another attempt, and the filters that select a group."""

import json

from tests.support.processes import eventually

CAUSE = ("state", "queue", "type", "version", "error_code", "error_line")


def fail_each(api, errors, type="t", **how):
    ids = api.enqueue_many([{"type": type}] * len(errors))
    for job, error in zip(api.reserve(max_jobs=len(errors)), errors, strict=True):
        api.settle("fail", job, error=error, **(how or {"permanent": True}))
    return ids


def causes(api, **query):
    return {(each["error_code"], each["error_line"]): each["count"] for each in groups(api, **query)}


def groups(api, **query):
    return api.get("/v1/failures", **query)["failures"]


def filter_of(group):
    return {name: group[name] for name in CAUSE if group[name] is not None}


def test_plain_errors_are_grouped_by_their_first_line_and_each_group_can_be_selected(api):
    declined = ["card declined", "\n card declined\r\nat line 7", {"message": "card declined"}]
    odd = ["Card declined", "é" * 300, "a\x00b\tc 100%", "", None, "(no text)"]
    fail_each(api, [*declined, *odd, {"code": "smtp", "message": "one"}, {"code": "smtp", "message": "two"}])
    lines = {"card declined": 3, "Card declined": 1, "é" * 100: 1, "a b c 100%": 1, "(no text)": 3}
    assert causes(api) == {("error", line): count for line, count in lines.items()} | {("smtp", None): 2}

    paged, cursor = [], {}
    while cursor is not None:
        page = api.get("/v1/failures", limit=1, **cursor)
        paged, cursor = paged + page["failures"], page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert paged == groups(api)
    for group in paged:
        assert len(api.get("/v1/jobs", **filter_of(group))["jobs"]) == group["count"]
        assert api.post("/v1/jobs/retry", {"filter": filter_of(group)})["affected"] == group["count"]
    assert api.counts() == {"ready": 11}


def test_observe_learns_no_text_from_groups_filters_or_the_audit_trail(api):
    fail_each(api, ["ann@example.com is unknown", "database is down"])
    observer = api.with_key("observe")
    assert causes(observer) == {("error", None): 2}
    for route in ("jobs", "jobs/count", "failures"):
        observer.refused("forbidden", "GET", f"/v1/{route}", error_line="database is down")
    purge = {"filter": {"error_line": "ann@example.com is unknown"}, "reason": "Asked to"}
    assert api.post("/v1/jobs/purge", purge)["affected"] == 1
    [event] = observer.get("/v1/events", kind="jobs.purged")["events"]
    assert "ann@" not in json.dumps(event) and "error_line" in event["filter"]


def test_a_sensitive_type_shows_and_keeps_no_line(api):
    before = fail_each(api, ["secret one", "secret two"])
    api.put("/v1/types/t", {"sensitive": True})
    assert (causes(api), causes(api, error_line="secret one")) == ({("error", "(no text)"): 2}, {})
    fail_each(api, ["secret three"])
    assert api.get("/v1/jobs/count", error_line="(no text)")["count"] == 3

    def erased():
        api.put("/v1/types/t", {"sensitive": False})
        return causes(api) == {("error", "(no text)"): 3} and all(api.job(each)["sensitive"] for each in before)

    eventually(erased)


def test_delayed_groups_hold_only_jobs_that_await_another_attempt(api):
    fail_each(api, ["card declined"])
    retrying = fail_each(api, ["database is down"] * 2, delay_seconds=3600)
    [released] = fail_each(api, ["database is down"], delay_seconds=0.001)
    api.settle("release", api.reserve_one(wait_seconds=20), delay_seconds=3600)
    scheduled = api.enqueue(delay_seconds=3600)

    [group] = groups(api, state="delayed")
    assert (group["error_line"], group["count"], group["sample_id"]) == ("database is down", 2, retrying[1])
    assert group["first_at"] <= group["last_at"] < group["next_at"] == api.job(retrying[0])["run_at"]
    assert causes(api) == {("error", "card declined"): 1}
    assert [each["state"] for each in groups(api, state="failed,delayed")] == ["delayed", "failed"]
    assert groups(api.with_key("operate", queues=["other"]), state="delayed") == []
    assert api.get("/v1/jobs/count", state="delayed", retrying=False)["count"] == 2
    assert api.post("/v1/jobs/retry", {"filter": {"state": "delayed", "retrying": True}})["affected"] == 2
    assert [api.state(each) for each in (*retrying, released, scheduled)] == ["ready", "ready", "delayed", "delayed"]


def test_jobs_are_found_by_the_worker_that_holds_them(api):
    api.enqueue_many(2)
    held = api.reserve_one(worker_id="w1")
    api.reserve_one(worker_id="w2")
    assert [job["id"] for job in api.get("/v1/jobs", state="reserved", worker_id="w1")["jobs"]] == [held["id"]]
