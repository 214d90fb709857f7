import sys

from tests.client.support import finish
from tests.support.api import ROOT

USERS_TESTS = """
from greetings import SendGreeting, worker

def test_a_greeting(jobgate_client):
    sent = jobgate_client.enqueue(SendGreeting(name="Ada"))
    worker.run(stop_when_empty=True)
    assert jobgate_client.result(sent)["greeting"] == "Hello, Ada!"

def test_each_test_starts_empty(jobgate_client):
    assert jobgate_client.request("GET", "/v1/jobs")["jobs"] == []
"""


def test_users_get_a_real_gateway_that_ignores_their_own_settings(spawn, tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["jobgate.testing"]')
    (tmp_path / "test_shop.py").write_text(USERS_TESTS)
    environment = {"PYTHONPATH": str(ROOT / "examples/python"), "JOBGATE_DATABASE_URL": f"sqlite:///{tmp_path}/real.db"}
    output, _ = finish(spawn(sys.executable, "-m", "pytest", "-q", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **environment))
    assert "2 passed" in output
    assert not (tmp_path / "real.db").exists()
