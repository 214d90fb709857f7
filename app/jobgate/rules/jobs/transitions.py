"""The changes of a job's state, one function each. docs/guarantees.md draws them.

Each function but `create` changes the job in place, or raises a Problem before it has changed anything. Where more
than the counts has to follow, it leaves a report on the job. The two busy changes, the hand-out and the ack, are
statements on sets of jobs, in store/jobs/statements.py.
"""

from typing import Literal, NamedTuple

import msgspec

from jobgate.rules.catalog import Queue
from jobgate.rules.documents import cut_text, one_line
from jobgate.rules.errors import Problem
from jobgate.rules.jobs import history
from jobgate.rules.jobs.admission import Destination
from jobgate.rules.jobs.attempts import attempts_allowed, backoff_seconds, lease_end
from jobgate.rules.jobs.causes import first_line
from jobgate.rules.jobs.job import FINISHED, UNFINISHED, Job, JobStatus, StoredKind, unique_lock
from jobgate.rules.times import NEVER, as_seconds, from_datetime, micros, rfc3339
from jobgate.wire.fields import KIB
from jobgate.wire.jobs import NewJob

GIVEN_UP_AT_FINISH = ("due_at", "unique_lock", "group_position")
ERASED_PAYLOAD = "null"  # what a sensitive job keeps once it has succeeded
# The SQS adapter keeps a message's attributes as metadata that starts so. They are as private as the payload.
SQS_ENVELOPE = '{"sqs":{'


class Error(NamedTuple):
    code: str
    message: str
    trace: str | None = None


LAPSED = Error("lease_expired", "The lease ran out before the worker settled or extended it.")
EXPIRED = Error("expired", "The job was still waiting at its expires_at.")


def create(
    job_id: str, tenant: str, sent: NewJob, destination: Destination, traceparent: str | None, run_at: int, now: int
) -> Job:
    """A new job, ready or delayed. Its group may yet block it."""
    payload = sent.payload or "null"
    job = Job(
        id=job_id,
        tenant=tenant,
        queue=destination.queue,
        type=destination.type,
        version=sent.version,
        state="ready",
        neg_priority=-sent.priority,
        run_at=now,
        revision=0,
        expires_at=from_datetime(sent.expires_at) if sent.expires_at else None,
        due_at=None,
        group_key=sent.group,
        group_position=None,
        workflow_id=None,
        step=None,
        created_at=now,
        payload_size=len(payload.encode()),
        max_attempts=sent.max_attempts,
        traceparent=traceparent,
        cost=sent.cost if sent.cost > 1 else None,
        sensitive=destination.sensitive,
        payload=payload,
        metadata=sent.metadata,
    )
    if sent.unique_key:
        job.unique_key, job.unique_lock = sent.unique_key, unique_lock(tenant, job.queue, sent.unique_key)
        job.unique_while = "waiting" if sent.on_duplicate == "replace" else sent.unique_while
        job.unique_for = micros(sent.unique_for_seconds) if sent.unique_for_seconds else None
        job.on_duplicate = "replace" if sent.on_duplicate == "replace" else None
    job.timeout = micros(sent.timeout_seconds) if sent.timeout_seconds else None
    job.max_delay = micros(sent.max_delay_seconds) if sent.max_delay_seconds else None
    wait_until(job, run_at, now)
    return job


def may_be_replaced(job: Job) -> bool:
    """Whether the job holds its unique key and has not been handed out. What it has saved belongs to its payload."""
    return job.unique_lock is not None and job.attempt == 0 and job.lease_token is None and not job.saved_size


def replace(job: Job, repeat: Job, now: int) -> None:
    """Debounce: the job takes on the content and the times of a repeat, which is not stored itself."""
    job.type, job.version, job.sensitive, job.cost = repeat.type, repeat.version, repeat.sensitive, repeat.cost
    job.payload, job.payload_size, job.metadata = repeat.payload, repeat.payload_size, repeat.metadata or "{}"
    job.neg_priority, job.expires_at, job.unique_while = repeat.neg_priority, repeat.expires_at, repeat.unique_while
    job.max_delay, job.on_duplicate = repeat.max_delay or job.max_delay, repeat.on_duplicate
    run_at = min(repeat.run_at, job.created_at + job.max_delay if job.max_delay else NEVER)
    if run_at <= now:  # it keeps its place in the queue, or steady repeats would hold it at the back
        run_at = min(run_at, job.run_at)
    wait_until(job, run_at, now)
    job.run_at = run_at
    job.report("replaced")


def give_up_unique_key(job: Job) -> None:
    job.unique_lock = None


def wait_until(job: JobStatus, run_at: int, now: int) -> None:
    job.due_at = job.expires_at
    if run_at > now:
        job.state, job.run_at = "delayed", run_at
        job.due_at = min(run_at, job.expires_at or run_at)
    else:
        job.state, job.run_at = "ready", now


def finish(
    job: Job, state: Literal["failed", "cancelled"], now: int, why: Error | None = None, by: str | None = None
) -> None:
    """Ends a job that has not succeeded. It gives up its unique key and its place in its group.

    `why` is for an end that no attempt led to, and `by` is the name of an operator's key.
    """
    if why:
        record_error(job, state, why, now)
    elif by or job.log_lines is not None or job.state == "reserved":  # or else the row says all
        history.record(job, state, now, key_name=by)
    job.state, job.finished_at = state, now
    for name in GIVEN_UP_AT_FINISH:
        setattr(job, name, None)
    job.report(state)


def is_repeated_ack(job: Job, token: str) -> bool:
    """An ack may come after a lapse, but not once a workflow may have acted on the job's failure."""
    return _is_repeat(job, token, "ack", after_lapse=job.workflow_id is None or job.state not in FINISHED)


def fail(job: Job, token: str, error: Error, permanent: bool, delay: float | None, queue: Queue, now: int) -> int:
    """Returns when the delay is over, even if the job has no attempt left. A repeat starts no delay."""
    if _is_repeat(job, token, "fail"):
        return now
    job.lease_ended_by = "fail"
    wait = backoff_seconds(queue.retry, job.attempt) if delay is None else delay
    _end_failed_attempt(job, error, None if permanent else now + micros(wait), queue, now)
    return now + micros(wait)


def release(job: Job, token: str, delay: float, now: int, until_signal: str | None = None) -> int:
    """Returns when the delay is over, as `fail` does."""
    if _is_repeat(job, token, "release"):
        return now
    history.record(job, "released", now, run_at=rfc3339(now + micros(delay)), waiting_for=until_signal)
    job.lease_ended_by, job.waiting_for = "release", until_signal
    job.attempt -= 1
    if job.cancel_requested:
        finish(job, "cancelled", now)
    else:
        wait_until(job, now + micros(delay), now)
    return now + micros(delay)


def may_revive(job: Job, token: str) -> bool:
    """Whether an extension with this token could take the job back after a lapse."""
    return job.state == "ready" and job.lease_ended_by == "lapse" and job.lease_token == token and job.attempt > 0


def extend(job: Job, token: str, seconds: float | None, progress: str | None, has_room: bool, now: int) -> None:
    """`has_room` says whether the queue's limits allow one more reserved job."""
    revives = may_revive(job, token) and has_room and now < (job.times_out_at or NEVER)
    if job.lease_token != token or not (job.state == "reserved" or revives):
        raise _lease_lost(job)
    job.state, job.lease_ended_by = "reserved", None
    job.lease_length = micros(seconds) if seconds else job.lease_length
    job.due_at = lease_end(now + (job.lease_length or 0), job.times_out_at)
    job.progress = progress or job.progress


def lapse(job: Job, queue: Queue, now: int) -> None:
    job.lease_ended_by = "lapse"
    _end_failed_attempt(job, LAPSED, now, queue, now)
    if job.state == "cancelled":
        _forget_lapsed_lease(job)


def lapse_early(job: Job, token: str, queue: Queue, now: int) -> None:
    """The worker lets its lease run out now. Unlike a release, that uses the attempt."""
    if not _is_repeat(job, token, "lapse"):
        lapse(job, queue, now)


def time_out(job: Job, queue: Queue, now: int) -> None:
    """Unlike a lapse, this leaves the token good for nothing, and the job waits out its backoff."""
    limit = as_seconds((job.times_out_at or 0) - (job.leased_at or 0))
    error = Error("timed_out", f"The attempt was still running at its time limit of {limit:g} s.")
    job.lease_ended_by = "timeout"
    _end_failed_attempt(job, error, now + micros(backoff_seconds(queue.retry, job.attempt)), queue, now)


def fall_due(job: Job, queue: Queue, now: int) -> None:
    """Applies what the clock has done to the job, if anything: a time-out, a lapse, expiry or the end of a delay."""
    if job.due_at is None or job.due_at > now:
        return
    if job.state == "reserved" and job.due_at == job.times_out_at:
        time_out(job, queue, now)
    elif job.state == "reserved":
        lapse(job, queue, now)
    elif job.expires_at is not None and job.expires_at <= now:
        finish(job, "failed", now, EXPIRED)
        job.report("expired")
    elif job.state == "blocked":  # its group may have room by now, and saving the job has the group planned again
        block(job)
    else:
        job.state, job.due_at, job.waiting_for = "ready", job.expires_at, None


def block(job: JobStatus, until: int = NEVER) -> None:
    """`until` is when its group has to be looked at again."""
    job.state = "blocked"
    job.due_at = job.expires_at if until == NEVER else min(until, job.expires_at or NEVER)


def admit(job: JobStatus, now: int) -> None:
    wait_until(job, job.run_at, now)


def cancel(job: Job, now: int, force: bool = False, by: str | None = None) -> None:
    if job.state == "reserved":
        job.cancel_requested = True
        if force:
            job.lease_ended_by = "cancel"
            finish(job, "cancelled", now, by=by)
    elif job.state in UNFINISHED:
        _forget_lapsed_lease(job)
        finish(job, "cancelled", now, by=by)
    elif job.state != "cancelled":
        raise Problem("wrong_state", f"The job has already {job.state}; only an unfinished job can be cancelled.")


def expiry_in(job: Job, queue: str) -> int | None:
    """A dead letter does not expire where it is, but gets its first expires_at back when it leaves."""
    return job.expires_at or (job.first_expires_at if queue != job.queue else None)


def check_unexpired(job: Job, queue: str, now: int) -> None:
    if (expires_at := expiry_in(job, queue)) is not None and expires_at <= now:
        raise Problem("wrong_state", f"The job expired at {rfc3339(expires_at)}; send ignore_expiry to run it.")


def check_retry(job: Job, queue: str, ignore_expiry: bool, now: int) -> None:
    if job.state not in ("failed", "cancelled", "delayed"):
        raise Problem("wrong_state", f"The job is {job.state}; only a failed, cancelled or delayed job can be retried.")
    if not ignore_expiry:
        check_unexpired(job, queue, now)


def lock_on_retry(job: Job, queue: str) -> str | None:
    """The unique lock that the job needs in order to wait in `queue`."""
    if job.unique_key is None or (job.state not in FINISHED and job.unique_lock is None):
        return None
    return unique_lock(job.tenant, queue, job.unique_key)


def retry(job: Job, queue: str, priority: int | None, ignore_expiry: bool, run_at: int, now: int) -> None:
    """An operator's retry. `check_retry` must have passed, and `lock_on_retry` must be free."""
    job.unique_lock = lock_on_retry(job, queue)
    if job.state in FINISHED:
        job.attempt, job.cancel_requested, job.finished_at = 0, False, None
    if queue != job.queue:
        _change_queue(job, queue)
    if priority is not None:
        job.neg_priority = -priority
    if ignore_expiry:
        job.expires_at = None
    job.lease_token = job.lease_ended_by = job.waiting_for = None
    wait_until(job, run_at, now)
    if job.step_delay is not None:
        block(job)


def move(job: Job, queue: str, lock: str | None, ignore_expiry: bool, now: int) -> None:
    """Moves a waiting job, which keeps its `run_at` and so its turn. `lock` is its unique lock there, and is free."""
    _forget_lapsed_lease(job)
    if job.dead_letter_source:
        _start_attempts_again(job)
    _change_queue(job, queue)
    job.unique_lock, run_at = lock, job.run_at
    if ignore_expiry and (job.expires_at or NEVER) <= now:
        job.expires_at = None
    wait_until(job, run_at, now)
    job.run_at = run_at
    if job.step_delay is not None:
        block(job)


def renew(job: Job, expires_at: int | None, now: int) -> None:
    """Before a move, makes a job as good as one that has just been sent."""
    _start_attempts_again(job)
    job.run_at, job.expires_at, job.first_expires_at, job.waiting_for = now, expires_at, None, None


def _start_attempts_again(job: Job) -> None:
    job.attempt = 0
    job.leased_at = job.first_leased_at = job.lease_token = job.lease_ended_by = None


def _change_queue(job: Job, queue: str) -> None:
    job.expires_at, job.queue = expiry_in(job, queue), queue
    job.group_position = job.dead_letter_source = job.first_expires_at = None


def migrate(job: Job, type_name: str, version: int, payload: str | None) -> None:
    _forget_lapsed_lease(job)
    job.type, job.version = type_name, version
    change_payload(job, payload)


def change_payload(job: Job, payload: str | None) -> None:
    if payload is not None:
        job.payload, job.payload_size = payload, len(payload.encode())


def make_sensitive(job: Job) -> None:
    if job.last_entry and not job.sensitive:
        job.report("concealed")
    job.sensitive, job.error_line = True, None
    if job.state == "succeeded":
        job.payload, job.payload_size = ERASED_PAYLOAD, len(ERASED_PAYLOAD)
        job.metadata = without_envelope(job.metadata)


def without_envelope(metadata: str | None) -> str | None:
    """What a sensitive job shows of its metadata, and keeps once it has succeeded."""
    return "{}" if metadata and metadata.startswith(SQS_ENVELOPE) else metadata


def _is_repeat(job: Job, token: str, verb: str, after_lapse: bool = False) -> bool:
    if job.lease_token == token:
        if job.state == "reserved" or (after_lapse and job.lease_ended_by == "lapse"):
            return False
        if job.lease_ended_by == verb:
            return True
    raise _lease_lost(job)


def _lease_lost(job: Job) -> Problem:
    return Problem(
        "lease_lost", f"This token no longer holds the job, which is now {job.state}. Stop work on it; nothing changed."
    )


def _forget_lapsed_lease(job: Job) -> None:
    if job.lease_ended_by == "lapse":
        job.lease_token = job.lease_ended_by = None


def _end_failed_attempt(job: Job, error: Error, next_try: int | None, queue: Queue, now: int) -> None:
    ran_for = now - (job.leased_at or now) if job.lease_ended_by == "fail" else None
    record_error(job, "error", error, now)
    job.report("attempt_failed", ran_for)
    if job.cancel_requested:
        finish(job, "cancelled", now)
    elif next_try is None or 0 < attempts_allowed(job.max_attempts, queue) <= job.attempt:
        _fail_for_good(job, queue, now)
    else:
        if queue.retry.priority is not None:
            job.neg_priority = -queue.retry.priority
        wait_until(job, next_try, now)
        job.report("retry_scheduled")


def _fail_for_good(job: Job, queue: Queue, now: int) -> None:
    if queue.dead_letter_queue is None or job.workflow_id:  # a member has to fail, for its step to end
        finish(job, "failed", now)
        return
    job.report("dead_lettered")
    history.record(job, "moved", now, from_queue=job.queue, to_queue=queue.dead_letter_queue)
    job.first_expires_at = expiry_in(job, queue.dead_letter_queue)
    job.dead_letter_source, job.queue, job.attempt = job.queue, queue.dead_letter_queue, 0
    job.expires_at = job.unique_lock = job.group_position = None
    wait_until(job, now, now)


def record_error(job: Job, kind: StoredKind, error: Error, now: int) -> None:
    job.error_code = cut_text(one_line(error.code[:128]), 128)
    job.error_line = None if job.sensitive else first_line(error.code, error.message)
    text = {"message": cut_text(error.message, 4 * KIB), "trace": error.trace and cut_text(error.trace, 32 * KIB)}
    content = None if job.sensitive else msgspec.json.encode(text).decode()
    history.record_error(job, kind, now, job.error_code, content)
