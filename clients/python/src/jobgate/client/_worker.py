"""The public face of a worker."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from jobgate.client import _django_tests as django_tests
from jobgate.client._django import django_middleware
from jobgate.client._handlers import Handlers
from jobgate.client._hooks import Hooks
from jobgate.transport.calls import Gateways, Urls
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.job_logs import add_job_id_to_records
from jobgate.worker_runtime.runner import Runner
from jobgate.worker_runtime.settlements import log
from jobgate.worker_runtime.workload import Batching, Workload

Function = TypeVar("Function", bound=Callable[..., Any])


class RunOptions(TypedDict, total=False):
    url: Urls
    key: str | None
    tenant: str | None
    queues: str | Sequence[str] | Mapping[str, float]
    slot: int | str
    id: str
    concurrency: int
    prefetch: int
    lease_seconds: float
    wait_seconds: float
    once: bool
    max_jobs: int
    stop_when_empty: bool
    sleep: float
    retry_seconds: float
    grace_seconds: float
    max_hung: int
    log_exceptions: bool
    health_port: int


class Worker:
    """A set of handlers and hooks. Options given here are defaults for `run` and for `jobgate work`."""

    def __init__(self, **options: Unpack[RunOptions]) -> None:
        self._options = options
        self._hooks = Hooks()
        self._handlers = Handlers(self._hooks.resource_names)
        self._runners: list[Runner] = []
        add_job_id_to_records()

    @property
    def options(self) -> RunOptions:
        """A copy of the options that this worker was made with."""
        return self._options.copy()

    @overload
    def handler(self, function: Function, /) -> Function: ...
    @overload
    def handler(self, type: str, /, *, versions: Iterable[int] | None = None) -> Callable[[Function], Function]: ...
    def handler(self, what: Any, /, *, versions: Iterable[int] | None = None) -> Any:
        """Adds a handler. Bare, it takes the job class that its first parameter names; with a type name, plain data."""
        if not isinstance(what, str):
            self._handlers.add(what, None, None)
            return what

        def add(function: Function) -> Function:
            self._handlers.add(function, what, versions)
            return function

        return add

    @overload
    def batch_handler(self, function: Function, /) -> Function: ...
    @overload
    def batch_handler(
        self,
        type: str | None = None,
        /,
        *,
        versions: Iterable[int] | None = None,
        max_jobs: int = 100,
        wait_seconds: float = 1,
    ) -> Callable[[Function], Function]: ...
    def batch_handler(
        self,
        what: Any = None,
        /,
        *,
        versions: Iterable[int] | None = None,
        max_jobs: int = 100,
        wait_seconds: float = 1,
    ) -> Any:
        """Adds a handler that takes a `list[BatchJob[...]]` of up to `max_jobs`, gathered for up to `wait_seconds`.

        Middleware wraps the handler's call once, and gets the first job's context. Error hooks are called for each job
        that fails. A batch has one span, which links to all of its producers' spans. With `enqueue_or_run`, a job runs
        in place as a batch of one.
        """
        type_name = what if isinstance(what, str) else None
        if versions is not None and type_name is None:
            raise TypeError("versions goes with a type's name. A job class declares its own version.")

        def add(function: Function) -> Function:
            self._handlers.add(function, type_name, versions, Batching(max_jobs, wait_seconds))
            return function

        return add(what) if callable(what) else add

    def resource(self, function: Function, /) -> Function:
        """Makes a value at start-up, for every parameter that has the function's name. It may `yield` and clean up.

        Resources and hooks can ask for resources as handlers do. Resources and start-up hooks run in the order in which
        they were added, and no job is reserved if one raises. At the end the resources are cleaned up in reverse. Each
        of several processes has its own.
        """
        self._hooks.add_resource(function)
        return function

    def on_startup(self, function: Function, /) -> Function:
        """Runs before the first job is reserved. If it raises, the worker does not start."""
        self._hooks.add_startup(function)
        return function

    def on_shutdown(self, function: Function, /) -> Function:
        """Runs after the last job is settled, and before the resources are cleaned up."""
        self._hooks.add_shutdown(function)
        return function

    def middleware(self, function: Function, /) -> Function:
        """Wraps every job. It yields once, or returns a context manager. The first that is added is the outermost.

        It runs in the handler's own thread or task, and sees the handler's exception. If it swallows that, the job
        succeeds, and what it raises counts as raised by the handler. Async middleware is allowed only in a worker whose
        handlers are all async.
        """
        self._hooks.add_middleware(function)
        return function

    def on_error(self, function: Function, /) -> Function:
        """Is given the exception of each attempt that fails, and a Context if it takes one.

        A job that reaches its time limit is reported as `TimedOut`. A snooze or a cancel is not reported. A hook that
        raises is logged, and changes nothing for the job. If the gateway refuses a job's ack, that is recorded among
        the job's errors, and no hook is called.
        """
        self._hooks.add_error_hook(function)
        return function

    def run(self, **options: Unpack[RunOptions]) -> int:
        """Works until stopped, and returns how many jobs succeeded. In the main thread, SIGTERM and SIGINT stop it."""
        in_test = django_tests.in_test_case()
        with self._runner(options, in_test) as runner:
            return django_tests.wait_for(runner.run_async()) if in_test else runner.run()

    async def run_async(self, **options: Unpack[RunOptions]) -> int:
        """The same on the running event loop, leaving signals alone. Cancelling it acts as `stop` does."""
        with self._runner(options, await django_tests.in_async_test_case()) as runner:
            return await runner.run_async()

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None, /, **options: Unpack[RunOptions]) -> AsyncIterator[None]:
        """Works in the background for as long as the block lasts, as in `FastAPI(lifespan=worker.lifespan)`."""
        with self._runner(options, await django_tests.in_async_test_case()) as runner:
            started = asyncio.Event()
            run = asyncio.create_task(runner.run_async(started.set))
            run.add_done_callback(lambda _: started.set())
            try:
                await started.wait()
                if run.done():  # a start-up hook has failed
                    run.result()
                run.add_done_callback(_log_if_failed)
                yield
            finally:
                runner.stop()
                await run

    def stop(self) -> None:
        """Stops reserving, lets running handlers finish and releases the rest. Safe from any thread."""
        for runner in list(self._runners):
            runner.stop()

    @contextlib.contextmanager
    def _runner(self, options: RunOptions, in_test: bool) -> Iterator[Runner]:
        given: dict[str, Any] = {**self._options, **options}
        access = {name: given.pop(name) for name in ("url", "key", "tenant", "retry_seconds") if name in given}
        workload = django_tests.for_test_case(self._workload(True)) if in_test else self._workload(False)
        queues = given.pop("queues", None) or list(self._handlers.queues)
        if "slot" in given:
            given["slot"] = str(given["slot"])
        runner = Runner(
            Gateways(**access), RunConfig([queues] if isinstance(queues, str) else queues, **given), workload
        )
        self._runners.append(runner)
        try:
            yield runner
        finally:
            self._runners.remove(runner)

    def _workload(self, in_test: bool) -> Workload:
        handlers, hooks = self._handlers, self._hooks
        resources: dict[str, Any] = {}  # of this run alone
        connections = [] if in_test else django_middleware()  # closing a test's connection would end its transaction
        return Workload(
            find=cache(partial(handlers.find, resources)),
            accepts=handlers.accepts(),
            has_sync=handlers.has(is_async=False),
            has_batches=handlers.has_batches(),
            has_async=handlers.has(is_async=True),
            lifespan=partial(hooks.lifespan, resources, django_tests.in_test_thread if in_test else None),
            middleware=connections + hooks.middleware(resources, handlers.has(is_async=False)),
            loop_middleware=connections,
            error_hooks=hooks.error_hooks(resources),
        )


def _log_if_failed(run: "asyncio.Task[int]") -> None:
    """The application goes on, and sees the exception only when it shuts down."""
    if not run.cancelled() and (error := run.exception()):
        log.critical("The worker has stopped: %s", error)
