"""One run: two gateways, a database, Redis, a producer and two workers, with faults one after another."""

import contextlib
import random
import signal
import subprocess
import sys
import time

import msgspec

from tests.faults import durable, failovers, faults, shards, sqs_actors, workflows
from tests.faults.actors import INBOX, LIMITS, OWN_LIMITS, SHARED_LIMITS, Plan
from tests.faults.history import Enqueue, Fault, History, Move, Reserve, Settle
from tests.support.api import ROOT
from tests.support.citus import Citus
from tests.support.gateway import Gateway
from tests.support.processes import Server, eventually
from tests.support.proxy import Proxy
from tests.support.redis_server import Redis
from tests.support.servers import ENGINES

_PATIENCE = 120
_STUCK_SECONDS = 30
_CHECKED_APART = (workflows.QUEUE, durable.QUEUE)
_read_calls = msgspec.json.Decoder(Enqueue | Move | Reserve | Settle).decode_lines


class Actor(Server):
    stop_signal = signal.SIGKILL
    module, read = "tests.faults.actors", staticmethod(_read_calls)

    def __init__(self, **plan):
        super().__init__()
        self.plan = Plan(record=str(self.folder / "calls"), **plan)

    def start(self):
        self.process = subprocess.Popen([sys.executable, "-m", self.module], cwd=ROOT, stdin=subprocess.PIPE)
        self.process.stdin.write(msgspec.json.encode(self.plan) + b"\n")
        self.process.stdin.flush()

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(10 * _PATIENCE) == 0
        return self.read((self.folder / "calls").read_bytes())


class WorkflowActor(Actor):
    module, read = "tests.faults.workflows", staticmethod(workflows.read_records)


class DurableActor(Actor):
    module, read = "tests.faults.durable", staticmethod(durable.read_records)


class Run:
    """`engine` may also name one of `failovers.CLUSTERS`, which then suffers failovers and no other fault."""

    def __init__(self, engine, seed, jobs, jobs_per_second):
        self.random = random.Random(seed)
        self.slowest_return = self.slowest_without_redis = 0.0
        self.failovers, self.replicates = 0, engine in failovers.CLUSTERS
        patience = {"database_timeout_seconds": failovers.TIMEOUT_SECONDS} if self.replicates else {}
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            self.database, self.redis = (
                start((ENGINES | failovers.CLUSTERS | {"citus": Citus})[engine]()),
                start(Redis()),
            )
            self.url = self.database.new_database()
            self.gateways = [start(Gateway(self.url, redis_url=self.redis.url, **patience)) for _ in range(2)]
            self.proxies = [start(Proxy(gateway.port)) for gateway in self.gateways]
            self.apis = [gateway.api(shards.TENANT) for gateway in self.gateways]
            for name, limit in SHARED_LIMITS.items():
                self.apis[0].put(f"/v1/limits/{name}", limit)
            for queue, limits in LIMITS.items():
                settings = msgspec.to_builtins(limits) | {"max_attempts": -1, "keep_succeeded_seconds": 86_400}
                settings["retry"] = {"initial_seconds": 0.05, "max_seconds": 0.5}  # after a time-out
                self.apis[0].configure(queue, **settings)
            for (queue, group), limits in OWN_LIMITS.items():
                own = {name: value for name, value in msgspec.to_builtins(limits).items() if value}
                self.apis[0].put(f"/v1/queues/{queue}/groups/{group}", own)
            self.apis[0].configure(INBOX, group_concurrency=1)
            eventually(lambda: len(self.apis[1].get("/v1/queues")["queues"]) == len(LIMITS) + 1)
            plan = {"ports": [proxy.port for proxy in self.proxies], "headers": self.apis[0].headers}
            plan["sqs_credentials"] = sqs_actors.prepare(self.apis[0])
            plan |= {"seed": str(seed), "jobs": jobs, "jobs_per_second": jobs_per_second}
            self.producer, *self.workers = (start(Actor(role=role, **plan)) for role in ("producer", "one", "two"))
            eventually(self.apis[0].worker_ids, _PATIENCE)
            self.workflow_actors = [start(WorkflowActor(role=role, **plan)) for role in ("producer", "worker")]
            self.apis[0].configure(durable.QUEUE, keep_succeeded_seconds=86_400)
            self.durable_actors = [start(DurableActor(role=role, **plan)) for role in ("producer", "worker")]
            self.snapshot = self.redis.snapshot()
            self.close = stack.pop_all().close

    def suffer(self, count, rest_seconds, on_fault=lambda number, name: None):
        """`count` is of faults, or of failovers. Returns the history, once the queues are drained."""
        suffered = []
        names = (
            failovers.schedule(self.database, count, self.random)
            if self.replicates
            else faults.schedule(count, self.random, shards.ROUND if isinstance(self.database, Citus) else faults.ROUND)
        )
        for number, name in enumerate(names, 1):
            time.sleep(self.random.uniform(0.5, 1.5) * rest_seconds)
            on_fault(number, name)
            started = time.time()
            (faults.FAULTS | failovers.FAULTS | shards.FAULTS)[name](self)
            suffered.append(Fault(name, started, time.time()))
            for gateway in self.gateways:
                gateway.wait_until_ready()
            self.wait_for_transport("redis")
        calls = self.producer.finish()
        records = self.workflow_actors[0].finish()
        durable_records = self.durable_actors[0].finish()
        self._drain()
        durable_records += self.durable_actors[1].finish()
        records += self.workflow_actors[1].finish()
        calls += [call for worker in self.workers for call in worker.finish()]
        rows = self.database.sql("SELECT id, queue, state FROM jobgate_jobs WHERE workflow_id IS NULL", self.url)
        counts = [{q["name"]: q["counts"] for q in api.get("/v1/queues", fresh=True)["queues"]} for api in self.apis]
        return History(
            calls,
            LIMITS | sqs_actors.LIMITS,
            suffered,
            {job_id: (queue, state) for job_id, queue, state in rows if queue not in _CHECKED_APART},
            [{queue: counted for queue, counted in each.items() if queue not in _CHECKED_APART} for each in counts],
            self._workflow_history(records),
            logged=[
                line for [line] in self.database.sql("SELECT content FROM jobgate_entries WHERE kind = 'log'", self.url)
            ],
            orphans=self._orphans_after_a_purge(),
            shared_limits=SHARED_LIMITS,
            own_limits=OWN_LIMITS,
            durable=durable.DurableHistory(durable_records, {job_id: state for job_id, _, state in rows}),
        )

    def _orphans_after_a_purge(self):
        for queue in LIMITS:
            finished = {"queue": queue, "state": ["succeeded", "failed"]}
            self.apis[0].post("/v1/jobs/purge", {"filter": finished, "reason": "test", "limit": 1000})
        orphans = (
            "SELECT DISTINCT e.job_id FROM jobgate_entries e "
            "LEFT JOIN jobgate_jobs j ON j.tenant = e.tenant AND j.id = e.job_id WHERE j.id IS NULL"
        )
        return [job_id for [job_id] in self.database.sql(orphans, self.url)]

    def _workflow_history(self, records):
        def every(things):
            page = {"next_cursor": ""}
            while page["next_cursor"] is not None and page.get(things) != []:
                page = self.apis[0].get(f"/v1/{things}", limit=1000, cursor=page["next_cursor"])
                yield from page[things]

        with contextlib.suppress(AssertionError):  # the checker names those that never end
            eventually(lambda: not self.apis[0].get("/v1/workflows", state="running")["workflows"], _STUCK_SECONDS)
        rows = self.database.sql("SELECT workflow_id, step, state FROM jobgate_jobs WHERE step IS NOT NULL", self.url)
        failures = [event["workflow_id"] for event in every("events") if event["kind"] == "workflow.failed"]
        return workflows.WorkflowHistory(records, list(every("workflows")), list(map(tuple, rows)), failures)

    def wait_for_transport(self, wanted):
        def active(api):
            started = time.monotonic()
            reply = api.send("GET", "/v1/topology")  # one of the few calls that read from Redis
            if reply.status_code == 503 and self.replicates:  # a new primary may be slow for a while
                return None
            topology = reply.raise_for_status().json()
            if wanted == "sql":
                self.slowest_without_redis = max(self.slowest_without_redis, time.monotonic() - started)
            return topology["transport"]["active"]

        eventually(lambda: {active(api) for api in self.apis} == {wanted}, _PATIENCE, every=0.1)

    def exceptions(self):
        return [line for gateway in self.gateways for line in gateway.log_lines() if "exception" in line]

    def _drain(self):
        """Asks the table and not the counts, which are under test. Gives up when nothing has finished for a while."""
        unfinished = "SELECT count(*) FROM jobgate_jobs WHERE finished_at IS NULL"
        least, moved = None, time.monotonic()
        while (left := self.database.sql(unfinished, self.url)[0][0]) and time.monotonic() < moved + _STUCK_SECONDS:
            if left != least:
                least, moved = left, time.monotonic()
            time.sleep(1)
