"""What a handler may know of its job."""

import asyncio
from datetime import datetime
from functools import cached_property
from typing import Any, Unpack

from jobgate.client import _operations as operations
from jobgate.client import _workflows as workflows
from jobgate.client._durable import DurableCalls
from jobgate.client._jobs import JobOptions, bodies_of, fields_of, to_json
from jobgate.transport.errors import JobgateError
from jobgate.transport.raw_json import loads
from jobgate.wire.fields import MAX_JOBS
from jobgate.wire.workflows import WorkflowResult
from jobgate.worker_runtime.errors import Cancelled
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import sendable


class Context(DurableCalls):
    """A handler's optional second parameter."""

    def __init__(self, held: LeasedJob) -> None:
        self._held = held
        fields = held.fields
        self.id: str = fields["id"]
        self.queue: str = fields["queue"]
        self.type: str = fields["type"]
        self.version: int = fields["version"]
        self.attempt: int = fields["attempt"]
        self.max_attempts: int = fields["max_attempts"]
        self.group: str | None = fields["group"]
        self.timeout_seconds: float | None = (limit := fields.get("timeout_seconds")) and float(limit)
        member = fields.get("workflow")
        self.workflow_id: str | None = member and member["id"]
        self.step: str | None = member and member["step"]

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(loads(self._held.fields["metadata"]))

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self._held.fields["created_at"])

    @property
    def cancelled(self) -> bool:
        """True once the job is cancelled, out of time or lost to another worker, or the worker's grace is over."""
        return self._held.cancelled

    def raise_if_cancelled(self) -> None:
        if self._held.cancelled:
            raise Cancelled("The job was cancelled.")

    def progress(self, value: object) -> None:
        """Reports any JSON value, up to 16 KiB. It never blocks; the latest value is sent in the background."""
        raw = to_json(_readable(value))
        if (size := len(raw.text.encode())) > 16 * 1024:
            raise ValueError(f"Progress may be at most 16384 bytes of JSON; got {size}.")
        self._held.progress = raw

    def log(self, message: object, level: str | int = "info") -> None:
        """Adds a line to the job's history, at "debug", "info", "warning" or "error". It never blocks or raises."""
        self._held.log(message, level)

    def enqueue(self, job: object, payload: object = None, **options: Unpack[JobOptions]) -> None:
        """Takes what `Client.enqueue` takes. The job is stored with this one's ack, so only if the handler returns."""
        if "lease_token" not in self._held.fields:
            raise JobgateError("This job is running in place, so it has no ack to carry another. Use a client.")
        self._carry(None, [fields_of(job, payload, options)])

    def add(self, step: str, jobs: object) -> None:
        """Adds one job or several to this job's step, or to one that comes after it. They are stored with the ack."""
        self._workflow()
        self._carry(step, list(bodies_of(jobs)))

    def _carry(self, step: str | None, bodies: list[dict[str, Any]]) -> None:
        self._refuse_in_once("put jobs on the ack", "a later run would skip it")
        carried = self._held.follow_ups or {}
        if len(bodies) + sum(map(len, carried.values())) > MAX_JOBS:
            raise ValueError(f"An ack carries at most {MAX_JOBS} jobs. Let one of them add the rest.")
        carried.setdefault(step, []).extend(bodies)
        self._held.follow_ups = carried

    def results(self, step: str) -> list[WorkflowResult]:
        """Asks the gateway for the state and the result of each job of a step, in the order they were added in."""
        operation = workflows.results(self._workflow(), step)
        assert self._held.transport
        return operations.run(operation, self._held.transport)

    def result(self, step: str) -> Any:
        """The result of a step that has one job, which has succeeded."""
        found = self.results(step)
        if len(found) != 1:
            raise JobgateError(f"The step {step} has {len(found)} jobs, and not one. Use results().")
        if found[0].state != "succeeded":
            raise JobgateError(f"The job of the step {step} is {found[0].state}, so it has no result.")
        return found[0].result

    async def results_async(self, step: str) -> list[WorkflowResult]:
        return await asyncio.to_thread(self.results, step)

    async def result_async(self, step: str) -> Any:
        return await asyncio.to_thread(self.result, step)

    def _workflow(self) -> str:
        if self.workflow_id is None:
            raise JobgateError("This job is in no workflow, so it has no steps. To start another job, use enqueue().")
        return self.workflow_id


def _readable(value: object) -> object:
    """Progress is only shown, so half of a surrogate pair is replaced, and does not fail the job."""
    match value:
        case str():
            return value if value.isascii() else sendable(value)
        case dict():
            return {_readable(key): _readable(item) for key, item in value.items()}
        case list() | tuple():
            return tuple(map(_readable, value))
    return value
