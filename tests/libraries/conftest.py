import sys
from pathlib import Path

import pytest

from tests.client.support import connected, spawn, stopping  # noqa: F401
from tests.support.libraries import project_with  # noqa: F401
from tests.support.processes import eventually


class ScenarioWorker:
    """A worker's process. It polls the queue that is named for its library, and keeps notes in its own folder."""

    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def notes(self):
        notes = self.folder / "notes"
        return notes.read_text().split() if notes.exists() else []

    def wait_for_note(self, what):
        eventually(lambda: what in self.notes() or self.process.poll() is not None, seconds=60)
        assert what in self.notes(), self.process.communicate()

    def proceed(self):
        """Lets the handler of `hold` return."""
        (self.folder / "proceed").touch()


@pytest.fixture
def start_worker(connected, spawn, project_with, tmp_path):  # noqa: F811
    commands = {
        "python": lambda: (sys.executable, Path(__file__).with_name("worker.py")),
        "typescript": lambda: ("node", project_with("typescript") / "test/worker.js"),
        "php": lambda: ("php", project_with("php") / "tests/worker.php"),
    }

    def start(library, lease_seconds=60, **environment):
        folder = tmp_path / library
        folder.mkdir(exist_ok=True)
        process = spawn(*commands[library](), library, str(lease_seconds), cwd=folder, **environment)
        return ScenarioWorker(process, folder)

    return start
