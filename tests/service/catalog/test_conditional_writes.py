"""Changes that do not undo each other: partial changes of schedules, and tags on settings."""

import pytest

from tests.support.api import in_background
from tests.support.operating import pointers
from tests.support.processes import eventually

SCHEDULE, QUEUE, VERSION = "/v1/schedules/s", "/v1/queues/q", "/v1/types/t/versions/1"
YEARLY = {"cron": "0 0 1 1 *", "job": {"type": "t", "payload": {"pin": 1234}}}
# How each is made, and some changes to it.
THINGS = {
    SCHEDULE: ("PUT", YEARLY, [{"cron": f"{n} 1 1 1 *"} for n in range(6)]),
    QUEUE: ("PATCH", {}, [{"max_attempts": n + 1} for n in range(6)]),
    "/v1/types/t": ("PUT", {}, [{"title": f"title {n}"} for n in range(6)]),
    VERSION: ("PUT", {}, [{"schema": {"maxLength": n}} for n in range(6)]),
}
each_thing = pytest.mark.parametrize("path", THINGS)


def make(api, path, **headers):
    method, body, _ = THINGS[path]
    return api.send(method, path, body, headers)


def tag(api, path):
    return api.send("GET", path).headers["etag"]


def is_conflict(reply):
    return (reply.status_code, reply.json().get("code")) == (412, "changed_meanwhile")


def test_a_put_without_paused_keeps_the_pause(api):
    assert api.put(SCHEDULE, YEARLY)["paused"] is False
    api.post(f"{SCHEDULE}/pause")
    assert api.put(SCHEDULE, YEARLY | {"cron": "@daily"})["paused"] is True
    assert api.put(f"{SCHEDULE}?dry_run=true", YEARLY)["paused"] is True
    assert api.put(SCHEDULE, YEARLY | {"paused": False})["paused"] is False


def test_a_patch_changes_only_what_is_given_and_never_creates(api):
    api.refused("not_found", "PATCH", SCHEDULE, YEARLY)
    api.put("/v1/types/t", {"sensitive": True})
    before = api.put(SCHEDULE, YEARLY | {"timezone": "Asia/Tokyo", "missed": "all", "paused": True})
    assert api.patch(f"{SCHEDULE}?dry_run=true", {"missed": "skip"}) == before | {"missed": "skip"}
    assert api.patch(SCHEDULE, {}) == before
    after = api.patch(SCHEDULE, {"cron": "0 0 2 1 *"})
    assert after | {"next_runs": None} == before | {"cron": "0 0 2 1 *", "next_runs": None}
    assert api.patch(SCHEDULE, {"timezone": None})["timezone"] == "UTC"
    api.post(f"{SCHEDULE}/run")
    assert api.reserve_one()["payload"] == {"pin": 1234}
    assert api.patch(SCHEDULE, {"job": {"type": "open"}})["job"]["payload"] is None


def test_a_patch_is_checked_as_a_put_is(api):
    api.put(SCHEDULE, YEARLY)
    for change, pointer in [
        ({"cron": "*/90 * * * *"}, "/cron"),
        ({"timezone": "Mars/Base", "paused": True}, "/timezone"),
        ({"job": {"type": "t", "idempotency_key": "k"}}, "/job/idempotency_key"),
    ]:
        assert pointers(api.refused("invalid_request", "PATCH", SCHEDULE, change)) == [pointer]
    api.put(VERSION, {"status": "draining"})
    api.patch(SCHEDULE, {"paused": True})
    api.refused("version_closed", "PATCH", SCHEDULE, {"paused": False})


def test_patches_of_different_fields_all_hold(api):
    api.put(SCHEDULE, YEARLY)
    changes = {"cron": "0 0 2 1 *", "timezone": "Asia/Tokyo", "missed": "all", "paused": True}
    for call in [in_background(lambda one=one: api.patch(SCHEDULE, dict([one]))) for one in changes.items()]:
        call.result()
    assert api.get(SCHEDULE).items() >= changes.items()


@each_thing
def test_of_writers_who_read_the_same_tag_one_succeeds(api, path):
    read, changes = make(api, path).headers["etag"], THINGS[path][2]
    assert tag(api, path) == read
    calls = [in_background(lambda one=one: api.send("PATCH", path, one, {"If-Match": read})) for one in changes]
    [(change, reply)] = [
        (one, c.result()) for one, c in zip(changes, calls, strict=True) if not is_conflict(c.result())
    ]
    assert api.get(path).items() >= change.items() and read != reply.headers["etag"] == tag(api, path)


@each_thing
def test_a_write_can_require_that_the_thing_is_new_or_that_it_is_there(api, path):
    assert is_conflict(make(api, path, **{"If-Match": "*"}))
    api.refused("not_found", "GET", path)
    assert make(api, path, **{"If-None-Match": "*"}).is_success
    assert is_conflict(make(api, path, **{"If-None-Match": "*"}))
    read = tag(api, path)
    api.delete(path.removesuffix("/versions/1"))
    assert is_conflict(make(api, path, **{"If-Match": read}))


@each_thing
def test_a_tag_holds_as_proxies_rewrite_it_and_through_a_write_that_changes_nothing(api, path):
    read = make(api, path).headers["etag"]
    for sent in (f"W/{read}", f'{read[:-1]}-gzip"', f'"0", {read}', read.strip('"'), "*"):
        assert make(api, path, **{"If-Match": sent}).headers["etag"] == read
    assert is_conflict(make(api, path, **{"If-Match": ""}))


@pytest.mark.parametrize("path", [SCHEDULE, QUEUE])
def test_a_pause_a_resume_and_a_delete_take_a_tag(api, path):
    stale = {"If-Match": make(api, path).headers["etag"]}
    fresh = {"If-Match": api.send("POST", f"{path}/pause", headers=stale).headers["etag"]}
    for method, route in [("POST", f"{path}/pause"), ("POST", f"{path}/resume"), ("DELETE", path)]:
        assert is_conflict(api.send(method, route, headers=stale))
    assert api.send("DELETE", path, headers=fresh).status_code == 204


def test_ticks_and_jobs_change_no_tag(api):
    api.put(VERSION, {})
    api.configure("q")
    api.put(SCHEDULE, {"cron": "* * * * * *", "job": {"type": "t", "queue": "q"}})
    before, ran = [tag(api, path) for path in THINGS], api.get(SCHEDULE)["last_run_at"]
    eventually(lambda: api.get(SCHEDULE)["last_run_at"] != ran)
    api.settle("ack", api.reserve_one("q"))
    assert [tag(api, path) for path in THINGS] == before
    api.delete(SCHEDULE)


def test_a_tag_says_nothing_of_what_a_key_may_not_read(api):
    first = make(api, SCHEDULE).headers["etag"]
    api.delete(SCHEDULE)
    assert make(api, SCHEDULE).headers["etag"] != first  # so it is no digest against which to try payloads
    narrowed = api.with_key("admin", queues=["mine"])
    for sent in (tag(api, SCHEDULE), '"0"'):
        for method in ("PUT", "PATCH"):
            mine = YEARLY | {"job": {"type": "t", "queue": "mine"}}
            assert narrowed.send(method, SCHEDULE, mine, {"If-Match": sent}, dry_run=True).status_code == 403
