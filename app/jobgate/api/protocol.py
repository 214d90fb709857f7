"""HTTP/1.1 connections, on the httptools parser, with bounds on the size of headers and on clients that stall.

Every request here is read whole and every reply is written whole, so there is no ASGI server in between: one costs a
task, a timer and two writes for each call, and bounds neither headers nor stalls.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import httptools

from jobgate.api.problems import problem_reply
from jobgate.api.replies import Reply
from jobgate.api.request import CallerLeft, Request, ids
from jobgate.rules.errors import Problem
from jobgate.service.waiting import Peer
from jobgate.wire.fields import KIB, MIB

Answer = Callable[[Request], Awaitable[Reply]]

MAX_HEAD_BYTES = 64 * KIB
# Longer than any load balancer keeps an idle connection, so that it is never the gateway that closes one first.
_KEEP_ALIVE_SECONDS = 620
_WHOLE_BODY_PATIENCE = 8  # times the read timeout, so that a trickle cannot hold its share of memory for ever
_UNASKED_BODY_BYTES = 64 * KIB  # reading pauses here, so that a caller who will be refused costs little memory
_DROPPED_BYTES_A_SECOND = 256 * MIB  # by all connections together, or refusing a flood would take all the time
_LINGER_SECONDS = 2
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}
_HEAD_TOO_LARGE = Problem("too_large", f"The request line and headers are over the limit of {MAX_HEAD_BYTES} bytes.")


@lru_cache(maxsize=64)
def _split(address: bytes) -> tuple[str, bytes]:
    url = httptools.parse_url(address)
    return unquote((url.path or b"/").decode("ascii")), url.query or b""


class Connections:
    """What a server's connections share."""

    def __init__(self, answer: Answer, read_timeout: float) -> None:
        self.answer, self.read_timeout = answer, read_timeout
        self.open: set[Connection] = set()
        self.answering: set[asyncio.Task[None]] = set()
        self.date = b""
        self.dropping_until = 0.0
        self.tick()

    def tick(self) -> None:
        """Called about once a second, which is cheaper than a timer for each request."""
        self.date = formatdate(usegmt=True).encode()
        now = time.monotonic()
        for connection in list(self.open):
            connection.drop_if_stalled(now)


class Connection(asyncio.Protocol):
    """Requests are answered one at a time, in order. The `on_...` methods are the parser's callbacks."""

    def __init__(self, shared: Connections) -> None:
        self._shared, self._loop = shared, asyncio.get_running_loop()
        self._parser: Any = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._unanswered: deque[Request] = deque()
        self._arriving: Request | None = None  # the one whose body is being read
        self._in_head = self._busy = self._paused = self._ending = False
        self._unparsed = 0  # bytes that the parser may be holding, in a head or in a chunked body's trailer
        self._began = self._heard = time.monotonic()
        self._blocked_since: float | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._peer = Peer((transport.get_extra_info("peername") or ("",))[0])
        self._turn: asyncio.Future[bool] = self._loop.create_future()  # whether there is a request to answer
        task = self._loop.create_task(self._answer_each())
        task.add_done_callback(self._shared.answering.discard)
        self._shared.answering.add(task)
        self._shared.open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._shared.open.discard(self)
        self._parser = None
        self._stop()

    def data_received(self, data: bytes) -> None:
        if self._ending:
            self._rest_after_dropping(len(data))
            return
        self._heard = time.monotonic()
        self._unparsed += len(data)
        try:
            while data:
                try:
                    self._parser.feed_data(data)
                    break
                except httptools.HttpParserUpgrade as upgrade:
                    data = self._without_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            if not self._unanswered or self._unanswered[-1].keep_alive or self._arriving:  # else it follows the last
                self._refuse(Problem("malformed_http", "The request is not valid HTTP/1.1."))
        if self._unparsed > MAX_HEAD_BYTES:
            self._refuse(_HEAD_TOO_LARGE)
        elif self._dropping_a_body():
            self._rest_after_dropping(len(data))

    def _dropping_a_body(self) -> bool:
        """One that was refused unread. Many clients look for no reply until they have sent it all."""
        return self._arriving is not None and not self._unanswered

    def _rest_after_dropping(self, size: int) -> None:
        shared, now = self._shared, time.monotonic()
        shared.dropping_until = max(now, shared.dropping_until) + size / _DROPPED_BYTES_A_SECOND
        self._pause_reading(True)
        self._loop.call_later(shared.dropping_until - now, self._pause_reading, False)

    def on_message_begin(self) -> None:
        self._in_head, self._began, self._url, self._headers = True, self._heard, b"", {}

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if self._unparsed > MAX_HEAD_BYTES < len(self._url) + sum(map(len, (*headers, *headers.values()))):
            self._refuse(_HEAD_TOO_LARGE)
        self._in_head, self._unparsed = False, 0
        if self._ending or parser.should_upgrade():
            return
        method, (path, query) = parser.get_method().decode(), _split(self._url)
        keep_alive = parser.should_keep_alive() and parser.get_http_version() != "1.0"
        self._arriving = Request(method, path, query, headers, self._peer, keep_alive, self._ask_for_body)
        self._headers = {}  # a trailer's fields go here, and no further
        self._unanswered.append(self._arriving)
        self._go_on()

    def on_body(self, chunk: bytes) -> None:
        self._unparsed = 0
        request = self._arriving
        if request and self._unanswered:
            request.chunks.append(chunk)
            request.size += len(chunk)
            if not request.wake() and request.size > _UNASKED_BODY_BYTES:
                self._pause_reading(True)

    def on_message_complete(self) -> None:
        if request := self._arriving:
            request.complete, self._arriving, self._unparsed = True, None, 0
            request.wake()
            if self._paused:  # a poll's connection is watched for its close
                self._pause_reading(len(self._unanswered) > 1)

    def _ask_for_body(self, request: Request) -> None:
        if request.headers.pop(b"expect", b"").lower() == b"100-continue":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._pause_reading(False)

    def _pause_reading(self, pause: bool) -> None:
        if pause != self._paused and not self._transport.is_closing():
            self._paused, self._heard = pause, time.monotonic()
            self._transport.pause_reading() if pause else self._transport.resume_reading()

    def _go_on(self) -> None:
        """Starts on the next request, unless the client has yet to get or to read the last reply."""
        if self._busy or self._blocked_since is not None:
            self._pause_reading(True)
            return
        if self._unanswered:
            self._busy = True
            self._turn.set_result(True)
        if self._paused and len(self._unanswered) <= 1:
            self._pause_reading(False)

    async def _answer_each(self) -> None:
        while await self._turn:
            self._turn, request = self._loop.create_future(), self._unanswered[0]
            try:
                reply = await self._shared.answer(request)
            except CallerLeft:
                return
            if self._ending:
                return
            self._unanswered.popleft()
            self._busy, self._heard = False, time.monotonic()
            # A client that was never told to continue may or may not send its body, so nothing more can be read.
            last = not request.keep_alive or (not request.complete and b"expect" in request.headers)
            self._write(reply, request.id, last, with_body=request.method != "HEAD")
            if last:
                self._end(linger=not request.complete)
            elif self._unanswered or self._paused:
                self._go_on()
            del request, reply  # or an idle connection would keep them

    def _write(self, reply: Reply, request_id: str, last: bool, with_body: bool = True) -> None:
        head = b"%bdate: %b\r\nx-request-id: %b\r\n%b%b\r\n" % (
            _STATUS_LINES[reply.status],
            self._shared.date,
            request_id.encode(),
            reply.header_lines(),
            b"connection: close\r\n" if last else b"",
        )
        self._transport.write(head + reply.body if with_body else head)

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Java's client offers HTTP/2 with its first request, and the parser would drop that request's body."""
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(Problem("malformed_http", "This is not a proxy."))
            return b""
        lines = [b"%s: %s\r\n" % header for header in self._headers.items() if header[0] != b"upgrade"]
        self._parser = httptools.HttpRequestParser(self)
        return b"".join([b"%s %s HTTP/%s\r\n" % (method, self._url, version), *lines, b"\r\n", rest])

    def _refuse(self, problem: Problem) -> None:
        if not self._ending:
            request_id = next(ids)
            self._write(problem_reply(problem, request_id), request_id, last=True)
            self._end(linger=True)

    def _end(self, linger: bool) -> None:
        """Closing on unread data would reset the connection and lose the reply, so that is dropped for a moment."""
        self._stop()
        if linger:
            self._pause_reading(False)
            self._transport.write_eof()
            self._loop.call_later(_LINGER_SECONDS, self._transport.abort)
        else:
            self._transport.close()

    def _stop(self) -> None:
        self._ending = True
        self._peer.leave()
        if not self._turn.done():
            self._turn.set_result(False)
        for request in self._unanswered:
            request.wake()

    def pause_writing(self) -> None:
        self._blocked_since = time.monotonic()

    def resume_writing(self) -> None:
        self._blocked_since = None
        if not self._busy and not self._ending:
            self._go_on()

    def drop_if_stalled(self, now: float) -> None:
        timeout = self._shared.read_timeout
        patience = timeout * _WHOLE_BODY_PATIENCE
        if self._blocked_since is not None:
            stalled = now - self._blocked_since > patience
        elif self._paused:  # it is the client that is waiting
            stalled = self._dropping_a_body() and now - self._began > patience
        elif self._in_head:
            stalled = now - self._began > timeout
        elif self._arriving:
            stalled = now - self._began > patience or now - self._heard > timeout
        else:
            stalled = not self._busy and now - self._heard > _KEEP_ALIVE_SECONDS
        if stalled:
            self._transport.abort()

    def shut_down(self) -> None:
        """A request that has arrived whole gets its answer."""
        if self._busy and self._unanswered[0].complete:
            self._unanswered[0].keep_alive = False
        elif self._in_head or self._arriving:
            self._transport.abort()
        else:
            self._transport.close()
