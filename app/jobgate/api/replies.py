"""A reply, ready to send."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

Headers = Sequence[tuple[bytes, bytes]]


class Reply(NamedTuple):
    body: bytes
    status: int = 200
    headers: Headers = ()
    media_type: bytes = b"application/json"

    def all_headers(self, request_id: str) -> list[tuple[bytes, bytes]]:
        headers = [(b"x-request-id", request_id.encode()), *self.headers]
        if self.status != 204:
            headers += [(b"content-type", self.media_type), (b"content-length", b"%d" % len(self.body))]
        return headers


def json_reply(value: object, status: int = 200, headers: Headers = ()) -> Reply:
    return Reply(msgspec.json.encode(value), status, headers)
