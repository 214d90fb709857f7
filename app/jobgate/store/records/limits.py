"""The use of the limits that queues share. Each has a memo with its window and its line, changed under its lock."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final, NamedTuple

import msgspec
from sqlalchemy import select

from jobgate.rules.catalog import Catalog, Limit
from jobgate.rules.jobs import rates
from jobgate.rules.jobs.job import JobKind, QueueId
from jobgate.rules.jobs.rates import UNLIMITED, Allowance
from jobgate.rules.jobs.turns import Shared, Turn, Use
from jobgate.rules.times import MINUTE, NEVER
from jobgate.store.dialects.base import Merge
from jobgate.store.records import counts, memos
from jobgate.store.records.counts import ReadyCounts
from jobgate.store.schema.columns import among
from jobgate.store.schema.tables import memos as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import MAX_JOBS

LimitId = tuple[str, str]  # tenant, name
_KIND: Final = "limit"
_READ = select(*table.c["tenant", "name", "value"]).where(
    table.c.kind == _KIND, among(table.c.tenant, "tenants"), among(table.c.name, "names")
)
_decode = msgspec.json.Decoder(Use).decode
_UNUSED = Use()


class InUse(NamedTuple):
    reserved: int
    units: int
    waiting: list[str]  # the queues in its line


def locks_of(catalog: Catalog, queue: QueueId) -> list[QueueId]:
    """A limit is locked with the queues, and so in their order, under a name that no queue can have."""
    tenant, _ = queue
    return [(tenant, f" {name}") for name in catalog.queue(*queue).limits]


def with_sharers(catalog: Catalog, tenant: str, queues: Collection[str]) -> Collection[str]:
    """The queues, and all that share a limit with one of them."""
    if not (sharers := catalog.sharers(tenant)):
        return queues
    return {
        *queues,
        *(other for own in queues for name in catalog.queue(tenant, own).limits for other in sharers[name]),
    }


def _read(tx: Tx, wanted: Collection[LimitId]) -> dict[LimitId, Use]:
    rows = tx.rows(_READ, tenants={t for t, _ in wanted}, names={name for _, name in wanted}) if wanted else ()
    return dict.fromkeys(wanted, _UNUSED) | {(t, name): _decode(use) for t, name, use in rows if (t, name) in wanted}


class Ledger:
    """The limits that one transaction has read. It is exact if the transaction has their locks."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._stored: dict[LimitId, Use] = {}
        self._shared: dict[LimitId, Shared] = {}

    def of_queue(self, queue: QueueId, held: Mapping[str, ReadyCounts]) -> list[Shared]:
        """`held` has the counts of the queues `with_sharers`."""
        tenant, _ = queue
        return self.read(tenant, self._tx.catalog.queue(*queue).limits, held)

    def read(self, tenant: str, names: Collection[str], held: Mapping[str, ReadyCounts]) -> list[Shared]:
        catalog, now = self._tx.catalog, self._tx.now()
        new: dict[LimitId, tuple[Shared, set[tuple[str, JobKind]]]] = {}
        for name in names:
            if (tenant, name) not in self._shared:
                limit, queues = catalog.all(tenant, Limit)[name], catalog.sharers(tenant).get(name, ())
                running = [queue for queue in queues if not catalog.queue(tenant, queue).paused]
                wanting = {(queue, kind) for queue in running for kind in +held[queue].ready}
                reserved = sum(held[queue].reserved for queue in queues)
                new[tenant, name] = Shared(limit, reserved, [], [], bool(limit.rate_limit) or len(wanting) > 1), wanting
        self._stored |= _read(self._tx, {key for key, (shared, _) in new.items() if shared.keeps_line})
        for key, (shared, wanting) in new.items():
            use = self._stored.get(key, _UNUSED)
            shared.handouts = use.handouts
            shared.line = [each for each in use.line if each.lapses_at > now and (each.queue, each.kind) in wanting]
            self._shared[key] = shared
        return [self._shared[tenant, name] for name in names]

    def save(self) -> None:
        rows: list[dict[str, Any]] = []
        for (tenant, name), stored in sorted(self._stored.items()):
            shared = self._shared[tenant, name]
            if (use := Use(shared.handouts, shared.line)) != stored:
                value = msgspec.json.encode(use).decode()
                rows.append({"kind": _KIND, "tenant": tenant, "name": name, "until": NEVER, "value": value})
        for tenant in sorted({row["tenant"] for row in rows}):
            self._tx.upsert(table, [row for row in rows if row["tenant"] == tenant], Merge(put=("value",)))


def worth_waking(tx: Tx, queues: Iterable[QueueId]) -> dict[tuple[QueueId, JobKind], Allowance]:
    """What the shared limits allow of each kind of job that is ready in those of the queues that name any."""
    ledger, found = Ledger(tx), {}
    sharing = [queue for queue in queues if tx.catalog.queue(*queue).limits]
    for tenant in {tenant for tenant, _ in sharing}:
        names = [name for owner, name in sharing if owner == tenant]
        held = counts.ready_in(tx, tenant, with_sharers(tx.catalog, tenant, names))
        for name in names:
            shared = ledger.of_queue((tenant, name), held)
            for kind, ready in (+held[name].ready).items():
                turn = Turn(shared, name, frozenset({kind}), tx.now())
                found[(tenant, name), kind] = turn.worth_waking(kind, min(ready, MAX_JOBS))
    return found


def _standing(tx: Tx, tenant: str, names: Collection[str]) -> tuple[dict[str, Shared], Mapping[str, ReadyCounts]]:
    queues = {queue for name in names for queue in tx.catalog.sharers(tenant).get(name, ())}
    held = counts.ready_in(tx, tenant, queues) if queues else {}
    return dict(zip(names, Ledger(tx).read(tenant, names, held), strict=True)), held


def in_use(tx: Tx, tenant: str, names: Collection[str]) -> dict[str, InUse]:
    return {
        name: InUse(
            shared.reserved,
            rates.used(shared.handouts, shared.limit.rate_limit, tx.now()),
            list(dict.fromkeys(claim.queue for claim in shared.line)),
        )
        for name, shared in _standing(tx, tenant, names)[0].items()
    }


def in_use_by_all(tx: Tx, left_out: Collection[str]) -> dict[LimitId, tuple[Limit, InUse]]:
    return {
        (tenant, name): (tx.catalog.all(tenant, Limit)[name], used)
        for tenant in tx.catalog.tenants()
        if tenant not in left_out
        for name, used in in_use(tx, tenant, tx.catalog.all(tenant, Limit)).items()
    }


def holding_back(tx: Tx, tenant: str, queues: Collection[str]) -> dict[str, str]:
    """For each of the queues that waits for a shared limit, that limit's name."""
    named = {queue: tx.catalog.queue(tenant, queue).limits for queue in queues}
    standing, _ = _standing(tx, tenant, {name for names in named.values() for name in names})
    return {
        queue: name
        for queue, names in named.items()
        for name in names
        if not (standing[name].places() and standing[name].allowance(tx.now()).jobs)
        or any(claim.queue == queue for claim in standing[name].line)
    }


def next_minute(tx: Tx, tenant: str, queues: Collection[str] | None) -> dict[str, int]:
    """How many more jobs the shared limits would let each queue start in a minute, if no other queue took any."""
    sharers = tx.catalog.sharers(tenant)
    names = [name for name, own in sharers.items() if queues is None or any(queue in queues for queue in own)]
    standing, held = _standing(tx, tenant, names)
    found: dict[str, int] = {}
    for name, shared in standing.items():
        rate, concurrency = shared.limit.rate_limit, shared.limit.concurrency or UNLIMITED
        units = rates.allowed_within(shared.handouts, rate, tx.now(), MINUTE) if rate else UNLIMITED
        for queue in sharers[name]:
            cost = max((claim.cost for claim in shared.line if claim.queue == queue), default=1)
            most = min(units // max(1, shared.units(cost)), max(0, concurrency - held[queue].reserved))
            found[queue] = min(most, found.get(queue, UNLIMITED))
    return found


def forget(tx: Tx, tenant: str, name: str) -> None:
    memos.clear(tx, _KIND, tenant, name)
