"""The manual's listings run as they stand, and its links lead somewhere.

A listing whose first line is a comment with a file's name is saved as that file. The commands of a `console` listing
are run, and must print what the listing shows, where a line `...` stands for any lines.
Other listings are not run.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from jobgate.settings import Settings
from tests.client.support import JOBGATE, connected, finish, one_engine, spawn  # noqa: F401
from tests.support.api import ROOT
from tests.support.gateway import environment
from tests.support.libraries import project_with  # noqa: F401
from tests.support.processes import eventually, free_port, program

pytestmark = one_engine
PAGES = {page: page.read_text() for page in sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")))}
LISTING = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) ([\w/]+\.\w+)\n")


def manual(name):
    return PAGES[ROOT / "docs" / name]


RECIPES = dict(section.split("\n", 1) for section in manual("recipes.md").split("\n## ")[1:])
KUBERNETES = RECIPES.pop("Run on Kubernetes")


def files_of(text):
    return {named[1]: code for _, code in LISTING.findall(text) if (named := FILE_NAME.match(code))}


def commands_of(text):
    """Yields what a reader types, and what the page says that it prints."""
    for language, code in LISTING.findall(text):
        if named := FILE_NAME.match(code):
            yield f"printf %s {shlex.quote(code)} > {named[1]}", ""
        elif language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE)


def without_chance(text):
    """Ids and times differ in every run."""
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", re.sub(r"[0-9a-f]{32}", "ID", text))


def is_shown(printed, shown):
    lines = ("(.*\n)*" if line == "..." else f"{re.escape(line)}\n" for line in without_chance(shown).splitlines())
    return re.fullmatch("".join(lines), "".join(f"{line.rstrip()}\n" for line in without_chance(printed).splitlines()))


def follow(text, folder, port, **settings):
    """Types a page's commands into one shell, with `port` in place of the gateway's usual one."""
    program("curl")
    program("openssl")
    text = text.replace("$ jobgate serve", "$ jobgate serve --port 7470")
    ports = {"7470": port, "8000": free_port()}
    commands = list(commands_of(re.sub(r"\b(7470|8000)\b", lambda found: str(ports[found[0]]), text)))
    assert any(shown for _, shown in commands)
    script = "".join(f"{command}\nprintf '\\0%s\\0' $?\n" for command, _ in commands)
    variables = environment(url=f"http://127.0.0.1:{port}", **settings) | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",
    }
    with open(folder / "out", "w") as out, open(folder / "log", "w") as log:
        options = {"cwd": folder, "env": variables, "stdout": out, "stderr": log, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-c", script], stdin=subprocess.DEVNULL, **options)
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(150)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()

    parts, log = (folder / "out").read_text().split("\0"), (folder / "log").read_text()
    for (command, shown), printed, status in zip(commands, parts[::2], parts[1::2], strict=False):
        assert is_shown(printed, shown) and status == "0", f"$ {command}\n{printed}\nexit status {status}\n{log}"
    assert len(parts) // 2 == len(commands), f"$ {commands[len(parts) // 2][0]}\ndid not end\n{log}"


def test_the_readme_runs_a_first_job(start_gateway, sqlite_url, tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    follow(PAGES[ROOT / "README.md"], tmp_path, start_gateway(sqlite_url, root_key=None).port)


def test_the_tutorial_builds_an_order_workflow_in_two_languages(project_with, tmp_path):  # noqa: F811
    (tmp_path / "node_modules").symlink_to(project_with("typescript") / "node_modules")
    follow(manual("tutorial.md"), tmp_path, free_port())


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_prints_what_it_shows(title, gateway, api, tmp_path):
    follow(RECIPES[title], tmp_path, gateway.port, key=api.key, tenant=api.tenant)


def test_the_kubernetes_recipe_has_probes_that_answer_and_a_worker_that_works(connected, api, spawn, tmp_path):  # noqa: F811
    files = [(ROOT / path).read_text() for path in re.findall(r"kubectl apply -f (\S+)", KUBERNETES)]
    gateways, service, workers = (each for file in files for each in yaml.safe_load_all(file))
    assert service["spec"]["selector"] == gateways["spec"]["template"]["metadata"]["labels"]
    [gateway], [worker] = (each["spec"]["template"]["spec"]["containers"] for each in (gateways, workers))

    (tmp_path / "shop.py").write_text(files_of(manual("tutorial.md"))["shop.py"])
    ports = {worker["args"][worker["args"].index("--health-port") + 1]: str(free_port())}
    process = spawn(
        *JOBGATE, *(ports.get(word, word) for word in worker["args"]), JOBGATE_KEY=api.with_key("consume").key
    )
    job = api.enqueue("card.charge", queue="shop", payload={"order": 1, "cents": 1})
    eventually(lambda: api.state(job) == "succeeded", seconds=60)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert api.http.get(gateway[probe]["httpGet"]["path"]).status_code == 200
        asked = worker[probe]["httpGet"]
        url = f"http://127.0.0.1:{ports[str(asked['port'])]}{asked['path']}"
        assert httpx.get(url, trust_env=False, timeout=30).status_code == 200
    process.terminate()
    finish(process)


def anchors_of(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", LISTING.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", LISTING.sub("", PAGES[page])):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_to_a_heading_in_it():
    broken = [
        f"{page.name} links to {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target.read_text()))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {target for target, _ in links_of(ROOT / "README.md")} == {ROOT / "README.md"}


def test_the_manual_has_every_setting():
    assert [name for name in Settings.model_fields if f"`JOBGATE_{name.upper()}`" not in manual("settings.md")] == []


def test_each_test_that_the_guarantees_name_exists():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    named = re.findall(r"`(test_\w+)`", manual("guarantees.md"))
    assert named and [name for name in named if f"def {name}(" not in tests] == []
