"""The text of /metrics: what the processes counted, and what the database holds now."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Limit
from jobgate.rules.counts import Counts, count_in
from jobgate.rules.errors import Unavailable
from jobgate.rules.jobs.job import OUTSTANDING, STATES, QueueId
from jobgate.rules.topology import diagnostics, symptoms
from jobgate.rules.topology.overview import QuotaInUse, quotas_in_use
from jobgate.rules.topology.signs import NO_SIGNS
from jobgate.service import topology, views
from jobgate.service.gateway import Gateway
from jobgate.store.records import limits
from jobgate.store.workflows import rows as workflow_rows
from jobgate.telemetry import metrics
from jobgate.telemetry.metrics import Metrics, Series
from jobgate.version import __version__
from jobgate.wire.workflows import WorkflowState

_Workflows = dict[tuple[str, WorkflowState], int]  # how many, by tenant and state
_Shared = dict[limits.LimitId, tuple[Limit, limits.InUse]]
_QUEUE = ("tenant", "queue")
_QUEUE_GAUGES = {
    "backlog": "Reserved jobs plus those that more workers could start within the queue's limits.",
    "oldest_ready_seconds": "How long the oldest ready job has waited; 0 if there is none.",
    "longest_wait_seconds": "How long the longest-waiting job has been due, ready or held by its group; 0 if none is.",
    "failure_ratio": "The share of the last 5 minutes' attempts that failed.",
    "paused": "1 if the queue is paused.",
    "paused_group_jobs": "Blocked jobs whose groups are paused.",
    "workers": "Active and busy workers.",
    "missing_workers": "How many fewer workers the queue has than it needs.",
}


class _Depth(NamedTuple):
    queue: QueueId
    counts: Counts
    gauges: dict[str, float]
    symptoms: set[str]


class _Stored(NamedTuple):
    queues: list[_Depth]
    left_out: int
    diagnostics: Counter[tuple[str, str]]
    quotas: list[tuple[str, QuotaInUse]]
    workflows: _Workflows


class _Families(NamedTuple):
    families: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.families


async def exposition(gateway: Gateway, counted: Metrics) -> bytes:
    """Writes every metric as text. In a database outage it still answers, without the queues' gauges."""
    writable = asyncio.create_task(gateway.readiness.holds())
    try:
        workflows = await gateway.db.survey(workflow_rows.running_and_failed)
        stored = await asyncio.to_thread(_stored, gateway, await topology.of_all_tenants(gateway), workflows)
        shared = await gateway.db.survey(lambda tx: limits.in_use_by_all(tx, gateway.db.reach.cut_off))
    except Unavailable:
        stored, shared = None, {}
    database_up = await writable
    totals = counted.totals()
    for depth in stored.queues if stored else ():  # without a zero before it, increase() misses a first failure
        totals.setdefault(("jobs", *depth.queue), [0] * (1 + len(metrics.OUTCOMES)))
        totals.setdefault(("limits", *depth.queue), [0] * len(metrics.LIMITS))

    def write() -> bytes:
        families = [*_of_gateway(gateway, totals, database_up), *_of_traffic(totals), *_of_shared_limits(shared)]
        return generate_latest(_Families([*families, *(_of_queues(stored) if stored else ())]))

    return await asyncio.to_thread(write)


def _stored(gateway: Gateway, tenants: dict[str, topology.TenantTopology], workflows: _Workflows) -> _Stored:
    catalog = gateway.db.catalog
    depths = []
    quotas: list[tuple[str, QuotaInUse]] = []
    found: Counter[tuple[str, str]] = Counter()
    for tenant, (queues, workers, recent) in tenants.items():
        diagnosed = diagnostics.diagnose(Caller(tenant, "metrics"), catalog, queues, workers, None, most_hints=0)
        shown = defaultdict(set)
        for symptom in symptoms.diagnose(Caller(tenant, "metrics"), queues, recent.signs, recent.as_of):
            diagnosed.append(symptom)
            shown[symptom.queue].add(symptom.code)
        found.update((diagnostic.code, diagnostic.severity) for diagnostic in diagnosed)
        quotas += [(tenant, quota) for quota in quotas_in_use(tenant, catalog, queues)]
        for queue in queues:
            if queue.exists or queue.declared:  # a name that is only polled would be a label of any caller's choice
                load = views.queue_load(queue.name, queue.settings, recent)
                load |= {"workers": len(queue.workers), "missing_workers": queue.missing_workers}
                seen = recent.signs.get(queue.name, NO_SIGNS)
                load["longest_wait_seconds"] = seen.longest_wait_seconds(recent.as_of)
                load["failure_ratio"] = seen.failure_rate
                load["paused_group_jobs"] = seen.paused_jobs
                gauges = {name: load[name] or 0 for name in _QUEUE_GAUGES}
                depths.append(_Depth((tenant, queue.name), queue.counts, gauges, shown[queue.name]))
    found.update((each.code, each.severity) for each in diagnostics.of_the_clock(gateway.db.recent_clock_step()))
    depths.sort(key=lambda depth: (not depth.symptoms, -count_in(depth.counts, OUTSTANDING)))
    fullest = nlargest(metrics.MOST_QUEUES, quotas, key=lambda entry: entry[1].used / entry[1].most)
    left_out = max(0, len(depths) - metrics.MOST_QUEUES)
    return _Stored(sorted(depths[: metrics.MOST_QUEUES]), left_out, found, fullest, workflows)


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"jobgate_{name}", meaning, labels=labels)
    for values, number in samples:
        family.add_metric(values, number)
    return family


def _of_queues(stored: _Stored) -> Iterator[Metric]:
    jobs = (([*depth.queue, state], depth.counts[state]) for depth in stored.queues for state in STATES)
    yield _gauge("queue_jobs", "Stored jobs, by state.", [*_QUEUE, "state"], jobs)
    for name, meaning in _QUEUE_GAUGES.items():
        yield _gauge(f"queue_{name}", meaning, _QUEUE, ((depth.queue, depth.gauges[name]) for depth in stored.queues))
    shown = (([*depth.queue, code], code in depth.symptoms) for depth in stored.queues for code in symptoms.CODES)
    yield _gauge("queue_symptom", "1 while the queue has that diagnostic.", [*_QUEUE, "code"], shown)
    yield GaugeMetricFamily("jobgate_queues_left_out", "Queues beyond the limit, with no gauges.", stored.left_out)
    yield _gauge("diagnostics", "Topology's diagnostics.", ["code", "severity"], sorted(stored.diagnostics.items()))
    quotas = [([tenant, quota.queue or "", quota.quota], quota) for tenant, quota in stored.quotas]
    labels = [*_QUEUE, "quota"]
    yield _gauge("quota_limit", "What a quota allows.", labels, ((values, quota.most) for values, quota in quotas))
    yield _gauge("quota_used", "What is used of a quota.", labels, ((values, quota.used) for values, quota in quotas))
    yield _gauge("workflows", "Running and failed workflows.", ["tenant", "state"], sorted(stored.workflows.items()))


def _of_shared_limits(shared: _Shared) -> Iterator[Metric]:
    samples = [
        ([*key, measure], most, used)
        for key, (limit, in_use) in sorted(shared.items())[: metrics.MOST_QUEUES]
        for measure, most, used in (
            ("concurrency", limit.concurrency, in_use.reserved),
            ("rate_limit", limit.rate_limit and limit.rate_limit.jobs, in_use.units),
        )
        if most
    ]
    labels = ["tenant", "limit", "measure"]
    yield _gauge("shared_limit", "What a shared limit allows.", labels, ((of, most) for of, most, _ in samples))
    yield _gauge("shared_limit_used", "What is used of a shared limit.", labels, ((of, n) for of, _, n in samples))


def _of_gateway(gateway: Gateway, totals: Series, database_up: bool) -> Iterator[Metric]:
    processes, polls, on_redis = totals["now",]
    looks, cpu = totals["process",]
    yield _gauge("build_info", "Always 1.", ["version", "database"], [([__version__, gateway.db.dialect.name], 1)])
    yield GaugeMetricFamily("jobgate_database_up", "1 if the database took a write during this scrape.", database_up)
    yield GaugeMetricFamily("jobgate_redis_configured", "1 if a Redis URL is set.", gateway.redis.configured)
    yield GaugeMetricFamily("jobgate_redis_up", "1 if every process is using Redis.", on_redis == processes)
    yield GaugeMetricFamily("jobgate_processes", "Gateway processes on this port.", processes)
    yield GaugeMetricFamily("jobgate_parked_polls", "Reserve calls that are waiting for a job.", polls)
    yield CounterMetricFamily("jobgate_looks_for_work", "Queries for work on behalf of parked polls.", looks)
    yield CounterMetricFamily("jobgate_cpu_seconds", "Processor time of the gateway processes.", cpu)


def _of_kind(totals: Series, kind: str) -> list[tuple[list[str], list[float]]]:
    return sorted(([str(label) for label in key[1:]], numbers) for key, numbers in totals.items() if key[0] == kind)


def _of_traffic(totals: Series) -> Iterator[Metric]:
    enqueued = CounterMetricFamily("jobgate_jobs_enqueued", "Jobs stored; repeats are not counted.", labels=_QUEUE)
    outcomes = CounterMetricFamily("jobgate_job_outcomes", "How attempts and jobs ended.", labels=[*_QUEUE, "outcome"])
    for labels, (count, *ended) in _of_kind(totals, "jobs"):
        enqueued.add_metric(labels, count)
        for outcome, count in zip(metrics.OUTCOMES, ended, strict=True):
            outcomes.add_metric([*labels, outcome], count)
    requests = CounterMetricFamily("jobgate_http_requests", "Replies sent.", labels=["method", "route", "status"])
    by_route: Series = {}
    for labels, numbers in _of_kind(totals, "request"):
        requests.add_metric(labels, sum(numbers[:-1]))
        metrics.add_to(by_route, ("route", *labels[:2]), numbers)
    workflows = CounterMetricFamily("jobgate_workflow_outcomes", "How workflows ended.", labels=["tenant", "outcome"])
    for labels, (count,) in _of_kind(totals, "workflows"):
        workflows.add_metric(labels, count)
    yield from (enqueued, outcomes, workflows, requests)
    for place, (name, meaning) in enumerate(metrics.LIMITS.items()):
        counter = CounterMetricFamily(f"jobgate_{name}", meaning, labels=_QUEUE)
        for labels, numbers in _of_kind(totals, "limits"):
            counter.add_metric(labels, numbers[place])
        yield counter

    def histogram(name: str, meaning: str, kind: str, labels: Sequence[str], bounds: Sequence[float]) -> Metric:
        family = HistogramMetricFamily(f"jobgate_{name}", meaning, labels=labels)
        edges = [*(str(float(bound)) for bound in bounds), "+Inf"]
        for values, numbers in _of_kind(totals | by_route, kind):
            family.add_metric(values, list(zip(edges, accumulate(numbers[:-1]), strict=True)), numbers[-1])
        return family

    yield histogram("job_wait_seconds", "From ready to handed out.", "wait", _QUEUE, metrics.JOB_BOUNDS)
    yield histogram("job_run_seconds", "From handed out to acked or failed.", "run", _QUEUE, metrics.JOB_BOUNDS)
    yield histogram("commit_batch_calls", "Calls that shared one commit.", "batch", ["line"], metrics.BATCH_BOUNDS)
    meaning = "Time to answer, a long poll's wait included."
    yield histogram("http_request_duration_seconds", meaning, "route", ["method", "route"], metrics.REQUEST_BOUNDS)
