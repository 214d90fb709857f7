"""Reading a job's history, and waiting for its next entry."""

from typing import NamedTuple

import msgspec

from jobgate.rules import cursors
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, invalid_field, no_such_job
from jobgate.rules.jobs import history
from jobgate.rules.jobs.job import FINISHED, Entry, Job
from jobgate.rules.times import rfc3339
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.waiting.waiters import Peer, Waiter
from jobgate.store.jobs import entries, rows
from jobgate.store.transaction import Tx
from jobgate.wire.history import HistoryQuery

_GONE = (
    "The job has been deleted with its history since you last read it. It was purged, or it finished and its queue "
    "keeps it no longer. To follow a job to its end, give its queue a keep_succeeded_seconds above 0."
)


class _Page(NamedTuple):
    job: Job
    entries: list[Entry]
    dropped: int
    finished: bool


async def read(gateway: Gateway, caller: Caller, job_id: str, query: HistoryQuery, peer: Peer) -> views.View:
    if not rows.is_storable(job_id):
        raise no_such_job(job_id)
    first, waiter = _first_number(job_id, query.cursor), Waiter(caller, peer, query.wait_seconds)

    async def look() -> _Page:
        page = await gateway.db.read(lambda tx: _page(tx, caller, job_id, first, query.limit))
        waiter.position = page.job.revision
        return page

    with gateway.wakeups.following(job_id, waiter):
        page = await gateway.read_until_ended(
            waiter, look, lambda it: not query.wait_seconds or it.finished or bool(it.entries)
        )
    sensitive = page.job.sensitive or gateway.db.catalog.is_sensitive(caller.tenant, page.job.type)
    return {
        "entries": [_view(entry, caller, sensitive) for entry in page.entries],
        "dropped": page.dropped,
        "finished": page.finished,
        "next_cursor": cursors.write_cursor([job_id, page.entries[-1].number + 1 if page.entries else first]),
    }


def _first_number(job_id: str, cursor: str | None) -> int:
    of_job, number = cursors.read_cursor(cursor, tuple[str, cursors.Number]) if cursor else (job_id, 0)
    if of_job != job_id:
        raise invalid_field("/cursor", "This cursor belongs to the history of another job.")
    return int(number)


def _page(tx: Tx, caller: Caller, job_id: str, first: int, limit: int) -> _Page:
    job = next(iter(rows.read(tx, caller.tenant, [job_id])), None)
    if job is None:
        raise Problem("not_found", _GONE) if first else no_such_job(job_id)
    caller.check_job_queue(job.queue)
    # A type that has just been marked counts at once, though its stored lines are deleted by a backfill.
    stored = entries.page(tx, job, first, limit + 1, with_log=not tx.catalog.is_sensitive(job.tenant, job.type))
    found = [entry for entry in (history.enqueued(job), *stored, *history.implied(job)) if entry.number >= first]
    shown = found[: min(limit, cursors.fitting((len(entry.content or "") for entry in found), cursors.PAGE_BYTES))]
    return _Page(job, shown, entries.dropped(tx, job), job.state in FINISHED and len(shown) == len(found))


def _view(entry: Entry, caller: Caller, sensitive: bool) -> views.View:
    view: views.View = {"kind": "attempt_failed" if entry.kind == "error" else entry.kind, "at": rfc3339(entry.at)}
    if entry.attempt and entry.kind not in ("retried", "moved", "migrated", "signal"):
        view["attempt"] = entry.attempt
    if entry.kind == "log":
        may_read = caller.has("operate", "produce") and not sensitive
        view |= {"level": entry.name, "message": entry.content if may_read else None}
    elif entry.kind in ("error", "failed", "cancelled") and (entry.name or entry.kind == "error"):
        view["error"] = views.error(entry, caller.has("operate") and not sensitive)
    elif entry.kind in ("checkpoint", "signal"):
        view["name"] = entry.name
        if entry.content and caller.has("operate", "produce") and not sensitive:
            view["value"] = msgspec.Raw(entry.content)
    details = msgspec.json.decode(entry.details) if entry.details else {}
    hidden = [name for name in ("from_queue", "to_queue") if name in details and not caller.sees(details[name])]
    return view | details | dict.fromkeys(hidden)
