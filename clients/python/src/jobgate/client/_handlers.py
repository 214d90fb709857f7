"""From a function's signature to the jobs that it takes and the arguments that it gets."""

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from jobgate.client._batches import await_with_batch, call_with_batch, call_with_one, payload_annotation
from jobgate.client._fidelity import read_payload
from jobgate.client._hooks import Hook, Resources
from jobgate.client._jobs import declaration_of, to_json
from jobgate.client._signatures import name_of, resolved, wants_of
from jobgate.transport.errors import JobgateError
from jobgate.transport.raw_json import RawJson, loads
from jobgate.worker_runtime.errors import PermanentFailure
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.workload import Batching, Handler


def _hydrator(annotation: Any) -> Callable[[str], Any]:
    if annotation in (inspect.Parameter.empty, Any, object):
        return loads
    if annotation is RawJson:
        return RawJson
    adapter = TypeAdapter(annotation)

    def hydrate(text: str) -> Any:
        try:
            return read_payload(adapter, text)
        except ValidationError as error:
            # Without pydantic's own text, which repeats the payload's values.
            faults = (f"{'/'.join(map(str, ('/payload', *e['loc'])))}: {e['msg']}" for e in error.errors()[:10])
            raise PermanentFailure("; ".join(faults), code="invalid_payload") from None

    return hydrate


class _Added(NamedTuple):
    hook: Hook
    hydrate: Callable[[str], Any]
    is_async: bool
    batching: Batching | None

    def call(self, resources: Resources, held: LeasedJob) -> Any:
        return self.hook.call(resources, held, self.hydrate(held.fields["payload"]))

    def call_with_batch(self, resources: Resources, batch: LeasedJob) -> Any:
        return call_with_batch(partial(self.hook.call, resources, None), self.hydrate, batch)

    def handler(self, resources: Resources) -> Handler:
        if not self.batching:
            return Handler(partial(self.call, resources), self.is_async, to_json)
        call = partial(self.call_with_batch, resources)
        return Handler(
            partial(await_with_batch, call) if self.is_async else call, self.is_async, to_json, self.batching
        )


class Handlers:
    def __init__(self, resource_names: Collection[str]) -> None:
        self._resource_names = resource_names
        self._known: dict[tuple[str, int | None], _Added] = {}
        self.queues: dict[str, None] = {}

    def add(
        self,
        function: Callable[..., Any],
        type_name: str | None,
        versions: Iterable[int] | None,
        batching: Batching | None = None,
    ) -> None:
        name, parameters = name_of(function), list(inspect.signature(function).parameters.values())
        refusal = f"The handler {name} must take a job, and may take a Context after it."
        if batching:
            refusal = f"The batch handler {name} must take a list of jobs, each of which is its own Context."
        wants = wants_of(function, 1, self._resource_names, refusal)
        if batching and wants.context:
            raise TypeError(f"{refusal} Any other parameter must have the name of a resource that was added before it.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"The handler {name} is a generator, so calling it would run nothing.")
        annotation, queue = resolved(function, parameters[0].annotation), None
        if batching:
            annotation = payload_annotation(annotation, name)
        if type_name is None:
            if batching and annotation is inspect.Parameter.empty:
                raise TypeError(f'Annotate {name} with list[BatchJob[YourJobClass]], or use @batch_handler("a.type").')
            if annotation is inspect.Parameter.empty:
                raise TypeError(f'Annotate the first parameter of {name} with a job class, or use @handler("a.type").')
            type_name, version, queue = declaration_of(annotation)
            versions = [version]
        keys: list[tuple[str, int | None]] = [(type_name, n) for n in versions] if versions else [(type_name, None)]
        for key in keys:
            if key in self._known:
                raise TypeError(f"{type_name} (version {key[1] or 'any'}) has a handler already; {name} is a second.")
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._known |= dict.fromkeys(keys, _Added(Hook(function, wants), _hydrator(annotation), is_async, batching))
        self.queues[queue or "default"] = None

    def _added(self, type_name: str, version: int) -> _Added:
        added = self._known.get((type_name, version)) or self._known.get((type_name, None))
        if added is None:
            raise JobgateError(f"This worker has no handler for {type_name} version {version}.")
        return added

    def find(self, resources: Resources, type_name: str, version: int) -> Handler:
        try:
            added = self._added(type_name, version)
        except JobgateError:  # it is raised again in the attempt, where it fails only that job
            return Handler(lambda _: self._added(type_name, version), not self.has(is_async=False), to_json)
        return added.handler(resources)

    def in_place(self, type_name: str, version: int) -> Handler:
        if names := self._added(type_name, version).hook.wants.resources:
            raise TypeError(
                f"{type_name} cannot run in place, since only a running worker has its resource {names[0]}."
            )
        handler = self.find({}, type_name, version)
        return handler._replace(call=partial(call_with_one, handler.call)) if handler.batching else handler

    def has_batches(self) -> bool:
        return any(added.batching for added in self._known.values())

    def has(self, is_async: bool) -> bool:
        return any(added.is_async == is_async for added in self._known.values())

    def accepts(self) -> list[dict[str, Any]]:
        if not self._known:
            raise JobgateError("This worker has no handlers. Add one with @worker.handler.")
        versions: dict[str, list[int | None]] = {}
        for type_name, version in self._known:
            versions.setdefault(type_name, []).append(version)
        return [{"type": name} | ({} if None in some else {"versions": some}) for name, some in versions.items()]
