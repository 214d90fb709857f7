"""The inventory of job types: who reads each version, and whether it is safe to write or to retire."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, JobType, Producer, Queue
from jobgate.rules.counts import Counts, TenantCounts, count_in, summed
from jobgate.rules.jobs.accepts import takes
from jobgate.rules.jobs.admission import address, resolve_alias
from jobgate.rules.jobs.job import OUTSTANDING, UNFINISHED, JobKind
from jobgate.rules.preconditions import Tagged, type_tag, version_tag
from jobgate.rules.topology.overview import Target
from jobgate.rules.topology.presence import Heartbeat, Worker


def types_known_to(caller: Caller, catalog: Catalog, tenant_counts: TenantCounts) -> set[str]:
    """Those that are stored in, routed to or declared for a queue that the caller may see."""
    stored = {name for queue, (name, _), _ in tenant_counts.entries() if caller.sees(queue)}
    routed = {name for name, entry in catalog.all(caller.tenant, JobType).items() if caller.sees(entry.queue)}
    producers = catalog.all(caller.tenant, Producer).values()
    return stored | routed | {name for producer in producers if caller.sees(producer.queue) for name in producer.types}


def _reasons(*checks: tuple[object, str]) -> str | None:
    return " ".join(sentence for holds, sentence in checks if holds) or None


class Uses(NamedTuple):
    """All that has jobs of some kind, or may come to have them."""

    counts: TenantCounts
    scheduled: Sequence[Target]
    revivable: Mapping[JobKind, str]  # for each kind, a workflow whose retry would bring back skipped jobs of it


class Inventory:
    def __init__(self, caller: Caller, catalog: Catalog, uses: Uses, workers: Sequence[Worker]) -> None:
        self._caller, self._catalog = caller, catalog
        self._types = catalog.all(caller.tenant, JobType)
        self._dead_letter_queues = {queue.dead_letter_queue for queue in catalog.all(caller.tenant, Queue).values()}
        self._revivable = uses.revivable
        self._scheduled: dict[str, list[Target]] = defaultdict(list)
        for target in uses.scheduled:
            self._scheduled[target.kind[0]].append(target)
        self._heartbeats = [heartbeat for worker in workers for heartbeat in worker.heartbeats]
        self._stored: dict[str, list[tuple[str, int, Counts]]] = defaultdict(list)
        for queue, (name, version), counts in uses.counts.entries():
            self._stored[name].append((queue, version, counts))
        self._declared: dict[str, set[str]] = defaultdict(set)
        for producer in catalog.all(caller.tenant, Producer).values():
            for name in producer.types:
                self._declared[resolve_alias(catalog, caller.tenant, name)].add(producer.queue)

    def names(self) -> list[str]:
        """Types that are registered or have been seen, on a queue that the caller may see."""
        return [name for name in {*self._types, *self._stored} if any(map(self._caller.sees, self._queues(name)))]

    def versions(self, name: str) -> list[int]:
        seen = {version for queue, version, _ in self._stored.get(name, ()) if self._caller.sees(queue)}
        return sorted({*self._types.get(name, JobType()).versions, *seen})

    def tagged(self, name: str) -> Tagged:
        return Tagged(self.describe(name), type_tag(self._types.get(name)))

    def tagged_version(self, name: str, version: int) -> Tagged:
        registered = self._catalog.version(self._caller.tenant, name, version)
        return Tagged(self.describe_version(name, version), version_tag(registered))

    def describe(self, name: str) -> dict[str, Any]:
        entry = self._types.get(name, JobType())
        return {
            "type": name,
            "registered": name in self._types,
            "title": entry.title,
            "queue": entry.queue if self._caller.sees(entry.queue) else None,
            "link": entry.link,
            "sensitive": entry.sensitive,
            "alias_of": entry.alias_of,
            "timeout_seconds": entry.timeout_seconds,
            "versions": [self.describe_version(name, version) for version in self.versions(name)],
        }

    def describe_version(self, name: str, version: int) -> dict[str, Any]:
        registered = self._catalog.version(self._caller.tenant, name, version)
        status = registered.status if registered else "unregistered"
        stored = [(queue, counts) for queue, number, counts in self._stored.get(name, ()) if number == version]
        # Workers are handed an alias's jobs under the name that it stands for.
        actual = resolve_alias(self._catalog, self._caller.tenant, name)
        destinations = self._destinations(name, actual)
        queues = self._queues(actual) | destinations
        naming = [s for s in self._heartbeats if any(named == actual for named, _ in s.accepts or ())]
        readers = [s for s in naming if takes(s.accepts, (actual, version))]
        lagging = [s for s in naming if not takes(s.accepts, (actual, version))]
        undeclared = [s for s in self._heartbeats if s.accepts is None and not queues.isdisjoint(s.queues)]
        unread = destinations.difference(*(reader.queues for reader in readers))
        why_not_write = _reasons(
            (closed := self._closed_as(actual, version), f"It is {closed}, so new jobs are refused."),
            (not readers, "No worker says that it reads it."),
            (readers and unread, "No reader polls a queue that it goes to."),
            (lagging, "Some workers read only other versions."),
            (undeclared, "Some workers do not say what they read."),
        )
        if why_not_write and actual != name:
            why_not_write = f"Its jobs are stored as {actual}. {why_not_write}"
        why_not_retire = _reasons(
            (any(count_in(counts, OUTSTANDING) for _, counts in stored), "It has unfinished or failed jobs."),
            (any(one.kind == (name, version) for one in self._scheduled.get(name, ())), "A schedule makes jobs of it."),
            ((name, version) in self._revivable, "A workflow's retry would bring back skipped jobs of it."),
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

    def _closed_as(self, name: str, version: int) -> str | None:
        """The status for which its new jobs are refused, if they are."""
        versions = self._types.get(name, JobType()).versions
        status = versions[version].status if version in versions else "unregistered"
        return status if versions and status != "active" else None

    def _destinations(self, name: str, actual: str) -> set[str]:
        """The queues that new jobs may go to. Finished jobs are a guide only where there is no route or producer."""
        _, routed = address(self._catalog, self._caller.tenant, name, None)
        has_route = routed != "default" or any(self._types.get(one, JobType()).queue for one in (name, actual))
        planned = {routed} if has_route else self._declared.get(actual, set())
        stored = {
            queue
            for queue, _, counts in self._stored.get(actual, ())
            if queue not in self._dead_letter_queues
            and (count_in(counts, UNFINISHED) or (not planned and any(counts.values())))
        }
        scheduled = {target.queue for target in self._scheduled.get(actual, ()) if not target.paused}
        return (planned | stored | scheduled) or (self._queues(actual) - self._dead_letter_queues) or {routed}

    def _queues(self, name: str) -> set[str]:
        queues = {queue for queue, _, _ in self._stored.get(name, ())} | self._declared.get(name, set())
        routed = self._types[name].queue if name in self._types else None
        return queues | {routed} if routed else queues or {"default"}
