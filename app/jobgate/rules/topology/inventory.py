"""The inventory of job types: who reads each version, and whether it is safe to write or to retire."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, JobType, Producer
from jobgate.rules.counts import Counts, TenantCounts, count_in, summed
from jobgate.rules.jobs.accepts import takes
from jobgate.rules.jobs.admission import resolve_alias
from jobgate.rules.jobs.job import OUTSTANDING, JobKind
from jobgate.rules.topology.presence import Heartbeat, Worker


def types_known_to(caller: Caller, catalog: Catalog, tenant_counts: TenantCounts) -> set[str]:
    """Those that are stored in, routed to or declared for a queue that the caller may see."""
    stored = {name for queue, (name, _), _ in tenant_counts.entries() if caller.sees(queue)}
    routed = {name for name, entry in catalog.all(caller.tenant, JobType).items() if caller.sees(entry.queue)}
    producers = catalog.all(caller.tenant, Producer).values()
    return stored | routed | {name for producer in producers if caller.sees(producer.queue) for name in producer.types}


def _reasons(*checks: tuple[object, str]) -> str | None:
    return " ".join(sentence for holds, sentence in checks if holds) or None


class Inventory:
    def __init__(
        self,
        caller: Caller,
        catalog: Catalog,
        tenant_counts: TenantCounts,
        workers: Sequence[Worker],
        scheduled: Collection[JobKind],
    ) -> None:
        self._caller = caller
        self._types = catalog.all(caller.tenant, JobType)
        self._scheduled = scheduled
        self._heartbeats = [heartbeat for worker in workers for heartbeat in worker.heartbeats]
        self._stored: dict[str, list[tuple[str, int, Counts]]] = defaultdict(list)
        for queue, (name, version), counts in tenant_counts.entries():
            self._stored[name].append((queue, version, counts))
        self._declared: dict[str, set[str]] = defaultdict(set)
        for producer in catalog.all(caller.tenant, Producer).values():
            for name in producer.types:
                self._declared[resolve_alias(catalog, caller.tenant, name)].add(producer.queue)

    def names(self) -> list[str]:
        """Types that are registered or have been seen, on a queue that the caller may see."""
        return [name for name in {*self._types, *self._stored} if any(map(self._caller.sees, self._queues(name)))]

    def describe(self, name: str) -> dict[str, Any]:
        entry = self._types.get(name, JobType())
        seen = {version for queue, version, _ in self._stored.get(name, ()) if self._caller.sees(queue)}
        return {
            "type": name,
            "registered": name in self._types,
            "title": entry.title,
            "queue": entry.queue if self._caller.sees(entry.queue) else None,
            "link": entry.link,
            "sensitive": entry.sensitive,
            "alias_of": entry.alias_of,
            "timeout_seconds": entry.timeout_seconds,
            "versions": [self.describe_version(name, version) for version in sorted({*entry.versions, *seen})],
        }

    def describe_version(self, name: str, version: int) -> dict[str, Any]:
        versions = self._types.get(name, JobType()).versions
        registered = versions.get(version)
        stored = [(queue, counts) for queue, number, counts in self._stored.get(name, ()) if number == version]
        queues = self._queues(name)
        naming = [s for s in self._heartbeats if s.accepts is not None and any(named == name for named, _ in s.accepts)]
        readers = [s for s in naming if takes(s.accepts, (name, version))]
        lagging = [s for s in naming if not takes(s.accepts, (name, version))]
        undeclared = [s for s in self._heartbeats if s.accepts is None and not queues.isdisjoint(s.queues)]
        status = registered.status if registered else "unregistered"
        why_not_write = _reasons(
            (versions and status != "active", f"It is {status}, so new jobs are refused."),
            (not readers, "No worker says that it reads it."),
            (readers and not self._reached(name, readers), "No reader polls a queue that it goes to."),
            (lagging, "Some workers read only other versions."),
            (undeclared, "Some workers do not say what they read."),
        )
        why_not_retire = _reasons(
            (any(count_in(counts, OUTSTANDING) for _, counts in stored), "It has unfinished or failed jobs."),
            ((name, version) in self._scheduled, "A schedule makes jobs of it."),
        )
        return {
            "version": version,
            "status": status,
            "schema": msgspec.Raw(registered.schema.text.encode()) if registered and registered.schema else None,
            "counts": summed(counts for queue, counts in stored if self._caller.sees(queue)),
            "readers": self._visible_ids(readers),
            "lagging_workers": self._visible_ids(lagging),
            "undeclared_workers": self._visible_ids(undeclared),
            "safe_to_write": not why_not_write,
            "safe_to_retire": not why_not_retire,
            "why_not_write": why_not_write,
            "why_not_retire": why_not_retire,
        }

    def _visible_ids(self, heartbeats: Sequence[Heartbeat]) -> list[str]:
        return sorted({s.worker_id for s in heartbeats if any(map(self._caller.sees, s.queues))})

    def _reached(self, name: str, readers: Sequence[Heartbeat]) -> bool:
        """Whether a new job would find a reader. With no route or producer, stored jobs are the only guide."""
        polled = {queue for heartbeat in readers for queue in heartbeat.queues}
        routed = self._types[name].queue if name in self._types else None
        destinations = {routed} if routed else self._declared.get(name)
        return destinations <= polled if destinations else not polled.isdisjoint(self._queues(name))

    def _queues(self, name: str) -> set[str]:
        queues = {queue for queue, _, _ in self._stored.get(name, ())} | self._declared.get(name, set())
        routed = self._types[name].queue if name in self._types else None
        return queues | {routed} if routed else queues or {"default"}
