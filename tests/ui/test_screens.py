"""The whole job from the browser: workflows, running jobs, and editing queues, schedules, types and keys."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.api import Api, in_background
from tests.support.processes import eventually
from tests.ui.pages import LEAP_DAY, SECTIONS, button, card, fail, fail_ready, fill, row, told, visit

on_sqlite = pytest.mark.engines("sqlite")
STEPS = {
    "charge": {"jobs": [{"type": "card.charge"}] * 2},
    "email": {"after": ["charge"], "jobs": [{"type": "email.send"}]},
}


@pytest.fixture
def database_url(engine, request):
    """Made on another thread, since it takes an event loop and Playwright has this thread's."""
    return in_background(lambda: request.getfixturevalue("server").new_database()).result()


@pytest.mark.engines("postgresql")
def test_a_workflow_is_followed_retried_and_cancelled_with_redis(start_gateway, database_url, redis, page, sign_in):
    api = start_gateway(database_url, redis_url=redis.url).api()
    route = "/v1/workflows/" + api.post("/v1/workflows", {"name": "order", "steps": STEPS})["id"]
    api.settle("ack", api.reserve_one())
    fail_ready(api)
    assert api.get(route, wait_seconds=30)["state"] == "failed"
    sign_in(api)
    expect(page.get_by_text("Redis is up")).to_be_visible()
    for place in (*SECTIONS, "keys"):
        visit(page, place)
    visit(page, "events?show=alerts")
    expect(row(page, "workflow.failed")).to_contain_text("order failed at charge")
    visit(page, "workflows?state=failed")
    page.get_by_role("link", name="order").click()
    steps = card(page, "Graph").locator("a.step")
    expect(steps).to_have_text([re.compile("chargefailed1 of 2"), re.compile("emailskipped0 of 1")])
    expect(card(page, "Graph").locator("path")).to_have_count(1)

    button(page, "Retry").click()
    button(page, "Retry its jobs").click()
    told(page, "Retried 1 job.")
    eventually(lambda: api.counts().get("blocked"))
    steps.last.click()
    expect(row(page, "email.send")).to_contain_text("by an earlier step")
    page.get_by_role("link", name="email.send").click()
    page.locator(".notice").get_by_role("link", name="step email").click()
    expect(card(page, "Graph")).to_be_visible()  # the job's page has a Cancel too
    button(page, "Cancel").click()
    button(page, "Cancel it").click()
    told(page, "The workflow is cancelled.")
    assert api.get(route)["state"] == "cancelled"


@on_sqlite
def test_a_running_job_shows_its_time_and_is_cancelled_by_force(api, page, sign_in):
    api.configure(group_concurrency=1, timeout_seconds=210)
    running, waiting = api.enqueue_many([{"group": "acme"}] * 2)
    api.reserve_one(lease_seconds=200)
    sign_in(api, "jobs")
    expect(row(page, running)).to_contain_text(re.compile(r"for \d.*limit 3 min 30 s"))
    visit(page, f"jobs/{waiting}")
    expect(page.locator(".notice")).to_contain_text("its turn in the group acme")
    visit(page, f"jobs/{running}")
    button(page, "Force cancel").click()
    page.keyboard.press("Enter")  # the focus is not on the button that confirms
    button(page, "Cancel it now").click()
    told(page, "The job is cancelled.")
    assert (api.state(running), api.state(waiting)) == ("cancelled", "ready")

    flow = api.post("/v1/workflows", {"steps": STEPS})["id"]
    api.reserve(max_jobs=3, lease_seconds=200)
    visit(page, f"workflows/{flow}")
    button(page, "Cancel").click()
    button(page, "Cancel it").click()
    told(page, "running jobs are asked to stop, and may still succeed", "warn")


@on_sqlite
def test_every_setting_of_a_queue_and_the_tenants_quotas_can_be_changed(api, page, sign_in):
    before = api.configure()
    sign_in(api, "queues/default")
    button(page, "Change").click()
    offered = page.locator("dialog input").evaluate_all("inputs => inputs.map((input) => input.name.split('.')[0])")
    assert set(offered) == set(before) - {"name", "paused", "counts", "backlog", "oldest_ready_seconds", "as_of"}
    fill(page, {"Attempts (-1 for no limit)": "00"})
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("got 0")
    fill(page, {"Attempts (-1 for no limit)": "3", "Factor": "1.5", "Quota of waiting jobs": "900"})
    fill(page, {"Rate limit: jobs": "100", "Rate limit: per seconds": "210", "Dead-letter queue": "dead"})
    api.configure(lease_seconds=7, retry={"jitter": 0})  # by someone else, meanwhile
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Someone else changed this")
    button(page, "Save").click()
    expect(card(page, "Settings")).to_contain_text("100 jobs in 3 min 30 s")
    after = api.get("/v1/queues/default")
    assert {name: value for name, value in after.items() if value != before[name] and name != "as_of"} == {
        "max_attempts": 3,
        "lease_seconds": 7,
        "retry": before["retry"] | {"factor": 1.5, "jitter": 0},
        "max_waiting": 900,
        "rate_limit": {"jobs": 100, "per_seconds": 210},
        "dead_letter_queue": "dead",
    }
    button(page, "Delete").click()
    button(page, "Delete the queue").click()
    button(card(page, "The tenant's quotas"), "Change").click()
    fill(page, {"Queues": "5"})
    button(page, "Save").click()
    expect(card(page, "The tenant's quotas")).to_contain_text("Queues1 of 5")


@on_sqlite
def test_a_schedule_is_previewed_in_its_zone_and_an_edit_keeps_the_rest_of_its_job(api, page, sign_in):
    api.put("/v1/schedules/old", LEAP_DAY | {"job": {"type": "t", "payload": 2**53 + 1, "priority": 4}})
    job = api.get("/v1/schedules/old")["job"]
    sign_in(api, "schedules")
    button(page, "New schedule").click()
    fill(page, {"Name": "old", "Cron": "0 7 29 2 *", "Time zone": "Asia/Tokyo", "Type": "t"})
    button(page, "Preview").click()
    expect(page.locator("dialog li")).to_have_text([re.compile(r"Feb 29, \d+, 07:00 GMT\+9")] * 5)
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("already has that name")
    fill(page, {"Name": "tokyo"})
    button(page, "Save").click()
    expect(row(page, "tokyo").locator("summary")).to_contain_text("07:00 GMT+9")

    button(row(page, "old"), "Edit").click()
    fill(page, {"Cron": "0 4 29 2 *"})
    api.post("/v1/schedules/old/pause")  # by someone else, meanwhile
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Someone else changed this")
    button(page, "Save").click()
    told(page, "Saved old. It is paused.")
    assert api.get("/v1/schedules/old")["job"] == job
    button(row(page, "tokyo"), "Delete").click()
    button(page, "Delete the schedule").click()
    expect(row(page, "tokyo")).to_have_count(0)
    visit(page, "events?kind=schedule.changed")
    expect(page.locator("tbody tr").first).to_contain_text("schedule: old · cron: 0 4 29 2 *")


@on_sqlite
def test_a_failing_schedule_and_its_missed_ticks_are_shown(start_gateway, sqlite_url, page, sign_in):
    gateway = start_gateway(sqlite_url)
    api = gateway.api()
    api.put("/v1/schedules/s", {"cron": "* * * * * *", "job": {"type": "t", "require_worker": True}})
    sign_in(api, "schedules")
    expect(row(page, "failing")).to_contain_text(re.compile("refused .*none taken"))
    gateway.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator(".live")).to_have_text("Reconnecting")
    expect(row(page, "failing")).to_be_visible()  # an outage keeps what was shown
    page.wait_for_timeout(2500)  # ticks are missed only after 2 seconds
    gateway.start()
    expect(page.get_by_role("alert")).to_have_count(0)
    missed = eventually(lambda: api.get("/v1/events", kind="schedule.missed")["events"])[0]
    visit(page, "events?kind=schedule.missed")
    expect(page.locator("tbody tr").last).to_contain_text(f"s missed {missed['count']} tick")
    visit(page, "events?kind=schedule.failed")
    expect(page.locator("tbody tr").last).to_contain_text(re.compile(r"s had its job refused at \d+ ticks, with no_"))
    visit(page, "schedules")
    button(page, "Pause").click()
    expect(row(page, "paused").locator(".badge")).to_have_text(["paused"])  # as in topology, it is no longer failing


@on_sqlite
def test_a_dead_letter_is_called_one_and_is_sent_back(api, page, sign_in):
    api.configure(dead_letter_queue="dead")
    [job_id] = fail(api, 1)
    sign_in(api, "failed")
    page.locator(".empty").get_by_role("link", name="Events").click()
    expect(row(page, "job.failed")).to_contain_text("went to the dead-letter queue dead")
    visit(page, f"jobs/{job_id}")
    expect(page.locator(".notice")).to_contain_text("failed for good in default")
    api.post(f"/v1/jobs/{job_id}/cancel")
    visit(page, "jobs?queue=dead&state=cancelled")
    expect(row(page, job_id)).to_contain_text("dead letter")
    button(page, "Retry all matching").click()
    fill(page, {"To queue": "default"})
    button(page, "Retry 1 job").click()
    told(page, "Retried 1 job.")
    assert api.reserve_one()["id"] == job_id


@on_sqlite
def test_a_type_gets_a_new_version_its_jobs_are_migrated_and_the_old_one_is_retired(api, page, sign_in):
    job_id = api.enqueue(payload={"to": "a"})
    sign_in(api, "types/t")
    button(page, "Register").click()
    fill(page, {"Title": "Send a mail"})
    button(page, "Save").click()
    expect(page.locator("h1")).to_have_text("Send a mail")
    button(page, "New version").click()
    fill(page, {"JSON Schema": '{"required": ["recipient"]}'})
    button(page, "Save").click()
    expect(card(page, "Version 2")).to_contain_text("No worker says that it reads it.")
    expect(card(page, "Version 1")).to_contain_text("It has unfinished or failed jobs.")
    api.refused("invalid_payload", "POST", "/v1/jobs", {"type": "t", "version": 2, "payload": {}})

    button(page, "Migrate jobs").click()
    fill(page, {"JSON Patch for each payload": '[{"op": "move", "from": "/to", "path": "/recipient"}]'})
    expect(button(page, "Migrate")).to_be_disabled()
    button(page, "Dry run").click()
    expect(page.get_by_text("1 job matches")).to_be_visible()
    assert api.job(job_id)["version"] == 1
    button(page, "Migrate 1 job").click()
    told(page, "Migrated 1 job.")
    assert api.job(job_id)["payload"] == {"recipient": "a"}
    button(card(page, "Version 1"), "Change").click()
    page.get_by_label("Status").select_option("retired")
    button(page, "Save").click()
    expect(card(page, "Version 1").locator(".badge")).to_have_text(["retired"])


@on_sqlite
def test_a_key_is_made_with_sqs_credentials_and_revoked(api, page, sign_in):
    sign_in(api, "keys")
    button(page, "New key").click()
    fill(page, {"Name": "checkout", "Only these queues": "orders.*, mail"})
    page.get_by_label("produce").check()
    page.get_by_label("credentials for SQS").check()
    page.get_by_label("Expires").fill("2999-06-15T12:00")
    button(page, "Make the key").click()
    expect(page.get_by_label("SQS secret access key")).not_to_have_value("")
    made = Api(api.http, page.get_by_label("Key", exact=True).input_value(), api.tenant)
    assert made.get("/v1/whoami").items() >= {"scopes": ["produce"], "key_name": "checkout"}.items()
    assert set(made.get("/v1/whoami")["queues"]) == {"orders.*", "mail"}
    assert made.get("/v1/whoami")["expires_at"].startswith("2999-06-1")
    button(page, "Close").click()
    button(page, "Revoke").click()
    button(page, "Revoke the key").click()
    told(page, "Revoked checkout.")
    made.refused("unauthenticated", "GET", "/v1/whoami")


@on_sqlite
def test_a_narrowed_admin_finds_a_purge_behind_many_failures_and_is_offered_no_keys(api, page, sign_in):
    fail(api, 1)
    sign_in(api.with_key("admin", queues=["default"]), "failed")
    expect(page.get_by_role("link", name="Keys")).to_have_count(0)
    button(page, "Purge all").click()
    fill(page, {"Reason": "Spam"})
    button(page, "Purge 1 job").click()
    told(page, "Purged 1 job.")
    fail(api, 210)
    visit(page, "events?show=changes")
    expect(row(page, "jobs.purged")).to_contain_text("Spam")
    page.get_by_label("Kind").select_option("job.failed")
    page.get_by_label("Queue", exact=True).fill("default")
    button(page, "Search").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("At least 200")])
    visit(page, "types/t")
    assert set(page.locator("main button").all_inner_texts()) == {"Enqueue a job", "Migrate jobs"}
