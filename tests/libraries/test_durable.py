"""Checkpoints, sleeps and signals in the workers of all three libraries, and the example that shows them."""

import os
import signal
from datetime import datetime

import pytest

from jobgate.testing import skip_delays
from tests.client.support import JOBGATE, client, finish, one_engine  # noqa: F401
from tests.libraries.test_scenarios import LIBRARIES, each_library, outcome
from tests.service.test_durable_jobs import history
from tests.support.api import ROOT
from tests.support.processes import eventually
from tests.support.proxy import Proxy

pytestmark = one_engine


def asleep(api, job_id, waiting_for=None, since=None):
    """The job once it is given back, from a later run than that of `since`."""

    def look():
        job = api.job(job_id)
        assert job["state"] in ("ready", "reserved", "delayed"), job
        is_later = since is None or job["started_at"] != since["started_at"]
        return job["state"] == "delayed" and job.get("waiting_for") == waiting_for and is_later and job

    return eventually(look, seconds=60)


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


@each_library
def test_a_lost_reply_to_a_checkpoint_and_a_new_step_between_saved_ones_repeat_nothing(
    api, gateway, start_worker, tmp_path, library
):
    saves = []

    def is_first_save(sent):
        return b'"checkpoints":{"first"' in sent

    (tmp_path / library).mkdir()
    (steps := tmp_path / library / "steps").write_text("first 0")
    with Proxy(gateway.port) as proxy:
        proxy.on_request = lambda sent: is_first_save(sent) and saves.append(sent)
        proxy.loses = lambda sent: is_first_save(sent) and len(saves) == 1
        job_id = api.enqueue("steps", queue=library)
        worker = start_worker(library, JOBGATE_URL=f"http://127.0.0.1:{proxy.port}")
        assert asleep(api, job_id, "go")["attempt"] == 0
        assert (len(saves), worker.notes()) == (2, ["first", "0"])

        steps.write_text("first __proto__ 0")
        api.post(f"/v1/jobs/{job_id}/signals/go", {})
        results = [[name, "string"] for name in ("first", "__proto__", "0")]
        assert outcome(api, job_id) == ("succeeded", 1, [], [results, 2])
        assert worker.notes() == ["first", "0", "__proto__"]


@each_library
def test_a_handler_that_catches_everything_sleeps_until_its_first_deadline(api, client, start_worker, library):  # noqa: F811
    job_id = api.enqueue("stubborn", queue=library)
    worker = start_worker(library)
    first = asleep(api, job_id)
    assert seconds_between(first["created_at"], first["run_at"]) >= 3600

    api.post(f"/v1/jobs/{job_id}/retry")
    again = asleep(api, job_id, since=first)
    assert seconds_between(again["started_at"], again["run_at"]) > 3000
    assert (again["attempt"], again["errors"], worker.notes()) == (0, [], [])
    assert [entry["name"] for entry in history(api, job_id, "checkpoint")] == ["sleep:nap"]
    assert api.reserve("sequel") == []

    assert skip_delays(client) == 1
    assert outcome(api, job_id) == ("succeeded", 1, [], "woke")
    assert worker.notes() == ["after"]


@pytest.mark.parametrize("library", ["python", "php"])  # in TypeScript no code runs after it
def test_the_time_that_a_handler_takes_to_end_is_part_of_its_sleep(api, start_worker, library):
    job_id = api.enqueue("tidy", queue=library)
    start_worker(library)
    assert outcome(api, job_id)[0] == "succeeded"
    released = history(api, job_id, "released")[0]
    assert seconds_between(released["at"], released["run_at"]) < 0.01


@each_library
def test_a_late_signal_does_not_undo_a_time_out_and_an_early_one_is_kept(api, client, start_worker, library):  # noqa: F811
    late, early = (api.enqueue("decide", queue=library) for _ in range(2))
    assert not client.signal(early, "answer", {"id": 2**63 - 1}).duplicate
    assert client.signal(early, "answer", "second thoughts").duplicate
    start_worker(library)
    waiting = asleep(api, late, "answer")
    asleep(api, early)
    skip_delays(client)
    assert outcome(api, early) == ("succeeded", 1, [], {"id": 2**63 - 1})

    asleep(api, late, since=waiting)
    client.signal(late, "answer", "too late")
    skip_delays(client)
    assert outcome(api, late) == ("succeeded", 1, [], "nobody")


@each_library
def test_a_call_that_would_skip_or_lose_work_fails_and_says_why(api, start_worker, library):
    causes = {
        "twice": "same is used twice in one run",
        "sleep": "cannot sleep or wait",
        "enqueue": "cannot put jobs on the ack",
        "name": "none of them a control character",
        "large": "The checkpoint large cannot be stored",
    }
    ids = {how: api.enqueue("misuse", queue=library, payload=how, max_attempts=1) for how in causes}
    worker = start_worker(library)
    for how, job_id in ids.items():
        assert outcome(api, job_id)[0] == "failed"
        assert causes[how] in api.job(job_id)["errors"][0]["message"]
    assert worker.notes() == []


def test_a_holder_that_has_lost_its_lease_does_not_go_on_from_a_checkpoint(api, start_worker):
    ids = {library: api.enqueue("outlive", queue=library) for library in LIBRARIES}
    workers = {library: start_worker(library) for library in LIBRARIES}
    for library, worker in workers.items():
        worker.wait_for_note("started")
        api.post(f"/v1/jobs/{ids[library]}/cancel", {"force": True})
        worker.proceed()
        worker.process.terminate()
    for library, worker in workers.items():
        finish(worker.process)
        assert worker.notes() == ["started"], library


def test_calls_that_run_together_in_typescript_are_saved_before_a_sleep(api, client, start_worker):  # noqa: F811
    job_id = api.enqueue("together", queue="typescript")
    worker = start_worker("typescript")
    asleep(api, job_id)
    skip_delays(client)
    assert outcome(api, job_id) == ("succeeded", 1, [], ["a", "b", None])
    assert worker.notes() == ["a", "b"]


SENDERS = {
    "typescript": (
        *("node", "--input-type=module", "-e"),
        'import { Client } from "jobgate"; await new Client().signal(process.argv[1], "approval", { by: "Zoë" });',
    ),
    "php": (
        *("php", "-r"),
        'require "vendor/autoload.php"; (new Jobgate\\Client())->signal($argv[1], "approval", ["by" => "Zoë"]);',
    ),
}


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("python", (*JOBGATE, "work", "approval:worker")),
        ("typescript", ("node", "approval.mjs")),
        ("php", ("php", "approval.php")),
    ],
)
def test_the_approval_example_pays_for_no_saved_step_again_after_a_sigkill(
    api,
    client,  # noqa: F811
    spawn,
    project_with,
    library,
    command,
):
    folder = ROOT / "examples/python" if library == "python" else project_with(library)
    api.configure("articles", lease_seconds=2, retry={"initial_seconds": 0.05})
    job_id = api.enqueue("article.publish", queue="articles", payload="Owls")
    killed = spawn(*command, cwd=folder)
    calls = [killed.stdout.readline(), killed.stdout.readline()]  # so the first step is committed
    os.killpg(killed.pid, signal.SIGKILL)
    assert calls == [f"{job_id}:outline\n", f"{job_id}:draft\n"]

    api.configure("articles", lease_seconds=60)
    worker = spawn(*command, cwd=folder)
    waiting = asleep(api, job_id, "approval")
    assert seconds_between(waiting["created_at"], waiting["run_at"]) >= 3 * 86400
    if library == "python":
        client.signal(job_id, "approval", {"by": "Zoë"})
    else:
        finish(spawn(*SENDERS[library], job_id, cwd=folder))
    asleep(api, job_id, since=waiting)
    skip_delays(client)
    text = "Owls, outline done, draft done, polish done"
    assert outcome(api, job_id)[::3] == ("succeeded", {"sent": True, "text": text, "approved_by": "Zoë"})

    worker.terminate()
    steps = [key.removeprefix(f"{job_id}:") for key in finish(worker)[0].split()]
    # The first worker may have saved more before the kill reached it.
    assert steps in (["draft", "polish", "send"], ["polish", "send"], ["send"])
