"""A worker's middleware, error hooks and resources, and what it does at start-up and shutdown."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from jobgate.client._context import Context
from jobgate.client._signatures import Wants, name_of, wants_of
from jobgate.worker_runtime.leased_job import LeasedJob

Resources = Mapping[str, Any]


class Hook(NamedTuple):
    function: Callable[..., Any]
    wants: Wants

    def call(self, resources: Resources, held: LeasedJob | None, *leading: object) -> Any:
        context = (Context(held),) if held and self.wants.context else ()
        return self.function(*leading, *context, **{name: resources[name] for name in self.wants.resources})


def _as_manager(function: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isasyncgenfunction(function):
        return contextlib.asynccontextmanager(function)
    return contextlib.contextmanager(function) if inspect.isgeneratorfunction(function) else function


def _yields(function: Callable[..., Any]) -> bool:
    """Also under `@contextmanager`."""
    inner = inspect.unwrap(function)
    return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


class Hooks:
    def __init__(self) -> None:
        self.resource_names: set[str] = set()
        self._startup: list[tuple[str | None, Hook]] = []  # with the name of the resource that it makes
        self._shutdown: list[Hook] = []
        self._middleware: list[Hook] = []
        self._errors: list[Hook] = []

    def _without_job(self, function: Callable[..., Any]) -> Hook:
        refusal = f"{name_of(function)} runs outside any job."
        if (wants := wants_of(function, 0, self.resource_names, refusal)).context:
            raise TypeError(f"{refusal} Each parameter must have the name of a resource that was added before it.")
        return Hook(_as_manager(function), wants)

    def add_resource(self, function: Callable[..., Any]) -> None:
        if (name := name_of(function)) in self.resource_names or not name.isidentifier():
            raise TypeError(f"A resource is known by its function's name, which must be new; got {name}.")
        self._startup.append((name, self._without_job(function)))
        self.resource_names.add(name)

    def add_startup(self, function: Callable[..., Any]) -> None:
        self._startup.append((None, self._without_job(function)))

    def add_shutdown(self, function: Callable[..., Any]) -> None:
        self._shutdown.append(self._without_job(function))

    def add_middleware(self, function: Callable[..., Any]) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"The middleware {name_of(function)} must yield once, where the handler is to run.")
        wants = wants_of(function, 0, self.resource_names, f"The middleware {name_of(function)} may take a Context.")
        self._middleware.append(Hook(_as_manager(function), wants))

    def add_error_hook(self, function: Callable[..., Any]) -> None:
        refusal = f"The error hook {name_of(function)} must take an exception, and may take a Context after it."
        self._errors.append(Hook(function, wants_of(function, 1, self.resource_names, refusal)))

    def middleware(self, resources: Resources, has_sync: bool) -> list[Callable[[LeasedJob], Any]]:
        for function, _ in self._middleware:
            if has_sync and inspect.isasyncgenfunction(inspect.unwrap(function)):
                raise TypeError(f"The middleware {name_of(function)} is async, so every handler must be async too.")
        return [partial(hook.call, resources) for hook in self._middleware]

    def error_hooks(self, resources: Resources) -> list[Callable[[BaseException, LeasedJob], Any]]:
        def call(hook: Hook, error: BaseException, held: LeasedJob) -> Any:
            return hook.call(resources, held, error)

        return [partial(call, hook) for hook in self._errors]

    @contextlib.asynccontextmanager
    async def lifespan(
        self, resources: dict[str, Any], in_thread: Callable[..., Awaitable[Any]] | None = None
    ) -> AsyncIterator[None]:
        """Fills `resources`. Sync code runs in one thread beside the loop, where Django's ORM allows it."""
        async with contextlib.AsyncExitStack() as stack:
            thread = ThreadPoolExecutor(1, "jobgate-lifespan")
            stack.callback(thread.shutdown, wait=False)
            in_thread = in_thread or partial(asyncio.get_running_loop().run_in_executor, thread)

            async def run(hook: Hook) -> Any:
                value = await in_thread(hook.call, resources, None)
                if not _yields(hook.function):
                    return await value if inspect.iscoroutine(value) else value
                # Neither is shown the error that ended the run, so the code after a `yield` always runs.
                if isinstance(value, contextlib.AbstractAsyncContextManager):
                    entered = await value.__aenter__()
                    stack.push_async_callback(value.__aexit__, None, None, None)
                else:
                    entered = await in_thread(value.__enter__)
                    stack.push_async_callback(in_thread, value.__exit__, None, None, None)
                return entered

            for name, hook in self._startup:
                value = await run(hook)
                if name:
                    resources[name] = value
            for hook in reversed(self._shutdown):
                stack.push_async_callback(run, hook)
            yield
