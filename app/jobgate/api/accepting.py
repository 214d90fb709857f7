"""Accepting connections many at a time.

uvloop's server accepts one in each turn of the loop. Under overload a turn is long, so new callers, a worker with an
ack among them, would wait for seconds in the kernel's queue and never even be refused.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable

import structlog

log = structlog.get_logger()
_AT_ONCE = 256
_AFTER_TROUBLE_SECONDS = 1


class Acceptor:
    def __init__(self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._listener, self._protocol = listener, protocol
        self._loop = asyncio.get_running_loop()
        self._starting: set[asyncio.Task[None]] = set()
        self._retry: asyncio.TimerHandle | None = None
        listener.setblocking(False)
        self._watch()

    def _watch(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_AT_ONCE):
            try:
                accepted, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # such as too many open files; those waiting stay in the kernel's queue
                log.warning("No connection can be accepted for a moment", cause=error.strerror)
                self._loop.remove_reader(self._listener.fileno())
                self._retry = self._loop.call_later(_AFTER_TROUBLE_SECONDS, self._watch)
                return
            task = self._loop.create_task(self._start(accepted))
            task.add_done_callback(self._starting.discard)
            self._starting.add(task)

    async def _start(self, accepted: socket.socket) -> None:
        with contextlib.suppress(OSError):  # it has been reset already
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(self._protocol, accepted)
            return
        accepted.close()

    async def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        await asyncio.gather(*self._starting)
