"""Receiving request bodies within a bound for each, and a bound for all of them together."""

from jobgate.api.request import Request
from jobgate.rules.errors import Problem
from jobgate.wire.fields import KIB, MAX_BODY_BYTES, MIB

# Reading a body makes several copies of it, so this stands for a few times as much memory.
_SHARED_BYTES = 96 * MIB
# Smaller bodies do not count, so that acks get through while large enqueues are being turned away.
_SMALL_BYTES = 128 * KIB
_UNENCODED = (b"identity", b"utf-8", b"utf8", b"")


class Bodies:
    def __init__(self) -> None:
        self._shares: dict[Request, int] = {}

    async def read(self, request: Request) -> bytes:
        """The request holds its share of the bound until `release`."""
        if request.headers.get(b"content-encoding", b"").lower() not in _UNENCODED:
            raise Problem("malformed_json", "The body has a Content-Encoding. Send it uncompressed, as JSON in UTF-8.")
        while not request.complete:
            self._make_room(request, max(request.size, int(request.headers.get(b"content-length", 0))))
            await request.more()
        if request.size > _SMALL_BYTES:
            self._make_room(request, request.size)
        body = b"".join(request.chunks)
        request.chunks.clear()
        return body

    def _make_room(self, request: Request, size: int) -> None:
        share = self._shares.get(request, 0)
        if size <= max(_SMALL_BYTES, share):
            return
        if size > MAX_BODY_BYTES:
            raise Problem(
                "too_large", f"The body is over the limit of {MAX_BODY_BYTES} bytes. Send fewer jobs at once."
            )
        if sum(self._shares.values()) - share + size > _SHARED_BYTES:
            raise Problem("overloaded", "Too many large requests are in progress. Nothing was done; try again.")
        self._shares[request] = size

    def release(self, request: Request) -> None:
        self._shares.pop(request, None)
