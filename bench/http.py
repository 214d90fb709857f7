"""An HTTP/1.1 client that does as little as it can, so that the load generator is not what gets measured."""

import asyncio
import socket
import time
from typing import Any, NamedTuple

import httptools

NO_REPLY = 0


class Reply(NamedTuple):
    status: int
    body: bytes
    ms: float

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        # Or 200 large requests would each be copied megabytes at a time, for a second in all, before a reply is read.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 * 1024)
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None

    def send(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._finish(self._parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        self._finish(NO_REPLY)

    def _finish(self, status: int) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result((status, b"".join(self._chunks)))
        self._chunks.clear()


class Client:
    """Calls one loopback port. It keeps a connection for each call in flight, and reuses them."""

    def __init__(self, port: int, key: str) -> None:
        self._port = port
        self._headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n".encode()
        self._idle: list[_Connection] = []

    def request(self, path: str, body: bytes | None = None) -> bytes:
        """A POST if there is a body. It can be built ahead of time, and sent many times."""
        if body is None:
            return b"GET %s HTTP/1.1\r\n%s\r\n" % (path.encode(), self._headers)
        return b"POST %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (path.encode(), self._headers, len(body), body)

    async def attempt(self, request: bytes) -> Reply:
        started = time.perf_counter()
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        try:
            connection = self._idle.pop() if self._idle else await self._connect()
        except (ConnectionError, TimeoutError):
            return Reply(NO_REPLY, b"", (time.perf_counter() - started) * 1000)
        try:
            status, body = await connection.send(request)
        except asyncio.CancelledError:
            connection.transport.abort()
            raise
        if connection.transport.is_closing() or connection.transport.get_write_buffer_size():
            connection.transport.abort()  # it was refused before the whole body was sent
        else:
            self._idle.append(connection)
        return Reply(status, body, (time.perf_counter() - started) * 1000)

    async def send(self, request: bytes) -> Reply:
        """For calls that must succeed."""
        reply = await self.attempt(request)
        if not reply.ok:
            raise RuntimeError(f"{request.partition(b' HTTP')[0]!r} got status {reply.status}: {reply.body[:400]!r}")
        return reply

    async def _connect(self) -> _Connection:
        return (await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._port))[1]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()
