"""Fixtures. A test that takes `engine`, or anything built on it, runs once on each engine."""

import contextlib
import os

import pytest
from hypothesis.internal.conjecture import providers

from tests.support import tenant_rule
from tests.support.gateway import Gateway
from tests.support.processes import MissingProgram
from tests.support.redis_server import Redis
from tests.support.servers import ENGINES, PostgreSQL

CHOSEN = os.environ.get("JOBGATE_TEST_ENGINES", ",".join(ENGINES)).split(",")


def pytest_generate_tests(metafunc):
    """`@pytest.mark.engines("postgresql")` narrows a test to some engines."""
    if "engine" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("engines")
        metafunc.parametrize("engine", [name for name in CHOSEN if not marker or name in marker.args])


def pytest_collection_modifyitems(items):
    """The installs and the generated requests take minutes, and at the end would leave other processes idle."""
    items.sort(key=lambda item: item.path.parent.name != "project")


def pytest_configure(config):
    config.addinivalue_line("markers", "engines(*names): run only on these engines")
    # Hypothesis draws on the constants of whichever modules are loaded, so a seeded test would differ from run to run.
    providers.HypothesisProvider._local_constants = providers.Constants()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing program skips a test, except in CI, where everything must run."""
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and os.environ.get("CI") != "true":
        call.excinfo = pytest.ExceptionInfo.from_exception(_skipped(str(call.excinfo.value)))
    return (yield)


def _skipped(reason):
    try:
        pytest.skip(reason)
    except pytest.skip.Exception as skip:
        return skip


@contextlib.contextmanager
def _sharing():
    with contextlib.ExitStack() as stack:
        made = {}

        def get(name, make):
            if name not in made:
                made[name] = stack.enter_context(make())
            return made[name]

        yield get


@pytest.fixture(scope="session")
def shared():
    """`shared(name, make)` enters `make()` on first use, and keeps it for the rest of the run."""
    with _sharing() as get:
        yield get


@pytest.fixture(scope="module")
def shared_here(shared):
    """The same until the end of the module. Dozens of idle gateways would take a third of the machine."""
    with _sharing() as get:
        yield get


@pytest.fixture
def server(engine, shared):
    """The engine's server. Other tests use it too, so a test that breaks a server starts its own."""
    settings = tenant_rule.SETTINGS if ENGINES[engine] is PostgreSQL else ()
    return shared(engine, lambda: ENGINES[engine](*settings))


@pytest.fixture
def gateway(engine, server, shared):
    """A gateway that other tests use too."""
    gateway = shared(f"gateway on {engine}", lambda: Gateway(server.new_database()))
    shared(f"the tenant rule for the gateway on {engine}", lambda: tenant_rule.held(server, gateway.database_url))
    seen = len(gateway.log_lines())
    yield gateway
    assert not [line for line in gateway.log_lines()[seen:] if "exception" in line]


@pytest.fixture
def api(gateway):
    """A caller on the shared gateway, in a tenant of its own."""
    return gateway.api()


@pytest.fixture
def other_api(engine, gateway, api, shared_here):
    """The same tenant, through a second gateway on the same database."""
    return shared_here(f"second gateway on {engine}", lambda: Gateway(gateway.database_url)).api(api.tenant)


@pytest.fixture
def start_gateway():
    """Starts gateways for this test alone; takes what `Gateway` takes."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(Gateway(*arguments, **settings))


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobgate.db"


@pytest.fixture
def redis():
    with Redis() as server:
        yield server
