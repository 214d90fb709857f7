import json
import os
import pty
import subprocess
import sys

import pytest

from tests.client.support import AWKWARD, JOBGATE, finish, one_engine
from tests.support.processes import free_port

pytestmark = one_engine
JSON = ("--format", "json")


def test_topology_exits_1_and_gives_the_remedy_until_a_worker_is_there(jobgate, api):
    api.enqueue(queue="mail")
    assert "jobgate work module:worker --queue mail --slot 1" in jobgate("topology", code=1).out
    api.put("/v1/workers/w", {"queues": ["mail"]})
    assert jobgate("topology", *JSON).json["ok"] is True


def test_queues_are_limited_paused_resumed_and_deleted(jobgate, api):
    jobgate("queues", "set", "q", "concurrency=5", "rate_limit=100/60", "group-concurrency=1", "retry.factor=3")
    queue = jobgate("queues", "set", "q", "concurrency=default", "strict_types=true", *JSON).json
    assert (queue["concurrency"], queue["group_concurrency"], queue["retry"]["factor"]) == (None, 1, 3)
    assert (queue["rate_limit"], queue["strict_types"]) == ({"jobs": 100, "per_seconds": 60}, True)
    assert "concurrency" in jobgate("queues", "set", "q", "concurency=1", code=1).err
    jobgate("queues", "pause", "q")
    assert jobgate("queues").out.splitlines()[1].split()[:2] == ["q", "yes"]
    jobgate("queues", "resume", "q")
    assert jobgate("queues", "show", "q", *JSON).json["paused"] is False
    jobgate("queues", "delete", "q")
    assert jobgate("queues", "list").out == "No queues.\n"


def test_jobs_are_found_and_cancelled_by_group_or_id(jobgate, api):
    api.configure(group_concurrency=1)
    first, second, other = (jobgate("enqueue", "t", "--group", group).out.strip() for group in "aab")
    found = jobgate("jobs", "list", "--group", "a", "--state", "blocked", "--state", "failed", *JSON).json["jobs"]
    assert [job["id"] for job in found] == [second]
    assert "--all" in jobgate("jobs", "cancel", "--state", "ready", code=2).err
    assert "1 of the ids" in jobgate("jobs", "cancel", first, "unknown", code=1).err
    assert list(map(api.state, (first, second, other))) == ["cancelled", "ready", "ready"]


def test_a_version_is_migrated_and_then_retired(jobgate, api):
    good, bad = api.enqueue(payload={"to": "a"}), api.enqueue(payload={})
    jobgate("types", "set", "t", "2", "--schema", '{"required": ["recipient"]}')
    patch = '[{"op": "move", "from": "/to", "path": "/recipient"}]'
    ran = jobgate("jobs", "migrate", "--type", "t", "--version", "1", "--to-version", "2", "--patch", patch, code=1)
    assert ran.out == "Migrated 1 job.\n" and f"Skipped {bad}" in ran.err
    assert (api.job(good)["version"], api.job(good)["payload"]) == (2, {"recipient": "a"})
    assert "version_in_use" in jobgate("types", "set", "t", "1", "--status", "retired", code=1).err
    jobgate("jobs", "cancel", bad)
    jobgate("types", "set", "t", "1", "--status", "retired")
    rows = [line.split()[:4] for line in jobgate("types").out.splitlines()[1:]]
    assert rows == [["t", "1", "retired", "0"], ["t", "2", "active", "1"]]
    assert "LAGGING WORKERS" in jobgate("types", "show", "t").out


def test_a_key_is_printed_alone_and_works_until_it_is_revoked(jobgate, api, monkeypatch):
    secret = jobgate("keys", "create", "shop", "--scope", "produce,observe", "--queue", "shop.*").out.strip()
    [key] = jobgate("keys", "list", *JSON).json["keys"]
    with monkeypatch.context() as patch:
        patch.setenv("JOBGATE_KEY", secret)
        jobgate("enqueue", "t", "--queue", "shop.mail")
        assert "forbidden" in jobgate("enqueue", "t", code=1).err
    jobgate("keys", "revoke", key["id"])
    monkeypatch.setenv("JOBGATE_KEY", secret)
    assert "JOBGATE_KEY" in jobgate("queues", code=1).err


def test_a_key_is_given_an_expiry_and_listed_with_it(jobgate):
    jobgate("keys", "create", "shop", "--scope", "produce", "--expires-at", "2999-01-01T00:00:00Z")
    [key] = jobgate("keys", "list", *JSON).json["keys"]
    assert (key["expires_at"], key["last_used_at"]) == ("2999-01-01T00:00:00.000Z", None)


def test_a_schedule_keeps_its_job_through_a_pause_even_when_its_payload_is_hidden(jobgate, api):
    assert "cron" in jobgate("schedules", "set", "daily", "61 * * * *", "t", code=1).err
    jobgate("schedules", "set", "daily", "0 7 1 1 *", "t", AWKWARD, "--timezone", "Europe/Paris", "--queue", "q")
    api.put("/v1/types/t", {"sensitive": True})
    assert jobgate("schedules", "pause", "daily", *JSON).json["paused"] is True
    jobgate("schedules", "resume", "daily")
    api.put("/v1/types/t", {"sensitive": False})
    assert "-01-01T06:00:00" in jobgate("schedules", "list").out
    assert AWKWARD in jobgate("jobs", "show", jobgate("schedules", "run", "daily").out.strip()).out
    jobgate("schedules", "delete", "daily")
    assert "not_found" in jobgate("schedules", "show", "daily", code=1).err


@pytest.mark.parametrize("earlier", [1, 5])
def test_following_events_misses_none_and_repeats_none(jobgate, api, spawn, earlier):
    for n in range(earlier):
        api.post(f"/v1/queues/old{n}/pause")
    assert f"queue=old{earlier - 1}" in jobgate("events").out.splitlines()[-1]
    process = spawn(*JOBGATE, "events", "--follow", "--limit", "1", *JSON)
    assert json.loads(process.stdout.readline())["queue"] == f"old{earlier - 1}"
    for name in "ab":
        api.post(f"/v1/queues/{name}/pause")
    assert [json.loads(process.stdout.readline())["queue"] for _ in "ab"] == ["a", "b"]


def test_a_gateway_that_is_away_is_one_line_with_no_password(jobgate, monkeypatch):
    monkeypatch.setenv("JOBGATE_URL", f"http://user:hunter2@127.0.0.1:{free_port()}")
    [line] = jobgate("queues", code=1).err.splitlines()
    assert "No gateway could be reached at http://127.0.0.1" in line and "hunter2" not in line


def test_bulk_work_draws_a_progress_bar_on_a_terminal(connected, api):
    api.enqueue_many(3)
    screen, terminal = pty.openpty()
    subprocess.run([*JOBGATE, "jobs", "cancel", "--all"], stderr=terminal, check=True)
    assert b"3/3" in os.read(screen, 100_000)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (["enqueue", "t"], {"jobgate.rules", "jobgate.wire", "sqlalchemy", "fastapi", "rich.console"}),
        (["--help"], {"jobgate.rules", "jobgate.wire", "sqlalchemy", "fastapi"}),
        (["serve", "--help"], {"jobgate.client", "httpx"}),
    ],
)
def test_a_command_loads_only_what_it_needs(connected, spawn, command, unwanted):
    script = "import atexit, sys, jobgate.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    loaded = set(finish(spawn(sys.executable, "-c", script, *command))[0].splitlines()[-1].split())
    assert "typer" in loaded and not loaded & unwanted
