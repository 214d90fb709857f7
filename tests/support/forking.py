"""Runs `jobgate` in a process that is forked from one which has imported the gateway already.

Importing is four fifths of a gateway's start, and the tests start hundreds of them.
"""

import contextlib
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "jobgate.cli.main", "jobgate.server.commands", "jobgate.server.runner"])
_LOCK = threading.Lock()  # a process's exit code can be read only once, and starting one reads those of the others


def _read_on_import(environment):
    return {name: value for name, value in environment.items() if name.startswith(("LD_", "PYTHON", "OTEL_"))}


_USUAL = _read_on_import(os.environ)


def can_fork(environment):
    """Variables such as LD_PRELOAD and PYTHONPATH need an interpreter of their own."""
    return _read_on_import(environment) == _USUAL


def _run(arguments, environment, log, cwd):
    from jobgate.cli.main import main

    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["jobgate", *arguments]
    main()


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, environment, log, cwd="."):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, environment, log, cwd))
        with _LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired("jobgate", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
