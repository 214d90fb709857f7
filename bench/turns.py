"""A cycle (fill, then drain) timed in turns, with the processor time that each party spent on it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from bench.driver import Driver
from bench.machine import cpu_seconds
from bench.report import Table, figure, note, spread
from bench.rig import LABELS, Deployment, Rig
from bench.work import BATCH, MIXED_TYPES, expect

PARTIES = ("driver", "gateway", "database")


class Cycle:
    """`pids` are those of the parties that take part."""

    def __init__(self, jobs: int, **pids: int) -> None:
        self.jobs, self._pids = jobs, pids
        self.seconds: dict[str, float] = {}
        self.cpu: Counter[str] = Counter()

    def _used(self) -> dict[str, float]:
        return {party: cpu_seconds(pid, with_children=party != "driver") for party, pid in self._pids.items()}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        before, started = self._used(), time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - started
        self.cpu.update({party: used - before[party] for party, used in self._used().items()})

    def add(self, other: "Cycle") -> None:
        self.jobs += other.jobs
        self.cpu.update(other.cpu)
        for name, seconds in other.seconds.items():
            self.seconds[name] = self.seconds.get(name, 0) + seconds

    def rate(self, phase: str | None = None) -> float:
        return self.jobs / (self.seconds[phase] if phase else sum(self.seconds.values()))


def parties(deployment: Deployment) -> dict[str, int]:
    """SQLite has no process: its work counts as the gateway's."""
    database = deployment.server.process
    return {"driver": os.getpid(), "gateway": deployment.pid} | ({"database": database.pid} if database else {})


def warm_up_for(jobs: int) -> int:
    return max(1, jobs // 10)


def run_cycle(rig: Rig, deployment: Deployment, driver: Driver, jobs: int, connections: int = 0, **load: Any) -> Cycle:
    """In batches; or, given `connections`, in single calls on that many. `load` goes to `Driver.enqueues`."""
    batch = 1 if connections else BATCH
    cycle, requests = Cycle(jobs, **parties(deployment)), driver.enqueues(jobs, batch, **load)
    before = Counter(deployment.counts(driver.queue))
    with cycle.phase("fill"):
        rig.run(driver.fill(requests, connections or rig.options.producers))
    accepts = {"accepts": [{"type": name, "versions": [1]} for name in MIXED_TYPES]} if load.get("mixed") else {}
    with cycle.phase("drain"):
        rig.run(driver.drain(connections or rig.options.workers, batch, **accepts))
    driver.ledger.check()
    kept = jobs if deployment.admin("GET", f"/v1/queues/{driver.queue}")["keep_succeeded_seconds"] else 0
    expect("the queue's counts", deployment.counts(driver.queue), dict(before + Counter(succeeded=kept)))
    return cycle


def jobgate_turn(rig: Rig, engine: str, jobs: int, connections: int = 0, mixed: bool = False, **queue: int) -> Cycle:
    with rig.deployment(engine) as deployment:
        driver = deployment.driver("mail", **queue)
        run_cycle(rig, deployment, driver, warm_up_for(jobs), connections, mixed=mixed)
        words = ["single" if connections else "mixed" if mixed else "cycle", *queue, "on", engine]
        label = " ".join(words) + (f";{rig.served}" if rig.options.against else "")
        with _profiled(deployment.pid, rig.options.profile, label):
            return run_cycle(rig, deployment, driver, jobs, connections, mixed=mixed)


def jobgate_on(engine: str) -> str:
    return f"Jobgate on {LABELS[engine]}"


@contextlib.contextmanager
def _profiled(pid: int, file: Path | None, label: str) -> Iterator[None]:
    """Adds folded stacks to the file, under a root frame that names the turn."""
    if not file or not shutil.which("py-spy"):
        if file:
            note("py-spy is not on PATH, so nothing is profiled")
        yield
        return
    with tempfile.NamedTemporaryFile("r") as stacks:
        command = ["py-spy", "record", "--pid", str(pid), "--nonblocking", "--format", "raw", "--output", stacks.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
            try:
                spy.stdout.readline()  # it says when it has begun
                yield
            finally:
                spy.send_signal(signal.SIGINT)
                spy.communicate()
        lines = [f"{label};{line}" for line in stacks]
    note(f"py-spy recorded {len(lines)} stacks")
    with file.open("a") as profile:
        profile.writelines(lines)


class Turns:
    """Each system has one turn a round, so that a slow minute falls on all. One that fails leaves the rest to go on.

    With `alternate`, every second round runs backwards, so that no system always has the first turn or the last.
    """

    def __init__(self, rounds: int, systems: Mapping[str, Callable[[], Cycle]], alternate: bool = False) -> None:
        self.cycles: dict[str, list[Cycle]] = {name: [] for name in systems}
        self._failed: list[str] = []
        for number in range(1, rounds + 1):
            for name in list(reversed(self.cycles) if alternate and number % 2 == 0 else self.cycles):
                try:
                    self.cycles[name].append(cycle := systems[name]())
                    note(f"round {number}, {name}: {figure(cycle.rate())} a second")
                except Exception:
                    traceback.print_exc()
                    self._failed.append(name)
                    del self.cycles[name]

    def ran(self, *names: str) -> bool:
        return all(name in self.cycles for name in names)

    def rate(self, name: str, phase: str | None = None) -> float:
        return median(cycle.rate(phase) for cycle in self.cycles[name])

    def ratios(self, ours: str, theirs: str, phase: str | None = None) -> list[float]:
        """One for each round, so that a slow minute, which falls on both turns, cancels out."""
        pairs = zip(self.cycles[ours], self.cycles[theirs], strict=True)
        return [our.rate(phase) / their.rate(phase) for our, their in pairs]

    def table(self, title: str) -> Table:
        costs = (f"CPU µs a job: {party}" for party in PARTIES)
        table = Table(title, "System", "Jobs/s: median (range)", "Fill", "Drain", *costs)
        for name, cycles in self.cycles.items():
            phases = (figure(self.rate(name, p)) if p in cycles[0].seconds else "" for p in ("fill", "drain"))
            table.add(name, spread([c.rate() for c in cycles]), *phases, *(_cost(cycles, party) for party in PARTIES))
        return table

    def check(self) -> None:
        if self._failed:
            raise RuntimeError(f"No result for {', '.join(self._failed)}; standard error has the cause.")


def _cost(cycles: Sequence[Cycle], party: str) -> str:
    return figure(median(c.cpu[party] / c.jobs for c in cycles) * 1e6) if party in cycles[0].cpu else ""
