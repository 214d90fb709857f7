"""A queue's page lists its groups, and pauses one or gives it limits."""

import pytest
from playwright.sync_api import expect

from tests.ui.pages import button, fill, told

pytestmark = pytest.mark.engines("sqlite")
NAME = "<b>acme</b>/東京"


def test_a_group_is_paused_and_upgraded_from_its_queues_page(api, page, sign_in):
    api.configure(group_running=1)
    api.enqueue_many([{"group": NAME}] * 3)
    sign_in(api, "queues/default")
    row = page.get_by_role("row").filter(has_text=NAME)
    expect(row).to_contain_text("Its running jobs")
    button(row, "Pause").click()
    told(page, "Paused the group")
    assert api.reserve() == []
    button(row, "Limits").click()
    fill(page, {"Running at once": "20"})
    button(page, "Save").click()
    expect(row).to_contain_text("20 running")
    api.configure(group_running=None)  # the group's own pause still holds its jobs
    page.reload()
    button(row, "Resume").click()
    told(page, "Resumed the group")
    assert len(api.reserve(max_jobs=9)) == 3

    api.configure(group_running=1)
    page.reload()
    button(page, "Find a group").click()
    fill(page, {"Name of the group": "newcomer"})
    button(page, "Find").click()
    expect(page.get_by_role("row").filter(has_text="newcomer")).to_be_visible()
