"""A form that was left open undoes nothing that someone else did meanwhile."""

import pytest

from tests.ui.pages import LEAP_DAY, button, card, fill, refused, told

pytestmark = pytest.mark.engines("sqlite")


def test_a_schedules_form_keeps_their_change_to_the_job_and_makes_no_deleted_one_again(api, page, sign_in):
    api.put("/v1/schedules/s", LEAP_DAY)
    sign_in(api, "schedules")
    button(page, "Edit").click()
    fill(page, {"Queue": "mine"})
    api.patch("/v1/schedules/s", {"missed": "all", "job": {"type": "t", "payload": 7}})
    refused(page, "Someone else changed this")
    button(page, "Save").click()
    told(page, "Saved s.")
    saved = api.get("/v1/schedules/s")
    assert (saved["missed"], saved["job"]["payload"], saved["job"]["queue"]) == ("all", 7, "mine")
    button(page, "Edit").click()
    fill(page, {"Cron": "@yearly"})
    api.delete("/v1/schedules/s")
    refused(page, "Someone else deleted this")
    assert api.get("/v1/schedules")["schedules"] == []


def test_a_hidden_payload_is_needed_only_to_change_the_job(api, page, sign_in):
    api.put("/v1/types/t", {"sensitive": True})
    api.put("/v1/schedules/s", LEAP_DAY | {"job": {"type": "t", "payload": 7}})
    sign_in(api, "schedules")
    button(page, "Edit").click()
    fill(page, {"Cron": "@yearly", "Queue": "other"})
    refused(page, "Enter the payload again")
    fill(page, {"Queue": ""})
    button(page, "Save").click()
    told(page, "Saved s.")
    api.post("/v1/schedules/s/run")
    assert api.reserve_one()["payload"] == 7


def test_a_queues_form_keeps_their_half_of_a_rate_and_makes_no_deleted_one_again(api, page, sign_in):
    api.configure("q", rate_limit={"jobs": 10, "per_seconds": 60})
    sign_in(api, "queues/q")
    button(page, "Change").click()
    fill(page, {"Rate limit: jobs": "20"})
    api.configure("q", rate_limit={"jobs": 10, "per_seconds": 3600})
    refused(page, "Someone else changed this")
    button(page, "Save").click()
    told(page, "Saved the settings of q.")
    assert api.get("/v1/queues/q")["rate_limit"] == {"jobs": 20, "per_seconds": 3600}
    button(page, "Change").click()
    fill(page, {"Concurrency": "2"})
    api.delete("/v1/queues/q")
    refused(page, "Someone else deleted this")
    api.refused("not_found", "GET", "/v1/queues/q")


def test_a_versions_form_erases_no_schema(api, page, sign_in):
    api.put("/v1/types/t/versions/1", {})
    sign_in(api, "types/t")
    button(card(page, "Version 1"), "Change").click()
    page.get_by_label("Status").select_option("draining")
    api.patch("/v1/types/t/versions/1", {"schema": {"type": "object"}})
    refused(page, "Someone else changed this")
    button(page, "Save").click()
    told(page, "Saved version 1")
    button(page, "New version").click()
    api.put("/v1/types/t/versions/2", {"schema": {"type": "object"}})
    refused(page, "Version 2 is already registered")
    assert [one["schema"] for one in api.get("/v1/types/t")["versions"]] == [{"type": "object"}] * 2


def test_half_of_a_rate_does_not_bring_back_one_that_was_removed(api, page, sign_in):
    api.configure("q", rate_limit={"jobs": 10, "per_seconds": 60})
    sign_in(api, "queues/q")
    button(page, "Change").click()
    fill(page, {"Rate limit: jobs": "20"})
    api.configure("q", rate_limit=None)
    refused(page, "Someone else changed this")
    refused(page, "Someone else removed the rate")
    assert api.get("/v1/queues/q")["rate_limit"] is None


def test_a_types_form_keeps_their_change_and_makes_no_deleted_one_again(api, page, sign_in):
    api.put("/v1/types/t", {})
    sign_in(api, "types/t")
    button(page, "Edit").click()
    fill(page, {"Title": "Mine"})
    api.patch("/v1/types/t", {"sensitive": True})
    refused(page, "Someone else changed this")
    api.put("/v1/types/t/versions/1", {})  # which is no change to the type's own settings
    button(page, "Save").click()
    told(page, "Saved t.")
    assert api.get("/v1/types/t").items() >= {"title": "Mine", "sensitive": True}.items()
    button(page, "Edit").click()
    fill(page, {"Title": "Again"})
    api.delete("/v1/types/t")
    refused(page, "Someone else deleted this")
    api.refused("not_found", "GET", "/v1/types/t")


def test_the_form_of_quotas_shows_a_conflict(api, page, sign_in):
    sign_in(api, "queues")
    button(page, "Change").click()
    fill(page, {"Queues": "5"})
    api.patch(f"/v1/tenants/{api.tenant}", {"max_waiting": 9})
    refused(page, "Someone else changed this")
    button(page, "Save").click()
    told(page, "Saved the quotas")
    assert api.get(f"/v1/tenants/{api.tenant}").items() >= {"max_queues": 5, "max_waiting": 9}.items()
