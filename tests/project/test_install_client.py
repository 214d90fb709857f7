"""jobgate-client from a git URL, at its lowest bounds, in an application whose own pins shut the gateway out."""

import fcntl
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from jobgate.relay.outbox import definition
from tests.client.support import connected, finish, one_engine, spawn  # noqa: F401
from tests.support.api import ROOT
from tests.support.installing import PIP, install

pytestmark = pytest.mark.timeout(900)
CLIENT = ROOT / "clients/python"
PROJECT = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]
APPLICATION = ("redis==5.0.*", "fastapi==0.115.*", "uvicorn==0.32.*", "pytest==8.*", "psycopg[binary]", "pymysql")
SHOP = """
from pydantic import BaseModel
from jobgate.client import Worker, job

@job("greet")
class Greet(BaseModel):
    name: str

worker = Worker()

@worker.handler
def greet(greeting: Greet):
    return f"Hello, {greeting.name}!"
"""
SHOP_TEST = """
from shop import Greet, worker

def test_a_greeting(jobgate_client):
    sent = jobgate_client.enqueue(Greet(name="Ada"))
    assert worker.run(stop_when_empty=True) == 1
    assert jobgate_client.get(sent).result == "Hello, Ada!"
"""
ORDER = """
import sys, sqlalchemy as sa
from jobgate.contrib.sqlalchemy import outbox

assert sa.__version__.startswith("2.0.")
with sa.create_engine(sys.argv[1]).begin() as connection:
    outbox.enqueue(connection, "t", "😀")
"""
GATEWAY = f"""#!{sys.executable}
import sys
sys.path[:1] = {[str(ROOT / "app"), str(CLIENT / "src")]}
from jobgate.cli.main import main
main()
"""
IMPORT_ALL = """
import importlib, pathlib, jobgate
[folder] = map(pathlib.Path, jobgate.__path__)
for file in folder.glob("[!_]*/**/*.py"):
    if "django" not in file.parts:
        importlib.import_module(".".join(file.relative_to(folder.parent).with_suffix("").parts))
"""


def lowest(*extras):
    wanted = [*PROJECT["dependencies"], *(each for extra in extras for each in PROJECT["optional-dependencies"][extra])]
    return [each.replace(">=", "==") for each in wanted]


def git_url(folder):
    """Of the files as they are now, committed or not."""
    shutil.copytree(CLIENT, folder / "clients/python", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    for command in ("init -q", "add .", "commit -q --allow-empty -m client"):
        subprocess.run([*git, *command.split()], check=True)
    return f"git+{folder.as_uri()}#subdirectory=clients/python"


@pytest.fixture
def venv(tmp_path_factory, monkeypatch):
    """Makes each environment once for all of pytest's processes, and activates it with nothing else on PATH."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run = tmp_path_factory.getbasetemp()
    folder = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "client-environments"
    folder.mkdir(exist_ok=True)
    path = os.environ["PATH"]

    def activate(name, *wanted):
        monkeypatch.setenv("PATH", path)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not any(folder.glob("*.whl")):
                subprocess.run([*PIP, "wheel", "--no-deps", "-w", folder, git_url(folder / "repository")], check=True)
            if not (folder / name / "bin/jobgate").exists():
                install(folder / name, *folder.glob("*.whl"), *wanted)
        monkeypatch.setenv("PATH", str(folder / name / "bin"))
        return folder / name

    return activate


@pytest.fixture
def application(venv):
    return venv("application", *lowest("sqlalchemy"), *APPLICATION)


def with_extras(venv):
    return venv("extras", *lowest(*PROJECT["optional-dependencies"]))


@one_engine
def test_the_client_carries_a_job_beside_old_pins(application, connected, api, spawn, tmp_path):  # noqa: F811
    (tmp_path / "shop.py").write_text(SHOP)
    finish(spawn("jobgate", "enqueue", "greet", '{"name": "Ada"}'))
    finish(spawn("jobgate", "work", "shop:worker", "--once"))
    [job] = api.get("/v1/jobs")["jobs"]
    assert api.job(job["id"])["result"] == "Hello, Ada!"


def test_the_fixtures_start_the_gateway_that_lies_behind_the_clients_own_command(application, spawn, tmp_path):  # noqa: F811
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "test_shop.py").write_text(SHOP_TEST)
    tests = ("pytest", "-q", "-p", "jobgate.testing", "test_shop.py")
    assert "pipx install" in finish(spawn(*tests), code=1)[0]
    # As pipx has it. The application's PYTHONPATH would hand the gateway the old FastAPI.
    (tmp_path / "bin").mkdir()
    (gateway := tmp_path / "bin/jobgate").write_text(GATEWAY)
    gateway.chmod(0o755)
    [packages] = application.glob("lib/*/site-packages")
    elsewhere = {"PATH": f"{os.environ['PATH']}:{gateway.parent}", "PYTHONPATH": str(packages)}
    assert "1 passed" in finish(spawn(*tests, **elsewhere))[0]
    assert f"Run {gateway} instead" in finish(spawn("jobgate", "serve", **elsewhere), code=1)[1]


def test_the_client_alone_is_small_and_says_how_to_get_what_it_lacks(venv, spawn):  # noqa: F811
    assert len(list(venv("alone").glob("lib/*/site-packages/*.dist-info"))) < 25
    assert "relay" in finish(spawn("jobgate", "--help"))[0]
    for command, advice in {
        "serve --port 0": "pipx install",
        "db upgrade": "pipx install",
        "demo --port 0": "pipx install",
        "relay --ddl sqlite": "[sqlalchemy]",
        "work shop:worker --reload": "[reload]",
    }.items():
        [line] = finish(spawn("jobgate", *command.split()), code=1)[1].splitlines()
        assert advice in line


def test_every_module_loads_at_the_lowest_bounds_of_the_extras(venv, spawn):  # noqa: F811
    with_extras(venv)
    finish(spawn("python", "-c", IMPORT_ALL))


def test_the_outbox_works_on_sqlalchemy_2_0_with_either_kind_of_driver(
    api,
    connected,  # noqa: F811
    server,
    engine,
    application,
    venv,
    spawn,  # noqa: F811
):
    url = server.new_database()
    for statement in definition(engine, "jobgate_outbox").split(";")[:-1]:
        server.sql(statement, url)
    own = url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    relay = ("relay", "--stop-when-empty", "--database")
    for count, folder in enumerate((application, with_extras(venv)), 1):
        finish(spawn(application / "bin/python", "-c", ORDER, own))
        finish(spawn(folder / "bin/jobgate", *relay, own))
        assert api.counts() == {"ready": count}
        assert "--ddl" in finish(spawn(folder / "bin/jobgate", *relay, own, "--table", "missing"), code=1)[1]
    assert [job["payload"] for job in api.reserve(max_jobs=9)] == ["😀", "😀"]
    if engine != "sqlite":  # Prisma's word for TLS, which must not be dropped
        refused = spawn(application / "bin/jobgate", *relay, f"{own}?sslaccept=strict")
        assert f"[{engine}]" in finish(refused, code=1)[1]
