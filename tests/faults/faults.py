"""The faults. Each breaks something under load, and returns once it is mended."""

import contextlib
import glob
import os
import subprocess
import sys
import threading
import time

from tests.faults.actors import LEASE_SECONDS
from tests.support.processes import eventually
from tests.support.servers import SQLite

_PATIENCE = 120
# Its small cache makes it write the uncommitted deletion to the log, where the next writer must ignore it.
_SQLITE_WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=100, isolation_level=None)
database.executescript("PRAGMA cache_size=1; BEGIN IMMEDIATE; DELETE FROM jobgate_jobs WHERE attempt >= 0;")
print("locked", flush=True)
sys.stdin.read()
"""


def favour_the_servers(run):
    """Puts the gateways and the database ahead of the actors and of other tests, where this user may.

    A gateway holds a queue's lock for many round trips, and on a crowded machine it waits for a processor after each.
    The calls behind that lock then time out, as if the database had stalled.
    """
    pids = [gateway.process.pid for gateway in run.gateways] + (run.database.pids() if run.database.process else [])
    for thread in (thread for pid in pids for thread in glob.glob(f"/proc/{pid}/task/*")):
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(os.path.basename(thread)), -15)


def wait_for_a_write(run, proxy):
    """Returns just after a batch or a settlement has gone in, so that a kill falls before, in or after its commit."""
    path, arrived = run.random.choice([b"/v1/jobs/batch", b"/v1/settle"]), threading.Event()
    proxy.on_request = lambda sent: path in sent and arrived.set()
    assert arrived.wait(_PATIENCE)
    time.sleep(run.random.uniform(0, 0.015))


def kill_gateway(run):
    gateway, proxy = run.random.choice(run.mortal)
    wait_for_a_write(run, proxy)
    gateway.kill()
    gateway.start()


def kill_database(run):
    if not isinstance(run.database, SQLite):
        wait_for_a_write(run, run.proxies[0])
        run.database.kill()
        time.sleep(run.random.uniform(0, 1))
        run.database.start()
        return
    command = [sys.executable, "-c", _SQLITE_WRITER, run.url.removeprefix("sqlite:///")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"locked\n"
        time.sleep(run.random.uniform(1, 6))  # on either side of the gateways' patience
        writer.kill()


def kill_redis(run):
    run.redis.kill()
    _without_redis(run, mend=run.redis.start)


def freeze_redis(run):
    run.redis.freeze()
    _without_redis(run, mend=run.redis.thaw)


def fill_redis(run):
    run.redis.limit_memory(1)
    _without_redis(run, mend=lambda: run.redis.limit_memory(0))


def _without_redis(run, mend):
    run.wait_for_transport("sql")
    time.sleep(run.random.uniform(0.5, 1.5))
    mend()
    mended = time.monotonic()
    run.wait_for_transport("redis")
    run.slowest_return = max(run.slowest_return, time.monotonic() - mended)


def flush_redis(run):
    run.redis.call("FLUSHALL")
    time.sleep(0.5)


def restore_redis(run):
    old, run.snapshot = run.snapshot, run.redis.snapshot()
    run.redis.restore(old)
    time.sleep(0.5)


def pause_worker(run):
    worker = run.random.choice(run.workers)
    worker.freeze()
    time.sleep(LEASE_SECONDS + 1.5)
    worker.thaw()


def drop_replies(run):
    """The gateway does the work, and the caller sees only a closed connection."""

    lost = []
    for proxy in run.proxies:
        proxy.loses = lambda sent: not lost.append(sent)
    # Among them must be a batch that will not be resent, whose jobs are then recovered.
    eventually(lambda: len(lost) >= 20 and any(b'"payload": "careless' in sent for sent in lost), _PATIENCE)
    for proxy in run.proxies:
        proxy.loses = lambda sent: False


FAULTS = {
    "gateway killed": kill_gateway,
    "database killed": kill_database,
    "Redis killed": kill_redis,
    "Redis frozen": freeze_redis,
    "Redis out of memory": fill_redis,
    "Redis flushed": flush_redis,
    "Redis restored": restore_redis,
    "worker paused": pause_worker,
    "replies dropped": drop_replies,
}
ROUND = [*FAULTS, "gateway killed"]


def schedule(count, random, round_=ROUND):
    """Rounds of every fault, each in an order of its own."""
    names = []
    while len(names) < count:
        names += random.sample(round_, len(round_))
    return names[:count]
