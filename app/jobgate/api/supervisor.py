"""Several gateway processes on one socket. They share nothing but the database, Redis and their metrics."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import structlog

from jobgate.api import server
from jobgate.api.logs import configure_logging
from jobgate.rules.errors import StartupError
from jobgate.service.lifecycle import prepare_database
from jobgate.service.settings import Settings

log = structlog.get_logger()


def _child(settings: Settings, listener: socket.socket, parent: server.Supervisor) -> None:
    configure_logging(settings.log_level)
    try:
        server.serve(settings, listener, migrate=False, parent=parent)
    except StartupError as error:
        log.error(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        pass
    if os.getppid() != parent.pid:  # the supervisor was killed, and so could not tidy up
        shutil.rmtree(parent.metrics_file.parent, ignore_errors=True)


def supervise(settings: Settings, listener: socket.socket, migrate: bool, processes: int) -> None:
    """Replaces a process that dies, and on SIGTERM or SIGINT stops them all."""
    server.check_exposure(listener, asyncio.run(prepare_database(settings, migrate)))
    try:
        folder = tempfile.TemporaryDirectory(prefix="jobgate-metrics-", ignore_cleanup_errors=True)
    except OSError:
        raise StartupError("With --processes, metrics need a folder that can be written to. Set TMPDIR.") from None
    with folder:
        _keep_running(settings, listener, [Path(folder.name, f"{place}.counts") for place in range(processes)])


def _keep_running(settings: Settings, listener: socket.socket, files: list[Path]) -> None:
    """One process for each file of metrics."""
    context = multiprocessing.get_context("spawn")
    children: dict[Path, BaseProcess] = {}
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    while not stopping:
        for file in files:
            if file not in children:
                parent = server.Supervisor(os.getpid(), file)
                children[file] = context.Process(target=_child, args=(settings, listener, parent))
                children[file].start()
        wait([child.sentinel for child in children.values()], timeout=0.1)
        for file in [file for file, child in children.items() if not child.is_alive() and not stopping]:
            child = children.pop(file)
            log.warning("A gateway process ended, and is being replaced", pid=child.pid, exit_code=child.exitcode)
            time.sleep(0.5)
    listener.close()
    for child in children.values():
        child.terminate()
    for child in children.values():
        child.join()
