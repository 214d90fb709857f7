"""What is installed. `jobgate-client` comes without the gateway, and without what only some commands need."""

import os
import shutil
import subprocess
import sys
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import file_digest
from importlib.util import find_spec

from jobgate.transport.errors import JobgateError

_PROBING = "_JOBGATE_PROBING"  # or a client that is asked would ask all the others in turn
_OWN_PACKAGES = ("PYTHONPATH", "PYTHONHOME")  # they would put this environment's packages ahead of the gateway's


class NotInstalled(JobgateError):
    pass


def require(module: str, extra: str, by: str) -> None:
    if not find_spec(module):
        raise NotInstalled(f"{by} needs {module}. Install it, or install jobgate-client with the extra [{extra}].")


def has_gateway() -> bool:
    return find_spec("jobgate.settings") is not None and not _is_overwritten()


def _is_overwritten() -> bool:
    """Both distributions hold the client's files, and pip lets those of one release replace those of another."""
    from importlib.metadata import PackageNotFoundError, files

    try:
        shared = set(files("jobgate-client") or ())
        installed = [file for file in files("jobgate") or () if file in shared and file.parts[0] == "jobgate"]
    except PackageNotFoundError:
        return False
    return any(file.hash and _digest(str(file.locate()), file.hash.mode) != file.hash.value for file in installed)


def _digest(path: str, algorithm: str) -> str:
    """As a distribution's record has it."""
    with open(path, "rb") as content:
        return urlsafe_b64encode(file_digest(content, algorithm).digest()).decode().rstrip("=")


def no_gateway(elsewhere: str | None = None) -> str:
    """Why there is none, and how to get one."""
    if _is_overwritten():
        return (
            "Another release of jobgate-client has replaced some of the gateway's files. Run `pip uninstall jobgate "
            "jobgate-client`, and then install only one of them here. jobgate includes the client."
        )
    if elsewhere:
        return f"The gateway is not part of jobgate-client. Run {elsewhere} instead."
    return (
        "The gateway is not part of jobgate-client. Put it on PATH with `pipx install /path/to/jobgate` for a clone, "
        "or with `pipx install git+URL` and the repository's URL."
    )


def gateway_elsewhere() -> str | None:
    """The first `jobgate` on PATH that can serve. The client's own is there too, and fails even `serve --help`."""
    if _PROBING in os.environ:
        return None
    found = (shutil.which("jobgate", path=folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    environment = _without(os.environ, _OWN_PACKAGES) | {_PROBING: "1"}
    for command in dict.fromkeys(filter(None, found)):
        with suppress(OSError):  # such as one whose Python has been removed
            if subprocess.run([command, "serve", "--help"], env=environment, capture_output=True).returncode == 0:
                return command
    return None


def throwaway_gateway() -> tuple[list[str], dict[str, str]]:
    """The command that serves, and an environment with no settings that lead to a real database, Redis or webhook."""
    environment = _without(os.environ, ("JOBGATE_", "OTEL_"))
    if has_gateway():
        return [sys.executable, "-m", "jobgate", "serve"], environment
    if command := gateway_elsewhere():
        return [command, "serve"], _without(environment, _OWN_PACKAGES)
    raise NotInstalled(no_gateway())


def _without(environment: Mapping[str, str], prefixes: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.upper().startswith(prefixes)}
