"""From each outage on the overview to its cause and its remedy, with default settings and real workers."""

import contextlib
import sqlite3
import threading

import pytest
from playwright.sync_api import expect

from jobgate.client import PermanentFailure, Worker
from tests.client.support import running
from tests.support.processes import eventually
from tests.ui.pages import button, card, fail, fill, row, told, visit

pytestmark = pytest.mark.engines("sqlite")  # the dashboard sees only the API
SYMPTOMS = ("jobs_failing", "queue_behind", "dead_letters", "enqueues_refused")


def age(gateway, api, table, columns, minutes, where):
    """Moves stored times back, in place of waiting."""
    file = gateway.database_url.removeprefix("sqlite:///")
    with contextlib.closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as db:
        earlier = ", ".join(f"{column} = {column} - {minutes * 60_000_000}" for column in columns.split())
        change = f"UPDATE jobgate_{table} SET {earlier} WHERE tenant = ? AND {where}"
        eventually(lambda: db.execute(change, (api.tenant,)).rowcount)


def symptom(page, code):
    return card(page, "Diagnostics").get_by_title(code, exact=True)


def follow(within, name):
    within.get_by_role("link", name=name, exact=True).click()


def fits(page):
    page.wait_for_selector("#app:not([aria-busy])")
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


class Shop:
    """Four queues, each with a worker of the Python library, and each with an outage of its own."""

    def __init__(self, gateway, api, stack):
        self.gateway, self.api, self._stack = gateway, api, stack
        self.mail_is_up, self.bank_is_up, self.hang_ends = (threading.Event() for _ in range(3))

    def start_worker(self, queue, slot=1):
        worker = Worker(url=self.api.url, key=self.api.key, tenant=self.api.tenant, log_exceptions=False)
        worker.handler(f"{queue}.job")(getattr(self, f"_{queue}"))
        self._stack.enter_context(running(worker, queues=queue, slot=slot))

    def enqueue(self, queue, count, **fields):
        return self.api.enqueue_many([{"type": f"{queue}.job", "queue": queue, **fields}] * count)

    def _emails(self, payload):
        if not self.mail_is_up.is_set():
            raise ConnectionRefusedError("The mail server is down")

    def _payments(self, payload):
        if not self.bank_is_up.is_set():
            raise PermanentFailure("The bank rejects our certificate")

    def _reports(self, payload):
        if payload == "hangs":
            self.hang_ends.wait()

    def _imports(self, payload):
        pass

    def break_everything(self):
        api = self.api
        api.configure("payments", dead_letter_queue="dead")
        api.configure("imports", max_waiting=10)
        [self.hung] = self.enqueue("reports", 1, payload="hangs")
        for queue in ("emails", "payments", "reports", "imports"):
            self.start_worker(queue)
        self._stack.callback(self.hang_ends.set)
        self.enqueue("emails", 6)
        self.enqueue("payments", 3)
        api.wait_for(self.hung, "reserved")
        self.enqueue("reports", 60)
        age(self.gateway, api, "jobs", "run_at", 50, "queue = 'reports' AND state = 'ready'")
        self.batch = {"jobs": [{"type": "imports.job", "queue": "imports"}] * 11}
        assert not api.send("POST", "/v1/jobs/batch", self.batch).is_success


@pytest.fixture
def shop(gateway, api):
    with contextlib.ExitStack() as stack:
        shop = Shop(gateway, api, stack)
        shop.break_everything()
        yield shop


def mend_failing_jobs(page, shop):
    # After many attempts, the default backoff is an hour.
    age(shop.gateway, shop.api, "jobs", "run_at due_at", -60, "queue = 'emails' AND state = 'delayed'")
    expect(row(page, "emails")).to_contain_text("100%")
    follow(symptom(page, "jobs_failing"), "See why")
    cause = row(card(page, "Being retried"), "ConnectionRefusedError")
    expect(cause).to_contain_text("The mail server is down")
    fits(page)
    button(cause, "Run now").click()
    confirm = page.get_by_role("dialog").get_by_role("button", name="Retry")
    expect(confirm).to_be_enabled()
    shop.mail_is_up.set()
    confirm.click()
    expect(page.get_by_text("No failed jobs match")).to_be_visible()
    eventually(lambda: shop.api.counts("emails") == {"succeeded": 6})
    shop.enqueue("emails", 40)  # the usual traffic, which soon outweighs the failures


def mend_the_wait(page, shop):
    expect(row(page, "reports")).to_contain_text("50 min")
    expect(symptom(page, "queue_behind")).to_contain_text("busy or hung")
    follow(symptom(page, "queue_behind"), "See the job")
    expect(page.locator(".heading")).to_contain_text(shop.hung)
    fits(page)
    button(page, "Force cancel").click()
    button(page, "Cancel it now").click()
    told(page, "The job is cancelled.")
    visit(page, "queues/reports")
    expect(symptom(page, "queue_behind")).to_be_visible()
    fits(page)
    shop.start_worker("reports", slot=2)
    expect(symptom(page, "queue_behind")).to_have_count(0)


def mend_dead_letters(page, shop):
    expect(symptom(page, "dead_letters")).to_contain_text("3 dead letters")
    follow(symptom(page, "dead_letters"), "See why")
    expect(row(page, "The bank rejects our certificate")).to_have_count(3)
    fits(page)
    shop.bank_is_up.set()
    page.go_back()
    button(symptom(page, "dead_letters"), "Send back").click()
    button(page, "Move 3 jobs").click()
    expect(symptom(page, "dead_letters")).to_have_count(0)
    eventually(lambda: shop.api.counts("payments") == {"succeeded": 3})


def mend_the_quota(page, shop):
    expect(symptom(page, "enqueues_refused")).to_contain_text("11 jobs because of its max_waiting")
    button(symptom(page, "enqueues_refused"), "Raise the quota").click()
    expect(page.get_by_label("Quota of waiting jobs")).to_have_value("10")
    fill(page, {"Quota of waiting jobs": "1000"})
    button(page, "Save").click()
    told(page, "Saved the settings of imports.")
    shop.api.post("/v1/jobs/batch", shop.batch)
    age(shop.gateway, shop.api, "memos", "until", 6, "kind = 'refusals'")


@pytest.mark.parametrize("width", [1280, 360], ids=["desktop", "phone"])
def test_each_outage_leads_from_the_overview_to_its_remedy_and_clears_without_a_reload(page, sign_in, shop, width):
    page.set_viewport_size({"width": width, "height": 800})
    sign_in(shop.api)
    page.evaluate("window.neverReloaded = true")
    for code in SYMPTOMS:
        expect(symptom(page, code)).to_be_visible()
    fits(page)
    for mend in (mend_failing_jobs, mend_the_wait, mend_dead_letters, mend_the_quota):
        expect(page.locator("h1")).to_contain_text("warning")
        mend(page, shop)
        visit(page, "")
    expect(page.locator("h1")).to_have_text("All is well")
    assert page.evaluate("window.neverReloaded")


def test_two_plain_errors_are_two_causes_and_run_now_spares_scheduled_jobs(api, page, sign_in):
    fail(api, 2, "card declined\nfor order 1")
    fail(api, 3, "database is down")
    retried = api.enqueue_many(2)
    for error in ("card declined", "database is down"):
        api.settle("fail", api.reserve_one(), error=error, delay_seconds=3600)
    scheduled = api.enqueue(delay_seconds=3600)
    sign_in(api, "failed")
    button(row(card(page, "Failed for good"), "database is down"), "Retry").click()
    button(page, "Retry 3 jobs").click()
    told(page, "Retried 3 jobs.")
    button(row(card(page, "Being retried"), "card declined"), "Run now").click()
    button(page, "Retry 1 job").click()
    told(page, "Retried 1 job.")
    assert [api.state(each) for each in retried] == ["ready", "delayed"]
    button(page, "Run all now").click()
    button(page, "Retry 1 job").click()
    expect(card(page, "Being retried")).to_have_count(0)
    assert (api.counts(), api.state(scheduled)) == ({"ready": 5, "failed": 2, "delayed": 1}, "delayed")


def test_a_hung_job_among_many_is_reached_from_its_warning_and_from_its_worker(gateway, api, page, sign_in):
    api.enqueue_many(61)
    hung = api.reserve_one(worker_id="stuck", lease_seconds=600)["id"]
    api.reserve(worker_id="healthy", max_jobs=60, lease_seconds=600)
    age(gateway, api, "jobs", "leased_at", 90, "worker_id = 'stuck'")
    sign_in(api)
    follow(symptom(page, "long_running"), "See the job")
    expect(page.locator(".heading")).to_contain_text(hung)
    visit(page, "workers")
    follow(row(page, "stuck"), "1")
    expect(row(page, hung)).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_each_symptoms_alert_is_put_into_words(start_gateway, sqlite_url, page, sign_in):
    api = start_gateway(sqlite_url, worker_timeout_seconds=1.5).api("shop")
    api.configure(dead_letter_queue="dead")
    api.configure("slow", max_wait_seconds=0.1)
    api.enqueue(queue="slow")
    fail(api, 10)
    eventually(lambda: len(api.get("/v1/events", kind="queue.failing,queue.behind,queue.dead_letters")["events"]) == 3)
    sign_in(api, "events?show=alerts")
    expect(row(page, "queue.failing")).to_contain_text("Attempts keep failing, most often with error")
    expect(row(page, "queue.behind")).to_contain_text("A job had been due for")
    expect(row(page, "queue.dead_letters")).to_contain_text("10 dead letters and no worker")


def test_pause_makes_a_declared_queue_and_not_one_that_was_just_deleted(api, page, sign_in):
    api.configure("gone", max_attempts=2)
    api.put("/v1/producers/shop", {"queue": "planned"})
    sign_in(api, "queues")
    button(row(page, "planned"), "Pause").click()
    told(page, "Paused planned.")
    page.keyboard.press("p")
    expect(button(row(page, "planned"), "Resume")).to_be_visible()
    page.wait_for_selector("#app:not([aria-busy])")
    api.delete("/v1/queues/gone")
    button(row(page, "gone"), "Pause").click()
    told(page, "Someone else deleted gone", "bad")
    assert [queue["name"] for queue in api.get("/v1/queues")["queues"]] == ["planned"]


def test_a_new_keys_sqs_endpoint_is_the_public_url(start_gateway, sqlite_url, page, sign_in):
    api = start_gateway(sqlite_url, sqs_secret="s" * 32, public_url="https://example.com/jobgate").api("shop")
    sign_in(api, "keys")
    button(page, "New key").click()
    fill(page, {"Name": "shop"})
    page.get_by_label("produce").check()
    page.get_by_label("credentials for SQS").check()
    button(page, "Make the key").click()
    expect(page.get_by_label("SQS endpoint")).to_have_value("https://example.com/jobgate/")
