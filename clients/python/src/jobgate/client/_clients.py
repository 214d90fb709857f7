"""The sync and the async client: two thin shells around the same operations."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar, Unpack

from jobgate.client import _groups as groups
from jobgate.client import _operations as operations
from jobgate.client import _workflows as workflows
from jobgate.client._jobs import JobOptions, fields_of
from jobgate.client._settings import GroupSettings, QueueSettings, Quotas, TypeSettings
from jobgate.client._worker import Worker
from jobgate.client._workflows import NewWorkflow
from jobgate.transport.calls import AsyncTransport, Gateways, Transport, Urls, path_of
from jobgate.transport.errors import JobgateError
from jobgate.wire.access import TenantQuotas
from jobgate.wire.groups import Group
from jobgate.wire.history import HistoryEntry
from jobgate.wire.jobs import Enqueued, Job, Signalled
from jobgate.wire.operations import JobCount
from jobgate.wire.schedules import Missed
from jobgate.wire.workflows import Workflow, WorkflowResult
from jobgate.worker_runtime.leased_job import LeasedJob

T = TypeVar("T")


@dataclass(frozen=True)
class RanInPlace:
    """`enqueue_or_run` ran the handler itself, and this is what it returned."""

    result: Any


async def _awaited(result: Awaitable[T]) -> T:
    return await result


class Client:
    """Safe to share between threads. Defaults come from JOBGATE_URL, JOBGATE_KEY and JOBGATE_TENANT."""

    def __init__(
        self,
        url: Urls = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        timeout: float = 10,
        retry_seconds: float = 30,
    ) -> None:
        self._transport = Transport(Gateways(url, key, tenant, timeout, retry_seconds))

    def _run(self, operation: operations.Operation[T]) -> T:
        return operations.run(operation, self._transport)

    def enqueue(self, job: object, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        """Sends an instance of a job class, or a type name and a payload. Retries never make a second job."""
        return self._run(operations.enqueue(fields_of(job, payload, options)))

    def enqueue_many(self, jobs: Iterable[object], *, idempotency_key: str | int | None = None) -> list[Enqueued]:
        """Sends up to 1,000 instances of job classes or of `NewJob`, all or none."""
        return self._run(operations.enqueue_many(jobs, idempotency_key))

    def enqueue_or_run(
        self, job: object, payload: object = None, *, worker: Worker, **options: Unpack[JobOptions]
    ) -> Enqueued | RanInPlace:
        """Runs the worker's handler here, once, if no worker is active or no connection could be made.

        Unique keys, groups, limits, hooks and middleware do not apply, and a handler that asks for a resource is
        refused. If the enqueue may have reached the gateway, the handler is never run here. The call then returns as
        `enqueue` does, or raises `OutcomeUnknown`.
        """
        fields = fields_of(job, payload, options)
        handler = worker._handlers.in_place(fields["type"], fields["version"])
        if not isinstance(offered := self._run(operations.offer(fields)), LeasedJob):
            return offered
        result = handler.call(offered)
        return RanInPlace(asyncio.run(_awaited(result)) if inspect.isawaitable(result) else result)

    def get(self, job: Enqueued | str) -> Job:
        return self._run(operations.get(job))

    def wait(self, job: Enqueued | str, timeout: float | None = None) -> Job:
        """Returns the job once it is finished, or raises `WaitTimeout`."""
        return self._run(operations.wait(job, timeout))

    def result(self, job: Enqueued | str, timeout: float | None = None) -> Any:
        """Returns what the handler returned, as plain data, or raises `JobFailed` or `WaitTimeout`."""
        return self._run(operations.result(job, timeout))

    def history(
        self, job: Enqueued | str, *, follow: bool = False, timeout: float | None = None
    ) -> Iterator[HistoryEntry]:
        """Yields the job's entries, oldest first. With `follow`, it goes on until the job ends, or `WaitTimeout`."""
        reader = operations.HistoryReader(job, follow, timeout)
        while not reader.done:
            yield from self._run(reader.page())

    def cancel(self, job: Enqueued | str, *, force: bool = False) -> Job:
        """A running job is asked to stop, or with `force` is cancelled at once."""
        return self._run(operations.cancel(job, force))

    def signal(self, job: Enqueued | str, name: str, value: object = None) -> Signalled:
        """Ends the job's `wait_for(name)`, now or when it gets there. The first value for a name stands."""
        return self._run(operations.signal(job, name, value))

    def submit(self, workflow: NewWorkflow) -> Workflow:
        """Stores a workflow, whole or not at all. Retries never make a second one."""
        return self._run(workflows.submit(workflow))

    def add_to_step(
        self, workflow: Workflow | str, step: str, jobs: object, *, idempotency_key: str | int | None = None
    ) -> list[Enqueued]:
        """Adds any number of jobs to an open step, in pages of 1,000. Each page is stored whole or not at all."""
        return self._run(workflows.add_to_step(workflow, step, jobs, idempotency_key))

    def close_step(self, workflow: Workflow | str, step: str) -> Workflow:
        return self._run(workflows.act(workflow, "steps", step, "close"))

    def get_workflow(self, workflow: Workflow | str) -> Workflow:
        return self._run(workflows.get(workflow))

    def wait_for_workflow(self, workflow: Workflow | str, timeout: float | None = None) -> Workflow:
        """Returns the workflow once it has succeeded, failed or been cancelled, or raises `WaitTimeout`."""
        return self._run(workflows.wait(workflow, timeout))

    def workflow_results(self, workflow: Workflow | str, step: str | None = None) -> list[WorkflowResult]:
        """The state and the result of each job. Those of a step are in the order in which they were added."""
        return self._run(workflows.results(workflow, step))

    def cancel_workflow(self, workflow: Workflow | str) -> Workflow:
        return self._run(workflows.act(workflow, "cancel"))

    def count(self, *, metadata: Mapping[str, object] | None = None, **conditions: object) -> JobCount:
        """Counts the jobs that match a filter, such as `queue="mail", state=["ready", "delayed"]`."""
        return self._run(operations.count(conditions, metadata))

    def register(self, *classes: type) -> None:
        """Registers each job class's schema, and its queue if it declares one."""
        return self._run(operations.register(classes))

    def configure_queue(self, queue: str, **settings: Unpack[QueueSettings]) -> Any:
        """Changes only the settings given, and returns the queue."""
        return self._run(operations.request("PATCH", path_of("queues", queue), settings))

    def put_limit(
        self, name: str, *, concurrency: int | None = None, rate_limit: dict[str, float] | None = None
    ) -> Any:
        """Makes or replaces a limit that queues share, as in `rate_limit={"units": 90000, "per_seconds": 60}`."""
        return self._run(
            operations.request("PUT", path_of("limits", name), {"concurrency": concurrency, "rate_limit": rate_limit})
        )

    def get_group(self, queue: str, group: str | int) -> Group:
        """A group's settings and counts, and what holds it back."""
        return self._run(groups.call("GET", queue, group))

    def set_group(self, queue: str, group: str | int, **settings: Unpack[GroupSettings]) -> Group:
        """Replaces a group's own limits. With none, it goes back to the queue's."""
        return self._run(groups.call("PUT", queue, group, body=settings))

    def pause_group(self, queue: str, group: str | int) -> Group:
        return self._run(groups.call("POST", queue, group, "pause"))

    def resume_group(self, queue: str, group: str | int) -> Group:
        return self._run(groups.call("POST", queue, group, "resume"))

    def configure_type(self, type: str, **settings: Unpack[TypeSettings]) -> Any:
        """Changes only the settings given, and returns the type."""
        return self._run(operations.request("PATCH", path_of("types", type), settings))

    def get_tenant(self, tenant: str) -> TenantQuotas:
        """A tenant's quotas, and what it has used of them. It needs the root key."""
        return self._run(operations.tenant("GET", tenant))

    def configure_tenant(self, tenant: str, **quotas: Unpack[Quotas]) -> TenantQuotas:
        """Changes only the quotas given. It needs the root key."""
        return self._run(operations.tenant("PATCH", tenant, quotas))

    def schedule(
        self,
        name: str,
        cron: str,
        job: object,
        *,
        timezone: str = "UTC",
        missed: Missed = "latest",
        paused: bool | None = None,
    ) -> Any:
        """Makes or replaces a schedule, and returns it. Without `paused`, one that is paused stays so."""
        return self._run(operations.schedule(name, cron, job, timezone, missed, paused))

    def change_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        job: object = None,
        timezone: str | None = None,
        missed: Missed | None = None,
        paused: bool | None = None,
    ) -> Any:
        """Changes only what is given, and returns the schedule."""
        return self._run(
            operations.change_schedule(name, job, cron=cron, timezone=timezone, missed=missed, paused=paused)
        )

    def unschedule(self, name: str) -> None:
        self._run(operations.request("DELETE", path_of("schedules", name)))

    def request(self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None) -> Any:
        """Calls any other route and returns its JSON. A POST that may have arrived is not sent again."""
        return self._run(operations.request(method, path, body, query))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio, with the same methods."""

    def __init__(
        self,
        url: Urls = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        timeout: float = 10,
        retry_seconds: float = 30,
    ) -> None:
        self._transport = AsyncTransport(Gateways(url, key, tenant, timeout, retry_seconds))

    async def _run(self, operation: operations.Operation[T]) -> T:
        try:
            call = next(operation)
            while True:
                try:
                    reply = await self._transport.send(call)
                except JobgateError as error:
                    call = operation.throw(error)
                else:
                    call = operation.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def enqueue(self, job: object, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        return await self._run(operations.enqueue(fields_of(job, payload, options)))

    async def enqueue_many(self, jobs: Iterable[object], *, idempotency_key: str | int | None = None) -> list[Enqueued]:
        return await self._run(operations.enqueue_many(jobs, idempotency_key))

    async def enqueue_or_run(
        self, job: object, payload: object = None, *, worker: Worker, **options: Unpack[JobOptions]
    ) -> Enqueued | RanInPlace:
        fields = fields_of(job, payload, options)
        handler = worker._handlers.in_place(fields["type"], fields["version"])
        if not isinstance(offered := await self._run(operations.offer(fields)), LeasedJob):
            return offered
        result = handler.call(offered) if handler.is_async else await asyncio.to_thread(handler.call, offered)
        return RanInPlace(await result if inspect.isawaitable(result) else result)

    async def get(self, job: Enqueued | str) -> Job:
        return await self._run(operations.get(job))

    async def wait(self, job: Enqueued | str, timeout: float | None = None) -> Job:
        return await self._run(operations.wait(job, timeout))

    async def result(self, job: Enqueued | str, timeout: float | None = None) -> Any:
        return await self._run(operations.result(job, timeout))

    async def history(
        self, job: Enqueued | str, *, follow: bool = False, timeout: float | None = None
    ) -> AsyncIterator[HistoryEntry]:
        reader = operations.HistoryReader(job, follow, timeout)
        while not reader.done:
            for entry in await self._run(reader.page()):
                yield entry

    async def cancel(self, job: Enqueued | str, *, force: bool = False) -> Job:
        return await self._run(operations.cancel(job, force))

    async def signal(self, job: Enqueued | str, name: str, value: object = None) -> Signalled:
        return await self._run(operations.signal(job, name, value))

    async def submit(self, workflow: NewWorkflow) -> Workflow:
        return await self._run(workflows.submit(workflow))

    async def add_to_step(
        self, workflow: Workflow | str, step: str, jobs: object, *, idempotency_key: str | int | None = None
    ) -> list[Enqueued]:
        return await self._run(workflows.add_to_step(workflow, step, jobs, idempotency_key))

    async def close_step(self, workflow: Workflow | str, step: str) -> Workflow:
        return await self._run(workflows.act(workflow, "steps", step, "close"))

    async def get_workflow(self, workflow: Workflow | str) -> Workflow:
        return await self._run(workflows.get(workflow))

    async def wait_for_workflow(self, workflow: Workflow | str, timeout: float | None = None) -> Workflow:
        return await self._run(workflows.wait(workflow, timeout))

    async def workflow_results(self, workflow: Workflow | str, step: str | None = None) -> list[WorkflowResult]:
        return await self._run(workflows.results(workflow, step))

    async def cancel_workflow(self, workflow: Workflow | str) -> Workflow:
        return await self._run(workflows.act(workflow, "cancel"))

    async def count(self, *, metadata: Mapping[str, object] | None = None, **conditions: object) -> JobCount:
        return await self._run(operations.count(conditions, metadata))

    async def register(self, *classes: type) -> None:
        return await self._run(operations.register(classes))

    async def configure_queue(self, queue: str, **settings: Unpack[QueueSettings]) -> Any:
        return await self._run(operations.request("PATCH", path_of("queues", queue), settings))

    async def put_limit(
        self, name: str, *, concurrency: int | None = None, rate_limit: dict[str, float] | None = None
    ) -> Any:
        return await self._run(
            operations.request("PUT", path_of("limits", name), {"concurrency": concurrency, "rate_limit": rate_limit})
        )

    async def get_group(self, queue: str, group: str | int) -> Group:
        return await self._run(groups.call("GET", queue, group))

    async def set_group(self, queue: str, group: str | int, **settings: Unpack[GroupSettings]) -> Group:
        return await self._run(groups.call("PUT", queue, group, body=settings))

    async def pause_group(self, queue: str, group: str | int) -> Group:
        return await self._run(groups.call("POST", queue, group, "pause"))

    async def resume_group(self, queue: str, group: str | int) -> Group:
        return await self._run(groups.call("POST", queue, group, "resume"))

    async def configure_type(self, type: str, **settings: Unpack[TypeSettings]) -> Any:
        return await self._run(operations.request("PATCH", path_of("types", type), settings))

    async def get_tenant(self, tenant: str) -> TenantQuotas:
        return await self._run(operations.tenant("GET", tenant))

    async def configure_tenant(self, tenant: str, **quotas: Unpack[Quotas]) -> TenantQuotas:
        return await self._run(operations.tenant("PATCH", tenant, quotas))

    async def schedule(
        self,
        name: str,
        cron: str,
        job: object,
        *,
        timezone: str = "UTC",
        missed: Missed = "latest",
        paused: bool | None = None,
    ) -> Any:
        return await self._run(operations.schedule(name, cron, job, timezone, missed, paused))

    async def change_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        job: object = None,
        timezone: str | None = None,
        missed: Missed | None = None,
        paused: bool | None = None,
    ) -> Any:
        return await self._run(
            operations.change_schedule(name, job, cron=cron, timezone=timezone, missed=missed, paused=paused)
        )

    async def unschedule(self, name: str) -> None:
        await self._run(operations.request("DELETE", path_of("schedules", name)))

    async def request(self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None) -> Any:
        return await self._run(operations.request(method, path, body, query))

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
