"""Alerts, posted to a real receiver."""

import base64

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from jobgate.rules import alerts
from tests.support.operating import Receiver, events, failed_job, failed_jobs, heartbeat
from tests.support.processes import eventually
from tests.support.workflows import submit

SECRET = "whsec_" + base64.b64encode(b"a signing key of good length").decode()


@pytest.fixture
def alerting(start_gateway):
    def start(url, receiver, **settings):
        return start_gateway(url, alert_webhook_url=receiver.url, alert_webhook_secret=SECRET, **settings)

    return start


def test_each_kind_of_alert_is_posted_signed_and_retried_unchanged_until_it_is_taken(server, alerting):
    kinds = ("job.failed", "worker.missing", "enqueue.no_worker")
    with Receiver(500, 302) as receiver:
        api = alerting(server.new_database(), receiver, worker_timeout_seconds=0.9).api()
        api.put("/v1/types/t", {"title": "Send a receipt"})
        api.configure(expected_workers=0)
        failed_job(api, {"code": "smtp", "message": "hunter2"}, payload="hunter2")
        api.refused("no_active_worker", "POST", "/v1/jobs", {"type": "t", "queue": "idle", "require_worker": True})
        api.put("/v1/producers/shop", {"queue": "mail"})
        eventually(lambda: all(map(receiver.delivered, kinds)), seconds=90)

    for item in receiver.received:
        assert Webhook(SECRET).verify(item.body, item.headers)["data"]["tenant"] == api.tenant
        assert b"hunter2" not in item.body
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(item.body + b" ", item.headers)
    assert len({(item.headers["webhook-id"], item.body) for item in receiver.received[:3]}) == 1
    assert len({item.headers["webhook-id"] for item in receiver.received}) == len(receiver.received) - 2 == 3
    [failed], [missing], [refused] = (receiver.delivered(kind) for kind in kinds)
    assert "Send a receipt in default (smtp)" in failed["text"]
    assert "mail has 0 of 1" in missing["text"] and "t in idle" in refused["text"]


def test_a_refused_tick_is_an_alert(sqlite_url, alerting):
    with Receiver() as receiver:
        api = alerting(sqlite_url, receiver).api()
        api.put("/v1/schedules/report", {"cron": "* * * * * *", "job": {"type": "t", "require_worker": True}})
        message, *_ = eventually(lambda: receiver.delivered("schedule.failed"), seconds=60)
    assert "report in default (no_active_worker)" in message["text"]


def test_a_failed_workflow_is_an_alert(sqlite_url, alerting):
    with Receiver() as receiver:
        submit(alerting(sqlite_url, receiver).api("shop"), charge={}).fail("charge")
        [message] = eventually(lambda: receiver.delivered("workflow.failed"), seconds=60)
    assert message["text"] == "Jobgate (shop): 1 workflow failed: a workflow at charge"


def test_ten_thousand_failures_over_two_gateways_make_a_few_messages_that_count_each_once(sqlite_url, alerting):
    with Receiver() as receiver:
        api, _ = (alerting(sqlite_url, receiver).api("shop") for _ in range(2))
        failed_jobs(api, 10_000)

        def counts():
            return [message["data"]["count"] for message in receiver.delivered("job.failed")]

        eventually(lambda: sum(counts()) >= 10_000, seconds=60, every=0.2)
    assert sum(counts()) == 10_000 and len(counts()) <= 10
    assert max(len(item.body) for item in receiver.received) < 20_000


def test_a_receiver_that_never_answers_holds_up_neither_jobs_nor_a_stop(sqlite_url, alerting):
    with Receiver(None) as receiver:
        gateway = alerting(sqlite_url, receiver)
        api = gateway.api()
        failed_job(api)
        eventually(lambda: receiver.received)
        job_id = api.enqueue(delay_seconds=0.1)
        assert api.reserve_one(wait_seconds=20)["id"] == job_id
        assert gateway.stop() == 0
    assert "not delivered" not in gateway.log(), "all of that happened while the one post was still waiting"


def test_a_missing_worker_is_reported_once_and_again_only_after_it_has_been_back(server, start_gateway):
    url = server.new_database()
    api = start_gateway(url, worker_timeout_seconds=0.6).api()
    api.put("/v1/producers/shop", {"queue": "default"})
    eventually(lambda: events(api, "worker.missing"))
    api.put("/v1/schedules/s", {"cron": "0 0 1 1 *", "job": {"type": "t", "queue": "later"}})
    eventually(lambda: len(events(api, "worker.missing")) > 1)
    assert [event["queue"] for event in events(api, "worker.missing")] == ["later", "default"]
    raised = "SELECT 1 FROM jobgate_memos WHERE kind = 'worker_missing' AND name = 'default'"
    eventually(lambda: heartbeat(api, "w") or not server.sql(raised, url))
    eventually(lambda: len(events(api, "worker.missing")) == 3)


def test_users_words_cannot_mention_or_link_in_a_chat_tool():
    event = {"at": "", "title": "<!channel> @here\n<https://example.com|x>", "queue": "q", "error_code": "<b>"}
    text = alerts.message("shop", "job.failed", [event])["text"]
    assert "channel" in text and not any(markup in text for markup in ("<", ">", "@here", "\n"))
