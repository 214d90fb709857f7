"""Retrying a workflow whose failure has been handled, from the browser."""

import pytest
from playwright.sync_api import expect

from tests.support.workflows import submit
from tests.ui.pages import button, told, visit


@pytest.mark.engines("sqlite")
def test_the_steps_that_have_run_are_named_before_a_handled_failure_is_resumed(api, page, sign_in):
    handler = {"after": ["ship"], "when": "failed"}
    flow = submit(api, ship={}, slow={}, refund=handler, restock=handler | {"after": ["ship", "slow"]})
    flow.fail("ship")
    flow.succeed("refund")
    flow.reaches(refund="succeeded")
    sign_in(api)
    visit(page, f"workflows/{flow.id}")
    button(page, "Retry").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("The step refund has run, because ship failed.")
    button(page, "Retry its jobs").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has started the step refund")

    flow.succeed("slow")
    flow.reaches(restock="running")
    page.get_by_label("Retry it regardless").check()
    button(page, "Retry its jobs").click()
    expect(dialog.get_by_role("alert")).to_contain_text("The step restock has started meanwhile.")
    assert flow.states()["ship"] == "failed"

    button(page, "Close").click()
    expect(page.locator("a.step", has_text="restock")).to_contain_text("running")
    button(page, "Retry").click()
    expect(dialog).to_contain_text("The step restock has started, because ship failed.")
    page.get_by_label("Retry it regardless").check()
    button(page, "Retry its jobs").click()
    told(page, "Retried 1 job.")
