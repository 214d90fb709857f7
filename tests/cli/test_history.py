"""A job's history, a corrected retry, a program's log, and the list of workers."""

import json

from tests.client.support import JOBGATE, finish, one_engine

pytestmark = one_engine


def logged(api, job_id):
    return [entry["message"] for entry in api.get(f"/v1/jobs/{job_id}/history")["entries"] if entry["kind"] == "log"]


def test_a_history_is_text_in_a_terminal_and_shows_a_corrected_retry(api, jobgate):
    job_id = api.enqueue(payload={"to": "nobody"})
    log = [{"n": 1, "level": "warning", "message": "\x1b[2Jwiped\r\u202e\nforged entry"}, {"n": 5, "message": "later"}]
    error = {"code": "no_address", "message": "Nobody", "trace": "line 7"}
    api.settle("fail", api.reserve_one(worker_id="w1"), error=error, permanent=True, log=log)
    for wrong, cause in {"{": "not valid JSON", "": "not valid JSON", "null": "cannot be null"}.items():
        assert cause in jobgate("jobs", "retry", job_id, "--payload", wrong, code=1).err
    assert "is ready" in jobgate("jobs", "retry", job_id, "--payload", '{"id": 9007199254740993}').out
    assert api.job(job_id)["payload"] == {"id": 9007199254740993}

    shown = jobgate("jobs", "history", job_id)
    for text in ("worker_id=w1", "\\u001b[2Jwiped\\u000d\\u202e\n    forged entry\n", "no_address: Nobody\n    line 7"):
        assert text in shown.out
    assert "payload_changed=yes" in shown.out and "3 entries are not kept" in shown.err
    as_json = jobgate("jobs", "history", job_id, "--format", "json").json
    assert as_json == {"entries": api.get(f"/v1/jobs/{job_id}/history")["entries"], "dropped": 3, "finished": False}
    assert "no job" in jobgate("jobs", "history", "missing", "--follow", code=1).err


def test_following_prints_each_entry_as_it_comes_and_ends_with_the_job(api, connected, spawn):
    job_id = api.enqueue()
    follower = spawn(*JOBGATE, "jobs", "history", job_id, "--follow", "--format", "json")

    def heard():
        return json.loads(follower.stdout.readline())["kind"]

    assert heard() == "enqueued"
    job = api.reserve_one()
    api.settle("extend", job, log=[{"n": 1, "message": "working"}])
    assert [heard(), heard()] == ["started", "log"]
    api.settle("ack", job)
    assert heard() == "succeeded"
    assert finish(follower) == ("", "")


def test_a_programs_standard_error_is_logged_only_if_asked_for(api, connected, spawn):
    program = r"printf 'one\r\n\377two\n' >&2; head -c 200000 /dev/zero | tr '\0' x >&2; printf '\nlast' >&2"
    ids = {queue: api.enqueue(queue=queue) for queue in ("asked", "unasked")}
    work = (*JOBGATE, "work", "--once", "--exec", program, "--queue")
    for worker in [spawn(*work, "asked", "--log-stderr"), spawn(*work, "unasked")]:
        finish(worker)
    assert [api.state(job_id) for job_id in ids.values()] == ["succeeded"] * 2
    assert logged(api, ids["asked"]) == ["one", "\ufffdtwo", "x" * 4096, "last"]
    assert logged(api, ids["unasked"]) == []


def test_workers_are_listed_with_what_they_accept(api, jobgate):
    assert jobgate("workers").out == "No workers.\n"
    api.put("/v1/workers/w1", {"queues": ["mail"], "accepts": [{"type": "send", "versions": [1, 2]}, {"type": "t"}]})
    api.put("/v1/workers/w2", {"queues": ["other"]})
    _, first, second = jobgate("workers").out.splitlines()
    assert first.startswith("w1") and first.endswith("send@1, send@2, t") and second.endswith("everything")
    assert [one["id"] for one in jobgate("workers", "--queue", "mail", "--format", "json").json["workers"]] == ["w1"]
