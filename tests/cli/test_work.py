import json
import os
import signal
from pathlib import Path

import pytest

from tests.client.support import AWKWARD, JOBGATE, enqueue_text, finish, one_engine
from tests.support.processes import eventually

pytestmark = one_engine
TASKS = """
import os, time
from jobgate.client import StopProcess, Worker

worker = Worker()

@worker.handler("t")
def handle(payload):
    if payload == "stop":
        raise StopProcess("the ledger may be half written")
    if payload == "fail":
        raise ValueError
    open("started", "w").close()
    while payload == "block" and not os.path.exists("go"):
        time.sleep(0.02)
"""
WITH_A_CHILD = "sleep 60 & echo $! > pid.new; mv pid.new pid; wait"


@pytest.fixture
def work(connected, spawn, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    return lambda *arguments, **environment: spawn(*JOBGATE, "work", *arguments, **environment)


def is_gone(pid_file):
    try:
        return Path(f"/proc/{int(pid_file.read_text())}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return pid_file.exists()


def test_once_settles_one_job_and_exits_0_even_if_it_failed_or_there_was_none(api, work):
    first, second = api.enqueue_many([{"queue": "q", "payload": "fail"}, {"queue": "q"}])
    finish(work("tasks:worker", "--queue", "q", "--slot", "3", "--once"))
    assert (api.job(first)["worker_id"], api.job(first)["errors"][0]["code"]) == (f"{api.tenant}.q.3", "ValueError")
    finish(work("tasks.py", "--queue", "empty", "--once"))
    assert api.job(second)["attempt"] == 0


def test_an_id_gives_the_queue_and_slot_even_when_tenant_and_queue_hold_dots(gateway, api, work):
    shop = gateway.api(f"{api.tenant}.eu")
    job_id, worker_id = shop.enqueue(queue="mail.high"), f"{shop.tenant}.mail.high.2"
    finish(
        work(
            "tasks:worker",
            "--id",
            worker_id,
            "--max-jobs",
            "1",
            JOBGATE_TENANT="",
            JOBGATE_KEY=shop.with_key("consume").key,
        )
    )
    assert (shop.state(job_id), shop.job(job_id)["worker_id"]) == ("succeeded", worker_id)


def test_sigterm_lets_the_running_handler_finish_and_starts_no_other(api, work, tmp_path):
    api.enqueue_many([{"payload": "block"}, {}])
    process = work("tasks:worker")
    eventually((tmp_path / "started").exists, seconds=60)
    process.send_signal(signal.SIGTERM)
    assert any("Stopping" in line for line in process.stderr)
    (tmp_path / "go").touch()
    finish(process)
    assert api.counts()["succeeded"] == 1 and api.reserve_one()["attempt"] == 1


def test_stop_process_exits_at_once_and_settles_nothing(api, work):
    job_id = api.enqueue(payload="stop")
    assert "half written" in finish(work("tasks:worker"), code=70)[1]
    assert (api.state(job_id), api.job(job_id)["errors"]) == ("reserved", [])


def test_a_worker_that_cannot_be_found_or_placed_is_named(jobgate, monkeypatch):
    monkeypatch.syspath_prepend(".")
    assert "no module no_such_app.jobs" in jobgate("work", "no_such_app.jobs:worker", code=1).err
    assert "json has no jobgate.client.Worker named loads" in jobgate("work", "json:loads", code=1).err
    assert "--id must be" in jobgate("work", "--exec", "true", "--id", "other.q.1", code=1).err
    assert "either" in jobgate("work", code=2).err


def test_a_program_gets_the_payloads_bytes_and_the_envelope_as_variables(api, work, tmp_path):
    group, big = "$(touch pwned) `touch pwned`", json.dumps("x" * 900_000)
    api.configure(group_concurrency=1)
    ids = [enqueue_text(api, text, f'"type":"t","group":"{group}","metadata":{{"a":1}}') for text in (AWKWARD, big)]
    other = api.enqueue("t", version=2)
    finish(work("--exec", 'env > "$JOBGATE_JOB_ID"; cat', "--type", "t@1", "--stop-when-empty"))
    assert f'"result":{AWKWARD}' in api.send("GET", f"/v1/jobs/{ids[0]}").text
    assert api.job(ids[1])["result"] == json.loads(big)
    variables = (tmp_path / ids[0]).read_text().splitlines()
    for pair in ("TYPE=t", "VERSION=1", "QUEUE=default", "ATTEMPT=1", 'METADATA={"a":1}', f"GROUP={group}"):
        assert f"JOBGATE_JOB_{pair}" in variables
    assert not (tmp_path / "pwned").exists()
    assert api.state(other) == "ready"


def test_a_programs_exit_decides_what_becomes_of_its_job(api, work, tmp_path):
    script = """case $JOBGATE_JOB_TYPE in
        text) echo 'not JSON';;  silent) ;;  background) sleep 60 & echo $! > pid;;
        retry) seq 100000 >&2; exit 3;;  never) echo 'No such user' >&2; exit 65;;  killed) kill -9 $$;;
        half) printf %s '"\\ud83d"';;  flood) head -c 9000000 /dev/zero;;
        binary) printf 'caf\\351 \\355\\240\\200' >&2; exit 4;;
    esac"""
    api.configure(retry={"initial_seconds": 600})
    kinds = ("text", "silent", "background", "retry", "never", "killed", "half", "flood", "binary")
    ids = [api.enqueue(kind, payload="unread" * 20_000) for kind in kinds]
    finish(work("--exec", script, "--stop-when-empty", "--concurrency", "2"))
    jobs = list(map(api.job, ids))
    assert [(job["state"], job["result"], *(error["code"] for error in job["errors"])) for job in jobs] == [
        ("succeeded", "not JSON"),
        ("succeeded", None),
        ("succeeded", None),
        ("delayed", None, "exit_3"),
        ("failed", None, "exit_65"),
        ("delayed", None, "signal_9"),
        ("succeeded", '"\\ud83d"'),
        ("failed", None, "invalid_result"),
        ("delayed", None, "exit_4"),
    ]
    assert jobs[-1]["errors"][0]["message"].startswith("caf\ufffd \ufffd")
    assert jobs[3]["errors"][0]["message"].endswith("99999\n100000")
    assert eventually(lambda: is_gone(tmp_path / "pid"))


@pytest.mark.parametrize("prelude", ["", "trap '' TERM; "], ids=["obedient", "deaf"])
def test_a_timeout_ends_the_whole_process_group(api, work, tmp_path, prelude):
    job_id = api.enqueue(max_attempts=1)
    finish(work("--exec", prelude + WITH_A_CHILD, "--timeout", "1", "--lease", "2", "--once"))
    assert [error["code"] for error in api.job(job_id)["errors"]] == ["timeout"]
    assert eventually(lambda: is_gone(tmp_path / "pid"))


@pytest.mark.parametrize("how", ["cancel", "second signal", "SIGKILL"])
def test_a_cancel_or_the_workers_end_ends_the_whole_process_group(api, work, tmp_path, how):
    job_id = api.enqueue()
    process = work("--exec", WITH_A_CHILD, "--once")
    eventually((tmp_path / "pid").exists, seconds=60)
    if how == "cancel":
        api.post(f"/v1/jobs/{job_id}/cancel")
    elif how == "SIGKILL":
        os.killpg(process.pid, signal.SIGKILL)
    else:
        # Those of the first second count as one.
        eventually(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None, seconds=60, every=0.3)
    finish(process, code={"cancel": 0, "second signal": 130, "SIGKILL": -signal.SIGKILL}[how])
    assert api.state(job_id) == ("cancelled" if how == "cancel" else "reserved")
    assert eventually(lambda: is_gone(tmp_path / "pid"))
