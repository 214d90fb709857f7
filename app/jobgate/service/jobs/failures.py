"""Jobs that have failed, or that wait for another attempt, grouped by cause."""

import asyncio
from collections.abc import Sequence
from typing import Any

from jobgate.rules import cursors
from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.jobs.causes import shown_line
from jobgate.rules.jobs.filters import search_filter
from jobgate.rules.jobs.job import digest
from jobgate.rules.times import rfc3339, rfc3339_or_none
from jobgate.service.gateway import Gateway
from jobgate.service.views import View
from jobgate.store.jobs import search
from jobgate.store.records import counts
from jobgate.wire.fields import State
from jobgate.wire.operations import FailuresQuery

_CAUSE = ("state", "queue", "type", "version", "error_code", "error_line")
_GROUPED: tuple[State, ...] = ("failed", "delayed")


async def by_cause(gateway: Gateway, caller: Caller, query: FailuresQuery) -> View:
    """Largest group first. The cursor is the last group's count and name, so it holds while others change."""
    catalog, with_text = await gateway.db.refresh(), caller.has("operate")
    matching = search_filter(caller, catalog, query)
    states = [state for state in _GROUPED if state in (matching.states or {"failed"})]
    totals = await gateway.db.read(lambda tx: counts.totals(tx, caller.tenant))
    stored = sum(totals[state] for state in states)

    async def group() -> tuple[tuple[int, list[View]], int]:
        found = await gateway.db.scan(lambda tx: search.failures(tx, matching, states, with_text), caller.tenant)
        return (stored, await asyncio.to_thread(_groups, found, catalog, caller)), stored

    # Reading very many jobs is costly, so their groups are given again for a moment, unless some have gone.
    asked = query.model_dump_json(exclude={"limit", "cursor"})
    key = caller.tenant, caller.queues, with_text, tuple(catalog.sensitive_types(caller.tenant)), asked
    _, groups = await gateway.failures.get(key, group, still_good=lambda kept: kept[0] <= stored)
    shown, cursor = await asyncio.to_thread(cursors.page, groups, _rank, query)
    return {"failures": shown, "next_cursor": cursor}


def _groups(rows: Sequence[Any], catalog: Catalog, caller: Caller) -> list[View]:
    """Rows that differ only in text that is not shown make one group."""
    alike: dict[tuple[Any, ...], list[Any]] = {}
    for row in rows:
        code, sensitive = row.error_code or "", catalog.is_sensitive(caller.tenant, row.type)
        line = shown_line(code, row.error_line, sensitive) if caller.has("operate") else None
        alike.setdefault((row.state, row.queue, row.type, row.version, code, line), []).append(row)
    return [dict(zip(_CAUSE, cause, strict=True)) | _totals(own) for cause, own in alike.items()]


def _totals(rows: Sequence[Any]) -> View:
    return {
        "count": sum(row.jobs for row in rows),
        "first_at": rfc3339(min(row.first_at for row in rows)),
        "last_at": rfc3339(max(row.last_at for row in rows)),
        "next_at": rfc3339_or_none(min(row.next_at for row in rows) if rows[0].state == "delayed" else None),
        "sample_id": max(row.sample_id for row in rows),
    }


def _rank(group: View) -> str:
    """The line is there as a digest, since a cursor is not to hold an error's text."""
    names = " ".join(str(group[name]) for name in ("queue", "type", "version", "error_code", "state"))
    return f"{10**15 - group['count']:016} {names} {digest(group['error_line'])}"
