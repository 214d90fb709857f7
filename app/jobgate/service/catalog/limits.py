"""Limits that queues share. A narrowed key sees those that its queues name, without their use, and changes none."""

from collections.abc import Collection

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Limit, Rate
from jobgate.rules.cursors import page
from jobgate.rules.errors import Problem, invalid_field, no_such, quoted
from jobgate.rules.preconditions import ALWAYS, Precondition, Tagged, limit_tag
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.store.records import catalog, limits
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.limits import NewLimit


def _check_may_change(caller: Caller) -> None:
    if caller.queues is not None:
        raise caller.forbidden("A shared limit bears on other queues, so changing its use needs a key for all queues.")


def check_named(known: Catalog, caller: Caller, names: Collection[str]) -> None:
    """For a change of a queue's `limits`."""
    _check_may_change(caller)
    for name in names:
        if name not in known.all(caller.tenant, Limit):
            raise invalid_field("/limits", f"There is no limit {quoted(name)}. Make it with PUT /v1/limits/{name}.")


def _queues(known: Catalog, caller: Caller, name: str) -> list[str]:
    return list(filter(caller.sees, known.sharers(caller.tenant).get(name, ())))


def _visible(known: Catalog, caller: Caller) -> list[str]:
    return [name for name in known.all(caller.tenant, Limit) if caller.queues is None or _queues(known, caller, name)]


def _views(tx: Tx, caller: Caller, names: Collection[str]) -> list[views.View]:
    used = limits.in_use(tx, caller.tenant, names) if caller.queues is None else {}
    return [
        views.limit(name, tx.catalog.all(caller.tenant, Limit)[name])
        | {"queues": _queues(tx.catalog, caller, name), "in_use": used[name]._asdict() if used else None}
        for name in names
    ]


def _one(tx: Tx, caller: Caller, name: str) -> Tagged:
    if name not in _visible(tx.catalog, caller):
        raise no_such("limit", name)
    return Tagged(_views(tx, caller, [name])[0], limit_tag(tx.catalog.all(caller.tenant, Limit)[name]))


async def get(gateway: Gateway, caller: Caller, name: str) -> Tagged:
    await gateway.db.refresh()
    return await gateway.db.read(lambda tx: _one(tx, caller, name))


async def list_limits(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    def read(tx: Tx) -> views.View:
        names, cursor = page(_visible(tx.catalog, caller), str, paging)
        return {"limits": _views(tx, caller, names), "next_cursor": cursor}

    await gateway.db.refresh()
    return await gateway.db.read(read)


async def put(gateway: Gateway, caller: Caller, name: str, request: NewLimit, only_if: Precondition) -> Tagged:
    def write(tx: Tx) -> Tagged:
        save(tx, caller, name, request, only_if)
        return _one(tx, caller, name)

    return await gateway.db.write(write, caller.tenant, exclusive=True)


def save(tx: Tx, caller: Caller, name: str, request: NewLimit, only_if: Precondition = ALWAYS) -> None:
    _check_may_change(caller)
    old, rate = tx.catalog.all(caller.tenant, Limit).get(name), request.rate_limit
    only_if.check(f"The limit {name}", limit_tag(old))
    if (new := Limit(request.concurrency, Rate(rate.units, rate.per_seconds) if rate else None)) != old:
        catalog.put(tx, caller.tenant, name, new)
        audit.record(tx, caller, "limit.changed", None, limit=name, changes=request.model_dump())


async def delete(gateway: Gateway, caller: Caller, name: str, only_if: Precondition) -> None:
    def write(tx: Tx) -> None:
        if (old := tx.catalog.all(caller.tenant, Limit).get(name)) is None:
            raise no_such("limit", name)
        only_if.check(f"The limit {name}", limit_tag(old))
        if queues := _queues(tx.catalog, caller, name):
            named = ", ".join(queues[:10]) + (" and others" if queues[10:] else "")
            raise Problem("limit_in_use", f"{name} is among the limits of {named}. Take it out of that setting first.")
        catalog.remove(tx, caller.tenant, Limit, name)
        limits.forget(tx, caller.tenant, name)
        audit.record(tx, caller, "limit.deleted", None, limit=name)

    _check_may_change(caller)
    await gateway.db.write(write, caller.tenant, exclusive=True)
