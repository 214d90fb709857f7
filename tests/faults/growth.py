"""Whether the gateways' memory and every table level off in a long run with retention on."""

import contextlib
import threading
import time
from collections import defaultdict
from datetime import datetime
from statistics import mean

from bench.machine import megabytes
from jobgate.rules.times import DAY, MINUTE, micros
from jobgate.store.schema.tables import metadata
from tests.support.servers import PostgreSQL

KEEP_SECONDS = 60
_EVERY_SECONDS = 10
# These rows are kept for a day or a month, whatever the settings. A run makes them older, and the gateways delete them.
# With each time column is how far it lies ahead when the row is written.
_AGED = {
    "jobgate_idempotency": ("expires_at", DAY),
    "jobgate_events": ("at", 0),
    "jobgate_stats": ("minute", -5 * MINUTE),
}
# A table follows the pace of the load, which varies. Most of a gateway's memory is there from its start.
_MOST_GROWTH, _NOISE = {"table": 1.15, "gateway": 1.05}, {"rows": 200, "MB": 1}


class Growth(contextlib.AbstractContextManager):
    """Takes samples in a thread for the first `seconds`, in which the load is steady, and keeps the archive fresh."""

    def __init__(self, run, seconds):
        self._run, self._until = run, time.monotonic() + seconds
        self.samples = defaultdict(list)  # by what was measured and its unit
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _watch(self):
        pause = _EVERY_SECONDS
        while not self._stopping.wait(pause):
            pause = 1
            with contextlib.suppress(Exception):  # a fault is under way. If this never succeeds, jobs count as lost.
                self._run.archive.read()
                self._clear_what_stays_longer()
                if time.monotonic() < self._until:
                    for name, value in dict(self._measure()).items():
                        self.samples[name].append(value)
                pause = _EVERY_SECONDS

    def _clear_what_stays_longer(self):
        run, before = self._run, time.time() - KEEP_SECONDS
        for table, (column, ahead) in _AGED.items():
            last = micros(before) + ahead
            aged = f"{column} BETWEEN {last - 60 * MINUTE} AND {last}"
            run.sql(f"UPDATE {table} SET {column} = {column} - {40 * DAY} WHERE {aged}")
        for workflow in run.apis[-1].get("/v1/workflows", state="failed", limit=1000)["workflows"]:
            if datetime.fromisoformat(workflow["finished_at"]).timestamp() < before:
                run.apis[-1].delete(f"/v1/workflows/{workflow['id']}")  # a failed one waits for an operator

    def _measure(self):
        run = self._run
        for name, gateway in zip(("gateway that is killed", "gateway that is spared"), run.gateways, strict=True):
            yield (name, "MB"), megabytes(gateway.process.pid)
        counts = " UNION ALL ".join(f"SELECT '{table}', count(*) FROM {table}" for table in metadata.tables)
        yield from (((table, "rows"), rows) for table, rows in run.sql(counts))
        unfinished = dict(run.sql("SELECT queue, count(*) FROM jobgate_jobs WHERE finished_at IS NULL GROUP BY queue"))
        for [queue] in run.sql("SELECT DISTINCT queue FROM jobgate_stats"):
            yield (f"unfinished in {queue}", "rows"), unfinished.get(queue, 0)
        if isinstance(run.database, PostgreSQL):
            sizes = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
            yield from (((table, "MB"), size / 1e6) for table, size in run.sql(sizes))


def quarters(values):
    return [mean(values[len(values) * n // 4 : len(values) * (n + 1) // 4]) for n in range(4)]


def still_growing(samples):
    """What is clearly larger in the last quarter than in the third. Steady growth from nothing gives 1.4 times."""
    return [
        f"{name}: {third:,.0f} and then {last:,.0f} {unit}"
        for (name, unit), values in samples.items()
        for _, _, third, last in [quarters(values)]
        if last > _MOST_GROWTH["gateway" if name.startswith("gateway") else "table"] * third + _NOISE[unit]
    ]


def with_crashes_early(faults, random):
    """The same faults, with the database's crashes in the first quarter, so that sizes can settle after them.

    A crash makes PostgreSQL forget where its files have free space, and it lengthens them until the next vacuum.
    It also empties each connection's cache of prepared statements, which takes minutes to fill to its bound again.
    """
    crashes = [name for name in faults if name == "database killed"]
    others = [name for name in faults if name != "database killed"]
    beside = len(faults) // 4 - len(crashes)
    early = crashes + others[:beside]
    return random.sample(early, len(early)) + others[beside:]
