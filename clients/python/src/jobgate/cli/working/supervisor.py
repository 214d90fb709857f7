"""`jobgate work --processes` and `--reload`: runs the same command in child processes, and keeps them running."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import NoReturn

from jobgate.cli.output import complain
from jobgate.cli.working.health_reports import ChildrenHealth
from jobgate.transport.errors import JobgateError
from jobgate.worker_runtime.signals import ignore_repeats_of_sigterm, stopped_by_signals

log = logging.getLogger("jobgate.worker")
_CHILD = "JOBGATE_INTERNAL_CHILD"  # "<the supervisor's process id> <the child's number>"
_HEALTH_PIPE = "JOBGATE_INTERNAL_HEALTH_PIPE"
_TICK_SECONDS = 0.05
_RESTART_SECONDS = 1
_CANNOT_WORK = 78  # EX_CONFIG: a child has reported what a restart would not mend, such as a refused key
_THIS_COMMAND = (sys.executable, *sys.orig_argv[1:])  # `jobgate work`, or `manage.py jobgate_work`


def child_number() -> int | None:
    """None unless a supervisor started this process. A program that a handler starts inherits the variable."""
    supervisor, _, number = os.environ.get(_CHILD, "").partition(" ")
    return int(number) if supervisor == str(os.getppid()) else None


def health_pipe() -> int:
    """Where a child writes its health."""
    return int(os.environ[_HEALTH_PIPE])


@contextlib.contextmanager
def as_child() -> Iterator[None]:
    """Stops when the supervisor is killed, and tells it an error from a crash."""
    supervisor = os.getppid()
    ignore_repeats_of_sigterm()

    def watch() -> None:
        while os.getppid() == supervisor:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="jobgate-supervisor", daemon=True).start()
    try:
        yield
    except JobgateError as error:
        complain(error)
        sys.exit(_CANNOT_WORK)
    except Exception:
        traceback.print_exc()
        sys.exit(_CANNOT_WORK)


def replace_this_process(folder: str, *more_arguments: str) -> NoReturn:
    """Keeps the process id, so that whatever supervises the worker sees no change."""
    logging.shutdown()
    sys.stdout.flush()
    os.chdir(folder)
    os.execv(sys.executable, [*_THIS_COMMAND, *more_arguments])


class Supervisor:
    def __init__(self, processes: int, reload: bool, health_port: int | None) -> None:
        self._health = ChildrenHealth(health_port)
        self._processes, self._reload = processes, reload
        self._children: dict[int, int] = {}  # the number of each process id
        self._starts = dict.fromkeys(range(1, processes + 1), 0.0)  # when each child that is missing is due
        self._told_to_stop: set[int] = set()
        self._stopping = False
        self._code = 0

    def run(self) -> int:
        """Returns the exit code."""
        try:
            with self._health, stopped_by_signals(self._stop):
                for changed in self._ticks():
                    self._reap()
                    self._update_health()
                    if changed and not self._stopping:
                        log.info("A file has changed, so the worker starts again")
                        self._starts = dict.fromkeys(range(1, self._processes + 1), 0.0)
                    if changed or self._stopping:
                        self._stop_children()
                    if not self._stopping:
                        self._start_children()
                    if not self._children and (self._stopping or not (self._starts or self._reload)):
                        break
        except KeyboardInterrupt:  # the second signal, which each child gets too, so that it ends its programs
            self._stop_children()
            for pid in self._children:
                os.kill(pid, signal.SIGINT)
            raise
        return self._code

    def _stop(self) -> None:
        self._stopping = True

    def _update_health(self) -> None:
        try:
            self._health.update(self._children, in_service=not (self._stopping or self._starts))
        except JobgateError as error:  # the port is taken
            complain(error)
            self._stopping, self._code = True, 1

    def _ticks(self) -> Iterator[bool]:
        """Yields many times a second, and True when a Python file under the current folder has changed."""
        if self._reload:
            import watchfiles

            logging.getLogger("watchfiles").setLevel(logging.WARNING)
            python = watchfiles.PythonFilter()
            yield from map(bool, watchfiles.watch(".", watch_filter=python, rust_timeout=50, yield_on_timeout=True))
        while True:
            yield False
            time.sleep(_TICK_SECONDS)

    def _start_children(self) -> None:
        for number, due in list(self._starts.items()):
            if due <= time.monotonic() and number not in self._children.values():
                environment = os.environ | {_CHILD: f"{os.getpid()} {number}", _HEALTH_PIPE: str(self._health.pipe)}
                # In a group of its own, or Ctrl-C would reach it twice: from the terminal, and from here.
                pid = os.posix_spawn(sys.executable, _THIS_COMMAND, environment, setpgroup=0)
                self._children[pid] = number
                del self._starts[number]

    def _stop_children(self) -> None:
        for pid in self._children.keys() - self._told_to_stop:
            self._told_to_stop.add(pid)
            os.kill(pid, signal.SIGTERM)

    def _reap(self) -> None:
        """Any child, since process 1 of a container also inherits what its jobs leave behind."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                number, code = self._children.pop(pid, None), os.waitstatus_to_exitcode(status)
                # One that had not yet set its signal handlers dies of the SIGTERM, and a reload starts all anew.
                expected = pid in self._told_to_stop and (code == -signal.SIGTERM or not self._stopping)
                if number and not expected:
                    self._ended(number, code)
                self._told_to_stop.discard(pid)

    def _ended(self, number: int, code: int) -> None:
        if code == 0:  # it has reached the end that it was given
            return
        only_reaps = self._processes == 1 and not self._reload  # as process 1, where restarting is the platform's job
        if self._stopping or only_reaps or (code == _CANNOT_WORK and not self._reload):
            self._stopping = True
            self._code = self._code or (1 if code == _CANNOT_WORK else code if code > 0 else 128 - code)
        elif code == _CANNOT_WORK:
            log.error("Process %d cannot work, and will be started again when a file changes", number)
        else:
            cause = f"the code {code}" if code > 0 else f"signal {-code}"
            log.error("Process %d ended with %s, and will be started again", number, cause)
            self._starts[number] = time.monotonic() + _RESTART_SECONDS
