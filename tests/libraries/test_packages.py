"""The TypeScript and PHP packages' own tests, each run in its language against the installed package."""

import re

import pytest

from tests.client.support import one_engine
from tests.support.libraries import run
from tests.support.processes import free_port, program
from tests.support.proxy import Proxy

pytestmark = one_engine


@pytest.fixture
def troubled_urls(connected, gateway, monkeypatch):
    """Ways to the gateway that go wrong, in the environment."""
    answered = set()

    def is_first_copy(sent):
        seen = sent in answered
        answered.add(sent)
        return not seen

    with Proxy(gateway.port) as first, Proxy(gateway.port) as every:
        first.loses, every.loses = is_first_copy, lambda sent: True
        ports = {"CLOSED": free_port(), "LOSES_FIRST_REPLY": first.port, "LOSES_EVERY_REPLY": every.port}
        for name, port in ports.items():
            monkeypatch.setenv(f"{name}_URL", f"http://127.0.0.1:{port}")
        yield


@pytest.mark.parametrize("tests", ["client", "batches"])
def test_the_typescript_package(project_with, troubled_urls, monkeypatch, tests):
    monkeypatch.setenv("HEALTH_PORT", str(free_port()))
    report = run("node", "--test-reporter=tap", f"test/{tests}.test.js", cwd=project_with("typescript"))
    assert re.search(r"^# pass [1-9]", report, re.MULTILINE)


def test_the_typescript_package_types_its_payloads_and_options(project_with):
    strictly = ("--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--lib", "es2022")
    run("node", "node_modules/typescript/bin/tsc", *strictly, "test/types.ts", cwd=project_with("typescript"))


def test_the_php_package(project_with, troubled_urls):
    strictly = ("--do-not-cache-result", "--fail-on-warning", "--fail-on-risky")
    assert "OK (" in run(program("phpunit"), *strictly, "tests", cwd=project_with("php"))
