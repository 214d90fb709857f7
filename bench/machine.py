"""The hardware and versions, and what processes use of them. Linux only: it reads /proc."""

import os
import platform
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

from bench.options import Options
from bench.report import Table
from jobgate.version import __version__
from tests.support.processes import MissingProgram, program

_PROGRAMS = {
    "PostgreSQL": ("postgres", "--version"),
    "MariaDB": ("mariadbd", "--version"),
    "Redis": ("redis-server", "--version"),
    "Node": ("node", "--version"),
}
# The same for every system. Stock buffers of 128 MB would make the million-row cases a test of the page cache.
DATABASE_SETTINGS = {
    "sqlite": (),
    "postgresql": ("shared_buffers=1GB", "max_wal_size=4GB"),
    "mysql": ("innodb-buffer-pool-size=1G", "innodb-log-file-size=512M"),
}


def _field(file: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.+?)( kB)?$", Path(file).read_text(), re.MULTILINE)
    return found[1] if found else ""


def cpu_seconds(pid: int, with_children: bool = True) -> float:
    """Children that have ended count too, as PostgreSQL's do when a connection closes."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11 : 15 if with_children else 13]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if with_children else []
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(cpu_seconds(int(child)) for child in children)


def megabytes(pid: int, peak: bool = False) -> float:
    return int(_field(f"/proc/{pid}/status", "VmHWM" if peak else "VmRSS")) * 1024 / 1e6


def version_of(name: str, flag: str) -> str:
    try:
        said = subprocess.run([program(name), flag], capture_output=True, text=True).stdout
    except MissingProgram:
        return "missing"
    return found[0] if (found := re.search(r"\d+(\.\d+)+", said)) else "unknown"


def describe(options: Options) -> Table:
    table = Table("The run", "What", "Value")
    processor = _field("/proc/cpuinfo", "model name") or platform.machine()
    memory = int(_field("/proc/meminfo", "MemTotal")) / 2**20
    versions = {"Jobgate": __version__, "Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    versions |= {label: version_of(*command) for label, command in _PROGRAMS.items()}
    table.add("Command", f"`{' '.join(['scripts/bench', *sys.argv[1:]])}`")
    table.add("Hardware", f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GiB, shared by all")
    table.add("System", f"Linux {platform.release()}, load average {os.getloadavg()[0]:.2f} at the start")
    table.add("Versions", ", ".join(f"{name} {number}" for name, number in versions.items()))
    table.add("Database settings", ", ".join(f"`{s}`" for settings in DATABASE_SETTINGS.values() for s in settings))
    table.add("Rounds", str(options.rounds))
    if options.scale != 1:
        table.add("Scale", f"{options.scale:g}; the targets are set for 1")
    if options.profile:
        table.add("Profile", "on, which takes processor time from Jobgate's turns")
    return table
