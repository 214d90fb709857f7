"""What each of a client's methods sends and makes of the replies. Each yields its calls, so it is sync and async."""

import time
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from jobgate.client._errors import JobFailed, WaitTimeout
from jobgate.client._fidelity import adapter_of
from jobgate.client._jobs import declaration_of, fields_of, plain_json, to_json
from jobgate.transport.calls import Call, Transport, path_of
from jobgate.transport.errors import ApiError, JobgateError, OutcomeUnknown, Unreachable
from jobgate.transport.keys import key_as_text
from jobgate.transport.tracing import trace_headers
from jobgate.wire.access import TenantQuotas
from jobgate.wire.history import History, HistoryEntry
from jobgate.wire.jobs import Enqueued, Job, Signalled
from jobgate.wire.operations import JobCount
from jobgate.wire.workflows import Workflow
from jobgate.worker_runtime.durable import checked_name
from jobgate.worker_runtime.leased_job import LeasedJob

T = TypeVar("T")
Awaited = TypeVar("Awaited", Job, Workflow)
Operation = Generator[Call, Any, T]
_FINISHED = ("succeeded", "failed", "cancelled")


def run(operation: Operation[T], transport: Transport) -> T:
    try:
        call = next(operation)
        while True:
            try:
                reply = transport.send(call)
            except JobgateError as error:
                call = operation.throw(error)
            else:
                call = operation.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def keyed(call: Call, key: str) -> Operation[Any]:
    try:
        return (yield call)
    except OutcomeUnknown as error:
        error.idempotency_key = key
        raise


def _enqueue_call(fields: dict[str, Any]) -> Call:
    fields["idempotency_key"] = fields.get("idempotency_key") or uuid.uuid4().hex
    return Call("POST", "/v1/jobs", fields, headers=trace_headers())


def enqueue(fields: dict[str, Any]) -> Operation[Enqueued]:
    return Enqueued.model_validate((yield from keyed(_enqueue_call(fields), fields["idempotency_key"])))


def enqueue_many(jobs: Iterable[object], given_key: str | int | None) -> Operation[list[Enqueued]]:
    key, bodies = batch_key(given_key), [fields_of(job, None, {}) for job in jobs]
    return (yield from send_batch("/v1/jobs/batch", bodies, key)) if bodies else []


def batch_key(given_key: str | int | None) -> str:
    key = key_as_text(given_key) or uuid.uuid4().hex
    if not (key.isascii() and key.isprintable()):
        raise ValueError("A batch's idempotency_key may hold only printable ASCII.")
    return key


def send_batch(path: str, bodies: list[dict[str, Any]], key: str, part: str = "") -> Operation[list[Enqueued]]:
    """`part` tells apart the batches that are sent under one key."""
    quoted = '"' + (key + part).replace("\\", "\\\\").replace('"', '\\"') + '"'
    call = Call("POST", path, {"jobs": bodies}, headers=trace_headers() | {"Idempotency-Key": quoted})
    return [Enqueued.model_validate(receipt) for receipt in (yield from keyed(call, key))["jobs"]]


def offer(fields: dict[str, Any]) -> Operation[Enqueued | LeasedJob]:
    """Enqueues the job if a worker would take it. Gives it back only when it is certain that nothing was stored."""
    if waits := [name for name in ("delay_seconds", "run_at") if fields.get(name)]:
        raise TypeError(f"A job with {waits[0]} cannot run in place. Use enqueue.")
    fields["require_worker"] = True
    call = _enqueue_call(fields)
    call.patient = False
    try:
        return Enqueued.model_validate((yield from keyed(call, fields["idempotency_key"])))
    except Unreachable:
        pass
    except ApiError as error:
        if error.code not in ("no_active_worker", "shutting_down"):
            raise
        if call.maybe_done:  # the earlier copy may still be on its way to a commit
            unknown = OutcomeUnknown("No worker is active, but an earlier send of this job got no clear answer.")
            unknown.idempotency_key = fields["idempotency_key"]
            raise unknown from error
    local = {
        "id": f"local-{uuid.uuid4().hex}",
        "queue": fields.get("queue", "default"),
        "type": fields["type"],
        "version": fields["version"],
        "payload": fields["payload"].text,
        "metadata": fields["metadata"].text if "metadata" in fields else "{}",
        "attempt": 1,
        "max_attempts": 1,
        "group": fields.get("group"),
        "created_at": datetime.now(UTC).isoformat(),
    }
    return LeasedJob(local)


def _job_path(job: Enqueued | str, *rest: str) -> str:
    return path_of("jobs", job if isinstance(job, str) else job.id, *rest)


def get(job: Enqueued | str, wait: float = 0) -> Operation[Job]:
    return Job.model_validate((yield Call("GET", _job_path(job), query={"wait_seconds": f"{wait:.3f}"}, wait=wait)))


def wait(job: Enqueued | str, timeout: float | None) -> Operation[Job]:
    return until_finished("Job", partial(get, job), timeout)


def until_finished(noun: str, read: Callable[[float], Operation[Awaited]], timeout: float | None) -> Operation[Awaited]:
    """`read` takes the seconds for which the gateway may hold it."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        found = yield from read(max(0, min(20, deadline - time.monotonic())))
        if found.state in _FINISHED:
            return found
        if time.monotonic() >= deadline:
            raise WaitTimeout(f"{noun} {found.id} is still {found.state} after {timeout:g} s.")


def result(job: Enqueued | str, timeout: float | None) -> Operation[Any]:
    finished = yield from wait(job, timeout)
    if finished.state != "succeeded":
        raise JobFailed(finished)
    return finished.result


class HistoryReader:
    """Reads a job's history a page at a time, until it is `done`."""

    def __init__(self, job: Enqueued | str, follow: bool, timeout: float | None) -> None:
        self._id, self._follow, self._timeout = job if isinstance(job, str) else job.id, follow, timeout
        self._deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._place: dict[str, str] = {}
        self.done = False

    def page(self) -> Operation[list[HistoryEntry]]:
        left = self._deadline - time.monotonic()
        if self._follow and self._place and left <= 0:
            raise WaitTimeout(f"Job {self._id} has not finished after {self._timeout:g} s.")
        wait = max(0, min(20, left)) if self._follow else 0
        query = self._place | {"wait_seconds": f"{wait:.3f}"}
        page = History.model_validate((yield Call("GET", _job_path(self._id, "history"), query=query, wait=wait)))
        self._place, self.done = {"cursor": page.next_cursor}, page.finished or not (self._follow or page.entries)
        return page.entries


def cancel(job: Enqueued | str, force: bool) -> Operation[Job]:
    return Job.model_validate((yield Call("POST", _job_path(job, "cancel"), {"force": True} if force else None)))


def signal(job: Enqueued | str, name: str, value: object) -> Operation[Signalled]:
    body = {"value": plain_json(value, "value")}
    return Signalled.model_validate((yield Call("POST", _job_path(job, "signals", checked_name(name)), body)))


def count(conditions: Mapping[str, Any], metadata: Mapping[str, object] | None) -> Operation[JobCount]:
    query = {name: value.isoformat() if isinstance(value, datetime) else value for name, value in conditions.items()}
    query |= {f"metadata.{key}": value for key, value in (metadata or {}).items()}
    if empty := [name for name, value in query.items() if value in (None, [], ())]:
        raise ValueError(f"{empty[0]} is empty, which would match every job; give a value or leave it out.")
    return JobCount.model_validate((yield Call("GET", "/v1/jobs/count", query=query)))


def register(classes: Iterable[type]) -> Operation[None]:
    for cls in classes:
        declared = declaration_of(cls)
        # PATCH, so that a deploy does not reopen a version that an operator is draining.
        schema = to_json(adapter_of(cls).json_schema())
        yield Call("PATCH", path_of("types", declared.type, "versions", declared.version), {"schema": schema})
        if declared.queue:
            yield Call("PATCH", path_of("types", declared.type), {"queue": declared.queue})


def request(method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None) -> Operation[Any]:
    if not path.startswith("/"):
        raise ValueError("The path must start with a slash, as in /v1/topology.")
    method, wait = method.upper(), float((query or {}).get("wait_seconds", 0))
    return (yield Call(method, path, body, query, wait=wait, repeatable=method != "POST"))


def tenant(method: str, name: str, change: object = None) -> Operation[TenantQuotas]:
    return TenantQuotas.model_validate((yield Call(method, path_of("tenants", name), change)))


def schedule(name: str, cron: str, job: object, timezone: str, missed: str, paused: bool | None) -> Operation[Any]:
    path = path_of("schedules", name)
    body = {"cron": cron, "job": fields_of(job, None, {}), "timezone": timezone, "missed": missed}
    return (yield Call("PUT", path, body if paused is None else body | {"paused": paused}))


def change_schedule(name: str, job: object, **settings: object) -> Operation[Any]:
    given = settings | {"job": None if job is None else fields_of(job, None, {})}
    body = {field: value for field, value in given.items() if value is not None}
    return (yield Call("PATCH", path_of("schedules", name), body))
