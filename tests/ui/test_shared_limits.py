"""Shared limits on the pages of queues."""

import pytest
from playwright.sync_api import expect

from tests.ui.pages import button, card, fill, told

pytestmark = pytest.mark.engines("sqlite")


def test_a_limit_is_made_joined_by_a_queue_shown_in_use_and_raised(api, page, sign_in):
    api.put("/v1/limits/taken", {"concurrency": 1})
    api.enqueue(cost=7)
    sign_in(api, "queues")
    button(page, "New shared limit").click()
    fill(page, {"Name": "taken", "Rate: units": "10", "Rate: per seconds": "3600"})
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("A limit already has that name.")
    fill(page, {"Name": "vendor"})
    button(page, "Save").click()
    expect(card(page, "Shared limits")).to_contain_text("0 of 10")
    page.get_by_role("link", name="default", exact=True).first.click()
    button(card(page, "Settings"), "Change").click()
    fill(page, {"Shared limits, with commas": "vendor"})
    button(page, "Save").click()
    told(page, "Saved the settings")
    api.reserve_one()
    button(page, "Edit limit").click()
    fill(page, {"Rate: units": "20"})
    button(page, "Save").click()
    expect(card(page, "Shared limits")).to_contain_text("7 of 20")
