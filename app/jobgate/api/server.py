"""Serving one gateway on a socket, until a signal ends it."""

import asyncio
import contextlib
import gc
import os
import resource
import socket
import time
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import structlog
import uvicorn
import uvloop

from jobgate.api.access import is_loopback
from jobgate.api.front import Front
from jobgate.api.protocol import Protocol
from jobgate.api.tracing import traced
from jobgate.rules.errors import StartupError
from jobgate.service.gateway import Gateway
from jobgate.service.lifecycle import running
from jobgate.service.settings import Settings

log = structlog.get_logger()
# Longer than any load balancer keeps an idle connection, so that it is never the gateway that closes one first.
_KEEP_ALIVE_SECONDS = 620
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


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway, parent: Supervisor | None) -> None:
        super().__init__(config)
        self._gateway, self._parent = gateway, parent

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again afterwards, so a clean stop exits with 0."""
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                if isinstance(connection, Protocol):
                    connection.drop_if_stalled(now, self._gateway.settings.read_timeout_seconds)
        orphaned = self._parent is not None and os.getppid() != self._parent.pid
        return await super().on_tick(counter) or orphaned

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("Shutting down")
        self._gateway.close_doors()
        await asyncio.sleep(_TURN_AWAY_SECONDS)  # a request already on its way gets an answer, not a reset
        await super().shutdown(sockets)


async def _serve(settings: Settings, listener: socket.socket, migrate: bool, parent: Supervisor | None) -> None:
    async with running(settings, migrate) as gateway, contextlib.AsyncExitStack() as stack:
        open_mode = not gateway.db.catalog.site.closed
        check_exposure(listener, open_mode)
        front = Front(gateway)
        if parent:
            await stack.enter_async_context(front.metrics.shared_through(parent.metrics_file))
        config = uvicorn.Config(
            stack.enter_context(traced(front)),
            http=Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=round(settings.database_timeout_seconds) + 3,
        )
        host, port = listener.getsockname()[:2]
        try:
            listener.listen(_BACKLOG)
        except OSError as error:
            raise StartupError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("Jobgate is ready", url=url, database=gateway.db.dialect.name, open_mode=open_mode)
        # What exists now lives for good, and a batch makes thousands of objects that are freed without a collection.
        gc.freeze()
        gc.set_threshold(50_000, 10, 20)
        await _Server(config, gateway, parent).serve([listener])


def serve(settings: Settings, listener: socket.socket, migrate: bool, parent: Supervisor | None = None) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each parked poll is an open file
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(_serve(settings, listener, migrate, parent))
