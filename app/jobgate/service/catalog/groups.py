"""A queue's groups and their own settings. Those are in the groups' rows, because the catalog is held in memory."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec.structs import replace

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Queue, Rate
from jobgate.rules.cursors import read_cursor, write_cursor
from jobgate.rules.errors import invalid_field
from jobgate.rules.jobs.groups import NO_SETTINGS, Group, OwnSettings, held_by
from jobgate.rules.times import NEVER, rfc3339
from jobgate.service import audit, views
from jobgate.service.catalog.queues import existing
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.long_tasks import backfill_for_a_while
from jobgate.store.jobs import groups
from jobgate.store.maintenance import backfills
from jobgate.store.records import group_rows
from jobgate.store.transaction import Tx
from jobgate.wire.fields import KEY_PATTERN
from jobgate.wire.groups import GroupLimits, GroupSettings, GroupsQuery

_MOST_BY_SIZE = 100
_Name = Annotated[str, msgspec.Meta(pattern=KEY_PATTERN)]


def _limits(settings: Queue | OwnSettings) -> views.View:
    return {name: views.whole(msgspec.to_builtins(getattr(settings, name))) for name in GroupLimits.model_fields}


def _view(queue: str, name: str, settings: Queue, group: Group, now: int) -> views.View:
    hold, until = held_by(settings, group, now)
    counts = {"ready": group.ready, "blocked": group.blocked, "reserved": group.reserved}
    return {
        "queue": queue,
        "name": name,
        "paused": group.paused,
        **_limits(group.own or NO_SETTINGS),
        "in_force": _limits(group.settings(settings)),
        "counts": {"delayed": group.delayed + group.sleeping, **counts},
        "held_by": hold,
        "held_until": None if until == NEVER else rfc3339(until),
    }


async def get(gateway: Gateway, caller: Caller, queue: str, name: str) -> views.View:
    """Groups are not made, so one that has neither jobs nor settings is shown as empty."""
    caller.check_queue(queue)
    found = await gateway.db.refresh_with(lambda tx: group_rows.read(tx, (caller.tenant, queue), [name]))
    return _view(queue, name, existing(gateway.db.catalog, caller, queue), found[name], gateway.db.now())


async def list_groups(gateway: Gateway, caller: Caller, queue: str, query: GroupsQuery) -> views.View:
    settings, by_size = existing(await gateway.db.refresh(), caller, queue), query.order == "waiting"
    if by_size and query.cursor:
        raise invalid_field("/cursor", "order=waiting has only one page. Leave out the cursor, or order by name.")
    after = read_cursor(query.cursor, tuple[_Name])[0] if query.cursor else ""

    def read(tx: Tx) -> dict[str, Group]:
        if by_size:
            return group_rows.largest(tx, (caller.tenant, queue), min(query.limit, _MOST_BY_SIZE))
        return group_rows.by_name(tx, (caller.tenant, queue), after, query.limit + 1)

    found, now = await gateway.db.scan(read, caller.tenant), gateway.db.now()
    names = list(found)[: query.limit]
    return {
        "groups": [_view(queue, name, settings, found[name], now) for name in names],
        "next_cursor": write_cursor([names[-1]]) if len(found) > len(names) else None,
    }


async def put(gateway: Gateway, caller: Caller, queue: str, name: str, request: GroupSettings) -> views.View:
    rate = Rate(limit.jobs, limit.per_seconds) if (limit := request.group_rate_limit) else None

    def revise(old: OwnSettings) -> OwnSettings:
        paused = old.paused if request.paused is None else request.paused
        return OwnSettings(request.group_running, request.group_concurrency, rate, paused)

    return await _save(gateway, caller, queue, name, revise, "changed", changes=request.model_dump(exclude_unset=True))


async def set_paused(gateway: Gateway, caller: Caller, queue: str, name: str, paused: bool) -> views.View:
    verb = "paused" if paused else "resumed"
    return await _save(gateway, caller, queue, name, lambda old: replace(old, paused=paused), verb)


async def delete(gateway: Gateway, caller: Caller, queue: str, name: str) -> None:
    await _save(gateway, caller, queue, name, lambda _: NO_SETTINGS, "reset")


async def _save(
    gateway: Gateway,
    caller: Caller,
    queue: str,
    name: str,
    revise: Callable[[OwnSettings], OwnSettings],
    verb: str,
    **details: object,
) -> views.View:
    """The change holds from its commit. A large group's jobs take some more transactions to show it."""

    def write(tx: Tx) -> int:
        existing(tx.catalog, caller, queue)
        [group] = groups.touch(tx, (caller.tenant, queue), [name]).values()
        if (new := revise(old := group.own or NO_SETTINGS)) != old:
            group.own = None if new == NO_SETTINGS else new
            audit.record(tx, caller, f"group.{verb}", queue, group=name, **details)
        return groups.arrange(tx)

    def go_on(tx: Tx, tenant: str, queue: str) -> bool:
        groups.touch(tx, (tenant, queue), [name])
        return groups.arrange(tx) > 0

    caller.check_queue(queue)
    db, tenant = gateway.db, caller.tenant
    if await db.write(write, tenant) and await backfill_for_a_while(db, go_on, tenant, queue):
        await db.write(lambda tx: backfills.start_regroup(tx, tenant, queue), tenant)
    return await get(gateway, caller, queue, name)
