"""Projects outside the checkout, in which the TypeScript and PHP libraries are installed as the manual says."""

import fcntl
import os
import shutil
import subprocess

import pytest

from jobgate.version import __version__
from tests.support.api import ROOT
from tests.support.processes import program

_QUIETLY = ("--no-audit", "--no-fund", "--prefer-offline")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
    return done.stdout


def _install_typescript(package, project):
    npm = program("npm")
    run(npm, "ci", "--ignore-scripts", "--omit=optional", *_QUIETLY, cwd=package)
    (project / "package.json").write_text('{"type": "module"}')
    run(npm, "pack", package, cwd=project)
    run(npm, "install", *_QUIETLY, f"./jobgate-{__version__}.tgz", cwd=project)
    run(npm, "ci", *_QUIETLY, cwd=project)  # as the project's own builds will
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["jobgate"]
    for tool in ("zod", "typescript", "@types", "undici-types"):
        (package / "node_modules" / tool).rename(project / "node_modules" / tool)
    shutil.copytree(package / "test", project / "test")
    shutil.copytree(ROOT / "examples/node", project, dirs_exist_ok=True)


def _install_php(package, project):
    composer = (program("composer"), "--no-interaction", "--no-plugins", "--no-cache")
    (project / "composer.json").write_text('{"repositories": {"packagist.org": false}}')
    source = f'{{"type": "path", "url": "{package}", "options": {{"symlink": false}}}}'
    run(*composer, "config", "repositories.jobgate", source, cwd=project)
    run(*composer, "require", "--no-audit", "jobgate/jobgate", cwd=project)
    shutil.copytree(package / "tests", project / "tests")
    shutil.copytree(ROOT / "examples/php", project, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def project_with(tmp_path_factory):
    """`project_with("php")` is a project that has that library, its tests and its examples. A whole run shares it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(library):
        project, package = base / f"{library}-project", base / f"{library}-package"
        with open(base / f"{library}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (project / "installed").exists():
                for leftover in (project, package):
                    shutil.rmtree(leftover, ignore_errors=True)
                built = shutil.ignore_patterns("node_modules", "dist", "vendor")
                shutil.copytree(ROOT / "clients" / library, package, ignore=built)
                project.mkdir()
                {"typescript": _install_typescript, "php": _install_php}[library](package, project)
                shutil.rmtree(package)  # so that nothing can depend on it
                (project / "installed").touch()
        return project

    return get
