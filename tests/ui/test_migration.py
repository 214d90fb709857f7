"""The dialog that migrates jobs."""

import pytest
from playwright.sync_api import expect

from tests.ui.pages import button, fill, told

pytestmark = pytest.mark.engines("sqlite")
PATCH = "JSON Patch for each payload"


def test_a_dry_run_shows_what_would_become_of_the_jobs(api, page, sign_in):
    api.post("/v1/jobs/raw", '{"to": 1.10}', type="t")
    sign_in(api, "types/t")
    button(page, "Migrate jobs").click()
    fill(page, {PATCH: '[{"op": "move", "from": "/too", "path": "/recipient"}]'})
    button(page, "Dry run").click()
    expect(page.get_by_text("1 job would be skipped")).to_contain_text("/too")
    expect(button(page, "Migrate 1 job")).to_be_disabled()
    fill(page, {"To type": "tt", PATCH: '[{"op": "move", "from": "/to", "path": "/recipient"}]'})
    button(page, "Dry run").click()
    expect(page.get_by_text("is not a registered type")).to_be_visible()
    expect(page.locator("dialog")).to_contain_text('"recipient": 1.10')
    expect(button(page, "Migrate 1 job")).to_be_enabled()


def test_confirming_again_after_a_lost_reply_patches_no_job_twice(api, page, sign_in):
    def lose_reply(route):
        route.fetch()
        route.fulfill(status=200, body="cut short")

    job_id = api.enqueue(payload=["h", "a", "b"])
    sign_in(api, "types/t")
    button(page, "Migrate jobs").click()
    fill(page, {"To version": "1", PATCH: '[{"op": "remove", "path": "/0"}]'})
    button(page, "Dry run").click()
    expect(button(page, "Migrate 1 job")).to_be_enabled()
    page.route("**/v1/jobs/migrate", lose_reply, times=1)
    button(page, "Migrate 1 job").click()
    expect(page.locator("dialog").get_by_role("alert")).to_be_visible()
    button(page, "Dry run").click()
    button(page, "Migrate 1 job").click()
    told(page, "Migrated 1 job.")
    assert api.job(job_id)["payload"] == ["a", "b"]


def test_a_job_that_is_skipped_again_after_an_interruption_is_counted_once(api, page, sign_in):
    def lose_the_second_page(route):
        route.abort() if route.request.post_data_json.get("cursor") else route.continue_()

    api.enqueue_many([{"payload": []}] + [{"payload": ["a"]}] * 500)
    sign_in(api, "types/t")
    button(page, "Migrate jobs").click()
    fill(page, {PATCH: '[{"op": "remove", "path": "/0"}]'})
    page.route("**/v1/jobs/migrate", lose_the_second_page)
    button(page, "Dry run").click()
    button(page, "Migrate 501 jobs").click()
    expect(page.get_by_role("alert")).to_contain_text("may or may not")
    button(page, "Dry run").click()
    button(page, "Migrate 2 jobs").click()
    told(page, "Skipped 1 job:", "warn")
