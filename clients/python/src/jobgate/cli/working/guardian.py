"""A process that kills the programs of `work --exec` and deletes their files, however their worker has ended.

It runs this file by itself, so the file imports only the standard library.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


class Guardian:
    """The worker's end. The kernel closes its pipe however the worker ends."""

    def __init__(self, prefix_of_folders: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, prefix_of_folders],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # a signal to the worker's process group must not reach it
        )

    @contextlib.contextmanager
    def watching(self, group: int) -> Iterator[None]:
        self._tell(f"watch {group}\n")
        try:
            yield
        finally:
            self._tell(f"forget {group}\n")

    def close(self) -> None:
        """Kills the programs that are still running."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):  # it was killed, or the run is over
            self._process.stdin.write(line.encode())


def signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _guard(prefix_of_folders: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # systemd sends these to every process of a service
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for verb, group in map(str.split, sys.stdin):
        (groups.add if verb == "watch" else groups.discard)(int(group))
    for left in groups:
        signal_group(left, signal.SIGKILL)
    for folder in prefix_of_folders.parent.glob(f"{prefix_of_folders.name}*"):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(Path(sys.argv[1]))
