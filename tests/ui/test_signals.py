"""A durable job in the dashboard."""

import pytest
from playwright.sync_api import expect

from tests.ui.pages import button

pytestmark = pytest.mark.engines("sqlite")


def test_a_waiting_job_is_found_shows_what_it_saved_and_is_signalled(api, page, sign_in):
    job_id, _ = api.enqueue_many([{"type": "refund"}, {"type": "other", "delay_seconds": 3600}])
    saved = {"<b>draft</b>": {"id": 9007199254740993}}
    api.settle("release", api.reserve_one(), checkpoints=saved, until_signal="approval", delay_seconds=3600)
    sign_in(api, "jobs")
    page.get_by_label("Waiting for").fill("approval")
    button(page, "Search").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="refund").click()
    expect(page.get_by_text("It waits for the signal approval until")).to_be_visible()
    timeline = page.locator(".timeline")
    expect(timeline).to_contain_text('Saved the checkpoint <b>draft</b>: {"id": 9007199254740993}')
    expect(timeline).to_contain_text("to wait for approval")

    button(page, "Send signal").click()
    page.get_by_label("Value").fill('{"by": 9007199254740993}')
    page.get_by_role("button", name="Send", exact=True).click()
    expect(timeline).to_contain_text("Got the signal approval")
    job = api.reserve_one()
    assert job["signals"] == {"approval": {"by": 9007199254740993}}

    api.settle("fail", job, permanent=True)
    button(page, "Start over").click()
    button(page.get_by_role("dialog"), "Start over").click()
    expect(timeline).to_contain_text("from the start")
    expect(timeline).not_to_contain_text("Saved the checkpoint")
    assert api.job(job_id)["saved_bytes"] == 0
