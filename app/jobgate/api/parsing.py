"""From a connection's bytes to its requests, by httptools, with a bound on the size of headers."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import httptools

from jobgate.api.request import Request
from jobgate.rules.errors import Problem
from jobgate.service.waiting import Peer
from jobgate.wire.fields import KIB

MAX_HEAD_BYTES = 64 * KIB
_PUNCTUATION_BYTES = len(": \r\n")


def _too_large() -> Problem:
    return Problem("too_large", f"The request line and headers are over the limit of {MAX_HEAD_BYTES} bytes.")


@lru_cache(maxsize=64)
def _split(address: bytes) -> tuple[str, bytes]:
    url = httptools.parse_url(address)
    return unquote((url.path or b"/").decode("ascii")), url.query or b""


class Parser:
    """Adds each request to `unanswered` once its head is there. The `on_...` methods are httptools' callbacks."""

    def __init__(self, unanswered: deque[Request], peer: Peer, ask_for_body: Callable[[Request], None]) -> None:
        self.in_head = False
        self.arriving: Request | None = None  # the one whose body is being read
        self.began = 0.0  # when the latest request did
        self._unanswered, self._peer, self._ask_for_body = unanswered, peer, ask_for_body
        self._parser: Any = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._held = 0  # bytes that httptools may be holding, of a head or of a chunked body's trailer
        self._counted = 0  # bytes that it has handed over, of this request's head and trailer
        self._now = 0.0

    @property
    def dropping_a_body(self) -> bool:
        """One that was refused unread. Many clients look for no reply until they have sent it all."""
        return self.arriving is not None and not self._unanswered

    def feed(self, data: bytes, now: float) -> None:
        """After it has raised a Problem, it must not be fed again."""
        self._now = now
        self._held += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, Problem):
                    raise error.__context__ from None
                raise Problem("malformed_http", "The request is not valid HTTP/1.1.") from None
        if self._held > MAX_HEAD_BYTES:
            raise _too_large()

    def close(self) -> None:
        self._parser = None  # it refers back to this

    def on_message_begin(self) -> None:
        self.in_head, self.began, self._url, self._headers, self._counted = True, self._now, b"", {}, 0

    def on_url(self, part: bytes) -> None:
        self._url += part
        self._counted += len(part)
        if self._counted > MAX_HEAD_BYTES:
            raise _too_large()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip(b" \t")
        self._counted += len(name) + len(value) + _PUNCTUATION_BYTES
        if self._counted > MAX_HEAD_BYTES:
            raise _too_large()

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        self.in_head, self._held = False, 0
        if parser.should_upgrade():
            return
        method, (path, query) = parser.get_method().decode(), _split(self._url)
        keep_alive = parser.should_keep_alive() and parser.get_http_version() != "1.0"
        self.arriving = Request(method, path, query, headers, self._peer, keep_alive, self._ask_for_body)
        self._unanswered.append(self.arriving)
        self._headers = {}  # a trailer's fields go here, and no further

    def on_body(self, chunk: bytes) -> None:
        self._held = 0
        if self.arriving and self._unanswered:
            self.arriving.chunks.append(chunk)
            self.arriving.size += len(chunk)

    def on_message_complete(self) -> None:
        if request := self.arriving:
            request.complete, self.arriving, self._held = True, None, 0
            request.wake()

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Java's client offers HTTP/2 with its first request, and httptools would drop that request's body."""
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            raise Problem("malformed_http", "This is not a proxy.")
        lines = [b"%s: %s\r\n" % header for header in self._headers.items() if header[0] != b"upgrade"]
        self._parser = httptools.HttpRequestParser(self)
        return b"".join([b"%s %s HTTP/%s\r\n" % (method, self._url, version), *lines, b"\r\n", rest])
