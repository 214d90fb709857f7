"""Stored things as replies show them. The models in wire/ describe these shapes, and tests hold the two together."""

from collections.abc import Container, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from jobgate.rules import events
from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog, Limit, Queue
from jobgate.rules.counts import Counts
from jobgate.rules.jobs.accepts import describe
from jobgate.rules.jobs.attempts import attempts_allowed, time_limit
from jobgate.rules.jobs.durable import waiting_for
from jobgate.rules.jobs.groups import awaiting_a_turn
from jobgate.rules.jobs.job import Entry, Handout, Job
from jobgate.rules.jobs.rates import UNLIMITED
from jobgate.rules.jobs.transitions import without_envelope
from jobgate.rules.times import as_seconds, rfc3339, rfc3339_or_none
from jobgate.rules.topology.presence import Worker
from jobgate.rules.topology.signs import NO_SIGNS
from jobgate.service.count_cache import RecentCounts

View = dict[str, Any]
_read_details = msgspec.json.Decoder(View).decode


def job(job: Job, errors: Sequence[Entry], caller: Caller, catalog: Catalog, with_data: bool = True) -> View:
    """What the caller may not see is left out. `with_data` asks for the payload and the result."""
    sensitive = job.sensitive or catalog.is_sensitive(job.tenant, job.type)
    in_full, own = caller.has("operate"), caller.has("operate", "produce")
    metadata = without_envelope(job.metadata) if sensitive else job.metadata
    documents = {
        "payload": (job.payload, with_data and in_full and not sensitive),
        "metadata": (metadata or "{}", caller.has("operate", "observe")),
        "progress": (job.progress, own),
        "result": (job.result, with_data and own),
    }
    return {
        "id": job.id,
        "queue": job.queue,
        "type": job.type,
        "version": job.version,
        "state": job.state,
        **{name: Raw(text or "null") for name, (text, shown) in documents.items() if shown},
        "priority": -job.neg_priority,
        "attempt": job.attempt,
        "max_attempts": attempts_allowed(job.max_attempts, catalog.queue(job.tenant, job.queue)),
        "timeout_seconds": (limit := time_limit(job, catalog)) and as_seconds(limit),
        "unique_key": job.unique_key,
        "unique_while": job.unique_while,
        "unique_for_seconds": job.unique_for and as_seconds(job.unique_for),
        # A debounced job of an earlier format is known only by its bound.
        "on_duplicate": job.on_duplicate or ("replace" if job.max_delay else job.unique_key and "keep"),
        "max_delay_seconds": job.max_delay and as_seconds(job.max_delay),
        "group": job.group_key,
        "workflow": _workflow_step(job),
        "cost": job.cost or 1,
        "blocked_by": None if job.state != "blocked" else "group" if job.step_delay is None else "workflow",
        "saved_bytes": job.saved_size or 0,
        "waiting_for": waiting_for(job),
        "traceparent": job.traceparent,
        "created_at": rfc3339(job.created_at),
        "run_at": rfc3339(job.run_at),
        "expires_at": rfc3339_or_none(job.expires_at),
        "started_at": rfc3339_or_none(job.leased_at),
        "finished_at": rfc3339_or_none(job.finished_at),
        "worker_id": job.worker_id,
        "lease_expires_at": rfc3339_or_none(job.due_at if job.state == "reserved" else None),
        "cancel_requested": job.cancel_requested,
        "sensitive": sensitive,
        "dead_letter_source": job.dead_letter_source if caller.sees(job.dead_letter_source) else None,
        "first_expires_at": rfc3339_or_none(job.first_expires_at),
        "errors": [
            {"attempt": entry.attempt, **error(entry, in_full and not sensitive), "at": rfc3339(entry.at)}
            for entry in errors
        ],
    }


def error(entry: Entry, with_text: bool) -> View:
    text = msgspec.json.decode(entry.content) if with_text and entry.content else {"message": None, "trace": None}
    return {"code": entry.name, **text}


def _workflow_step(job: Job | Handout) -> View | None:
    return {"id": job.workflow_id, "step": job.step} if job.workflow_id else None


def handouts(jobs: Sequence[Handout], tenant: str, catalog: Catalog) -> list[View]:
    """Jobs as their worker gets them."""
    queues = {name: catalog.queue(tenant, name) for name in {job.queue for job in jobs}}
    shown: list[View] = [
        {
            "id": job.id,
            "queue": job.queue,
            "type": job.type,
            "version": job.version,
            "payload": Raw(job.payload or "null"),
            "metadata": Raw(job.metadata or "{}"),
            "attempt": job.attempt,
            "max_attempts": attempts_allowed(job.max_attempts, queues[job.queue]),
            "group": job.group_key,
            "workflow": _workflow_step(job),
            "traceparent": job.traceparent,
            "created_at": rfc3339(job.created_at),
            "lease_token": job.lease_token,
            "lease_seconds": as_seconds(job.due_at - job.leased_at),
            "lease_expires_at": rfc3339(job.due_at),
            "timeout_seconds": job.times_out_at and as_seconds(job.times_out_at - job.leased_at),
        }
        for job in jobs
    ]
    for job, view in zip(jobs, shown, strict=True):
        if job.saved:
            view |= {f"{kind}s": {name: Raw(text) for name, text in own.items()} for kind, own in job.saved.items()}
    return shown


def _backlog(settings: Queue, counts: Counts, rate_allows: int) -> int:
    """The jobs that enough workers could be running."""
    waiting = counts["ready"] + awaiting_a_turn(settings, counts["ready"], counts["blocked"])
    startable = 0 if settings.paused else min(waiting, rate_allows)
    return min(counts["reserved"] + startable, settings.concurrency or UNLIMITED)


def queue_load(name: str, settings: Queue, recent: RecentCounts) -> View:
    counts = recent.tenant_counts.of_queue(name)
    unpaused: Counts = {**counts, "blocked": max(0, counts["blocked"] - recent.signs.get(name, NO_SIGNS).paused_jobs)}
    return {
        "name": name,
        "paused": settings.paused,
        "counts": counts,
        "backlog": _backlog(settings, unpaused, recent.next_minute.get(name, UNLIMITED)),
        "oldest_ready_seconds": recent.oldest_ready_seconds(name),
        "expected_workers": settings.expected_workers,
    }


def queue(name: str, settings: Queue, recent: RecentCounts) -> View:
    native = {setting: value for setting, value in msgspec.to_builtins(settings).items() if setting != "sqs"}
    return {"name": name, **whole(native)} | queue_load(name, settings, recent) | {"as_of": rfc3339(recent.as_of)}


def limit(name: str, entry: Limit) -> View:
    rate = entry.rate_limit and {"units": entry.rate_limit.jobs, "per_seconds": entry.rate_limit.per_seconds}
    return {"name": name, "concurrency": entry.concurrency, "rate_limit": whole(rate)}


def whole(value: Any) -> Any:
    """Writes 60.0 as 60."""
    if isinstance(value, dict):
        return {name: whole(item) for name, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def worker(worker: Worker, caller: Caller, known_types: Container[str] = ()) -> View:
    return {
        "id": worker.id,
        "instance": worker.instance or None,
        "status": "active" if worker.active else "busy",
        "queues": list(filter(caller.sees, worker.queues)),
        "accepts": describe(worker.accepts if caller.queues is None else worker.accepts_shown_to(caller, known_types)),
        "reserved": worker.reserved,
        "first_seen_at": rfc3339(worker.first_seen_at),
        "last_seen_at": rfc3339(worker.seen_at),
    }


def event(row: Any) -> View:
    return events.whole(stored_event(row))


def stored_event(row: Any) -> View:
    details = _read_details(row.details)
    return {"id": str(row.position), "kind": row.kind, "at": rfc3339(row.at), "queue": row.queue} | details


def named(name: str, entry: msgspec.Struct) -> View:
    return {"name": name, **msgspec.structs.asdict(entry)}
