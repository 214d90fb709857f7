"""Checkpoints, sleeps, waits and follow-ups under `work --exec` and `work --push`."""

import json
import os

from standardwebhooks import Webhook

from jobgate.testing import skip_delays
from tests.cli.test_push import SECRET, endpoint, push  # noqa: F401
from tests.client.support import AWKWARD, JOBGATE, client, finish, one_engine  # noqa: F401
from tests.support.processes import eventually, program

pytestmark = one_engine
ENVELOPE = {"Jobgate-Reply": "envelope"}
NOTHING = {"checkpoints": {}, "signals": {}, "slept": [], "timed_out": []}
# It notes the state that it is given, and answers with the next line of the file `replies`.
SCRIPTED = """
{ cat "$JOBGATE_JOB_STATE_FILE"; echo; } >> states
run=$(wc -l < states)
sed -n "${run}p" replies > "$JOBGATE_JOB_REPLY_FILE"
echo done
[ $run != 1 ]
"""


def test_a_program_saves_waits_sleeps_and_puts_a_job_on_its_ack(api, client, spawn, tmp_path):  # noqa: F811
    replies = [
        f'{{"checkpoints":{{"draft":{AWKWARD}}}}}',
        '{"wait_for":{"name":"yes","timeout_seconds":3600}}',
        '{"wait_for":{"name":"no","timeout_seconds":0.01}}',
        '{"sleep":{"name":"nap","seconds":3600}}',
        f'{{"enqueue":[{{"type":"next","queue":"other","payload":{AWKWARD}}}]}}',
    ]
    (tmp_path / "replies").write_text("\n".join(replies))
    api.configure(retry={"initial_seconds": 0.05})
    job_id = api.enqueue()
    spawn(*JOBGATE, "work", "--exec", SCRIPTED)

    def states():
        return (tmp_path / "states").read_text().splitlines()

    eventually(lambda: api.job(job_id).get("waiting_for") == "yes", seconds=60)
    client.signal(job_id, "yes", 1)
    eventually(lambda: len(states()) == 4 and api.state(job_id) == "delayed", seconds=60)
    client.signal(job_id, "no", "too late")
    api.post(f"/v1/jobs/{job_id}/retry")  # too early, so the program is not run
    api.wait_for(job_id, "delayed")
    skip_delays(client)

    assert client.result(job_id, 60) == "done"
    first, *_, last = states()
    assert (len(states()), json.loads(first)) == (5, NOTHING)
    assert last == f'{{"checkpoints":{{"draft":{AWKWARD}}},"signals":{{"yes":1}},"slept":["nap"],"timed_out":["no"]}}'
    assert AWKWARD in api.send("POST", "/v1/reserve", {"queues": ["other"]}).text


def test_a_reply_that_cannot_be_followed_fails_for_good_and_output_is_never_one(api, connected, spawn):
    causes = {
        '{"sleep":': "truncated",
        '{"slep":{}}': "unknown field `slep`",
        '{"sleep":{"name":"a","seconds":-1}}': "0 seconds to 10 years",
        '{"sleep":{"name":"a","seconds":1},"enqueue":[{"type":"t"}]}': "only one of those",
        '{"checkpoints":{"":1}}': "cannot be stored",
        '{"enqueue":[{"queue":"q"}]}': "its new jobs were refused",
    }
    ids = {api.enqueue(payload=reply): cause for reply, cause in causes.items()}
    plain = api.enqueue(payload="")
    command = """jq -j . > "$JOBGATE_JOB_REPLY_FILE"; echo '{"sleep":{"name":"a","seconds":1}}'"""
    finish(spawn(*JOBGATE, "work", "--exec", command, "--stop-when-empty"))
    for job_id, cause in ids.items():
        job = api.job(job_id)
        assert job["state"] == "failed" and cause in job["errors"][0]["message"], job
    assert api.job(plain)["result"] == {"sleep": {"name": "a", "seconds": 1}}


def test_an_endpoint_gets_a_signed_envelope_and_answers_with_one(api, client, endpoint, push):  # noqa: F811
    job_id, failing = api.enqueue(payload=[1]), api.enqueue("failing")
    wait = '{"checkpoints":{"draft":"é"},"wait_for":{"name":"yes","timeout_seconds":3600}}'
    endpoint.replies = {"t": (200, ENVELOPE, wait), "failing": (500, ENVELOPE, '{"checkpoints":{"half":1}}')}
    push("--envelope")
    assert (api.job(job_id)["waiting_for"], api.job(failing)["errors"][0]["code"]) == ("yes", "http_500")

    client.signal(job_id, "yes", True)
    skip_delays(client)
    endpoint.replies = {"t": (200, ENVELOPE, '{"result":7,"enqueue":[{"type":"next","queue":"other"}]}')}
    push("--envelope")
    last = {head["webhook-id"]: Webhook(SECRET).verify(body, dict(head)) for _, head, body in endpoint.received}
    assert last[job_id] == NOTHING | {"payload": [1], "checkpoints": {"draft": "é"}, "signals": {"yes": True}}
    assert last[failing]["checkpoints"] == {"half": 1}
    assert (client.result(job_id, 0), api.reserve_one("other")["type"]) == (7, "next")


def test_without_the_flag_an_endpoint_gets_the_payload_and_can_only_add_to_its_ack(api, client, endpoint, push):  # noqa: F811
    sleep = '{"sleep":{"name":"a","seconds":1}}'
    endpoint.replies = {
        "plain": (200, {}, sleep),
        "sleeps": (200, ENVELOPE, sleep),
        "adds": (200, ENVELOPE, '{"enqueue":[{"type":"next","queue":"other"}]}'),
    }
    plain, sleeps, _ = (api.enqueue(name, payload=1) for name in endpoint.replies)
    client.signal(plain, "stray")
    push()
    assert [body for *_, body in endpoint.received] == [b"1"] * 3
    assert api.job(plain)["result"] == json.loads(sleep)
    assert "Add --envelope" in api.job(sleeps)["errors"][0]["message"]
    assert api.reserve_one("other")["type"] == "next"


def test_a_killed_worker_leaves_no_file_with_a_state_or_a_reply(api, client, spawn, tmp_path):  # noqa: F811
    client.signal(api.enqueue(), "password", "secret")
    command = """grep secret "$JOBGATE_JOB_STATE_FILE" > "$JOBGATE_JOB_REPLY_FILE" &&
        echo "$JOBGATE_JOB_STATE_FILE $JOBGATE_JOB_REPLY_FILE" > names && mv names started && sleep 600"""
    worker = spawn(*JOBGATE, "work", "--exec", command)
    eventually((tmp_path / "started").exists, seconds=60)
    files = (tmp_path / "started").read_text().split()
    assert [os.path.exists(file) for file in files] == [True, True]
    worker.kill()
    eventually(lambda: not os.path.exists(os.path.dirname(files[0])))


def test_they_are_ordinary_files_which_php_can_read_and_replace(api, client, spawn, tmp_path):  # noqa: F811
    (tmp_path / "job.php").write_text("""<?php $reply = getenv('JOBGATE_JOB_REPLY_FILE');
        file_put_contents("$reply.new", '{"result":' . file_get_contents(getenv('JOBGATE_JOB_STATE_FILE')) . '}');
        rename("$reply.new", $reply);""")
    job_id = api.enqueue()
    finish(spawn(*JOBGATE, "work", "--exec", f"{program('php', 'php-cli')} job.php", "--stop-when-empty"))
    assert client.result(job_id, 0) == NOTHING


def test_a_checkpoint_that_is_only_named_like_a_timer_is_a_checkpoint(api, client, spawn):  # noqa: F811
    saved = {"wait:7": 1, "sleep:study": {"until": "Monday"}, "wait:list": {}}
    job_id = api.enqueue(max_attempts=1)
    api.settle("release", api.reserve_one(), checkpoints=saved)
    finish(spawn(*JOBGATE, "work", "--exec", 'cat "$JOBGATE_JOB_STATE_FILE"', "--stop-when-empty"))
    assert client.result(job_id, 0) == NOTHING | {"checkpoints": saved}
