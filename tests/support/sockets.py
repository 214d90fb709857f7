"""HTTP written by hand, on a bare socket."""

import contextlib
import json
import socket

from tests.support.gateway import ROOT_KEY

KEY = f"Authorization: Bearer {ROOT_KEY}\r\n".encode()


class Wire(socket.socket):
    def __init__(self, gateway):
        super().__init__()
        self.settimeout(30)
        self.connect(("127.0.0.1", gateway.port))
        self.stream = self.makefile("rb")

    def __exit__(self, *_):
        self.stream.close()
        self.close()

    def head(self):
        status = int(self.stream.readline().split()[1])
        return status, dict(line.strip().split(b": ", 1) for line in iter(self.stream.readline, b"\r\n"))

    def reply(self):
        status, headers = self.head()
        return status, json.loads(self.stream.read(int(headers[b"content-length"])))

    def was_closed(self):
        with contextlib.suppress(ConnectionError):
            return self.stream.read(1) == b""
        return True


def post(path, body, headers=KEY):
    text = json.dumps(body).encode()
    return b"POST %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (path.encode(), headers, len(text), text)
