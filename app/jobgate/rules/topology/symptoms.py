"""The diagnostics that come from what happens to jobs, where the others come from how things are set up."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jobgate.rules.access import Caller
from jobgate.rules.errors import quoted
from jobgate.rules.times import SECOND
from jobgate.rules.topology.diagnostics import Diagnostic, some
from jobgate.rules.topology.overview import QueueTopology
from jobgate.rules.topology.signs import GroupFront, Signs, is_overdue

CODES = ("jobs_failing", "queue_behind", "dead_letters", "enqueues_refused")
MANY_FAILURES = 10
_NEARLY = 0.8  # of a rate limit
# For each cause of a refusal, its name in a message and its remedy.
REFUSALS = {
    "max_waiting": (
        "its max_waiting",
        "Add workers, send smaller batches, or run `jobgate queues set {queue} max_waiting=N`.",
    ),
    "tenant_max_waiting": (
        "the tenant's max_waiting",
        "Add workers, send smaller batches, or raise the tenant's max_waiting.",
    ),
    "max_queues": ("the tenant's max_queues", "Delete a queue, or raise the tenant's max_queues."),
    "invalid_payload": ("a schema", "Correct the producer's payloads, or the version's schema."),
    "version_closed": ("a closed version", "Have the producer send an active version, or make that one active again."),
    "unknown_version": ("an unknown version", "Have the producer send an active version, or register that one."),
    "unknown_type": ("strict_types", "Correct the producer's job type, or register it."),
}


class Symptom(NamedTuple):
    diagnostic: Diagnostic
    facts: dict[str, Any]  # for an event, and so naming no other queue


class _Cause(NamedTuple):
    text: str
    remedy: str
    job_id: str | None = None


def diagnose(
    caller: Caller, queues: Sequence[QueueTopology], signs: Mapping[str, Signs], now: int
) -> Iterator[Diagnostic]:
    """A queue whose jobs have all been refused does not exist, and so may be only in `signs`."""
    for queue in queues:
        if queue.name in signs:
            yield from (symptom.diagnostic for symptom in of_jobs(caller, queue, signs[queue.name], now))
    for name, seen in signs.items():
        if seen.refused and caller.sees(name):
            yield _refused(name, seen.refused)


def of_jobs(caller: Caller, queue: QueueTopology, signs: Signs, now: int) -> list[Symptom]:
    """The symptoms that are also alerts. Dead letters that nobody is meant to take are not also behind."""
    behind = None if queue.is_dead_end else _behind(queue, signs, now)
    return list(filter(None, (_failing(queue.name, signs), behind, _dead_letters(caller, queue))))


def _symptom(code: str, queue: str, message: str, remedy: str, job_id: str | None, **facts: Any) -> Symptom:
    return Symptom(Diagnostic(code, "warning", queue, message, remedy, job_id), facts | {"job_id": job_id})


def _failing(name: str, signs: Signs) -> Symptom | None:
    failing = signs.failures
    if failing and failing.attempts >= MANY_FAILURES and failing.attempts > signs.succeeded:
        total = failing.attempts + signs.succeeded
        what = f"In the last 5 minutes, {failing.attempts:,} of {total:,} attempts in {name} have failed"
    elif failing := signs.streak:
        what = f"The last {failing.attempts} attempts in {name} have all failed"
    else:
        return None
    job_id = (signs.streak if signs.streak and signs.streak.code == failing.code else failing).job_id
    message = f"{what}, most often with {quoted(failing.code)}."
    remedy = f"See why with `jobgate jobs show {job_id}`. Mend the cause, and jobs with attempts left will run again."
    return _symptom("jobs_failing", name, message, remedy, job_id, error_code=failing.code)


def _behind(queue: QueueTopology, signs: Signs, now: int) -> Symptom | None:
    if not is_overdue(queue.settings, signs.due_since, now):
        return None
    name, waited = queue.name, signs.longest_wait_seconds(now) or 0
    cause = _held_by(signs.group_front) or _slowed_by(queue, signs, now)
    message = f"A job in {name} has been due for {duration(waited)}. {cause.text} {_outlook(queue, signs, now)}"
    remedy = f"{cause.remedy} If such a wait is fine, run `jobgate queues set {name} max_wait_seconds=N`."
    return _symptom("queue_behind", name, message, remedy, cause.job_id, wait_seconds=round(waited))


def _held_by(front: GroupFront | None) -> _Cause | None:
    """None where the group lacks only workers."""
    if front is None or front.state == "ready":
        return None
    job_id, state, hold = front
    if hold == "group_running":
        text = "Its group is running as many jobs as its group_running allows."
        look = f"If the first of them hangs (`jobgate jobs show {job_id}`), cancel it with --force."
        return _Cause(text, f"Raise group_running, for the queue or with `jobgate groups set`. {look}", job_id)
    if state != "blocked" and hold == "group_concurrency":
        is_running = state == "reserved"
        text = f"It waits behind its group's first job, which is {'running' if is_running else 'delayed'}."
        mend = "cancel it if it hangs" if is_running else "retry or cancel it"
        return _Cause(text, f"Look at that job with `jobgate jobs show {job_id}`, and {mend}.", job_id)
    if state == "blocked" or hold in ("delay", "group_rate_limit"):
        text = "Its group is held back by a limit or a delay of its own."
        return _Cause(text, "Raise its group_rate_limit, or wait for the group's delay to end.", job_id)
    return None


def _slowed_by(queue: QueueTopology, signs: Signs, now: int) -> _Cause:
    settings, reserved, running = queue.settings, queue.counts["reserved"], signs.longest_running
    if not queue.workers:
        return _Cause("The queue has no worker.", f"Start one: `jobgate work module:worker --queue {queue.name}`.")
    job_id = running.job_id if running else None
    longest = f", and one job has run for {duration((now - running.since) / SECOND)}" if running else ""
    look = f" If that job hangs (`jobgate jobs show {job_id}`), cancel it with --force." if job_id else ""
    if settings.concurrency is not None and reserved >= settings.concurrency:
        text = f"The queue is at its concurrency of {settings.concurrency:,}{longest}."
        return _Cause(text, f"Raise its concurrency.{look}", job_id)
    if limit := signs.shared_limit:
        text = f"The queue waits for its shared limit {limit}{longest}."
        return _Cause(text, f"See what uses it with `jobgate limits show {limit}`, or raise it.{look}", job_id)
    if (rate := settings.rate_limit) and (not reserved or _pace(signs, now) >= _NEARLY * rate.jobs / rate.per_seconds):
        text = f"The queue has a rate_limit of {some(rate.jobs, 'job')} in {duration(rate.per_seconds)}."
        return _Cause(text, "Raise its rate_limit.")
    if reserved:
        return _Cause(f"Its workers are busy or hung{longest}.", f"Add workers.{look}", job_id)
    return _Cause("Its workers are running none of its jobs.", "Check what they accept, and what else keeps them busy.")


def _pace(signs: Signs, now: int) -> float:
    """Jobs finished in a second."""
    return signs.finished * SECOND / max(SECOND, now - signs.active_since)


def _outlook(queue: QueueTopology, signs: Signs, now: int) -> str:
    waiting = queue.counts["ready"] + (queue.counts["blocked"] - signs.paused_jobs if signs.held_since else 0)
    jobs = some(waiting, "waiting job")
    if pace := _pace(signs, now):
        return f"At the present pace, {jobs} will take about {duration(waiting / pace)}."
    return f"It has {jobs}, and none has finished in the last 5 minutes."


def _dead_letters(caller: Caller, queue: QueueTopology) -> Symptom | None:
    name, dead, ready = queue.name, queue.dead_letters, queue.counts["ready"]
    if dead is None or queue.workers:
        return None
    count = dead.ready if dead.ready is not None and dead.ready < ready else ready + queue.counts["blocked"]
    first, *last = dict.fromkeys(source if caller.sees(source) else "another queue" for source in dead.sources)
    origin = f"The first is from {first}, and the last from {last[0]}." if last else f"The latest is from {first}."
    is_known = dead.ready is not None or queue.is_dead_end
    held = some(count, "dead letter") if is_known else f"dead letters among {some(count, 'job')}"
    message = f"{name} holds {held} and has no worker. {origin}"
    look = f"show {dead.job_id}" if dead.job_id else f"list --queue {name}"
    remedy = (
        f"See why with `jobgate jobs {look}`. Mend the cause, then send them back with "
        f"`jobgate jobs move --queue {name}`, or purge them."
    )
    return _symptom("dead_letters", name, message, remedy, dead.job_id, count=count)


def _refused(name: str, by_cause: Mapping[str, int]) -> Diagnostic:
    causes = sorted(by_cause, key=lambda cause: -by_cause[cause])
    parts = " and ".join(f"{some(by_cause[cause], 'job')} because of {REFUSALS[cause][0]}" for cause in causes)
    remedy = " ".join(REFUSALS[cause][1].format(queue=name) for cause in causes)
    message = f"In the last 5 minutes, {name} has refused {parts}."
    remedy += " Refused jobs have to be sent again."
    return Diagnostic("enqueues_refused", "warning", name, message, remedy, causes=causes)


def duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return some(round(seconds / length), unit)
    return some(max(1, round(seconds)), "second")
