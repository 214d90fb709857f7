"""Installing the peers and giving each its turn.

A peer reads its plan as JSON from standard input. It prints `begin` and `end` around its fill and again around its
drain, then the numbers of the jobs that its handler saw. The clock and the check are here, the same for all.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from bench.machine import version_of
from bench.report import note
from bench.rig import Rig
from bench.turns import Cycle, warm_up_for
from bench.work import BATCH, Ledger, envelope, expect, payload
from tests.support.processes import Server, program
from tests.support.redis_server import Redis

_HERE = Path(__file__).parent
_INSTALLED = _HERE.parent / ".peers"
_NPM = {"graphile-worker": "0.17.3", "bullmq": "6.9.0", "ioredis": "6.2.0"}
_PGQUEUER_VERSION = "1.6.0"
_TURN_SECONDS = 240

BARE_SQL = "Bare SQL from asyncpg"
GRAPHILE = f"Graphile Worker {_NPM['graphile-worker']}"
PGQUEUER = f"PgQueuer {_PGQUEUER_VERSION}"
BULLMQ = f"BullMQ {_NPM['bullmq']}"


def _install(name: str, *command: str) -> Path:
    """Runs the command in an empty folder, unless the folder is what that same command made."""
    folder, wanted = _INSTALLED / name, " ".join(command)
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        note(f"installing into bench/.peers/{name}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    return folder


def _node(script: str) -> tuple[list[str], dict[str, str]]:
    quiet = ("--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error")
    packages = (f"{name}@{version}" for name, version in _NPM.items())
    folder = _install("node", program("npm"), "install", "--prefix", ".", *quiet, *packages)
    return [program("node", "nodejs"), str(_HERE / script)], {"NODE_PATH": str(folder / "node_modules")}


def _python(module: str) -> list[str]:
    return [sys.executable, "-m", f"bench.peers.{module}"]


def _turn(rig: Rig, command: Sequence[str], env: dict[str, str], server: Server, jobs: int, **given: Any) -> Cycle:
    options = rig.options
    plan = {"batch": BATCH, "producers": options.producers, "workers": options.workers, "port": server.port} | given
    sent = [envelope(n, given.get("mixed", False))._asdict() | {"payload": payload(n)} for n in range(jobs)]
    plan |= {"jobs": sent, "types": sorted({job["type"] for job in sent}), "warm_up": warm_up_for(jobs)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as peer, contextlib.ExitStack() as cleanup:
        cleanup.callback(peer.kill)
        deadline = threading.Timer(_TURN_SECONDS * max(1, options.scale), peer.kill)
        deadline.start()
        cleanup.callback(deadline.cancel)
        json.dump(plan, peer.stdin)
        peer.stdin.close()
        cycle = Cycle(jobs, driver=peer.pid, database=server.process.pid)
        for phase in ("fill", "drain"):
            expect("the peer's next line", peer.stdout.readline(), "begin\n")
            with cycle.phase(phase):
                expect("the peer's next line", peer.stdout.readline(), "end\n")
        ledger = Ledger()
        ledger.accept(range(jobs))
        ledger.complete(json.loads(peer.stdout.readline()))
        ledger.check()
    return cycle


def _on_postgresql(rig: Rig, command: Sequence[str], env: dict[str, str], jobs: int, **given: Any) -> Cycle:
    with rig.database("postgresql") as (server, url):
        return _turn(rig, command, env, server, jobs, url=url, **given)


def bare_sql(rig: Rig, jobs: int, **given: Any) -> Cycle:
    return _on_postgresql(rig, _python("bare_sql"), {}, jobs, **given)


def graphile(rig: Rig, jobs: int, mixed: bool = False) -> Cycle:
    with rig.database("postgresql") as (server, url):
        return graphile_in(rig, server, url, jobs, mixed)


def graphile_in(rig: Rig, server: Server, url: str, jobs: int, mixed: bool) -> Cycle:
    """A turn in a database that outlasts it."""
    return _turn(rig, *_node("graphile.cjs"), server, jobs, url=url, mixed=mixed)


def pgqueuer(rig: Rig, jobs: int, mixed: bool = False) -> Cycle:
    pinned = ("-c", str(_HERE.parents[1] / "constraints.txt"), f"pgqueuer=={_PGQUEUER_VERSION}")
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--target", ".")
    # "balanced" logs the jobs' table, and leaves only the history and statistics unlogged.
    env = {"PYTHONPATH": str(_install("python", *pip, *pinned)), "PGQUEUER_DURABILITY": "balanced"}
    return _on_postgresql(rig, _python("pg_queuer"), env, jobs, mixed=mixed)


def bullmq(rig: Rig, jobs: int, mixed: bool = False) -> Cycle:
    with Redis("--appendonly", "yes", "--appendfsync", "always") as redis:
        return _turn(rig, *_node("bullmq.cjs"), redis, jobs, mixed=mixed)


BATCHING = {GRAPHILE: graphile, PGQUEUER: pgqueuer, BULLMQ: bullmq}


class _Beanstalkd(Server):
    def command(self) -> list[str]:
        return [program("beanstalkd"), "-l", "127.0.0.1", "-p", str(self.port), "-b", str(self.folder), "-f0"]


@cache
def beanstalkd_label() -> str:
    """Debian's package is installed on the way, where that is allowed."""
    if version_of("beanstalkd", "-v") == "missing" and os.geteuid() == 0 and shutil.which("apt-get"):
        for words in (["update"], ["install", "-y", "--no-install-recommends", "beanstalkd"]):
            unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", "-qq", *words], env=unattended, stdout=sys.stderr)
    return f"beanstalkd {version_of('beanstalkd', '-v')}"


def beanstalkd(rig: Rig, jobs: int, **given: Any) -> Cycle:
    with _Beanstalkd() as server:
        return _turn(rig, _python("beanstalk"), {}, server, jobs, **given)
