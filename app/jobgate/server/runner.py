"""`jobgate serve`: the application on uvicorn, in one process or in several that share a port."""

import asyncio
import contextlib
import gc
import math
import multiprocessing
import os
import resource
import shutil
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

import structlog
import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from jobgate.api.access import is_loopback
from jobgate.api.dependencies import Resources
from jobgate.connecting.urls import read_url
from jobgate.logs import configure_logging
from jobgate.redis.url import connector
from jobgate.rules.errors import StartupError
from jobgate.server.app import build_app, serving
from jobgate.server.protocol import BoundedProtocol
from jobgate.service.lifecycle import prepare_database
from jobgate.settings import Settings
from jobgate.store.dialects.server_checks import check_sqlite_for_processes

log = structlog.get_logger()
_BACKLOG = 4096
# uvloop accepts one connection from each listener in a turn of the loop, and a busy gateway's turns are long.
# With one listener an ack on a new connection waited 4.5 s beside a flood of batches, and with these 0.6 s.
_ACCEPTS_A_TURN = 32
# Longer than any load balancer keeps an idle connection, so that it is never the gateway that closes one first.
KEEP_ALIVE_SECONDS = 620


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path | None  # None if it is in the certificate's file


@dataclass(frozen=True)
class _Process:
    """What uvicorn gives to each process. Calling it makes the application."""

    settings: Settings
    url: str
    metrics_folder: Path | None

    def __call__(self) -> FastAPI:
        configure_logging(self.settings.log_level)
        return build_app(self.settings, self._lifespan)

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[dict[str, Resources]]:
        folder = self.metrics_folder
        if folder and not folder.is_dir():
            log.warning("The folder for metrics has been deleted; restart the gateway to add them up again")
            folder = None
        try:
            async with serving(self.settings, False, folder) as state:
                db = state["resources"].gateway.db
                log.info(
                    "Jobgate is ready", url=self.url, database=db.dialect.name, open_mode=not db.catalog.site.closed
                )
                # What exists now lives for good, and a batch's thousands of objects are freed without a collection.
                # Collections are then rare, so they must soon reach old objects, or lost connections pile up.
                gc.freeze()
                gc.set_threshold(50_000, 1, 1)
                with self._stopping_with_the_supervisor():
                    yield state
        except StartupError as error:
            print(f"jobgate: {error}", file=sys.stderr, flush=True)
            # If a lifespan fails, uvicorn stops the other processes too. One that exits is replaced until it starts.
            os._exit(1)

    @contextlib.contextmanager
    def _stopping_with_the_supervisor(self) -> Iterator[None]:
        supervisor, loop = multiprocessing.parent_process(), asyncio.get_running_loop()
        if not (supervisor and self.metrics_folder):
            yield
            return

        def stop() -> None:
            loop.remove_reader(supervisor.sentinel)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(supervisor.sentinel, stop)
        yield
        if not supervisor.is_alive():  # it was killed, and so could not tidy up
            shutil.rmtree(self.metrics_folder, ignore_errors=True)


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        """While this holds both ends of a process's pipe, a ping of one that has just died waits out its timeout."""
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        """Once the processes have closed the port, callers are refused, and not kept waiting by this copy of it."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def serve(settings: Settings, host: str, port: int, *, processes: int, migrate: bool, tls: Tls | None) -> None:
    """Whatever would stop the start is found here, where it can be told in one line."""
    if tls:
        _check_tls(tls)
    if settings.redis_url:
        connector(settings.redis_url.get_secret_value(), timeout=1)
    if processes > 1 and read_url(settings.database_url.get_secret_value()).engine == "sqlite":
        check_sqlite_for_processes()
    with _bind(host, port) as listener, _metrics_folder(processes) as folder:
        host, port = listener.getsockname()[:2]
        if asyncio.run(prepare_database(settings, migrate)) and not is_loopback(host):
            raise StartupError(
                f"Without a key the gateway listens only on loopback, not on {host}. Set JOBGATE_ROOT_KEY to 24 or "
                "more random characters, such as the output of `openssl rand -hex 24`."
            )
        with _port_errors(host, port):
            listener.listen(_BACKLOG)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):  # each parked poll is an open file
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        config = _config(_Process(settings, url, folder), processes, tls)
        listeners = [listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))]
        if processes > 1:
            _Supervisor(config, listeners).run()
            return
        for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises the signal again once it has stopped
            signal.signal(number, lambda *_: sys.exit(0))
        uvicorn.Server(config).run(listeners)


def _config(process: _Process, processes: int, tls: Tls | None) -> uvicorn.Config:
    return uvicorn.Config(
        process,
        factory=True,
        workers=processes,
        loop="uvloop",
        http=BoundedProtocol,
        ws="none",
        lifespan="on",
        backlog=_BACKLOG,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level=process.settings.log_level,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_lame_duck=1,  # a request already on its way gets `shutting_down`, and not a reset
        timeout_graceful_shutdown=math.ceil(process.settings.database_timeout_seconds) + 3,
        timeout_worker_healthcheck=30,  # a busy machine may take that long to start a process
    )


def _check_tls(tls: Tls) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise StartupError(
            f"Cannot serve TLS with the certificate in {tls.certificate} and the key in {tls.key or tls.certificate}: "
            f"{error.strerror}. --tls-cert takes a chain in PEM, and --tls-key its private key, with no passphrase."
        ) from None


@contextlib.contextmanager
def _port_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StartupError(f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port.") from None


def _bind(host: str, port: int) -> socket.socket:
    """Bound but not yet listening, so that callers are refused and not kept waiting while the database is migrated."""
    with _port_errors(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = found[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextlib.contextmanager
def _metrics_folder(processes: int) -> Iterator[Path | None]:
    if processes == 1:
        yield None
        return
    try:
        folder = tempfile.TemporaryDirectory(prefix="jobgate-metrics-", ignore_cleanup_errors=True)
    except OSError:
        raise StartupError("With --processes, metrics need a folder that can be written to. Set TMPDIR.") from None
    with folder:
        yield Path(folder.name)
