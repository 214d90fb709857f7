"""HTTP/1.1 connections: whose turn it is, when to stop reading, and when to give up on a client.

Every request here is read whole and every reply is written whole, so there is no ASGI server in between: one costs a
task, a timer and two writes for each call, and bounds neither headers nor stalls.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

from jobgate.api.parsing import Parser
from jobgate.api.problems import problem_reply
from jobgate.api.replies import Reply
from jobgate.api.request import CallerLeft, Request, ids
from jobgate.rules.errors import Problem
from jobgate.service.waiting import Peer
from jobgate.wire.fields import KIB, MIB

Answer = Callable[[Request], Awaitable[Reply]]

# Longer than any load balancer keeps an idle connection, so that it is never the gateway that closes one first.
_KEEP_ALIVE_SECONDS = 620
_WHOLE_BODY_PATIENCE = 8  # times the read timeout, so that a trickle cannot hold its share of memory for ever
# Reading pauses beyond these, so that a caller who will be refused costs little memory. Until then a close is seen.
_UNASKED_BODY_BYTES, _PIPELINED = 64 * KIB, 8
_DROPPED_BYTES_A_SECOND = 256 * MIB  # by all connections together, or refusing a flood would take all the time
_LINGER_SECONDS = 2
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}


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
    """Requests are answered one at a time, in order."""

    def __init__(self, shared: Connections) -> None:
        self._shared, self._loop = shared, asyncio.get_running_loop()
        self._unanswered: deque[Request] = deque()
        self._turn: asyncio.Future[bool] = self._loop.create_future()  # whether there is a request to answer
        self._busy = self._paused = False
        self._unasked = self._resting = False  # two of the reasons to pause
        self._ending = False  # no more requests are taken
        self._last_words: Problem | None = None
        self._heard = time.monotonic()
        self._blocked_since: float | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._peer = Peer((transport.get_extra_info("peername") or ("",))[0])
        self._parser = Parser(self._unanswered, self._peer, self._ask_for_body)
        task = self._loop.create_task(self._answer_each())
        task.add_done_callback(self._shared.answering.discard)
        self._shared.answering.add(task)
        self._shared.open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._shared.open.discard(self)
        self._parser.close()
        self._stop()

    def eof_received(self) -> bool:
        """The client may still be listening for its replies, but is no longer trusted with a job."""
        self._peer.leave()
        if not (self._unanswered and self._unanswered[0].complete):
            return False
        self._take_no_more(None)
        return True

    def data_received(self, data: bytes) -> None:
        parser, self._heard = self._parser, time.monotonic()
        if not self._ending:
            try:
                parser.feed(data, self._heard)
            except Problem as problem:
                self._take_no_more(problem)
        if self._ending or parser.dropping_a_body:
            self._rest_after_dropping(len(data))
        elif request := parser.arriving:
            self._unasked = not request.wake() and request.size > _UNASKED_BODY_BYTES
        self._go_on()

    def _rest_after_dropping(self, size: int) -> None:
        shared = self._shared
        shared.dropping_until = max(self._heard, shared.dropping_until) + size / _DROPPED_BYTES_A_SECOND
        self._resting = True
        self._loop.call_later(shared.dropping_until - self._heard, self._end_rest)

    def _end_rest(self) -> None:
        self._resting = False
        self._go_on()

    def _ask_for_body(self, request: Request) -> None:
        if request.headers.pop(b"expect", b"").lower() == b"100-continue":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._unasked = False
        self._go_on()

    def _go_on(self) -> None:
        """Starts on the next request unless the client has yet to read the last reply, and reads on if it may."""
        if self._unanswered and not self._busy and self._blocked_since is None and not self._turn.done():
            self._busy = True
            self._turn.set_result(True)
        pause = self._resting or (self._unasked and bool(self._unanswered)) or len(self._unanswered) > _PIPELINED
        if pause != self._paused and not self._transport.is_closing():
            self._paused, self._heard = pause, time.monotonic()
            self._transport.pause_reading() if pause else self._transport.resume_reading()

    async def _answer_each(self) -> None:
        while await self._turn and self._unanswered:
            self._turn, request = self._loop.create_future(), self._unanswered[0]
            try:
                reply = await self._shared.answer(request)
            except CallerLeft:
                return
            if not self._unanswered:  # the connection has gone
                return
            self._unanswered.popleft()
            self._busy, self._heard = False, time.monotonic()
            self._send(request, reply)
            del request, reply  # or an idle connection would keep them

    def _send(self, request: Request, reply: Reply) -> None:
        # A client that was never told to continue may or may not send its body, so nothing more can be read.
        last = not request.keep_alive or (not request.complete and b"expect" in request.headers)
        self._write(reply, request.id, last, with_body=request.method != "HEAD")
        if last:
            self._close(linger=not request.complete or self._last_words is not None)
        elif self._ending and not self._unanswered:
            self._say_last_words()
        elif self._unanswered or self._paused:
            self._unasked &= bool(self._unanswered)
            self._go_on()

    def _write(self, reply: Reply, request_id: str, last: bool, with_body: bool = True) -> None:
        head = b"%bdate: %b\r\nx-request-id: %b\r\n%b%b\r\n" % (
            _STATUS_LINES[reply.status],
            self._shared.date,
            request_id.encode(),
            reply.header_lines(),
            b"connection: close\r\n" if last else b"",
        )
        self._transport.write(head + reply.body if with_body else head)

    def _take_no_more(self, problem: Problem | None) -> None:
        """Requests that came whole are answered first, or one that was carried out would seem to be refused."""
        self._ending, self._unasked = True, False
        self._last_words = self._last_words or problem
        if self._unanswered and not self._unanswered[0].complete:
            self._stop()
        elif self._unanswered and not self._unanswered[-1].complete:
            self._unanswered.pop()
        if not self._unanswered:
            self._say_last_words()

    def _say_last_words(self) -> None:
        if self._last_words:
            request_id = next(ids)
            self._write(problem_reply(self._last_words, request_id), request_id, last=True)
        self._close(linger=self._last_words is not None)

    def _close(self, linger: bool) -> None:
        """Closing on unread data would reset the connection and lose the reply, so that is dropped for a moment."""
        self._stop()
        if linger:
            self._go_on()
            self._transport.write_eof()
            self._loop.call_later(_LINGER_SECONDS, self._transport.abort)
        else:
            self._transport.close()

    def _stop(self) -> None:
        """No more replies will be sent."""
        self._ending = True
        self._peer.leave()
        if not self._turn.done():
            self._turn.set_result(False)
        while self._unanswered:
            self._unanswered.pop().wake()

    def pause_writing(self) -> None:
        self._blocked_since = time.monotonic()

    def resume_writing(self) -> None:
        self._blocked_since = None
        self._go_on()

    def drop_if_stalled(self, now: float) -> None:
        parser, timeout = self._parser, self._shared.read_timeout
        patience = timeout * _WHOLE_BODY_PATIENCE
        if self._blocked_since is not None:
            stalled = now - self._blocked_since > patience
        elif self._paused or self._ending:  # it is the client that is waiting
            stalled = parser.dropping_a_body and now - parser.began > patience
        elif parser.in_head:
            stalled = now - parser.began > timeout
        elif parser.arriving:
            stalled = now - parser.began > patience or now - self._heard > timeout
        else:
            stalled = not self._busy and now - self._heard > _KEEP_ALIVE_SECONDS
        if stalled:
            self._transport.abort()

    def shut_down(self) -> None:
        """A request that has arrived whole gets its answer."""
        if self._busy and self._unanswered and self._unanswered[0].complete:
            self._unanswered[0].keep_alive = False
        elif self._parser.in_head or self._parser.arriving:
            self._transport.abort()
        else:
            self._transport.close()
