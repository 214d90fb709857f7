"""uvicorn's HTTP protocol, with the bounds that it lacks: on the size of headers, and on clients that stall."""

import asyncio
import secrets
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from jobgate.api.problems import problem_reply
from jobgate.rules.errors import Problem
from jobgate.service.waiting import Peer
from jobgate.wire.fields import KIB

MAX_HEAD_BYTES = 64 * KIB
_WHOLE_BODY_PATIENCE = 8  # times the read timeout, so that a trickle cannot hold its share of memory for ever


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._peer = Peer(self.client[0] if self.client else "")
        self.app_state = {"peer": self._peer}
        self._in_head = self._in_body = self._refused = False
        self._head_bytes = 0
        self._began = self._heard = time.monotonic()
        self._blocked_since: float | None = None

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peer.leave()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unset_keepalive_if_required()
        self._heard = time.monotonic()
        if not self._in_body:
            self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(Problem("malformed_http", "The request is not valid HTTP/1.1."))
        if self._in_head and self._head_bytes > MAX_HEAD_BYTES:
            self._refuse_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head, self._began = True, self._heard

    def on_headers_complete(self) -> None:
        if (
            self._head_bytes > MAX_HEAD_BYTES
            and len(self.url) + sum(len(n) + len(v) for n, v in self.headers) > MAX_HEAD_BYTES
        ):
            self._refuse_head()
        self._in_head, self._in_body, self._head_bytes = False, True, 0
        if not self._refused and not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._refused:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body = False
        if not self._refused and not self.parser.should_upgrade():
            super().on_message_complete()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with its first request, and the parser would drop that request's body."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(Problem("malformed_http", "This is not a proxy."))
            return
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"".join([b"%s %s HTTP/1.1\r\n" % (method, self.url), *lines, b"\r\n", rest]))

    def _refuse_head(self) -> None:
        self._refuse(
            Problem("too_large", f"The request line and headers are over the limit of {MAX_HEAD_BYTES} bytes.")
        )

    def _refuse(self, problem: Problem) -> None:
        """Whatever else arrives is dropped for a moment: closing on unread data would reset, and lose the reply."""
        if self._refused:
            return
        self._refused = True
        if self.cycle is not None and not self.cycle.response_complete:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        request_id = secrets.token_hex(8)
        reply = problem_reply(problem, request_id)
        lines = [b"%s: %s\r\n" % header for header in (*reply.all_headers(request_id), (b"connection", b"close"))]
        self.transport.write(b"".join([STATUS_LINE[reply.status], *lines, b"\r\n", reply.body]))
        self.transport.write_eof()
        asyncio.get_running_loop().call_later(2, self.transport.abort)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._blocked_since = time.monotonic()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._blocked_since = None

    def drop_if_stalled(self, now: float, timeout: float) -> None:
        """Called about once a second, which is cheaper than a timer for each request."""
        patience = timeout * _WHOLE_BODY_PATIENCE
        if self._in_head:
            stalled = now - self._began > timeout
        elif self._in_body:
            stalled = now - self._began > patience or (now - self._heard > timeout and not self.flow.read_paused)
        else:
            stalled = self.cycle is None and now - self._heard > self.timeout_keep_alive
        if stalled or (self._blocked_since is not None and now - self._blocked_since > patience):
            self.transport.abort()

    def shutdown(self) -> None:
        if self._in_head or self._in_body:
            self.transport.abort()
        else:
            super().shutdown()
