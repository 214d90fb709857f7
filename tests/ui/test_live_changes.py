"""Jobs change behind the page. It then tells what happened, keeps one's choices, and offers only what can be done."""

import pytest
from playwright.sync_api import expect

from tests.support.workflows import submit
from tests.ui.pages import button, card, refresh, row, told, visit

pytestmark = pytest.mark.engines("sqlite")


@pytest.mark.parametrize("counted", [3, 1], ids=["behind the dialog", "behind the ticks"])
def test_a_cancel_that_missed_some_ticked_jobs_is_not_green_and_lists_them(api, page, sign_in, counted):
    api.enqueue_many(3)
    sign_in(api, "jobs?state=ready")
    page.get_by_label("Select all on this page").check()
    if counted == 1:
        expect(page.locator(".live")).to_have_text("Held while selecting")
        api.reserve(max_jobs=2)
    button(page, "Cancel selected").click()
    confirm = button(page, "Cancel 3 jobs" if counted == 3 else "Cancel 1 job")
    expect(confirm).to_be_enabled()
    if counted == 3:
        api.reserve(max_jobs=2)
    else:
        expect(page.get_by_role("dialog")).to_contain_text("2 chosen jobs will be left alone")
    confirm.click()
    told(page, "Cancelled 1 job. Left 2 jobs alone", "warn")
    button(page, "List the jobs").click()
    page.get_by_role("link", name="See 3 jobs").click()
    expect(row(page, "reserved")).to_have_count(2)


def test_ticks_outlast_a_look_at_a_job_whose_cancel_asks_and_keeps_its_own_place(api, page, sign_in):
    job_id = api.enqueue(delay_seconds=3600)
    sign_in(api, "jobs")
    page.get_by_label(f"Select {job_id}").check()
    row(page, job_id).get_by_role("link").first.click()
    places = {}
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 720})
        places[width] = [button(page, name).bounding_box() for name in ("Run now", "Cancel")]
    api.post(f"/v1/jobs/{job_id}/retry")
    api.reserve_one()
    expect(button(page, "Force cancel")).to_be_visible()  # ticks hold back only their own search
    for width, (run_now, cancel) in places.items():
        page.set_viewport_size({"width": width, "height": 720})
        page.mouse.click(run_now["x"] + run_now["width"] / 2, run_now["y"] + run_now["height"] / 2)
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert button(page, "Cancel").bounding_box()["x"] == cancel["x"]
    button(page, "Cancel").click()
    expect(button(page, "Cancel it")).to_be_visible()
    assert not api.job(job_id)["cancel_requested"]
    page.go_back()
    expect(page.get_by_label(f"Select {job_id}")).to_be_checked()
    visit(page, "jobs?queue=default")
    expect(page.get_by_label(f"Select {job_id}")).not_to_be_checked()


def test_a_graph_shows_a_running_steps_failure_what_ran_despite_a_cancel_and_whole_names(api, page, sign_in):
    europe, asia = (f"send_the_monthly_invoices_to_customers_in_{place}" for place in ("europe", "asia"))
    steps = {europe: {"jobs": [{"type": "t"}] * 2}, asia: {"jobs": [{"type": "t", "queue": "asia"}]}}
    flow = api.post("/v1/workflows", {"steps": steps})["id"]
    api.settle("fail", api.reserve_one(), permanent=True)
    running = api.reserve_one("asia")
    sign_in(api, f"workflows/{flow}")
    nodes = card(page, "Graph").locator("a.step")
    expect(nodes.filter(has_text=europe).locator(".badge")).to_have_text(["running", "1 failed"])
    cut = (
        "node => [node, node.firstChild].some((e) => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight)"
    )
    assert not any(node.evaluate(cut) for node in nodes.all())
    api.post(f"/v1/workflows/{flow}/cancel")
    api.settle("ack", running)
    refresh(page)
    expect(nodes.filter(has_text=asia).locator(".badge")).to_have_text(["ran"])
    expect(nodes.filter(has_text=europe).locator(".badge")).to_have_text(["partly ran", "1 failed"])
    visit(page, f"jobs/{api.get('/v1/jobs', state='failed')['jobs'][0]['id']}")
    expect(page.locator(".notice")).to_contain_text("its workflow was cancelled")
    expect(button(page, "Retry")).to_have_count(0)


def test_a_retry_that_would_be_refused_is_not_offered_and_skipped_jobs_are_listed(api, page, sign_in):
    retired = api.enqueue("old")
    api.post(f"/v1/jobs/{retired}/cancel")
    api.put("/v1/types/old/versions/1", {"status": "retired"})
    flow = submit(api, ship={}, bill={"after": ["ship"]}, refund={"after": ["ship"], "when": "failed"})
    flow.fail("ship")
    flow.reaches(refund="running", bill="skipped")
    ship, bill = (api.get("/v1/jobs", workflow=flow.id, step=step)["jobs"][0]["id"] for step in ("ship", "bill"))
    api.wait_for(bill, "cancelled")
    sign_in(api)
    for job_id, cause in {retired: "is retired", ship: "started the step refund", bill: "was skipped"}.items():
        visit(page, f"jobs/{job_id}")
        expect(page.locator(".notice")).to_contain_text(cause)
        expect(button(page, "Retry")).to_have_count(0)
        assert api.send("POST", f"/v1/jobs/{job_id}/retry").is_client_error
    visit(page, "jobs?state=failed")
    button(page, "Retry all matching").click()
    button(page, "Retry 1 job").click()
    told(page, "Skipped 1 job: a later step", "warn")
    button(page, "List the jobs").click()
    page.get_by_role("link", name="See 1 job").click()
    expect(page).to_have_url(f"{api.url}/ui/?tenant={api.tenant}#/jobs?ids={ship}")
