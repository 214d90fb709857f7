import pytest

from tests.client.support import AWKWARD, enqueue_text, one_engine

pytestmark = one_engine
PURGE = ("failed", "purge", "--reason", "test data")


def fail_all(api, queue="default", error="boom"):
    while jobs := api.reserve(queue, max_jobs=1000):
        items = [{"id": j["id"], "lease_token": j["lease_token"], "permanent": True, "error": error} for j in jobs]
        api.post("/v1/settle", {"fail": items})


def test_a_jobs_text_never_reaches_the_terminal_as_commands(jobgate, api):
    job_id = api.enqueue(payload="\x9b2J\u202e")
    fail_all(api, error={"message": "\x1b[2J[bold]x", "trace": "\x1b]0;title\x07"})
    for shown in (jobgate("failed", "list", "--queue", "default").out, jobgate("jobs", "show", job_id).out):
        assert job_id in shown and "[bold]x" in shown
        assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_retry_takes_only_what_the_filter_matches_through_every_page(jobgate, api):
    api.enqueue_many([{"metadata": {"batch": 7}}] * 1005 + [{"metadata": {"batch": 8}}])
    fail_all(api)
    assert jobgate("failed", "summary", "--format", "json").json["failures"][0]["count"] == 1006
    assert len(jobgate("failed", "list", "--limit", "0", "--format", "json").json["jobs"]) == 1006
    assert "1,005 jobs matched" in jobgate("failed", "retry", "--metadata", "batch=7", "--dry-run").out
    assert jobgate("failed", "retry", "--metadata", "batch=7", "--to-queue", "slow").out == "Retried 1,005 jobs.\n"
    assert (api.counts(), api.counts("slow")) == ({"failed": 1}, {"ready": 1005})


def test_retry_takes_delayed_jobs_only_when_asked(jobgate, api):
    api.enqueue()
    fail_all(api)
    api.enqueue(delay_seconds=3600)
    assert jobgate("failed", "retry", "--queue", "default", "--state", "delayed").out == "Retried 1 job.\n"
    assert api.counts() == {"failed": 1, "ready": 1}
    api.enqueue(delay_seconds=3600)
    assert jobgate("failed", "retry", "--queue", "default").out == "Retried 1 job.\n"
    assert api.counts() == {"delayed": 1, "ready": 2}


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--count", "2"], 2, "--all"),
        (["--queue", "", "--count", "2"], 1, "empty"),
        (["--all"], 1, "add --count 2"),
        (["--all", "--count", "1"], 1, "matches 2 jobs, not 1"),
        (["--all", "--count", "2", "--export", "missing/f"], 1, "Cannot write"),
        (["--all", "--count", "2", "--export", "earlier"], 1, "File exists"),
        (["--all", "--dry-run"], 0, "2 jobs matched"),
    ],
)
def test_nothing_is_purged_without_a_filter_the_right_count_and_its_export(
    jobgate, api, tmp_path, arguments, code, cause
):
    api.enqueue_many(2)
    fail_all(api)
    (tmp_path / "earlier").write_text("the only copy")
    assert cause in "".join(jobgate(*PURGE, *arguments, code=code))
    assert api.counts() == {"failed": 2}
    assert (tmp_path / "earlier").read_text() == "the only copy"


def test_an_export_brings_purged_jobs_back_with_their_digits(jobgate, api, tmp_path):
    enqueue_text(api, AWKWARD, '"type":"t","version":3,"priority":4,"queue":"q","metadata":{"tags":["x"]}')
    enqueue_text(api, "[1,\r\n2]", '"type":"t","queue":"q"')
    fail_all(api, "q")
    assert jobgate(*PURGE, "--queue", "q", "--count", "2", "--export", "f").out == "Purged 2 jobs.\n"
    assert api.counts("q") == {}
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o600
    jobgate("enqueue", "--file", "f")
    reply = api.send("POST", "/v1/reserve", {"queues": ["q"], "max_jobs": 5})
    first, second = reply.json()["jobs"]
    assert AWKWARD in reply.text
    assert (first["version"], first["metadata"], second["payload"]) == (3, {"tags": ["x"]}, [1, 2])


def test_a_job_whose_payload_cannot_be_read_is_not_purged(jobgate, api):
    api.put("/v1/types/secret", {"sensitive": True})
    secret, plain = api.enqueue("secret", payload="pin"), api.enqueue()
    fail_all(api)
    ran = jobgate(*PURGE, secret, plain, "--count", "2", "--export", "f", "--format", "json", code=1)
    assert ran.json == {"affected": 1, "skipped": [{"id": secret, "code": "payload_unreadable"}]}
    assert api.state(secret) == "failed"


def test_a_job_that_fails_during_a_purge_is_spared(jobgate, api, middleman, monkeypatch):
    api.enqueue()
    fail_all(api)
    late = api.enqueue()
    monkeypatch.setenv("JOBGATE_URL", middleman.url)
    middleman.loses = lambda path: path.startswith("/v1/jobs?") and fail_all(api)
    jobgate(*PURGE, "--all", "--count", "1")
    assert [job["id"] for job in api.get("/v1/jobs")["jobs"]] == [late]


def test_one_plain_error_and_the_jobs_being_retried_can_be_seen_and_chosen(jobgate, api):
    for error in ("card declined", "database is down"):
        api.enqueue()
        fail_all(api, error=error)
    retrying, scheduled = api.enqueue(), api.enqueue(delay_seconds=3600)
    api.settle("fail", api.reserve_one(), error="too slow", delay_seconds=3600)
    assert "card declined" in jobgate("failed", "summary").out
    waiting = jobgate("failed", "summary", "--retrying").out
    assert "too slow" in waiting and "NEXT AT" in waiting and "card declined" not in waiting
    assert retrying in jobgate("failed", "list", "--retrying").out
    assert "--retrying" in jobgate("failed", "summary", "--error-line", "too slow").err
    assert jobgate("failed", "retry", "--error-line", "database is down").out == "Retried 1 job.\n"
    assert jobgate("failed", "retry", "--retrying").out == "Retried 1 job.\n"
    assert (api.state(retrying), api.state(scheduled)) == ("ready", "delayed")
