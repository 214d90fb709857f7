"""The sources of git revisions, for gateways that are compared with the working tree's."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORKING_TREE = "The working tree"


def commit_of(revision: str) -> str:
    """Its short hash. Raises ValueError if the repository has no such commit."""
    command = ["git", "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if found.returncode:
        raise ValueError(f"git knows no commit {revision}")
    return found.stdout.strip()


@contextlib.contextmanager
def exported(commit: str) -> Iterator[Path]:
    """A temporary folder with the commit's files."""
    with tempfile.TemporaryDirectory(prefix="jobgate-revision-") as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def python_path(checkout: Path) -> str:
    """A PYTHONPATH that puts a checkout's code ahead of the installed package."""
    return f"{checkout / 'app'}:{checkout / 'clients/python/src'}"
