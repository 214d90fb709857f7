"""Several gateway processes on one socket. They share nothing but the database and Redis."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import structlog

from jobgate.api import server
from jobgate.api.logs import configure_logging
from jobgate.rules.errors import StartupError
from jobgate.service.lifecycle import prepare_database
from jobgate.service.settings import Settings

log = structlog.get_logger()


def _child(settings: Settings, listener: socket.socket, parent: int) -> None:
    configure_logging(settings.log_level)
    try:
        server.serve(settings, listener, migrate=False, parent=parent)
    except StartupError as error:
        log.error(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        pass


def supervise(settings: Settings, listener: socket.socket, migrate: bool, processes: int) -> None:
    """Replaces a process that dies, and on SIGTERM or SIGINT stops them all."""
    server.check_exposure(listener, asyncio.run(prepare_database(settings, migrate)))
    context = multiprocessing.get_context("spawn")
    children: list[BaseProcess] = []
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    while not stopping:
        while len(children) < processes:
            children.append(context.Process(target=_child, args=(settings, listener, os.getpid())))
            children[-1].start()
        wait([child.sentinel for child in children], timeout=0.1)
        for child in [child for child in children if not child.is_alive() and not stopping]:
            log.warning("A gateway process ended, and is being replaced", pid=child.pid, exit_code=child.exitcode)
            children.remove(child)
            time.sleep(0.5)
    listener.close()
    for child in children:
        child.terminate()
    for child in children:
        child.join()
