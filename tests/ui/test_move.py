"""Sending a dead letter back from the dashboard."""

import pytest

from tests.support.processes import eventually
from tests.ui.pages import button

pytestmark = pytest.mark.engines("sqlite")


def test_a_dead_letter_is_sent_back_from_its_page(api, page, sign_in):
    api.configure(dead_letter_queue="dead")
    job_id = api.enqueue()
    api.settle("fail", api.reserve_one(), permanent=True)
    sign_in(api, f"jobs/{job_id}")
    button(page, "Move back").click()
    button(page, "Move 1 job").click()
    eventually(lambda: api.job(job_id)["queue"] == "default")
