"""Schedules, through the gateway."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from jobgate.rules.times import from_datetime
from tests.support.operating import events, pages, pointers
from tests.support.processes import eventually

EVERY_SECOND, YEARLY = "* * * * * *", "0 0 1 1 *"


@pytest.fixture(autouse=True)
def stop_the_ticking(api):
    yield
    for schedule in api.get("/v1/schedules")["schedules"]:
        api.delete(f"/v1/schedules/{schedule['name']}")


@pytest.fixture
def miss_years(api, server, gateway):
    """Leaves the tenant's schedules as they would be if no gateway had run for their last few yearly ticks."""

    def miss(count):
        first = datetime(datetime.now(UTC).year - count + 1, 1, 1, tzinfo=UTC)
        change = f"next_run_at = {from_datetime(first)} WHERE tenant = '{api.tenant}'"
        server.sql(f"UPDATE jobgate_schedules SET {change}", gateway.database_url)
        return [f"{year}-01-01T00:00:00.000Z" for year in range(first.year, first.year + count)]

    return miss


def put(api, name="s", cron=YEARLY, job=None, **fields):
    return api.put(f"/v1/schedules/{name}", {"cron": cron, "job": {"type": "t"} | (job or {}), **fields})


def ticks(api, name="s"):
    jobs = api.get("/v1/jobs", limit=1000, **{"metadata.schedule": name})["jobs"]
    return [job["metadata"]["scheduled_for"] for job in reversed(jobs)]


def test_a_schedule_is_saved_shown_with_five_runs_in_its_zone_listed_and_deleted(api):
    saved = put(api, cron="30 9 29 2 *", timezone="Asia/Kolkata", job={"payload": {"a": 1}})
    assert (saved["missed"], saved["paused"], saved["last_run_at"]) == ("latest", False, None)
    assert saved["job"]["payload"] == {"a": 1} and api.get("/v1/schedules/s") == saved
    local = [datetime.fromisoformat(run).astimezone(ZoneInfo("Asia/Kolkata")) for run in saved["next_runs"]]
    assert [run.strftime("%d %b %H:%M") for run in local] == ["29 Feb 09:30"] * 5 and local == sorted(set(local))
    other = put(api, "S")
    assert pages(api, "/v1/schedules", "schedules", limit=1) == [[other], [saved]]
    api.delete("/v1/schedules/s")
    api.refused("not_found", "GET", "/v1/schedules/s")


@pytest.mark.engines("sqlite")
def test_a_bad_expression_zone_or_job_is_refused_when_it_is_saved(api):
    api.put("/v1/types/checked/versions/1", {"schema": {"type": "object"}})
    crons = [
        "* * * *",
        "* * * * * * *",
        "61 * * * *",
        "0 0 30 2 *",
        "*/0 * * * *",
        "*/90 * * * *",
        "² * * * *",
        " ",
        "5-1 * * * *",
    ]
    cases = [("invalid_request", "/cron", {"cron": cron}) for cron in crons]
    cases += [
        ("invalid_request", "/timezone", {"timezone": zone}) for zone in ("Mars/Base", "Europe", "+01:00", "../UTC")
    ]
    cases += [
        ("invalid_request", "/missed", {"missed": "some"}),
        ("invalid_request", "/job/priority", {"job": {"type": "t", "priority": 5000}}),
        ("invalid_request", "/job/group", {"job": {"type": "t", "group": "A"}}),
        ("invalid_request", "/job/idempotency_key", {"job": {"type": "t", "idempotency_key": "k"}}),
        ("invalid_request", "/job/run_at", {"job": {"type": "t", "run_at": "2030-01-01T00:00:00Z"}}),
        ("invalid_payload", "/job/payload", {"job": {"type": "checked"}}),
        ("unknown_version", "/job/version", {"job": {"type": "checked", "version": 2}}),
    ]
    for code, pointer, fields in cases:
        problem = api.refused(code, "PUT", "/v1/schedules/s", {"cron": YEARLY, "job": {"type": "t"}} | fields)
        assert pointers(problem) == [pointer], fields
    assert api.get("/v1/schedules")["schedules"] == []


@pytest.mark.engines("sqlite")
def test_a_named_expression_is_kept_as_written_and_ticks(api, miss_years):
    assert put(api, cron="@yearly")["cron"] == "@yearly"
    missed = miss_years(1)
    assert eventually(lambda: ticks(api), every=0.1) == missed


def test_each_tick_makes_one_job_from_the_template_on_time_with_two_gateways(api, other_api):
    job = '{"type":"t","queue":"q","priority":3,"payload":{"z": 1.10},"metadata":{"tags":["x"]}}'
    other_api.put("/v1/schedules/s", f'{{"cron":"{EVERY_SECOND}","missed":"all","job":{job}}}')
    eventually(lambda: len(ticks(api)) >= 3, every=0.2)
    last_run_at = put(api, cron=EVERY_SECOND, paused=True)["last_run_at"]
    made = ticks(api)
    assert {b - a for a, b in pairwise(map(datetime.fromisoformat, made))} == {timedelta(seconds=1)}
    assert last_run_at == made[-1]
    reply = api.send("POST", "/v1/reserve", {"queues": ["q"]})
    [first] = reply.json()["jobs"]
    assert first["metadata"] == {"tags": ["x"], "schedule": "s", "scheduled_for": made[0]}
    assert '{"z": 1.10}' in reply.text and first["created_at"] >= made[0] and api.job(first["id"])["priority"] == 3


def test_a_paused_schedule_makes_nothing_but_can_be_run_by_hand_and_resumes_without_catching_up(api):
    put(api, cron=EVERY_SECOND, missed="all", paused=True)
    put(api, "clock", EVERY_SECOND)
    eventually(lambda: len(ticks(api, "clock")) >= 2, every=0.2)
    assert ticks(api) == []
    by_hand = api.job(api.post("/v1/schedules/s/run")["id"])["metadata"]["scheduled_for"]
    assert api.post("/v1/schedules/s/resume")["paused"] is False
    eventually(lambda: len(ticks(api)) >= 2, every=0.2)
    assert min(ticks(api)) == by_hand


def test_missed_ticks_are_skipped_made_up_once_or_all_made_up(api, miss_years):
    for missed in ("skip", "latest", "all"):
        put(api, missed, missed=missed)
    put(api, "unique", missed="all", job={"unique_key": "k"})
    missed = miss_years(3)
    eventually(lambda: all(ticks(api, name) for name in ("latest", "all", "unique")), every=0.1)
    assert [ticks(api, name) for name in ("skip", "latest", "all", "unique")] == [[], missed[2:], missed, missed[:1]]


def test_a_catch_up_too_large_for_one_transaction_still_makes_each_tick_once(api, miss_years):
    put(api, missed="all", job={"payload": "x" * 900_000})
    missed = miss_years(6)
    eventually(lambda: len(ticks(api)) >= 6, every=0.1)
    assert ticks(api) == missed


def test_a_tick_whose_job_is_refused_becomes_an_event_and_stops_no_schedule(api, miss_years):
    put(api, "closed", job={"type": "closed"})
    put(api, "unfit", job={"type": "unfit", "payload": "hunter2"})
    put(api, "unserved", job={"require_worker": True})
    put(api, "sound")
    api.put("/v1/types/closed/versions/1", {"status": "draining"})
    api.put("/v1/types/unfit/versions/1", {"schema": {"type": "object"}})
    missed = miss_years(1)
    eventually(lambda: len(events(api, "schedule.failed")) == 3 and ticks(api, "sound"), every=0.1)
    failures = events(api, "schedule.failed")
    assert {event["schedule"]: event["error_code"] for event in failures} == {
        "closed": "version_closed",
        "unfit": "invalid_payload",
        "unserved": "no_active_worker",
    }
    assert {event["scheduled_for"] for event in failures} == {*missed} and "hunter2" not in str(failures)
    api.patch("/v1/types/closed/versions/1", {"status": "active"})
    miss_years(1)
    eventually(lambda: ticks(api, "closed"), every=0.1)


def test_a_refused_tick_shows_in_the_schedule_and_in_topology_until_a_job_is_made(api, miss_years):
    def failing():
        return [one for one in api.get("/v1/topology", fresh=True)["diagnostics"] if one["code"] == "schedule_failing"]

    put(api)
    for make_a_job in (lambda: api.post("/v1/schedules/s/run"), lambda: miss_years(1)):
        api.put("/v1/types/t/versions/1", {"status": "draining"})
        [tick] = miss_years(1)
        [diagnostic] = eventually(failing, every=0.1)
        assert (
            diagnostic["severity"] == "error" and "schedule s made no job. Version 1 of t is" in diagnostic["message"]
        )
        shown = api.get("/v1/schedules/s")
        assert (shown["last_error"]["code"], shown["last_error"]["at"]) == ("version_closed", tick)
        assert shown["last_run_at"] is None
        api.put("/v1/types/t/versions/1", {"status": "active"})
        make_a_job()
        eventually(lambda: not failing(), every=0.1)
        assert api.get("/v1/schedules/s")["last_error"] is None


@pytest.mark.engines("sqlite")
def test_a_stored_expression_that_would_now_be_refused_can_be_saved_again_and_runs(api, server, gateway, miss_years):
    put(api)
    old = "0 0 1 */13 *"
    server.sql(f"UPDATE jobgate_schedules SET cron = '{old}' WHERE tenant = '{api.tenant}'", gateway.database_url)
    assert put(api, cron=old, job={"priority": 1})["cron"] == old
    missed = miss_years(1)
    assert eventually(lambda: ticks(api), every=0.1) == missed


def test_a_schedule_can_be_paused_but_not_resumed_while_its_job_would_be_refused(api):
    put(api)
    api.put("/v1/types/t/versions/1", {"status": "draining"})
    assert put(api, paused=True)["paused"] and api.post("/v1/schedules/s/pause")["paused"]
    api.refused("version_closed", "POST", "/v1/schedules/s/resume")
    api.refused("version_closed", "PUT", "/v1/schedules/s", {"cron": YEARLY, "job": {"type": "t"}, "paused": False})
    api.put("/v1/types/t/versions/1", {"schema": False})
    api.refused("invalid_payload", "POST", "/v1/schedules/s/resume")


@pytest.mark.engines("sqlite")
def test_a_schedule_whose_zone_this_gateway_lacks_holds_up_no_other(server, start_gateway):
    gateway = start_gateway(url := server.new_database())
    own = gateway.api()
    put(own, "broken")
    server.sql("UPDATE jobgate_schedules SET timezone = 'Newer/Zone', next_run_at = 1", url)
    eventually(lambda: "could not tick" in gateway.log())
    put(own, cron=EVERY_SECOND)
    eventually(lambda: ticks(own), every=0.2)
