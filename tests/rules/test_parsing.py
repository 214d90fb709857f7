"""What a connection's bytes mean must not depend on how the network cut them up."""

from collections import deque

import pytest

from jobgate.api.parsing import MAX_HEAD_BYTES, Parser
from jobgate.rules.errors import Problem
from jobgate.service.waiting import Peer

FIRST = b"POST /first HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}"
SECOND = {
    "a header": lambda size: b"GET / HTTP/1.1\r\nX-Big: %b\r\n\r\n" % (b"x" * size),
    "an address": lambda size: b"GET /?%b HTTP/1.1\r\n\r\n" % (b"x" * size),
    "one header repeated": lambda size: b"GET / HTTP/1.1\r\n%b\r\n" % (b"X-A: bcd\r\n" * (size // 10)),
    "a trailer": lambda size: b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: %b\r\n\r\n" % (b"x" * size),
}


def outcome(data, read_size):
    requests = deque()
    parser = Parser(requests, Peer("127.0.0.1"), lambda request: None)
    try:
        for start in range(0, len(data), read_size):
            parser.feed(data[start : start + read_size], 0)
    except Problem as problem:
        return sum(request.complete for request in requests), problem.code
    return sum(request.complete for request in requests), None


@pytest.mark.parametrize("read_size", [7, 1460, 32_768, 65_483, MAX_HEAD_BYTES, 1_000_000])
@pytest.mark.parametrize("large", SECOND)
def test_the_limit_on_headers_holds_wherever_a_read_ends(large, read_size):
    assert outcome(FIRST + SECOND[large](MAX_HEAD_BYTES - 100) + FIRST, read_size) == (3, None)
    assert outcome(FIRST + SECOND[large](MAX_HEAD_BYTES + 100) + FIRST, read_size) == (1, "too_large")
