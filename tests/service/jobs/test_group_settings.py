"""`group_running`, a group's own settings, and the list of groups."""

from collections import Counter
from urllib.parse import quote

import pytest

from tests.support.processes import eventually

GROUPS = "/v1/queues/default/groups"
sqlite_only = pytest.mark.engines("sqlite")


def at(name):
    return f"{GROUPS}/{quote(name, safe='').replace('.', '%2E')}"


def fill(api, **sizes):
    return api.enqueue_many([{"group": name} for name, size in sizes.items() for _ in range(size)])


def take(api):
    return api.reserve(max_jobs=100)


def shares(jobs):
    return Counter(job["group"] for job in jobs)


def listed(api, **query):
    return [group["name"] for group in api.get(GROUPS, **query)["groups"]]


def test_a_job_that_is_delayed_or_backing_off_holds_no_place(api):
    api.configure(group_running=1)
    tomorrow = api.enqueue(group="g", delay_seconds=86400)
    first, second, third = fill(api, g=3)
    [job] = take(api)
    assert job["id"] == first and take(api) == []
    assert api.get(at("g"))["held_by"] == "group_running"
    api.settle("fail", job, delay_seconds=3600)
    assert [job["id"] for job in take(api)] == [second]
    assert api.get(at("g"))["counts"] == {"delayed": 2, "ready": 0, "blocked": 1, "reserved": 1}
    for job_id in (tomorrow, third):
        api.post(f"/v1/jobs/{job_id}/cancel")
    assert api.get(at("g"))["counts"] == {"delayed": 1, "ready": 0, "blocked": 0, "reserved": 1}


def test_an_upgrade_takes_the_waiting_jobs_along_and_wakes_a_poll(api):
    api.configure(group_running=1, group_rate_limit={"jobs": 1, "per_seconds": 3600})
    fill(api, free=5, paid=9)
    running = take(api)
    assert shares(running) == {"free": 1, "paid": 1}
    held = api.get(at("paid"))
    assert held["held_by"] == "group_rate_limit" and held["held_until"]
    poll = api.park(max_jobs=100)
    plan = {"group_running": 4, "group_rate_limit": {"jobs": 600, "per_seconds": 60}}
    assert api.put(at("paid"), plan)["in_force"] == plan | {"group_concurrency": None}
    more = poll.result()
    assert shares(more) == {"paid": 3}
    api.put(at("paid"), plan | {"group_running": 2})
    for job in more[:2]:
        api.settle("ack", job)
    assert take(api) == []
    api.settle("ack", more[2])
    assert shares(take(api)) == {"paid": 1}
    api.delete(at("paid"))
    assert api.get(at("paid"))["in_force"] == api.get(at("free"))["in_force"]
    kinds = [(e["kind"], e["group"]) for e in api.get("/v1/events")["events"] if e["kind"].startswith("group.")]
    assert Counter(kinds) == {("group.changed", "paid"): 2, ("group.reset", "paid"): 1}


@sqlite_only
def test_a_pause_holds_one_group_and_outlasts_a_change_of_its_limits(api):
    api.configure(group_running=2)
    fill(api, a=3, b=3)
    operator = api.with_key("operate")
    assert operator.post(at("a") + "/pause")["counts"]["blocked"] == 3
    assert api.put(at("a"), {"group_running": 3})["held_by"] == "paused"
    fill(api, a=1)
    assert shares(take(api)) == {"b": 2}
    assert operator.post(at("a") + "/resume")["group_running"] == 3
    assert shares(take(api)) == {"a": 3}


@sqlite_only
def test_one_group_can_keep_order_which_a_move_respects(api):
    api.configure(group_running=5)
    api.configure("other", group_running=5)
    api.put(at("ledger"), {"group_concurrency": 1})
    api.enqueue(group="ledger", delay_seconds=3600)
    behind, free = fill(api, ledger=1, other=1)
    assert [job["id"] for job in take(api)] == [free]
    assert api.get(at("ledger"))["held_by"] == "group_concurrency"
    moved = api.post("/v1/jobs/move", {"filter": {"ids": [behind]}, "to_queue": "other"})
    assert (moved["affected"], len(moved["skipped"])) == (0, 1)


@sqlite_only
def test_a_worker_is_told_of_a_rate_that_only_the_group_has(api):
    api.configure(group_running=1)
    api.put(at("slow"), {"group_rate_limit": {"jobs": 5, "per_seconds": 60}})
    for name in ("fast", "slow"):
        api.enqueue(group=name)
        assert api.post("/v1/reserve", {"queues": ["default"]}).get("rate_limited", False) == (name == "slow")


def test_any_name_that_a_job_can_have_names_its_own_group(api):
    api.configure(group_running=1)
    names = ["a", "A", "a ", "a/", "/a", "a/pause", "a/../b", "..", "50%2F?#", "東京/مرحبا", "🙂" * 255]
    api.enqueue_many([{"group": name} for name in names])
    for number, name in enumerate(names, 1):
        assert api.put(at(name), {"group_running": number})["counts"]["ready"] == 1
    in_latin_1 = api.refused("not_found", "PUT", f"{GROUPS}/M%FCller", {"group_running": 1})
    assert "UTF-8" in in_latin_1["detail"]
    found, cursor = [], {}
    while cursor is not None:
        page = api.get(GROUPS, limit=4, **cursor)
        found += [(group["name"], group["group_running"]) for group in page["groups"]]
        cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert found == sorted((name, number) for number, name in enumerate(names, 1))


def test_the_list_has_groups_with_jobs_or_settings_and_the_largest_first(api):
    api.configure(group_running=1, rate_limit={"jobs": 100, "per_seconds": 60})
    api.enqueue(group="done")
    api.settle("ack", api.reserve_one())
    fill(api, big=3, small=1)
    api.enqueue_many([{"group": "asleep", "delay_seconds": 3600}] * 2)
    for name in ("idle", "reset"):
        api.put(at(name), {"group_running": 2})
    api.delete(at("reset"))
    assert listed(api) == ["asleep", "big", "idle", "small"]
    assert listed(api, order="waiting") == ["big", "asleep", "small"]
    assert listed(api, order="waiting", limit=1) == ["big"]


@sqlite_only
def test_bad_input_is_refused_and_settings_go_with_their_queue(api):
    api.refused("not_found", "PUT", at("a"), {"group_running": 1})
    api.configure(group_running=1)
    for path in (at(""), at("a\n"), at("a\0"), at("x" * 256)):
        api.refused("invalid_request", "PUT", path, {"group_running": 1})
    for body in ({"group_running": 0}, {"group_ready": 1}, {"group_rate_limit": {"jobs": 1}}):
        api.refused("invalid_request", "PUT", at("a"), body)
    for query in ({"cursor": "WyJcdTAwMDAiXQ"}, {"cursor": "WyJhIl0", "order": "waiting"}):
        api.refused("invalid_request", "GET", GROUPS, **query)
    api.put(at("a"), {"paused": True})
    api.delete("/v1/queues/default")
    api.configure(group_running=1)
    assert listed(api) == []


def test_a_paused_group_raises_no_alarm_and_hides_none(api):
    def look():
        topology = api.get("/v1/topology", fresh=True)
        return topology["queues"][0], [each for each in topology["diagnostics"] if each["code"] == "queue_behind"]

    api.configure(group_running=5, group_ready=1, max_wait_seconds=0.001)
    api.put(at("paused"), {"paused": True})
    fill(api, paused=4)
    api.enqueue()
    assert look()[0]["backlog"] == api.get("/v1/queues/default")["backlog"] == 1
    api.settle("ack", api.reserve_one())
    queue, alarms = look()
    assert (queue["longest_wait_seconds"], alarms) == (None, [])
    gauge = f'jobgate_queue_paused_group_jobs{{queue="default",tenant="{api.tenant}"}} 4.0'
    assert gauge in api.send("GET", "/metrics").text
    api.put(at("busy"), {"group_running": 1})
    first, _ = fill(api, busy=2)
    api.reserve_one()
    [alarm] = eventually(lambda: look()[1])
    assert alarm["job_id"] == first and "group_running" in alarm["message"] and "1 waiting job" in alarm["message"]
