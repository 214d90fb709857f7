"""Receiving request bodies within a bound for each, and a bound for all of them together."""

from collections.abc import Mapping

from starlette.types import Receive

from jobgate.rules.errors import Problem
from jobgate.wire.fields import KIB, MAX_BODY_BYTES, MIB

# Reading a body makes several copies of it, so this stands for a few times as much memory.
_SHARED_BYTES = 96 * MIB
# Smaller bodies do not count, so that acks get through while large enqueues are being turned away.
_SMALL_BYTES = 128 * KIB


class CallerLeft(Exception):
    pass


class Bodies:
    def __init__(self) -> None:
        self.held = 0


class Upload:
    """One request's share of the bound, held until its reply is made."""

    __slots__ = ("_bodies", "_share")

    def __init__(self, bodies: Bodies) -> None:
        self._bodies = bodies
        self._share = 0

    async def read(self, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
        if headers.get(b"content-encoding", b"identity").lower() not in (b"identity", b"utf-8", b"utf8", b""):
            raise Problem("malformed_json", "The body has a Content-Encoding. Send it uncompressed, as JSON in UTF-8.")
        self._make_room(int(headers.get(b"content-length", 0)))
        chunks, size = [], 0
        while True:
            message = await receive()
            if message["type"] != "http.request":
                raise CallerLeft
            chunks.append(message["body"])
            size += len(chunks[-1])
            self._make_room(size)
            if not message["more_body"]:
                return b"".join(chunks)

    def _make_room(self, size: int) -> None:
        if size <= _SMALL_BYTES or size <= self._share:
            return
        if size > MAX_BODY_BYTES:
            raise Problem(
                "too_large", f"The body is over the limit of {MAX_BODY_BYTES} bytes. Send fewer jobs at once."
            )
        if self._bodies.held - self._share + size > _SHARED_BYTES:
            raise Problem("overloaded", "Too many large requests are in progress. Nothing was done; try again.")
        self._bodies.held += size - self._share
        self._share = size

    def release(self) -> None:
        self._bodies.held -= self._share
