"""The two files through which a program under `--exec` reads a job's state and answers with more than a result."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jobgate.cli.working.durable import state_of
from jobgate.transport.raw_json import dumps
from jobgate.wire.fields import MAX_BODY_BYTES
from jobgate.worker_runtime.leased_job import LeasedJob

STATE_FILE, REPLY_FILE = "JOBGATE_JOB_STATE_FILE", "JOBGATE_JOB_REPLY_FILE"
# The files may hold secrets, and this keeps them off the disk. A container can write here though its root is read-only.
_IN_MEMORY = "/dev/shm"


def new_prefix() -> Path:
    """What the paths of one worker's folders start with, so that its guardian can find any that it leaves."""
    return Path(
        _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else tempfile.gettempdir(), f"jobgate-{secrets.token_hex(8)}-"
    )


@contextlib.contextmanager
def files_for(held: LeasedJob, prefix: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that name them."""
    with tempfile.TemporaryDirectory(prefix=prefix.name, dir=prefix.parent, ignore_cleanup_errors=True) as folder:
        variables = {STATE_FILE: f"{folder}/state.json", REPLY_FILE: f"{folder}/reply.json"}
        Path(variables[STATE_FILE]).write_bytes(dumps(state_of(held)).encode())
        yield variables


def reply_in(variables: dict[str, str]) -> bytes:
    """Empty if the program wrote none. One that no gateway would take is cut, and so is no longer JSON."""
    with contextlib.suppress(FileNotFoundError), open(variables[REPLY_FILE], "rb") as file:
        return file.read(MAX_BODY_BYTES).strip()
    return b""
