import sys

from tests.client.support import finish, one_engine
from tests.support.api import ROOT

USERS_TESTS = """
import asyncio, functools, os
import pytest
from greetings import SendGreeting, worker
from jobgate.client import ApiError, AsyncClient, Cancelled, Client, Worker
from jobgate.testing import FakeContext, enqueued, skip_delays

PRODUCTION = {"url": os.environ["JOBGATE_URL"], "key": os.environ["JOBGATE_KEY"]}
from_variables, by_url, in_asyncio = Client(), Client(**PRODUCTION), AsyncClient()
from_variables.request("GET", "/v1/whoami")
made_on_first_use = functools.cache(Client)

def test_a_greeting(jobgate_client):
    sent = made_on_first_use().enqueue(SendGreeting(name="Ada"))
    worker.run(stop_when_empty=True)
    assert jobgate_client.result(sent)["greeting"] == "Hello, Ada!"

def test_each_test_starts_empty(jobgate_client):
    assert enqueued(jobgate_client) == []

def test_every_client_and_worker_reaches_this_tests_tenant(jobgate_client):
    jobs = [SendGreeting(name=name) for name in "abcde"]
    for client, job in zip((from_variables, by_url, made_on_first_use(), Client(**PRODUCTION)), jobs):
        client.enqueue(job)
    asyncio.run(in_asyncio.enqueue(jobs[-1]))
    jobgate_client.enqueue("other")
    assert enqueued(jobgate_client, SendGreeting) == jobs
    assert [job.type for job in enqueued(jobgate_client)] == ["greeting.send"] * 5 + ["other"]
    assert worker.run(**PRODUCTION, stop_when_empty=True) == 5

def test_a_key_for_the_tests_own_gateway_is_kept(jobgate_client):
    key = jobgate_client.request("POST", "/v1/keys", {"name": "k", "scopes": ["observe"]})["key"]
    with pytest.raises(ApiError, match="forbidden"):
        Client(key=key).enqueue("t")

def test_delayed_jobs_run_now(jobgate_client):
    jobgate_client.enqueue(SendGreeting(name="Ada"), delay_seconds=86400)
    assert worker.run(stop_when_empty=True) == 0
    assert skip_delays(jobgate_client) == 1
    assert worker.run(stop_when_empty=True) == 1

def test_a_context_is_built_by_hand():
    context = FakeContext(attempt=3, metadata={"a": 1}, cancelled=True)
    context.progress({"done": 1})
    assert (context.attempt, context.metadata, context.reports) == (3, {"a": 1}, [{"done": 1}])
    with pytest.raises(Cancelled):
        context.raise_if_cancelled()
"""


@one_engine
def test_users_get_a_real_gateway_and_nothing_reaches_their_own(connected, api, spawn, tmp_path):
    waiting = api.enqueue("greeting.send", queue="greetings", payload={"name": "A customer"})
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["jobgate.testing"]')
    (tmp_path / "test_shop.py").write_text(USERS_TESTS)
    paths = f"{ROOT / 'app'}:{ROOT / 'clients/python/src'}:{ROOT / 'examples/python'}"
    environment = {"PYTHONPATH": paths, "JOBGATE_DATABASE_URL": f"sqlite:///{tmp_path}/real.db"}
    output, _ = finish(spawn(sys.executable, "-m", "pytest", "-q", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **environment))
    assert "6 passed" in output
    assert not (tmp_path / "real.db").exists()
    assert [(job["id"], job["attempt"]) for job in api.get("/v1/jobs")["jobs"]] == [(waiting, 0)]
