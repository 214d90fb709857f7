"""Serves a worker's `/healthz` and `/readyz`, from threads that no handler can hold up."""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from jobgate.transport.errors import JobgateError
from jobgate.worker_runtime.health import HealthCheck

_listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class _Probe(BaseHTTPRequestHandler):
    timeout = 5

    def __init__(self, check: HealthCheck, *arguments: Any) -> None:
        self._check = check
        with contextlib.suppress(OSError):  # the caller has hung up
            super().__init__(*arguments)

    def do_GET(self) -> None:
        alive, ready = self._check()
        status, text = {
            "/healthz": (200, "ok") if alive else (503, "stuck"),
            "/readyz": (200, "ok") if alive and ready else (503, "not ready"),
        }.get(self.path.partition("?")[0], (404, "Ask for /healthz or /readyz."))
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text) + 1))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(f"{text}\n".encode())

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, check: HealthCheck) -> None:
        super().__init__(listener.getsockname(), partial(_Probe, check), bind_and_activate=False)
        self.socket.close()
        self.socket = listener


def _listen(port: int) -> socket.socket:
    """On every interface, since a probe comes from outside the container."""
    try:
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except OSError as error:
        raise JobgateError(f"The health port {port} cannot be opened: {os.strerror(error.errno or 0)}.") from None


@contextlib.contextmanager
def serve_probes(port: int, check: HealthCheck) -> Iterator[None]:
    with _Server(_listen(port), check) as server:
        _listeners.add(server.socket)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="jobgate-probes", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _close_in_child() -> None:
    """A process that a handler forks may outlive the worker, and would keep the port from the next one."""
    for listener in _listeners:
        listener.close()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_close_in_child)
