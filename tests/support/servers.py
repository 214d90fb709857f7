"""Throw-away database and Redis servers on free loopback ports, as root or not."""

import asyncio
import contextlib
import glob
import os
import pwd
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import asyncmy
import asyncpg
import redis


class MissingProgram(Exception):
    pass


def program(name, package=None):
    places = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    raise MissingProgram(f"{name} is missing: sudo apt-get install {package or name}")


def free_port():
    """Below the range of outgoing connections, so that none takes the port while its server is restarting."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def eventually(check, seconds=15, every=0.03):
    """Returns the first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return value


class Server:
    """A process, with its children, that a test may kill, freeze and start again on the same port and files."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="jobgate-test-"))
        self.process = None
        self.as_user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def command(self):
        raise NotImplementedError

    def initialise(self):
        pass

    def answers(self):
        with socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self.as_user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=log, stderr=log, **self.as_user)

        def ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            with contextlib.suppress(Exception):
                return self.answers()

        eventually(ready, seconds=120, every=0.05)

    def pids(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return [self.process.pid, *map(int, children.read_text().split() if children.exists() else ())]

    def send(self, number):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)  # first, so that it starts no more children
        self.send(signal.SIGSTOP)

    def thaw(self):
        self.send(signal.SIGCONT)

    def kill(self):
        self.freeze()
        pids = self.pids()
        self.send(signal.SIGKILL)
        self.process.wait()
        eventually(lambda: not any(map(alive, pids)))

    def stop(self):
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def __enter__(self):
        try:
            self.initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class SQLite(Server):
    """No process: only a folder for the files."""

    def start(self):
        pass

    def new_database(self):
        return f"sqlite:///{self.folder}/{uuid.uuid4().hex}.db"

    def sql(self, statement, url):
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=10)) as connection, connection:
            return connection.execute(statement).fetchall()


class PostgreSQL(Server):
    stop_signal = signal.SIGINT

    def __init__(self, *settings):
        self.binaries = Path(program("initdb", "postgresql")).resolve().parent
        self.settings = settings
        super().__init__()

    def initialise(self):
        self.run(self.binaries / "initdb", "data", "-U", "jobgate", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")

    def command(self):
        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", *self.settings)
        return [self.binaries / "postgres", "-D", "data", "-p", str(self.port), *(f"--{s}" for s in settings)]

    def url(self, database="postgres"):
        return f"postgresql://jobgate@127.0.0.1:{self.port}/{database}"

    def answers(self):
        return self.sql("SELECT 1")

    def new_database(self):
        name = "j" + uuid.uuid4().hex
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def sql(self, statement, url=None):
        async def run():
            connection = await asyncpg.connect(url or self.url(), timeout=10, statement_cache_size=0)
            try:
                return [tuple(row) for row in await connection.fetch(statement)]
            finally:
                await connection.close()

        return asyncio.run(run())


class MariaDB(Server):
    stop_signal = signal.SIGKILL  # its files are about to be deleted, and a clean stop takes seconds

    def __init__(self, *settings):
        self.binary = program("mariadbd", "mariadb-server")
        self.settings = settings
        super().__init__()

    def options(self):
        return ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]

    def initialise(self):
        installer = program("mariadb-install-db", "mariadb-server")
        self.run(installer, *self.options(), "--auth-root-authentication-method=normal", "--skip-test-db")

    def command(self):
        place = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.folder}/socket"]
        return [self.binary, *self.options(), *place, "--max-connections=300", *(f"--{s}" for s in self.settings)]

    def answers(self):
        return self.sql("SELECT 1")

    def new_database(self):
        name = "j" + uuid.uuid4().hex
        self.sql(f"CREATE DATABASE {name}")
        return f"mysql://root@127.0.0.1:{self.port}/{name}"

    def sql(self, statement, url=None):
        async def run():
            place = {"host": "127.0.0.1", "port": self.port, "database": url and url.rpartition("/")[2]}
            connection = await asyncmy.connect(user="root", autocommit=True, **place)
            try:
                async with connection.cursor() as cursor:
                    await cursor.execute(statement)
                    return list(await cursor.fetchall())
            finally:
                await connection.ensure_closed()

        return asyncio.run(run())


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


class MySQL(MariaDB):
    """Oracle's server, which Debian does not ship. scripts/test-other-servers installs it."""

    def __init__(self, *settings):
        self.binary = os.environ["JOBGATE_TEST_MYSQLD"]
        self.settings = ("mysqlx=OFF", "skip-log-bin", "performance-schema=OFF", *settings)
        Server.__init__(self)

    def initialise(self):
        self.run(self.binary, *self.options(), "--initialize-insecure")


class PgBouncer(Server):
    """In transaction mode. Server connections are few and taken in turn, so that reliance on a session shows."""

    def __init__(self, postgresql):
        self.binary = program("pgbouncer")
        self.postgresql = postgresql
        super().__init__()

    def initialise(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgresql.port} user=jobgate\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = 6\n"
            "max_client_conn = 500\nserver_idle_timeout = 10\nserver_login_retry = 1\n"
        )

    def command(self):
        return [self.binary, "pgbouncer.ini"]

    def in_front_of(self, url):
        return url.replace(f":{self.postgresql.port}/", f":{self.port}/")


class PooledPostgreSQL(PostgreSQL):
    """PostgreSQL whose new databases are reached through PgBouncer."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(super().__enter__().stop)
            self.pooler = stack.enter_context(PgBouncer(self))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        if hasattr(self, "_running"):
            self._running.close()
        super().__exit__()

    def new_database(self):
        return self.pooler.in_front_of(super().new_database())


_OTHER_SERVERS = {"": {}, "mysql": {"mysql": MySQL}, "pgbouncer": {"postgresql": PooledPostgreSQL}}
ENGINES = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MariaDB}
ENGINES |= _OTHER_SERVERS[os.environ.get("JOBGATE_TEST_OTHER_SERVER", "")]
