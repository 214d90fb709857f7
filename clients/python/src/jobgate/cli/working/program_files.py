"""The two files through which a program under `--exec` reads a job's state and answers with more than a result.

They may hold secrets, so they are in no folder: the kernel frees them with their processes, however those end.
"""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from jobgate.cli.working.durable import state_of
from jobgate.transport.raw_json import dumps
from jobgate.wire.fields import MAX_BODY_BYTES
from jobgate.worker_runtime.leased_job import LeasedJob

# The shell's own descriptors, unlike /dev/fd, also reach a program whose parent has closed them, as Python's does.
_FOLDER = "/proc/$$/fd" if os.path.isdir("/proc/self/fd") else "/dev/fd"
_LOWEST_DESCRIPTOR = 10  # shell scripts use those below it as they like


class ProgramFiles(NamedTuple):
    """Descriptors, which the program's shell must inherit."""

    state: int
    reply: int

    def named_for(self, command: str) -> str:
        state, reply = (f"{_FOLDER}/{descriptor}" for descriptor in self)
        return f"export JOBGATE_JOB_STATE_FILE={state} JOBGATE_JOB_REPLY_FILE={reply}; {command}"

    def read_reply(self) -> bytes:
        """Empty if the program wrote none. One that no gateway would take is cut, and so is no longer JSON."""
        return os.pread(self.reply, min(os.fstat(self.reply).st_size, MAX_BODY_BYTES), 0).strip()


@contextlib.contextmanager
def files_for(held: LeasedJob) -> Iterator[ProgramFiles]:
    with _nameless_file(dumps(state_of(held)).encode()) as state, _nameless_file(b"") as reply:
        yield ProgramFiles(state.fileno(), reply.fileno())


def _nameless_file(content: bytes) -> BinaryIO:
    # PHP opens the text of a descriptor's link as a path. With a slash in it that fails, and makes no file in `/`.
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("jobgate/job"), "w+b") if in_memory else tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        return open(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR), "rb")
