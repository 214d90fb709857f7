"""A process that kills the programs of `work --exec` once their worker is gone, even if SIGKILL ended it.

It runs this file by itself, so the file imports only the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator


class Guardian:
    """The worker's end. The kernel closes its pipe however the worker ends."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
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


def _guard() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # systemd sends these to every process of a service
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for verb, group in map(str.split, sys.stdin):
        (groups.add if verb == "watch" else groups.discard)(int(group))
    for left in groups:
        signal_group(left, signal.SIGKILL)


if __name__ == "__main__":
    _guard()
