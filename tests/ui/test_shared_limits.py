"""Shared limits on the pages of queues."""

import pytest
from playwright.sync_api import expect

from tests.ui.pages import button, card, fill, told

pytestmark = pytest.mark.engines("sqlite")


def test_a_queue_joins_a_limit_whose_use_is_shown_and_which_can_be_raised(api, page, sign_in):
    api.put("/v1/limits/vendor", {"rate_limit": {"units": 10, "per_seconds": 3600}})
    api.enqueue(cost=7)
    sign_in(api, "queues/default")
    button(page, "Change").click()
    fill(page, {"Shared limits, with commas": "vendor"})
    button(page, "Save").click()
    told(page, "Saved the settings")
    api.reserve_one()
    button(page, "Edit limit").click()
    fill(page, {"Rate: units": "20"})
    button(page, "Save").click()
    expect(card(page, "Shared limits")).to_contain_text("7 of 20")
