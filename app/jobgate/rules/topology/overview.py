"""A tenant at one moment: its queues, who feeds them and who works them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobgate.rules.catalog import Catalog, Producer, Queue
from jobgate.rules.counts import Counts, TenantCounts, count_in, summed
from jobgate.rules.jobs.job import UNFINISHED, WAITING, JobKind
from jobgate.rules.quotas import QuotaName, usage
from jobgate.rules.topology.presence import Worker
from jobgate.rules.topology.signs import DeadLetters


class Target(NamedTuple):
    """A schedule, and where its jobs go as things stand."""

    name: str
    queue: str
    kind: JobKind
    paused: bool
    error: str | None  # why its last tick was refused


class LongRunning(NamedTuple):
    jobs: int
    sample_id: str


@dataclass(slots=True)
class QueueTopology:
    name: str
    settings: Queue
    exists: bool
    kinds: Mapping[JobKind, Counts]
    counts: Counts
    producers: dict[str, Producer] = field(default_factory=dict)
    schedules: list[Target] = field(default_factory=list)
    workers: list[Worker] = field(default_factory=list)
    long_running: LongRunning | None = None
    dead_letters: DeadLetters | None = None

    @property
    def is_dead_end(self) -> bool:
        """Whether it has no worker, and only dead letters are ready. Those usually wait for a person."""
        return not self.workers and self.dead_letters is not None and self.dead_letters.are_all_of(self.counts["ready"])

    @property
    def needs_workers(self) -> bool:
        fed = bool(self.schedules) or any(producer.active for producer in self.producers.values())
        left_alone = self.counts["ready"] if self.is_dead_end and self.settings.expected_workers <= 1 else 0
        return fed or count_in(self.counts, UNFINISHED) > left_alone

    @property
    def missing_workers(self) -> int:
        if self.settings.paused or not self.needs_workers:
            return 0
        return max(0, self.settings.expected_workers - len(self.workers))

    @property
    def declared(self) -> bool:
        """Whether anything says that jobs are meant to go here, or ever sent one."""
        return bool(self.producers or self.schedules or self.kinds)

    def slots(self, tenant: str) -> list[tuple[str, bool]]:
        """The worker ids to expect, and whether each is filled. A worker with another id fills the first free one."""
        if not self.needs_workers:
            return []
        ids = [f"{tenant}.{self.name}.{n}" for n in range(1, self.settings.expected_workers + 1)]
        present = {worker.id for worker in self.workers}
        free = [worker_id for worker_id in ids if worker_id not in present]
        empty = set(free[len(self.workers) - (len(ids) - len(free)) :])
        return [(worker_id, worker_id not in empty) for worker_id in ids]


class QuotaInUse(NamedTuple):
    queue: str | None  # None for the tenant's own
    quota: QuotaName
    most: int
    used: int


def quotas_in_use(tenant: str, catalog: Catalog, queues: Sequence[QueueTopology]) -> Iterator[QuotaInUse]:
    """Each quota that is set. The tenant's own are right only if these are all its queues."""
    for queue in queues:
        if queue.settings.max_waiting is not None:
            yield QuotaInUse(queue.name, "max_waiting", queue.settings.max_waiting, count_in(queue.counts, WAITING))
    for quota, used in usage(catalog, tenant, summed(queue.counts for queue in queues)).items():
        if (most := getattr(catalog.quotas(tenant), quota)) is not None:
            yield QuotaInUse(None, quota, most, used)


def systemd_unit(worker_id: str) -> str:
    return f"jobgate-worker@{worker_id}.service"


def queue_topologies(
    tenant: str,
    catalog: Catalog,
    tenant_counts: TenantCounts,
    scheduled: Sequence[Target],
    workers: Sequence[Worker],
    idle_too: bool = True,
) -> list[QueueTopology]:
    """Every queue that exists, is fed or is polled. A paused schedule feeds none.

    Without `idle_too`, those that are neither counted nor fed are left out.
    """
    producers: dict[str, dict[str, Producer]] = defaultdict(dict)
    for name, producer in sorted(catalog.all(tenant, Producer).items()):
        producers[producer.queue][name] = producer
    schedules, polling = defaultdict(list), defaultdict(list)
    for target in sorted(scheduled):
        if not target.paused:
            schedules[target.queue].append(target)
    for worker in workers:
        for queue in worker.queues:
            polling[queue].append(worker)
    existing = catalog.all(tenant, Queue)
    return [
        QueueTopology(
            name,
            catalog.queue(tenant, name),
            name in existing,
            tenant_counts.queues.get(name, {}),
            tenant_counts.of_queue(name),
            producers[name],
            schedules[name],
            polling[name],
        )
        for name in sorted({*producers, *schedules, *({*existing, *polling} if idle_too else tenant_counts.queues)})
    ]
