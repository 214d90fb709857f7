"""`jobgate work --exec`: one run of a program for each job."""

import codecs
import contextlib
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from jobgate.cli.working.durable import follow, keep_checkpoints, read_answer
from jobgate.cli.working.guardian import Guardian, signal_group
from jobgate.cli.working.outside import accepts_of, as_it_is, envelope_of, first_of, results_of
from jobgate.cli.working.program_files import files_for, new_prefix, reply_in
from jobgate.transport.calls import Gateways
from jobgate.transport.raw_json import RawJson
from jobgate.worker_runtime.attempts import reason_to_stop
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.errors import Cancelled, Snooze, TimedOut
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.log_lines import MESSAGE_BYTES
from jobgate.worker_runtime.runner import Runner
from jobgate.worker_runtime.settlements import LARGEST_RESULT, AttemptFailed, unfit_result
from jobgate.worker_runtime.workload import Handler, Workload

FAIL_FOR_GOOD = 65  # EX_DATAERR
SNOOZE = 75  # EX_TEMPFAIL
_GRACE_SECONDS = 5
_ERROR_BYTES, _MESSAGE_BYTES = 30_000, 2000


class _SnoozeRequest(msgspec.Struct, forbid_unknown_fields=True):
    """What a program writes before it exits with SNOOZE. Without it, that status is a failure like any other."""

    snooze_seconds: float
    delay_group: bool = False


def run_program_worker(
    command: str, timeout: float | None, types: Sequence[str], options: dict[str, Any], log_stderr: bool
) -> None:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JOBGATE_JOB_")}

    def run(held: LeasedJob, files: dict[str, str]) -> bytes:
        envelope = {f"JOBGATE_JOB_{name.upper()}": value for name, value in envelope_of(held.fields).items()}
        environment = inherited | envelope | files
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, shell=True, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        )
        with process, guardian.watching(process.pid):
            try:
                return _Run(process, held, timeout, _StderrLog(held) if log_stderr else None).output()
            finally:
                signal_group(process.pid, signal.SIGKILL)  # nothing of a job outlives its settlement

    def call(held: LeasedJob) -> RawJson | None:
        with files_for(held, prefix) as files:
            try:
                output = run(held, files)
            except Exception:
                keep_checkpoints(reply_in(files), held)
                raise
            reply = reply_in(files)
        if reply and (result := follow(read_answer(reply), held)):
            return result
        if len(output) > LARGEST_RESULT:
            raise unfit_result("It is larger than 8 MiB.")
        return first_of(results_of(output.decode(errors="replace")), held) if output else None

    workload = Workload.of(Handler(call, False, as_it_is), accepts_of(types), patience_seconds=2 * _GRACE_SECONDS)
    prefix = new_prefix()
    guardian = Guardian(prefix)
    try:
        Runner(Gateways(), RunConfig(**options), workload).run()
    finally:
        # After a second signal the process ends first, or it would report the killed programs as failures.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            guardian.close()


class _StderrLog:
    """Makes a log line of each line that a program writes. A carriage return ends one too, as in a progress bar."""

    def __init__(self, held: LeasedJob) -> None:
        self._held, self._unfinished = held, b""

    def write(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = rest[:MESSAGE_BYTES]
        for line in filter(None, lines):
            self._held.log(line)


class _Run:
    """Feeds and drains a program together, so that neither side blocks the other, and keeps only bounded output."""

    def __init__(
        self, process: subprocess.Popen[bytes], held: LeasedJob, timeout: float | None, log: _StderrLog | None
    ) -> None:
        self._process, self._held, self._timeout, self._log = process, held, timeout, log
        self._input = memoryview(held.fields["payload"].encode())
        self._out, self._err = bytearray(), bytearray()
        self._started = time.monotonic()
        self._ended_for: tuple[str, str] | None = None
        self._kill_at = float("inf")

    def output(self) -> bytes:
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        with selectors.DefaultSelector() as pipes:
            for pipe in (process.stdin, process.stdout, process.stderr):
                os.set_blocking(pipe.fileno(), False)
                pipes.register(pipe, selectors.EVENT_WRITE if pipe is process.stdin else selectors.EVENT_READ)
            while process.poll() is None:
                if pipes.get_map():
                    self._pump(pipes, 0.05)
                else:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0.05)
                self._enforce()
            # The shell dies of SIGTERM at once, while the program under it may still be cleaning up.
            while self._ended_for and pipes.get_map() and time.monotonic() < self._kill_at:
                self._pump(pipes, 0.05)
            signal_group(process.pid, signal.SIGKILL)
            drained_by = time.monotonic() + 1  # a child that left the group may write for ever
            while self._pump(pipes, 0) and time.monotonic() < drained_by:
                pass
        if self._log:
            self._log.write(b"\n")
        if process.returncode or self._ended_for:
            raise self._failure(process.returncode)
        return bytes(self._out)

    def _pump(self, pipes: selectors.BaseSelector, seconds: float) -> bool:
        ready = pipes.select(seconds)
        for key, _ in ready:
            if key.fileobj is self._process.stdin:
                try:
                    self._input = self._input[os.write(key.fd, self._input[:65536]) :]
                except BrokenPipeError:  # a program need not read its payload
                    self._input = self._input[:0]
                if not self._input:
                    pipes.unregister(key.fileobj)
                    self._process.stdin.close()
            elif not (data := os.read(key.fd, 65536)):
                pipes.unregister(key.fileobj)
            elif key.fileobj is self._process.stderr:
                self._err = (self._err + data)[-_ERROR_BYTES:]
                if self._log:
                    self._log.write(data)
            elif len(self._out) <= LARGEST_RESULT:
                self._out += data
        return bool(ready)

    def _enforce(self) -> None:
        now = time.monotonic()
        if self._ended_for:
            if now > self._kill_at:
                signal_group(self._process.pid, signal.SIGKILL)
            return
        if now >= self._held.deadline:  # before the watchdog next looks
            self._held.cancelled = True
        if self._held.cancelled:
            reason = reason_to_stop(self._held)
            self._ended_for = "timed_out" if isinstance(reason, TimedOut) else "cancelled", str(reason)
        elif self._timeout and now - self._started > self._timeout:
            self._ended_for = "timeout", f"The program took more than {self._timeout:g} s."
        if self._ended_for:
            self._kill_at = now + _GRACE_SECONDS
            signal_group(self._process.pid, signal.SIGTERM)

    def _failure(self, status: int) -> Exception:
        if self._held.out_of_grace:
            return Cancelled()
        trace = self._err.decode(errors="replace") or None
        if self._ended_for:
            return AttemptFailed(*self._ended_for, trace)
        if status == SNOOZE and b"snooze_seconds" in self._out:
            try:
                asked = msgspec.json.decode(self._out.removeprefix(codecs.BOM_UTF8), type=_SnoozeRequest, strict=False)
                return Snooze(asked.snooze_seconds, delay_group=asked.delay_group)
            except ValueError as error:
                return AttemptFailed(
                    "invalid_snooze", f'Write only {{"snooze_seconds": 30}} or the like: {error}', trace
                )
        code = f"exit_{status}" if status > 0 else f"signal_{-status}"
        message = self._err[-_MESSAGE_BYTES:].decode(errors="replace").strip() or "The program wrote no error."
        return AttemptFailed(code, message, trace, permanent=status == FAIL_FOR_GOOD)
