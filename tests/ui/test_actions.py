"""A second click never does something else, and a message says only what the gateway answered."""

import datetime
import time

import pytest
from playwright.sync_api import expect

from tests.ui.pages import LEAP_DAY, button, fail, fail_ready, fill, refresh, row, told, visit

pytestmark = pytest.mark.engines("sqlite")


def double_click(page, target, gap):
    """The clicks carry their own times, so the gap is exact however busy the machine is."""
    target.hover()
    expect(target).to_be_enabled()
    box, started = target.bounding_box(), time.time()
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left"}
    mouse = page.context.new_cdp_session(page)
    for count, offset in ((1, 0), (2, gap)):
        time.sleep(max(0, started + offset - time.time()))
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "clickCount": count, "timestamp": started + offset}
            mouse.send("Input.dispatchMouseEvent", place | event)
    page.wait_for_selector(".view:not([aria-disabled])")


def test_a_double_click_acts_once(api, page, sign_in):
    [failed] = fail(api, 1)
    early, unwanted = api.enqueue_many([{"delay_seconds": 3600}] * 2)
    for queue in ("a", "b"):
        api.configure(queue, expected_workers=0)
    api.put("/v1/schedules/leap", LEAP_DAY)
    sign_in(api, "queues")
    changes = []
    page.on("request", lambda request: request.method == "POST" and changes.append(request.url.partition("/v1/")[2]))
    cases = [
        ("queues", "Pause", 0.25, "queues/b/pause"),
        ("queues", "Resume", 0.45, "queues/b/resume"),
        (f"jobs/{failed}", "Retry", 0.45, f"jobs/{failed}/retry"),
        (f"jobs/{early}", "Run now", 0.1, f"jobs/{early}/retry"),
        ("schedules", "Run now", 0.45, "schedules/leap/run"),
    ]
    for place, label, gap, _ in cases:
        visit(page, place)
        double_click(page, button(page, label).last, gap)
    visit(page, f"jobs/{unwanted}")
    button(page, "Cancel").click()
    double_click(page, button(page, "Cancel it"), 0.35)
    told(page, "The job is cancelled.")
    assert changes == [*(call for *_, call in cases), f"jobs/{unwanted}/cancel"]
    assert [api.state(job_id) for job_id in (failed, early, unwanted)] == ["ready", "ready", "cancelled"]


def test_a_double_click_on_a_dialogs_button_does_not_reach_what_appears_under_it(api, page, sign_in):
    sign_in(api, "keys")
    button(page, "New key").click()
    fill(page, {"Name": "once"})
    page.get_by_label("observe").check()
    # The dialog that shows the key is laid out so that Close comes to lie under the pointer.
    page.evaluate("""() => {
      const sheet = new CSSStyleSheet();
      sheet.replaceSync(`dialog { height: 600px }
        dialog form > .actions { position: absolute !important; bottom: 22px !important; right: 22px }`);
      document.adoptedStyleSheets = [sheet];
    }""")
    make = button(page, "Make the key")
    make.evaluate("element => (element.style.width = '70px')")
    double_click(page, make, 0.45)
    expect(page.get_by_text("It is not shown again")).to_be_visible()
    assert len(api.get("/v1/keys")["keys"]) == 1


def test_a_cancel_or_a_purge_reports_what_became_of_the_jobs(api, page, sign_in):
    [gone] = fail(api, 1)
    api.enqueue_many(3)
    api.reserve(max_jobs=2)
    sign_in(api, "jobs?state=ready,reserved")
    button(page, "Cancel all matching").click()
    button(page, "Cancel 3 jobs").click()
    told(page, "Cancelled 1 job. Asked 2 running jobs to stop", "warn")
    visit(page, "events")
    expect(row(page, "jobs.cancelled")).to_contain_text("3 jobs cancelled or, if running, asked to stop")

    visit(page, "failed")
    button(page, "Purge all").click()
    expect(button(page, "Purge 1 job")).to_be_enabled()
    api.post(f"/v1/jobs/{gone}/retry")
    fill(page, {"Reason": "Too late"})
    button(page, "Purge 1 job").click()
    told(page, "No job was purged.", "warn")


def test_a_lost_reply_makes_the_count_a_lower_bound_and_events_have_the_whole(api, page, sign_in):
    fail(api, 520)
    sign_in(api, "failed")
    button(page, "Retry all").click()
    expect(button(page, "Retry 520 jobs")).to_be_enabled()

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/v1/jobs/retry", lose_the_reply, times=1)
    button(page, "Retry 520 jobs").click()
    expect(page.get_by_role("alert")).to_contain_text("may or may not")
    button(page, "Retry 520 jobs").click()
    told(page, "Retried at least 20 jobs. A reply was lost", "warn")
    assert api.counts() == {"ready": 520}
    visit(page, "events")
    expect(row(page, "jobs.retried")).to_contain_text("520 jobs")
    expect(row(page, "job.failed")).to_contain_text("At least 198 ×")  # noqa: RUF001


def test_a_verdict_goes_when_the_form_changes_and_a_send_cannot_be_dismissed(api, page, sign_in):
    sign_in(api)
    button(page, "Enqueue a job").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    button(page, "Enqueue a job").click()
    fill(page, {"Type": "t"})
    button(page, "Check only").click()
    expect(page.get_by_text("would take this job")).to_be_visible()
    fill(page, {"Type": "other"})
    expect(page.get_by_text("would take this job")).to_be_hidden()

    held = []
    page.route("**/v1/jobs", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/jobs"):
        button(page, "Enqueue").click()
    page.keyboard.press("Escape")
    expect(button(page, "Close")).to_be_disabled()
    expect(button(page, "Never mind")).to_have_count(0)
    held[0].continue_()
    told(page, "Enqueued in default.")


def test_a_run_that_makes_no_job_says_so(api, page, sign_in):
    api.put("/v1/schedules/leap", LEAP_DAY | {"job": {"type": "t", "unique_key": "one"}})
    api.post("/v1/schedules/leap/run")
    sign_in(api, "schedules")
    button(page, "Run now").click()
    told(page, "No new job was made", "warn")


def test_every_cause_has_its_latest_message(api, page, sign_in):
    ids = fail(api, 40, lambda i: {"code": f"code{i}", "message": f"first {i}"})
    sign_in(api, "failed")
    expect(row(page, "first")).to_have_count(40)
    api.post(f"/v1/jobs/{ids[0]}/retry")
    fail_ready(api, {"code": "code0", "message": "second"})
    refresh(page)
    expect(row(page, "code0")).to_contain_text("second")


def test_expired_jobs_are_retried_when_asked_for_and_delayed_ones_with_a_warning(api, page, sign_in):
    soon = datetime.datetime.fromisoformat(api.job(api.enqueue(delay_seconds=3600))["created_at"])
    expired = api.enqueue(expires_at=(soon + datetime.timedelta(seconds=1)).isoformat())
    api.wait_for(expired, "failed")
    sign_in(api, "failed")
    button(page, "Retry all").click()
    button(page, "Retry 1 job").click()
    told(page, "No job was retried. Skipped 1 job: past their expiry", "warn")
    button(page, "Retry all").click()
    page.get_by_label("Also retry expired jobs").check()
    button(page, "Retry 1 job").click()
    told(page, "Retried 1 job.")
    assert api.state(expired) == "ready"
    visit(page, "jobs?state=delayed")
    button(page, "Retry all matching").click()
    expect(page.get_by_role("dialog")).to_contain_text("run early")
