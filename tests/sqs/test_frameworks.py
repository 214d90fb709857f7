"""Real frameworks, given only an endpoint and credentials."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.client.support import finish
from tests.project.test_deploy import Nginx
from tests.support.processes import MissingProgram, eventually, program
from tests.support.proxy import Proxy
from tests.support.sqs import SqsKey

pytestmark = pytest.mark.engines("sqlite")
CLIENTS = Path(__file__).parent / "clients"
CELERY_WORKER = [
    sys.executable,
    *["-m", "celery", "--app", "tasks", "worker", "--concurrency", "1", "--logfile", "log", "--loglevel", "info"],
]
BODIES = ["Zoë <&> 😀\r\n", '{"n": 1.0}', "last"]


@pytest.fixture
def run(api, spawn, tmp_path):
    """Starts a program among the files of `clients`, with a key that may only produce and consume."""
    shutil.copytree(CLIENTS, tmp_path, dirs_exist_ok=True)
    environment = SqsKey(api, "produce", "consume").environment()
    return lambda *command: spawn(*command, **environment)


def test_a_celery_worker_runs_a_task_a_retry_and_a_countdown(api, run, tmp_path):
    worker = run(*CELERY_WORKER)
    finish(run(sys.executable, "tasks.py"))
    eventually(lambda: worker.poll() is not None or api.counts("celery") == {"succeeded": 5}, seconds=120, every=0.2)
    log = (tmp_path / "log").read_text()
    assert worker.poll() is None and "ERROR" not in log, log
    assert sorted((tmp_path / "marks").read_text().splitlines()) == ["Zoë 0", "again 2", "later 0"]


def test_an_idle_celery_worker_lives_through_a_rolling_restart(start_gateway, sqlite_url, spawn, tmp_path):
    shutil.copytree(CLIENTS, tmp_path, dirs_exist_ok=True)
    gateways, receives = [start_gateway(sqlite_url) for _ in range(2)], []
    api = gateways[0].api()
    with Proxy(gateways[0].port) as balancer:
        balancer.on_request = lambda sent: b"ReceiveMessage" in sent and receives.append(sent)
        environment = SqsKey(api, "produce", "consume").environment()
        environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{balancer.port}"
        worker = spawn(*CELERY_WORKER, **environment)
        eventually(lambda: worker.poll() is not None or receives, seconds=120)
        for stopping, other in (gateways, gateways[::-1]):
            balancer.target_port = other.port  # for new connections; the worker keeps the one that it has
            assert stopping.stop() == 0
            stopping.start()
        finish(spawn(sys.executable, "-c", "import tasks; tasks.mark.delay('after')", **environment))
        eventually(lambda: worker.poll() is not None or api.counts("celery") == {"succeeded": 1}, seconds=120)
        log = (tmp_path / "log").read_text()
        assert worker.poll() is None and "CRITICAL" not in log, log


def test_sqs_consumer_retries_a_batch_and_then_deletes_it_on_both_kinds_of_queue(api, run, spawn):
    finish(spawn(program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"))
    out, _ = finish(run(program("node", "nodejs"), "consumer.mjs", *BODIES))
    assert json.loads(out) == {"missing": "QueueDoesNotExist", "handled": [[body, "2"] for body in BODIES]}
    assert api.counts("node") == {"succeeded": 3}
    out, _ = finish(run(program("node", "nodejs"), "fifo.mjs"))
    assert json.loads(out) == [list(range(25))[start : start + 10] for start in (0, 0, 10, 20)]
    assert api.counts("node.fifo") == {"succeeded": 25}


def messenger():
    if not Path("/usr/share/php/Symfony/Component/Messenger/Bridge/AmazonSqs").exists():
        raise MissingProgram("Symfony is missing: sudo apt-get install php-symfony-amazon-sqs-messenger")
    return program("php", "php-cli"), str(CLIENTS / "messenger.php")


def test_symfony_messenger_reaches_a_gateway_under_a_path_prefix(start_gateway, sqlite_url, spawn):
    with Proxy(None) as front:  # so that the public URL is known before the gateway starts
        public_url = f"http://127.0.0.1:{front.port}/jobgate"
        gateway = start_gateway(sqlite_url, public_url=public_url)
        environment = SqsKey(gateway.api(), "produce", "consume").environment() | {"AWS_ENDPOINT_URL": public_url}
        with Nginx(gateway.port) as nginx:
            front.target_port = nginx.port
            out, _ = finish(spawn(*messenger(), "symfony", "", *BODIES, **environment))
    assert json.loads(out)["handled"] == BODIES


@pytest.mark.parametrize(("name", "delayed"), [("symfony", "last"), ("symfony.fifo", "")])
def test_symfony_messenger_makes_its_queue_and_handles_its_messages(api, run, name, delayed):
    out, _ = finish(run(*messenger(), name, delayed, *BODIES))
    assert json.loads(out)["handled"] == BODIES and json.loads(out)["counted"] >= 2
    assert api.counts(name) == {"succeeded": 3}
