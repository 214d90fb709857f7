"""A reply, ready to send."""

from collections.abc import Sequence

import msgspec

Headers = Sequence[tuple[bytes, bytes]]
_encode = msgspec.json.Encoder().encode


class Reply(msgspec.Struct, frozen=True, gc=False):
    """A header never holds a caller's text."""

    body: bytes
    status: int = 200
    headers: Headers = ()
    media_type: bytes = b"application/json"

    def header_lines(self) -> bytes:
        lines = b"".join(map(b"%b: %b\r\n".__mod__, self.headers)) if self.headers else b""
        if self.status in (204, 304):
            return lines
        return b"%bcontent-type: %b\r\ncontent-length: %d\r\n" % (lines, self.media_type, len(self.body))


def json_reply(value: object, status: int = 200, headers: Headers = ()) -> Reply:
    return Reply(_encode(value), status, headers)
