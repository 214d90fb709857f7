"""The two files through which a program under `--exec` reads a job's state and answers with more than a result."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jobgate.cli.working.durable import state_of
from jobgate.transport.raw_json import dumps
from jobgate.wire.fields import MAX_BODY_BYTES
from jobgate.worker_runtime.leased_job import LeasedJob

STATE_FILE, REPLY_FILE = "JOBGATE_JOB_STATE_FILE", "JOBGATE_JOB_REPLY_FILE"


@contextlib.contextmanager
def files_for(held: LeasedJob) -> Iterator[dict[str, str]]:
    """Yields the variables that name them. A job that has saved nothing also runs where no file can be written."""
    state = state_of(held)
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jobgate-", ignore_cleanup_errors=True))
            variables = {STATE_FILE: f"{folder}/state.json", REPLY_FILE: f"{folder}/reply.json"}
            Path(variables[STATE_FILE]).write_bytes(dumps(state).encode())
        except OSError:
            if any(state.values()):
                raise
            variables = {}
        yield variables


def reply_in(variables: dict[str, str]) -> bytes:
    """Empty if the program wrote none. One that no gateway would take is cut, and so is no longer JSON."""
    with contextlib.suppress(KeyError, FileNotFoundError), open(variables[REPLY_FILE], "rb") as file:
        return file.read(MAX_BODY_BYTES).strip()
    return b""
