"""A throw-away Redis."""

import signal
import socket

import redis

from tests.support.processes import Server, program


class Redis(Server):
    stop_signal = signal.SIGKILL

    def __init__(self, *options):
        self.binary = program("redis-server")
        self.options = options
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}"

    def command(self):
        return [self.binary, "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self.options]

    def answers(self):
        with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            return not connection.recv(100).startswith(b"-LOADING")

    def call(self, *words, password=None):
        with redis.Redis("127.0.0.1", self.port, password=password, protocol=2, socket_timeout=30) as client:
            return client.execute_command(*words)

    def limit_memory(self, limit):
        """1 makes it refuse every write, and 0 lifts the limit."""
        self.call("CONFIG", "SET", "maxmemory", limit)

    def snapshot(self):
        self.call("SAVE")
        saved = (self.folder / "dump.rdb").read_bytes()
        (self.folder / "dump.rdb").unlink()
        return saved

    def restore(self, snapshot):
        self.kill()
        (self.folder / "dump.rdb").write_bytes(snapshot)
        self.start()
        (self.folder / "dump.rdb").unlink()
