import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from jobgate.telemetry.metrics import JOB_BOUNDS, MOST_QUEUES, _add_times
from tests.support.api import ROOT, Api
from tests.support.gateway import Gateway
from tests.support.processes import eventually, program
from tests.support.servers import PostgreSQL
from tests.support.workflows import submit

METRICS_KEY = "metrics-key-for-the-test-suite"


class Scrape:
    def __init__(self, api):
        reply = api.send("GET", "/metrics", headers={"Connection": "close"})
        assert reply.status_code == 200, reply.text
        self.text = reply.text
        self.samples = [s for family in text_string_to_metric_families(reply.text) for s in family.samples]

    def all(self, name, **labels):
        return [s for s in self.samples if s.name == f"jobgate_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        [sample] = self.all(name, **labels)
        return sample.value


def promtool(*arguments, text=None):
    command = [program("promtool", "prometheus"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def watched(server, engine, shared_here):
    """Not the gateway of other tests, whose many tenants would be beyond the limit on labels."""
    return shared_here(f"watched on {engine}", lambda: Gateway(server.new_database(), metrics_key=METRICS_KEY)).api()


def test_metrics_show_depth_outcomes_and_times(watched):
    api = watched
    api.enqueue_many(6)
    done, retried, failed, _ = api.reserve(max_jobs=4)
    api.settle("extend", done, log=[{"n": 1, "message": "a"}])
    api.settle("ack", done, log=[{"n": 1, "message": "a"}, {"n": 5, "message": "b"}])
    api.settle("fail", retried, delay_seconds=600)
    api.settle("fail", failed, permanent=True)
    api.post(f"/v1/jobs/{api.enqueue()}/cancel")
    own = {"tenant": api.tenant, "queue": "default"}

    scrape = eventually(lambda: (now := Scrape(api))("queue_jobs", **own, state="cancelled") and now, every=0.3)
    depth = {sample.labels["state"]: sample.value for sample in scrape.all("queue_jobs", **own)}
    assert depth == {"ready": 2, "reserved": 1, "delayed": 1, "blocked": 0, "succeeded": 1, "failed": 1, "cancelled": 1}
    outcomes = {sample.labels["outcome"]: sample.value for sample in scrape.all("job_outcomes_total", **own)}
    assert outcomes == {"succeeded": 1, "retried": 1, "failed": 1, "cancelled": 1}
    assert (scrape("jobs_enqueued_total", **own), scrape("queue_backlog", **own)) == (7, 3)
    assert (scrape("job_wait_seconds_count", **own), scrape("job_run_seconds_count", **own)) == (4, 3)
    assert scrape("log_lines_total", **own) == 2  # neither the resend nor the gap
    assert 0 < scrape("queue_oldest_ready_seconds", **own) < 180
    assert scrape("commit_batch_calls_count", line="work") >= 4
    assert scrape("http_request_duration_seconds_count", route="/v1/jobs/{id}/fail") >= 2
    assert scrape("diagnostics", code="failed_jobs") >= 1
    promtool("check", "metrics", text=scrape.text)


@pytest.mark.engines("sqlite")
def test_the_rules_and_the_docs_name_the_metrics_that_exist(watched):
    watched.enqueue()
    served = set(re.findall(r"^# TYPE (\w+)", Scrape(watched).text, re.MULTILINE))
    assert set(re.findall(r"jobgate_\w+", (ROOT / "deploy/prometheus-alerts.yml").read_text())) <= served
    assert set(re.findall(r"`(jobgate_\w+)`", (ROOT / "docs/observability.md").read_text())) == served


def test_metrics_count_workflows(watched):
    _, failed = submit(watched, a={}), submit(watched, b={})
    failed.fail("b")
    assert failed.end() == "failed"
    eventually(lambda: Scrape(watched).all("workflow_outcomes_total", tenant=watched.tenant))
    scrape = Scrape(watched)
    assert [scrape("workflows", tenant=watched.tenant, state=state) for state in ("running", "failed")] == [1, 1]
    assert scrape("workflow_outcomes_total", tenant=watched.tenant, outcome="failed") == 1


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", ROOT / "deploy/prometheus-alerts.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts.yml"))


@pytest.mark.engines("sqlite")
def test_the_keda_example_reads_the_backlog_with_an_observe_key(api):
    _, scaled = yaml.safe_load_all((ROOT / "deploy/keda-scaledobject.yml").read_text())
    trigger = scaled["spec"]["triggers"][0]["metadata"]
    api.enqueue_many([{"queue": "emails"}] * 3)
    assert api.with_key("observe").get(httpx.URL(trigger["url"]).path)[trigger["valueLocation"]] == 3


def test_a_time_on_a_bound_falls_in_that_bucket():
    numbers = [0] * (len(JOB_BOUNDS) + 2)
    _add_times(numbers, [0, 5000, 5001, 1_000_000, 10**12])
    assert numbers == [2, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, pytest.approx(1_000_001.010001)]


@pytest.mark.engines("sqlite")
def test_only_the_root_key_and_the_metrics_key_read_metrics(watched):
    scraper = Api(watched.http, METRICS_KEY, watched.tenant)
    assert Scrape(scraper)("database_up") == 1
    scraper.refused("unauthenticated", "GET", "/v1/queues")
    watched.with_key("admin").refused("forbidden", "GET", "/metrics")
    Api(watched.http, None, watched.tenant).refused("unauthenticated", "GET", "/metrics")


def test_labels_stay_bounded_whatever_callers_send(start_gateway, sqlite_url):
    api = start_gateway(sqlite_url, database_timeout_seconds=60).api()
    api.enqueue_many([{"queue": f"q{n}"} for n in range(MOST_QUEUES + 20)] + [{"queue": "zz-deep"}] * 2)
    api.reserve("stray-queue")
    api.send("GET", "/v1/jobs/stray-id")
    api.send("GET", "/stray-path")

    scrape = Scrape(api)
    assert "stray" not in scrape.text
    assert sum(sample.value for sample in scrape.all("jobs_enqueued_total")) == MOST_QUEUES + 22
    assert scrape("jobs_enqueued_total", queue="(other)") == 22
    assert (len(scrape.all("queue_backlog")), scrape("queues_left_out")) == (MOST_QUEUES, 21)
    assert scrape("queue_backlog", queue="zz-deep") == 2

    api.post("/v1/jobs/purge", {"filter": {"queue": "q0", "state": "ready"}, "reason": "test"})
    api.delete("/v1/queues/q0")
    eventually(lambda: not Scrape(api).all("jobs_enqueued_total", queue="q0"), every=0.5)


def test_processes_add_up_and_a_replaced_one_loses_nothing(sqlite_url, tmp_path):
    gateway = Gateway(sqlite_url, "--processes", "2")
    gateway.environment["TMPDIR"] = str(tmp_path)
    with gateway:
        api = gateway.api()
        eventually(lambda: Scrape(api)("processes") == 2, seconds=90, every=0.2)
        family = Path(f"/proc/{gateway.process.pid}/task/{gateway.process.pid}/children").read_text().split()
        children = [int(pid) for pid in family if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        assert len(children) == 2

        def alone_with(pid, work):
            """The other process is frozen, so this one must take the connection."""
            [other] = set(children) - {pid}
            os.kill(other, signal.SIGSTOP)
            try:
                return work()
            finally:
                os.kill(other, signal.SIGCONT)

        def enqueue():
            return api.send("POST", "/v1/jobs", {"type": "t"}, headers={"Connection": "close"}).is_success

        for pid in children:  # a process frozen inside a write holds up the other, which is then sent the call again
            eventually(lambda pid=pid: alone_with(pid, enqueue), seconds=60)
        for pid in children:
            eventually(lambda pid=pid: alone_with(pid, lambda: Scrape(api))("jobs_enqueued_total") == 2, 60, 0.3)

        for pid in children:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: gateway.log().count("Jobgate is ready") == 4, seconds=90)
        assert enqueue()
        scrape = eventually(lambda: (now := Scrape(api))("jobs_enqueued_total") == 3 and now, every=0.2)
        assert scrape("processes") == 2
        assert list(tmp_path.glob("jobgate-metrics-*"))
        assert gateway.stop() == 0
        assert not list(tmp_path.glob("jobgate-metrics-*"))


def test_metrics_follow_parked_polls_and_redis(start_gateway, sqlite_url, redis):
    api = start_gateway(sqlite_url, redis_url=redis.url).api()
    poll = api.park()
    eventually(lambda: (now := Scrape(api))("redis_up") and now("parked_polls") == 1 and now("looks_for_work_total"))
    redis.stop()
    eventually(lambda: Scrape(api)("redis_up") == 0, every=0.2)
    api.enqueue()
    poll.result()
    assert (Scrape(api)("parked_polls"), Scrape(api)("redis_configured")) == (0, 1)


@pytest.mark.engines("postgresql")
def test_metrics_still_answer_when_the_database_is_down(engine, start_gateway):
    with PostgreSQL() as server:
        api = start_gateway(server.new_database()).api()
        api.enqueue()
        server.stop()
        scrape = Scrape(api)
    assert (scrape("database_up"), scrape("jobs_enqueued_total"), scrape.all("queue_jobs")) == (0, 1, [])


@pytest.mark.engines("sqlite")
def test_time_outs_replacements_and_delays_of_groups_are_counted(watched):
    watched.configure(group_ready=1, max_attempts=1)
    watched.enqueue(timeout_seconds=0.1)
    watched.wait_for(watched.reserve_one()["id"], "failed")
    watched.enqueue_many([{"group": "g", "unique_key": "k", "on_duplicate": "replace"}] * 4)
    watched.settle("release", watched.reserve_one(), delay_seconds=600, delay_group=True)
    scrape = Scrape(watched)
    names = "jobs_timed_out_total", "jobs_replaced_total", "group_delays_total"
    assert [scrape(name, tenant=watched.tenant) for name in names] == [1, 3, 1]
