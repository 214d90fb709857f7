"""uvicorn's HTTP protocol, with what it lacks for clients that reach it directly.

It bounds the size of a request's head, drops a client that stalls, and keeps the body of a request that offers HTTP/2.
It leans on uvicorn's internals, which is why pyproject.toml pins uvicorn's minor version.
"""

import asyncio
from typing import Any, Literal

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from jobgate.api.middleware import request_ids
from jobgate.api.replies import problem_response
from jobgate.rules.errors import Problem
from jobgate.wire.fields import KIB

MAX_HEAD_BYTES = 64 * KIB
_WHOLE_BODY_PATIENCE = 8  # times the read timeout, so that a trickle cannot hold its share of memory for ever
_LINGER_SECONDS = 2
_MOST_PIPELINED = 8


class BoundedProtocol(HttpToolsProtocol):
    _arriving: Literal["head", "body"] | None = None
    _began = _heard = 0.0
    _unparsed = 0  # bytes that httptools may be holding, of a head or of a chunked body's trailer
    _head_bytes = 0  # bytes that it has handed over
    _hanging_up = _last_request = False
    _running: RequestResponseCycle | None = None  # `cycle` is the newest request, which may be waiting behind this
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    @property
    def _timeout(self) -> float:
        return float(self.app_state["resources"].gateway.settings.read_timeout_seconds)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._abandon_request()
        for timer in filter(None, (self._read_timer, self._write_timer, self.timeout_keep_alive_task)):
            timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._hanging_up:
            return
        self._heard = self.loop.time()
        self._unparsed += len(data)
        try:
            self.parser.feed_data(data)
            _check_head(self._unparsed)
        except httptools.HttpParserUpgrade as upgrade:
            self._read_again_without_upgrade(data[upgrade.args[0] :])
        except (httptools.HttpParserError, Problem) as error:
            found = [cause for cause in (error, error.__context__) if isinstance(cause, Problem)]
            self._refuse(found[0] if found else Problem("malformed_http", "The request is not valid HTTP/1.1."))
        if self._arriving and not self._read_timer:
            self._drop_if_stalled()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._unset_keepalive_if_required()
        self._arriving, self._began, self._head_bytes = "head", self._heard, 0

    def on_url(self, url: bytes) -> None:
        self._head_bytes += len(url)
        _check_head(self._head_bytes)
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + len(": \r\n")
        _check_head(self._head_bytes)
        if self._arriving == "head":  # and not a trailer
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if not self.parser.should_upgrade():
            self.scope["state"]["is_closed"] = self.transport.is_closing
            super().on_headers_complete()
            self._arriving = "body"
            # uvicorn would close on the unread body of a request that is refused early.
            self._last_request, self.cycle.keep_alive = not self.cycle.keep_alive, True
            if 0 < len(self.pipeline) <= _MOST_PIPELINED:  # or a parked poll would not see its caller leave
                self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._arriving == "body":
            self._arriving, self._unparsed = None, 0
            self.cycle.keep_alive &= not self._last_request
            super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # A client that was never told to continue may or may not send its body, so nothing more can be read.
        last = self._last_request or self.expect_100_continue
        if last and self._arriving == "body" and self.cycle.response_complete:
            self._hang_up()

    def _read_again_without_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with its first request, and httptools would drop that request's body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(Problem("malformed_http", "This is not a proxy."))
            return
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        again = b"".join([b"%s %s HTTP/%s\r\n" % (method, self.url, version), *lines, b"\r\n", rest])
        self.data_received(again)

    def _refuse(self, problem: Problem) -> None:
        """An earlier request that came whole gets its answer instead, or it would seem to have been refused."""
        if self.cycle and not self.cycle.response_complete and not self.cycle.more_body:
            self._hanging_up, self._arriving, self.cycle.keep_alive = True, None, False
            return
        if not self.pipeline:
            response = problem_response(problem, request_id := next(request_ids))
            response.headers.update({"x-request-id": request_id, "connection": "close"})
            headers = [*self.server_state.default_headers, *response.raw_headers]
            lines = [b"%s: %s\r\n" % header for header in headers]
            self.transport.write(b"".join([STATUS_LINE[response.status_code], *lines, b"\r\n", response.body]))
            self._abandon_request()
        self._hang_up()

    def _abandon_request(self) -> None:
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()

    def _hang_up(self) -> None:
        """Closing on unread data would reset the connection and lose the reply, so that is dropped for a moment."""
        self._hanging_up, self._arriving = True, None
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)
        if self.transport.can_write_eof() and not self.pipeline and not self.transport.is_closing():
            self.transport.write_eof()

    def _drop_if_stalled(self) -> None:
        self._read_timer, now = None, self.loop.time()
        if not self._arriving:
            return
        if self.flow.read_paused:  # it is the client that is waiting
            self._began = self._heard = now
        patience = self._timeout * (_WHOLE_BODY_PATIENCE if self._arriving == "body" else 1)
        deadline = min(self._began + patience, self._heard + self._timeout)
        if now >= deadline:
            self.transport.abort()
        else:
            self._read_timer = self.loop.call_at(deadline, self._drop_if_stalled)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(self._timeout * _WHOLE_BODY_PATIENCE, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def shutdown(self) -> None:
        """Only a request that has arrived whole is waited for."""
        if self._arriving == "body" and not self.pipeline:
            self.transport.close()
        else:
            super().shutdown()
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self.transport.abort()  # TLS would wait for an idle client to confirm the close


def _check_head(size: int) -> None:
    if size > MAX_HEAD_BYTES:
        raise Problem("too_large", f"The request line and headers are over the limit of {MAX_HEAD_BYTES} bytes.")
