"""Serving one gateway on a socket, until a signal ends it."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import socket
from pathlib import Path
from typing import NamedTuple

import structlog
import uvloop

from jobgate.api.accepting import Acceptor
from jobgate.api.access import is_loopback
from jobgate.api.front import Front
from jobgate.api.protocol import Connection, Connections
from jobgate.api.tracing import traced
from jobgate.rules.errors import StartupError
from jobgate.service.gateway import Gateway
from jobgate.service.lifecycle import running
from jobgate.service.settings import Settings

log = structlog.get_logger()
_TURN_AWAY_SECONDS = 0.5
_BACKLOG = 4096


class Supervisor(NamedTuple):
    """What a gateway is told when it is one of several processes."""

    pid: int  # the gateway stops if that process goes
    metrics_file: Path


def bind(host: str, port: int) -> socket.socket:
    """Bound but not yet listening, so that callers are refused and not kept waiting while the database is opened."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StartupError(f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port.") from None
    return listener


def check_exposure(listener: socket.socket, open_mode: bool) -> None:
    if open_mode and not is_loopback(host := listener.getsockname()[0]):
        raise StartupError(
            f"Without a key the gateway listens only on loopback, not on {host}. Set JOBGATE_ROOT_KEY to 24 or more "
            "random characters, such as the output of `openssl rand -hex 24`."
        )


async def _until_stopped(connections: Connections, parent: Supervisor | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    while not stop.is_set() and (parent is None or os.getppid() == parent.pid):
        connections.tick()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1)


async def _shut_down(gateway: Gateway, acceptor: Acceptor, connections: Connections) -> None:
    log.info("Shutting down")
    gateway.close_doors()
    await asyncio.sleep(_TURN_AWAY_SECONDS)  # a request already on its way gets an answer, not a reset
    await acceptor.close()
    for connection in list(connections.open):
        connection.shut_down()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(gateway.settings.database_timeout_seconds + 3):
            while connections.open or connections.answering:
                await asyncio.sleep(0.02)
    for task in connections.answering:
        task.cancel()


async def _serve(settings: Settings, listener: socket.socket, migrate: bool, parent: Supervisor | None) -> None:
    async with running(settings, migrate) as gateway, contextlib.AsyncExitStack() as stack:
        open_mode = not gateway.db.catalog.site.closed
        check_exposure(listener, open_mode)
        front = Front(gateway)
        if parent:
            await stack.enter_async_context(front.metrics.shared_through(parent.metrics_file))
        connections = Connections(stack.enter_context(traced(front)), settings.read_timeout_seconds)
        host, port = listener.getsockname()[:2]
        try:
            listener.listen(_BACKLOG)
        except OSError as error:
            raise StartupError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
        acceptor = Acceptor(listener, lambda: Connection(connections))
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("Jobgate is ready", url=url, database=gateway.db.dialect.name, open_mode=open_mode)
        # What exists now lives for good, and a batch makes thousands of objects that are freed without a collection.
        gc.freeze()
        gc.set_threshold(50_000, 10, 20)
        await _until_stopped(connections, parent)
        await _shut_down(gateway, acceptor, connections)


def serve(settings: Settings, listener: socket.socket, migrate: bool, parent: Supervisor | None = None) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each parked poll is an open file
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(_serve(settings, listener, migrate, parent))
