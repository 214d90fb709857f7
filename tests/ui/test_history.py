"""A job's timeline, and correcting its payload."""

import pytest
from playwright.sync_api import expect

from tests.client.support import enqueue_text
from tests.ui.pages import button, card, refresh

pytestmark = pytest.mark.engines("sqlite")
MARKUP = '<img src=x onerror="throw 1"> & <b>bold</b>'


def test_the_timeline_follows_a_job_through_a_failure_a_corrected_retry_and_a_flood(api, page, sign_in):
    job_id = enqueue_text(api, '{"id":9007199254740993,"to":"nobody"}')
    job = api.reserve_one(worker_id="w1")
    api.settle("extend", job, log=[{"n": 1, "level": "warning", "message": MARKUP}])
    sign_in(api, f"jobs/{job_id}")
    history = card(page, "History")
    first, second = (history.locator(".timeline > li").filter(has_text=worker) for worker in ("w1", "w2"))
    expect(first).to_contain_text("running")
    expect(first.locator(".log .text")).to_have_text([MARKUP])

    error = {"code": "no_address", "message": "Nobody is there", "trace": "line 7"}
    api.settle("fail", job, error=error, permanent=True, log=[{"n": 2, "message": "giving up"}])
    expect(first.locator(".log .text")).to_have_text([MARKUP, "giving up"])
    for text in ("Attempt 1", "failed", "no_address", "Nobody is there", "line 7", "for "):
        expect(first).to_contain_text(text)

    refresh(page)
    button(page, "Edit and retry").click()
    dialog = page.get_by_role("dialog")
    typed = dialog.get_by_role("textbox").input_value()
    for wrong, complaint in {"{": "not valid JSON", "null": "Give a payload"}.items():
        dialog.get_by_role("textbox").fill(wrong)
        button(dialog, "Retry").click()
        expect(dialog.get_by_role("alert")).to_contain_text(complaint)
    dialog.get_by_role("textbox").fill(typed.replace("nobody", "ann"))
    button(dialog, "Retry").click()
    expect(history).to_contain_text("with a changed payload")
    job = api.reserve_one(worker_id="w2")
    assert job["payload"] == {"id": 9007199254740993, "to": "ann"}

    for start in (1, 501, 1001):
        api.settle("extend", job, log=[{"n": n, "message": f"row {n}"} for n in range(start, start + 500)])
        refresh(page)
    expect(history).to_contain_text("502 entries were dropped")
    expect(second.locator(".log .text").last).to_have_text("row 1500")
    expect(history.locator(".log .text")).to_have_count(1000)


def test_a_key_that_only_observes_sees_the_attempts_without_their_text(api, page, sign_in):
    job_id = api.enqueue()
    error = {"code": "broke", "message": "secret"}
    api.settle("fail", api.reserve_one(), error=error, permanent=True, log=[{"n": 1, "message": "secret"}])
    sign_in(api.with_key("observe"), f"jobs/{job_id}")
    expect(card(page, "History").locator(".log .text")).to_have_text(["hidden"])
    expect(card(page, "History")).to_contain_text("broke")
    expect(button(page, "Edit and retry")).to_have_count(0)
