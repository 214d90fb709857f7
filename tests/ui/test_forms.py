"""A form saves what was typed and no more, and points out what its user may not have meant."""

import boto3
import pytest
from playwright.sync_api import expect

from tests.ui.pages import button, card, fail, fill, refused, told, visit

pytestmark = pytest.mark.engines("sqlite")


def test_the_wheel_scrolls_a_dialog_and_changes_no_number(api, page, sign_in):
    api.configure()
    page.set_viewport_size({"width": 1280, "height": 600})
    sign_in(api, "queues/default")
    button(page, "Change").click()
    page.get_by_label("Lease in seconds").click()
    fill(page, {"Lease in seconds": "10"})
    expect(page.get_by_text("More below")).to_be_visible()
    for _ in range(4):
        page.mouse.wheel(0, 1000)
    expect(page.get_by_text("More below")).to_be_hidden()
    button(page, "Save").click()
    told(page, "Saved the settings")
    assert api.get("/v1/queues/default")["lease_seconds"] == 10


def test_a_new_queue_is_pointed_out_before_jobs_go_there(api, page, sign_in):
    [job_id] = fail(api, 1)
    sign_in(api, "failed")
    button(page, "Retry all").click()
    for name in ("defualt", "spare"):  # an acknowledgement holds for one name only
        fill(page, {"To queue": name})
        expect(page.get_by_text("No queue has this name yet")).to_be_visible()
        button(page, "Retry 1 job").click()
        expect(page.get_by_role("alert")).to_contain_text(f"There is no queue named {name}.")
        expect(button(page, "Retry 1 job")).to_be_disabled()
        assert api.state(job_id) == "failed"
        page.get_by_label("Go ahead anyway").check()
    button(page, "Retry 1 job").click()
    told(page, "Retried 1 job.")
    assert api.job(job_id)["queue"] == "spare"


def test_a_group_is_tried_from_the_screen_and_its_last_limit_goes_only_after_a_warning(api, page, sign_in):
    api.configure(group_concurrency=1, group_ready=5)
    sign_in(api, "queues/default")
    button(page, "Enqueue a job").click()
    fill(page, {"Type": "t", "Group": "0", "Priority": "7"})
    button(page, "Enqueue").click()
    told(page, "Enqueued in default.")
    [job] = api.get("/v1/jobs")["jobs"]
    assert (job["group"], job["priority"]) == ("0", 7)

    visit(page, "queues/default")
    button(page, "Change").click()
    fill(page, {"Group concurrency": ""})
    api.configure(group_ready=None)
    refused(page, "Someone else changed this")
    refused(page, "will refuse every new job that has a group")
    assert api.get("/v1/queues/default")["group_concurrency"] == 1
    page.get_by_label("Go ahead anyway").check()
    button(page, "Save").click()
    told(page, "Saved the settings")
    assert api.get("/v1/queues/default")["group_concurrency"] is None


def test_an_error_names_its_cause_and_its_field_as_the_screen_does(api, page, sign_in):
    [purged] = fail(api, 1)
    api.post("/v1/jobs/purge", {"all": True, "reason": "Test"})
    sign_in(api, "schedules")
    button(page, "New schedule").click()
    fill(page, {"Name": "a/b", "Cron": "@yearly", "Type": "no spaces"})
    refused(page, "cannot contain a slash")
    fill(page, {"Name": "a"})
    refused(page, "Type: type ")
    expect(page.get_by_role("alert")).not_to_contain_text("/job")
    causes = {
        f"jobs/{purged}": "it has been purged, or deleted after",
        "jobs/count": "There is no job 'count'",
        "queues/default%2Fstats": "cannot contain a slash",
        "queues/default/x": "“default/x”",
    }
    for place, cause in causes.items():
        page.evaluate("place => (location.hash = `#/${place}`)", place)
        expect(page.locator(".empty")).to_contain_text(cause)
    assert "cannot contain a slash" in api.send("GET", "/v1/queues/a%2Fb").json()["detail"]
    page.goto(f"{api.url}/docs/")
    expect(page).to_have_url(f"{api.url}/docs")


def test_a_tenant_is_made_and_its_sqs_key_works_with_what_the_screen_shows(gateway, api, page, sign_in):
    sign_in(api)
    (other := gateway.api()).enqueue()
    visit(page, "queues")
    expect(page.get_by_role("option", name=other.tenant, exact=True)).to_have_count(1)
    page.get_by_role("combobox").select_option(label="New tenant…")
    fill(page, {"Name": f"{api.tenant}-new"})
    button(page, "Open it").click()
    expect(page.get_by_role("combobox")).to_have_value(f"{api.tenant}-new")
    visit(page, "keys")
    button(page, "New key").click()
    fill(page, {"Name": "shop"})
    page.get_by_label("produce").check()
    page.get_by_label("credentials for SQS").check()
    button(page, "Make the key").click()
    labels = ("region", "endpoint", "access key id", "secret access key")
    region, endpoint, public, secret = (page.get_by_label(f"SQS {label}").input_value() for label in labels)
    sqs = boto3.client("sqs", region, endpoint_url=endpoint, aws_access_key_id=public, aws_secret_access_key=secret)
    sqs.create_queue(QueueName="mail")
    assert api.get(f"/v1/tenants/{api.tenant}-new")["usage"]["queues"] == 1


def test_a_tenants_admin_sees_its_quotas_and_cannot_change_them(api, page, sign_in):
    api.patch(f"/v1/tenants/{api.tenant}", {"max_queues": 5})
    sign_in(api.with_key("admin"), "queues")
    expect(card(page, "The tenant's quotas")).to_contain_text("0 of 5")
    expect(button(page, "Change")).to_have_count(0)
