"""Storing a million jobs in seconds, by SQL, and checking through the API that the gateway sees them."""

import subprocess
import sys
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from bench.rig import Deployment
from bench.work import METADATA, TYPE, expect, payload
from tests.support.gateway import environment

SERIES = {
    "postgresql": "generate_series(1::bigint, {0}) AS s (n)",
    "sqlite": "(WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {0}) SELECT n FROM s)",
    "mysql": "(SELECT seq AS n FROM seq_1_to_{0}) AS s",
}
# As the gateway's own: the moment of arrival in 14 hexadecimal digits, and 18 more.
_ID = {
    "postgresql": "lpad(to_hex({0}), 14, '0') || repeat('0', 18)",
    "sqlite": "printf('%014x%018x', {0}, 0)",
    "mysql": "concat(lpad(lower(hex({0})), 14, '0'), repeat('0', 18))",
}
# What a database would have done by itself while so many jobs arrived, and must not be doing during a measure.
_SETTLE = {
    "postgresql": ("VACUUM ANALYZE jobgate_jobs", "CHECKPOINT"),
    "sqlite": (),
    "mysql": ("ANALYZE TABLE jobgate_jobs",),
}
_DAY = 86_400_000_000


class Stock(NamedTuple):
    queue: str
    state: str
    jobs: int
    type: str = TYPE
    group: str | None = None
    waiting_for: str | None = None


def insert_statement(engine: str, stock: Stock, first: int, tenant: str = "default") -> str:
    """The jobs arrive a microsecond apart, after the moment `first`. They are not in the counts."""
    at = f"{first} + n"
    texts = {"tenant": tenant, "queue": stock.queue, "type": stock.type, "state": stock.state}
    texts |= {"payload": payload(0), "metadata": METADATA}
    values = {"id": _ID[engine].format(at), "created_at": at, "run_at": at, "version": 1, "payload_size": 200}
    values |= {"neg_priority": 0, "revision": 0, "attempt": 0, "sensitive": "false", "cancel_requested": "false"}
    if stock.state == "delayed":
        values |= dict.fromkeys(("run_at", "due_at"), f"{at} + {_DAY}")
    if stock.state in ("succeeded", "failed"):
        values |= {"attempt": 1, "finished_at": at}
    if stock.state == "failed":
        texts["error_code"] = "bounced"
    if stock.waiting_for:
        texts |= {"waiting_for": stock.waiting_for, "lease_ended_by": "release"}
    if stock.group:
        texts["group_key"], values["group_position"] = stock.group, at
    values |= {name: f"'{text}'" for name, text in texts.items()}
    quote = "`" if engine == "mysql" else '"'
    return (
        f"INSERT INTO jobgate_jobs ({', '.join(quote + name + quote for name in values)}) "
        f"SELECT {', '.join(map(str, values.values()))} FROM {SERIES[engine].format(stock.jobs)}"
    )


def seed(deployment: Deployment, *stocks: Stock) -> None:
    """The queues must be empty. Jobs arrive in the order given, and the gateway is started afresh."""
    wanted: dict[str, Counter[str]] = defaultdict(Counter)
    for stock in stocks:
        deployment.admin("PATCH", f"/v1/queues/{stock.queue}", {})
        wanted[stock.queue][stock.state] += stock.jobs
    deployment.gateway.kill()
    first = time.time_ns() // 1000 - sum(stock.jobs for stock in stocks)
    last_ids = {}
    for stock in stocks:
        deployment.sql(insert_statement(deployment.engine, stock, first))
        first += stock.jobs
        last_ids[stock] = f"{first:014x}{0:018x}"
    for statement in _SETTLE[deployment.engine]:
        deployment.sql(statement)
    patient = environment(database_url=deployment.url, database_timeout_seconds=300)
    recount = [sys.executable, "-m", "jobgate", "db", "recount"]
    subprocess.run(recount, env=patient, check=True, stdout=subprocess.DEVNULL)
    deployment.gateway.start()
    for queue, counts in wanted.items():
        expect(f"the counts of {queue}", deployment.counts(queue), dict(counts))
    for stock, job_id in last_ids.items():
        job = deployment.admin("GET", f"/v1/jobs/{job_id}")
        found = Stock(job["queue"], job["state"], stock.jobs, job["type"], job["group"], job.get("waiting_for"))
        expect("a seeded job", found, stock)
