"""One run: two gateways, a database, Redis, a producer and two workers, with faults one after another."""

import contextlib
import random
import signal
import subprocess
import sys
import time

import msgspec

from tests.faults import durable, failovers, faults, shards, sqs_actors, timed, workflows
from tests.faults.actors import CHANGING_GROUP, GROUP_CHANGES, INBOX, LIMITS, OWN_LIMITS, SHARED_LIMITS, Plan
from tests.faults.archive import Archive
from tests.faults.growth import KEEP_SECONDS, Growth, with_crashes_early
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
_CHECKED_APART = (workflows.QUEUE, durable.QUEUE, *timed.QUEUES)
_A_DAY = 86_400
_KEPT_UP_WITH = 100  # jobs a second. At a higher pace the limited queues fall behind, and no table could level off.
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


class TimedActor(Actor):
    module, read = "tests.faults.timed", staticmethod(timed.read_records)


class Run:
    """`engine` may also name one of `failovers.CLUSTERS`, which then suffers failovers and no other fault.

    With `retention`, what has finished is soon deleted, and one gateway is never killed, so that a leak would show.
    """

    def __init__(self, engine, seed, jobs, jobs_per_second, retention=False):
        self.random = random.Random(seed)
        self.slowest_return = self.slowest_without_redis = 0.0
        self.failovers, self.replicates = 0, engine in failovers.CLUSTERS
        patience = {"database_timeout_seconds": failovers.TIMEOUT_SECONDS} if self.replicates else {}
        # PostgreSQL is killed more often than its autovacuum would wake, and so would never use a row's space again.
        options = ["autovacuum_naptime=2s"] if retention and engine == "postgresql" else []
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            self.database, self.redis = (
                start((ENGINES | failovers.CLUSTERS | {"citus": Citus})[engine](*options)),
                start(Redis()),
            )
            self.url = self.database.new_database()
            self.gateways = [start(Gateway(self.url, redis_url=self.redis.url, **patience)) for _ in range(2)]
            self.proxies = [start(Proxy(gateway.port)) for gateway in self.gateways]
            self.apis = [gateway.api(shards.TENANT) for gateway in self.gateways]
            self.mortal = list(zip(self.gateways, self.proxies, strict=True))[: 1 if retention else 2]
            self.archive = Archive(self.sql, self.apis[-1])
            for name, limit in SHARED_LIMITS.items():
                self.apis[0].put(f"/v1/limits/{name}", limit)
            for queue, limits in LIMITS.items():
                settings = msgspec.to_builtins(limits) | {"max_attempts": -1}
                settings["retry"] = {"initial_seconds": 0.05, "max_seconds": 0.5}  # after a time-out
                self.apis[0].configure(queue, **settings)
            for (queue, group), limits in OWN_LIMITS.items():
                own = {name: value for name, value in msgspec.to_builtins(limits).items() if value}
                self.apis[0].put(f"/v1/queues/{queue}/groups/{group}", own)
            self.apis[0].configure(INBOX, group_concurrency=1)
            eventually(lambda: len(self.apis[1].get("/v1/queues")["queues"]) == len(LIMITS) + 1)
            plan = {"ports": [proxy.port for proxy in self.proxies], "headers": self.apis[0].headers}
            plan["sqs_credentials"] = sqs_actors.prepare(self.apis[0])
            narrowed = {"headers": timed.prepare(self.apis[0])}
            self._keep(keep := KEEP_SECONDS if retention else _A_DAY)
            plan |= {"seed": str(seed), "jobs": jobs, "jobs_per_second": jobs_per_second, "keep_seconds": keep}
            plan["limited_per_second"] = min(jobs_per_second, _KEPT_UP_WITH) if retention else jobs_per_second
            self.producer, *self.workers = (start(Actor(role=role, **plan)) for role in ("producer", "one", "two"))
            eventually(self.apis[0].worker_ids, _PATIENCE)
            self.workflow_actors = [start(WorkflowActor(role=role, **plan)) for role in ("producer", "worker")]
            self.durable_actors = [start(DurableActor(role=role, **plan)) for role in ("producer", "worker")]
            self.timed_actors = [start(TimedActor(role=role, **plan | narrowed)) for role in ("producer", "worker")]
            self.growth = start(Growth(self, jobs / jobs_per_second)) if retention else contextlib.nullcontext()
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
        if isinstance(self.growth, Growth):
            names = with_crashes_early(list(names), self.random)
        for number, name in enumerate(names, 1):
            time.sleep(self.random.uniform(0.5, 1.5) * rest_seconds)
            on_fault(number, name)
            if not self.replicates:
                faults.favour_the_servers(self)
            reply = self.apis[number % 2].send("PUT", CHANGING_GROUP, GROUP_CHANGES[number % len(GROUP_CHANGES)])
            assert reply.is_success or reply.status_code == 503, reply.text
            started = time.time()
            (faults.FAULTS | failovers.FAULTS | shards.FAULTS)[name](self)
            suffered.append(Fault(name, started, time.time()))
            for gateway in self.gateways:
                gateway.wait_until_ready()
            self.wait_for_transport("redis")
        return self._finish(suffered)

    def sql(self, statement):
        return self.database.sql(statement, self.url)

    def _keep(self, seconds):
        for queue in (*LIMITS, *sqs_actors.LIMITS, durable.QUEUE, *timed.QUEUES):
            self.apis[0].configure(queue, keep_succeeded_seconds=seconds, keep_failed_seconds=seconds)

    def _finish(self, suffered):
        pairs = self.workflow_actors, self.durable_actors, self.timed_actors
        with self.growth:
            calls = self.producer.finish()
            records = [producer.finish() for producer, _ in pairs]
            self.apis[0].delete(timed.SCHEDULE)
            self._drain()
            self._keep(_A_DAY)  # so that the rows stand still while the counts are compared with them
        for own, (_, worker) in zip(records, pairs, strict=True):
            own += worker.finish()
        calls += [call for worker in self.workers for call in worker.finish()]
        with contextlib.suppress(AssertionError):  # the checker names those that never end
            eventually(lambda: not self.apis[0].get("/v1/workflows", state="running")["workflows"], _STUCK_SECONDS)
        archive = self.archive
        archive.read()
        counts = [self._counts_with_deleted_jobs(api) for api in self.apis]
        self._purge()
        archive.look_for_orphans()
        failures = [event["workflow_id"] for event in archive.events.values()]
        return History(
            calls,
            LIMITS | sqs_actors.LIMITS,
            suffered,
            {job_id: place for job_id, place in archive.jobs.items() if place[0] not in _CHECKED_APART},
            counts,
            workflows.WorkflowHistory(records[0], [*archive.workflows.values()], [*archive.members.values()], failures),
            logged=list(archive.lines.values()),
            orphans=sorted(archive.orphans),
            shared_limits=SHARED_LIMITS,
            own_limits=OWN_LIMITS,
            durable=durable.DurableHistory(records[1], {job_id: state for job_id, (_, state) in archive.jobs.items()}),
            timed=timed.TimedHistory(records[2], archive.jobs),
        )

    def _counts_with_deleted_jobs(self, api):
        deleted = self.archive.deleted()
        return {
            queue["name"]: {state: count + deleted[queue["name"], state] for state, count in queue["counts"].items()}
            for queue in api.get("/v1/queues", fresh=True)["queues"]
            if queue["name"] not in _CHECKED_APART
        }

    def _purge(self):
        for queue in LIMITS:
            finished = {"queue": queue, "state": ["succeeded", "failed"]}
            self.apis[0].post("/v1/jobs/purge", {"filter": finished, "reason": "test", "limit": 1000})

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
        while (left := self.sql(unfinished)[0][0]) and time.monotonic() < moved + _STUCK_SECONDS:
            if left != least:
                least, moved = left, time.monotonic()
            time.sleep(1)
