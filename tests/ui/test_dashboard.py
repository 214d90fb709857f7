import os
import re
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.processes import Server, program
from tests.ui.pages import SECTIONS, button, card, fail, refresh, visit

pytestmark = pytest.mark.engines("sqlite")  # the dashboard sees only the API


def test_a_failed_job_is_found_from_the_overview_retried_and_seen_to_succeed(api, page, sign_in):
    fail(api, [{"type": "email.send", "payload": {"to": "a@example.com"}}], {"code": "smtp_timeout", "message": "Slow"})
    sign_in(api)
    expect(card(page, "Diagnostics")).to_contain_text("default has 1 failed job")
    for name in ("See why", "smtp_timeout", "email.send"):
        page.get_by_role("link", name=name).click()
        expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(card(page, "Payload")).to_contain_text('"to": "a@example.com"')
    expect(card(page, "History")).to_contain_text("Slow")

    button(page, "Retry").click()
    api.settle("ack", api.reserve_one(wait_seconds=30), result="sent")
    refresh(page)
    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(card(page, "Result")).to_contain_text('"sent"')


def test_a_purge_needs_a_reason_and_spares_jobs_that_were_not_counted(api, page, sign_in):
    fail(api, 2, {"code": "other"})
    fail(api, 600, {"code": "bad_address"})  # more than one call takes
    sign_in(api, "failed")
    button(page.get_by_role("row").filter(has_text="bad_address"), "Purge").click()
    button(page, "Purge 600 jobs").click()
    expect(page.locator("input[name=reason]:invalid")).to_be_focused()
    fail(api, 1, {"code": "bad_address"})
    assert api.counts() == {"failed": 603}

    page.get_by_label("Reason").fill("Test data")
    button(page, "Purge 600 jobs").click()
    expect(page.get_by_text("Purged 600 jobs.")).to_be_visible()
    assert api.counts() == {"failed": 3}
    visit(page, "events")
    expect(page.get_by_role("row").filter(has_text="jobs.purged").first).to_contain_text("Test data")


def test_a_selection_or_everything_that_a_search_shows_is_retried_and_no_more(api, page, sign_in):
    number, text, _, chosen = fail(api, [{"metadata": {"batch": batch}} for batch in (7, "7", 8, 9)])
    sign_in(api, "jobs?state=failed")
    page.get_by_label(f"Select {chosen}").check()
    button(page, "Retry selected").click()
    button(page, "Retry 1 job").click()
    expect(page.locator("tbody tr")).to_have_count(3)

    page.get_by_label("Metadata").fill("batch=7")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.reload()  # the address holds the search
    button(page, "Retry all matching").click()
    button(page, "Retry 2 jobs").click()
    expect(page.get_by_text("No jobs match")).to_be_visible()
    assert {job["id"] for job in api.reserve(max_jobs=10)} == {number, text, chosen}


@pytest.mark.parametrize(
    ("scope", "offered"),
    [("observe", set()), ("operate", {"Retry", "Edit and retry", "Retry all", "Retry all matching", "Pause"})],
)
def test_a_key_is_shown_and_offered_only_what_it_may_have(api, page, sign_in, scope, offered):
    [job_id] = fail(api, [{"payload": "private payload"}], "private error")
    api.put("/v1/schedules/nightly", {"cron": "0 3 29 2 *", "job": {"type": "t", "payload": "private payload"}})
    sign_in(api.with_key(scope))
    buttons, text = set(), ""
    for place in (*SECTIONS, "queues/default", "jobs?state=failed", "types/t", f"jobs/{job_id}"):
        visit(page, place)
        buttons |= set(page.locator("main button").all_inner_texts())
        text += page.content()
    assert buttons - {"Copy", "As stored", "Search"} == offered
    assert ["private payload" in text, "private error" in text] == [scope == "operate"] * 2
    expect(page.get_by_text("The payload is hidden")).to_have_count(int(scope == "observe"))


def test_a_wrong_weak_or_revoked_key_leads_back_to_the_sign_in(api, page, sign_in):
    page.goto(f"{api.url}/ui")
    for key, why in (("wrong", "not known"), (api.with_key("produce").key, "needs observe")):
        page.get_by_label("Key").fill(key)
        button(page, "Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text(why)
    sign_in(api.with_key("observe"))
    button(page, "Shortcuts").click()
    for key in api.get("/v1/keys")["keys"]:
        api.delete(f"/v1/keys/{key['id']}")
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0


def test_users_text_stays_text_and_only_web_links_are_followed(api, page, sign_in):
    markup = "<img src=x onerror=alert(1)><b id=planted>"
    api.put("/v1/types/t", {"title": f"title{markup}", "link": "javascript:alert(1)"})
    api.put("/v1/producers/site", {"link": "https://example.com/runbook"})
    api.put("/v1/producers/other", {"link": "data:text/html,x"})
    error = {part: part + markup for part in ("code", "message", "trace")}
    [job_id] = fail(api, [{"payload": f"payload{markup}", "metadata": {"tags": [f"tag{markup}"]}}], error)
    api.reserve(worker_id=f"worker{markup}")
    steps = {"only": {"jobs": [{"type": "t"}]}}
    workflow = api.post("/v1/workflows", {"name": f"name{markup}", "metadata": {"a": f"note{markup}"}, "steps": steps})
    api.with_key("observe", name=f"key{markup}")
    sign_in(api)
    expect(card(page, "Flow").locator("a[target]")).to_have_attribute("href", "https://example.com/runbook")
    shown = {
        "": ["worker"],
        "failed": ["code", "message"],
        "jobs": ["code", "message", "tag"],
        "workers": ["worker"],
        "workflows": ["name"],
        f"workflows/{workflow['id']}": ["name", "note"],
        "keys": ["key"],
        "types": ["title"],
        "types/t": ["title"],
        "events": ["title", "code"],
        f"jobs/{job_id}": ["title", "payload", "tag", *error],
    }
    for place, parts in shown.items():
        visit(page, place)
        for part in parts:
            expect(page.locator("main")).to_contain_text(part + markup)
        expect(page.locator("main img, #planted, a[href^=javascript], a[href^=data]")).to_have_count(0)
    assert "default-src 'none'" in api.send("GET", "/ui/").headers["content-security-policy"]


def test_a_test_job_keeps_its_digits_on_the_way_in_and_out(api, page, sign_in):
    payload = r'{"zz":9007199254740993,"2":[1.0,-0.0,18446744073709551617,1E5],"a":[],"b":{},"payload":"\u0000 \",:}"}'
    sign_in(api)
    button(page, "Enqueue a job").click()
    page.get_by_label("Type", exact=True).fill("t")
    page.get_by_label("Payload").fill('1, "queue": "other"')
    button(page, "Enqueue").click()
    expect(page.get_by_role("alert")).to_contain_text("The payload is not valid JSON")
    page.get_by_label("Payload").fill(payload)
    button(page, "Check only").click()
    expect(page.get_by_text("would take this job")).to_be_visible()
    assert api.get("/v1/jobs")["jobs"] == []

    button(page, "Enqueue").click()
    block = card(page, "Payload").locator("pre")
    assert re.sub(r'\n *|(?<=":) ', "", block.text_content()) == payload
    button(page, "As stored").click()
    assert block.text_content() == payload
    assert payload in api.send("POST", "/v1/reserve", {"queues": ["default"]}).text


def test_the_keyboard_reaches_a_job_and_a_refresh_keeps_ones_place(api, page, sign_in):
    first, _ = api.enqueue_many(2)
    sign_in(api)
    page.keyboard.type("gj")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.keyboard.type("/half-typed")
    api.enqueue()
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_label("Queue", exact=True)).to_be_focused()
    expect(page.get_by_label("Queue", exact=True)).to_have_value("half-typed")

    page.locator("main").focus()
    page.keyboard.type("jjj")
    api.enqueue()
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(4)
    page.keyboard.type("x")
    expect(page.get_by_label(f"Select {first}")).to_be_checked()
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"#/jobs/{first}$"))


def test_a_paused_queue_is_resumed_from_its_diagnostic(api, page, sign_in):
    api.enqueue()
    api.post("/v1/queues/default/pause")
    sign_in(api, "queues/default")
    button(card(page, "Diagnostics"), "Resume").click()
    api.reserve_one(wait_seconds=30)


def test_empty_views_say_so(api, page, sign_in):
    sign_in(api)
    for place in (*SECTIONS, "keys"):
        visit(page, place)
        expect(page.locator(".empty strong")).to_contain_text("No ")


def test_the_dashboard_works_under_a_proxys_path_prefix(api, page, sign_in):
    class Nginx(Server):
        def command(self):
            folders = "".join(
                f"{n}_temp_path {self.folder};" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            )
            site = f"listen 127.0.0.1:{self.port}; location /ops/queue/ {{ proxy_pass {api.url}/; }}"
            (self.folder / "nginx.conf").write_text(
                f"daemon off; master_process off; pid {self.folder}/pid; events {{}} "
                f"http {{ access_log off; {folders} server {{ {site} }} }}"
            )
            return [program("nginx"), "-e", "stderr", "-c", str(self.folder / "nginx.conf")]

    api.enqueue()
    with Nginx() as proxy:
        url = f"http://127.0.0.1:{proxy.port}/ops/queue"
        page.goto(f"{url}/ui")
        expect(page).to_have_url(f"{url}/ui/")
        sign_in(api, "queues", url)
        button(page, "Pause").click()
        expect(button(page, "Resume")).to_be_visible()


def test_the_demo_has_problems_to_mend_fits_a_phone_and_leaves_nothing_behind(page, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "JOBGATE_DATABASE_URL": f"sqlite:///{tmp_path}/real.db"}
    command = [sys.executable, "-m", "jobgate", "demo", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = demo.stdout.readline().split()[-1]
            page.set_viewport_size({"width": 360, "height": 720})
            page.goto(url)
            mistakes = ("missing_worker", "unreadable_jobs", "queue_without_producer", "queue_paused", "failed_jobs")
            for code in ("jobs_failing", "queue_behind", "dead_letters", "enqueues_refused"):
                expect(page.get_by_title(code, exact=True).first).to_be_visible()
            page.locator(".diagnostics summary").click()
            for code in mistakes:
                expect(page.get_by_title(code, exact=True).first).to_be_visible()
            for place in (*SECTIONS, "queues/search", "types/search.index", "failed?queue=payments"):
                visit(page, place)
                assert page.evaluate("document.documentElement.scrollWidth") <= 360, place
            button(page, "Retry all").click()
            button(page, "Retry 23 jobs").click()
            expect(page.get_by_text("No failed jobs match")).to_be_visible()
        finally:
            demo.terminate()
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)
