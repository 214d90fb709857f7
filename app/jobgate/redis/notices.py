"""What one gateway tells the others after a commit. A notice only says where to look; SQL says what is there."""

from collections import Counter
from typing import Literal

from msgspec import Struct, field

from jobgate.rules.catalog import Catalog
from jobgate.rules.jobs.effects import Effects
from jobgate.rules.jobs.job import FINISHED

Topic = Literal["work", "results", "workflows", "events", "catalog"]
ReadyKind = tuple[str, str, str, int]  # tenant, queue, type, version


class Notice(Struct):
    sender: str = ""
    ready: list[tuple[ReadyKind, int]] = field(default_factory=list)
    topics: set[Topic] = field(default_factory=set)
    scope: str = ""

    def __bool__(self) -> bool:
        return bool(self.ready or self.topics)

    def absorb(self, other: "Notice") -> None:
        counts = Counter(dict(self.ready))
        counts.update(dict(other.ready))
        self.ready = list(counts.items())
        self.topics |= other.topics


def notice_of(effects: Effects, catalog: Catalog) -> Notice:
    notice = Notice()
    for (tenant, queue, name, version, state), count in effects.entered.items():
        if state in FINISHED:
            notice.topics.add("results")
        elif state == "ready":
            settings = catalog.queue(tenant, queue)
            if settings.limited:  # how many may go is for SQL to say
                notice.topics.add("work")
            elif not settings.paused:
                notice.ready.append(((tenant, queue, name, version), count))
    for count_key, count in effects.left.items():
        tenant, queue, _, _, state = count_key
        if state == "reserved":
            settings = catalog.queue(tenant, queue)
            # A place in a shared limit may be another queue's turn, even if this one has filled it again.
            if settings.limits or (settings.concurrency and count > effects.entered[count_key]):
                notice.topics.add("work")
    if effects.workflows_ended:
        notice.topics.add("workflows")
    if effects.tenants_with_events:
        notice.topics.add("events")
    if effects.catalog_changed:
        notice.topics.add("catalog")
    return notice
