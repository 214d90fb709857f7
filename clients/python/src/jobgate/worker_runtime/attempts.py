"""One attempt at a job: its span, middleware and handler, and the error hooks if it fails."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Awaitable, Iterator
from time import monotonic
from typing import Any

from jobgate.transport.raw_json import RawJson
from jobgate.transport.tracing import consumer_spans, mark_failed
from jobgate.worker_runtime.durable import await_other_threads
from jobgate.worker_runtime.errors import Cancelled, Snooze, TimedOut
from jobgate.worker_runtime.job_logs import current_job
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import Settlement, ack, after_error, log, sole_cause, unfit_result
from jobgate.worker_runtime.signals import SecondSignal
from jobgate.worker_runtime.workload import Handler, Workload

_NO_SPAN = contextlib.nullcontext()
_LIMIT_SKEW_SECONDS = 2  # a lease that is lost this close to the time limit was ended by the gateway for that limit


class Attempts:
    """Call each method in a context of its own, so that a job's context variables end with it."""

    def __init__(self, workload: Workload, loop: asyncio.AbstractEventLoop, log_exceptions: bool) -> None:
        self._workload, self._loop, self._log_exceptions = workload, loop, log_exceptions
        self._spans = consumer_spans()
        self._pid = os.getpid()

    def in_thread(self, held: LeasedJob) -> Settlement:
        current_job.set(held)
        with self._spans(held.fields) if self._spans else _NO_SPAN as span:
            try:
                handler, result = self._workload.find(held.fields["type"], held.fields["version"]), None
                with contextlib.ExitStack() as stack:
                    for middleware in self._workload.middleware:
                        stack.enter_context(middleware(held))
                    result = handler.call(held)
                    if result is not None and inspect.isawaitable(result):  # an async handler under a plain decorator
                        awaitable, result = result, None
                        result = self._on_the_loop(self._awaited(held, awaitable))
                self._end_a_fork(0)
                await_other_threads(held)
                return ack(held, encoded(handler, result))
            except BaseException as error:
                await_other_threads(held)
                return self.failed_in_thread(held, error, span)

    async def _awaited(self, held: LeasedJob, awaitable: Awaitable[Any]) -> Any:
        async with contextlib.AsyncExitStack() as stack:
            for middleware in self._workload.loop_middleware:
                await stack.enter_async_context(middleware(held))
            return await _cancellable(held, awaitable)

    async def in_task(self, held: LeasedJob, handler: Handler) -> Settlement:
        current_job.set(held)
        with self._spans(held.fields) if self._spans else _NO_SPAN as span:
            try:
                result = None
                async with contextlib.AsyncExitStack() as stack:
                    for middleware in self._workload.middleware:
                        if isinstance(manager := middleware(held), contextlib.AbstractAsyncContextManager):
                            await stack.enter_async_context(manager)
                        else:
                            stack.enter_context(manager)
                    result = await _cancellable(held, handler.call(held))
                self._end_a_fork(0)
                return ack(held, encoded(handler, result))
            except BaseException as raised:
                if isinstance(raised, SecondSignal) or not self._loop.is_running():  # the run is over
                    raise
                outcome, error = self._failed(held, raised, span)
            if error is not None:
                for hook in self._workload.error_hooks:
                    with _logged_if_it_fails():
                        if inspect.isawaitable(reply := await asyncio.to_thread(hook, error, held)):
                            await reply
            return outcome

    def failed_in_thread(self, held: LeasedJob, raised: BaseException, span: Any = None) -> Settlement:
        outcome, error = self._failed(held, raised, span)
        if error is not None:
            for hook in self._workload.error_hooks:
                with _logged_if_it_fails():
                    if inspect.isawaitable(reply := hook(error, held)):
                        self._on_the_loop(reply)
        return outcome

    def _failed(self, held: LeasedJob, raised: BaseException, span: Any) -> tuple[Settlement, BaseException | None]:
        """The settlement, and the error if it is one for the hooks."""
        self._end_a_fork(raised.code if isinstance(raised, SystemExit) else 1)
        error = _explained(held, sole_cause(raised))
        outcome = after_error(held, error, self._log_exceptions)
        if span and outcome.code:
            mark_failed(span, outcome.code)
        return outcome, error if outcome.verb == "fail" and not isinstance(error, Cancelled) else None

    def _on_the_loop(self, awaitable: Awaitable[Any]) -> Any:
        """The worker's loop, since the connections that async code shares belong to one."""

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except SecondSignal:
                raise
            except BaseException as error:  # a future would change a CancelledError, and a SystemExit end the loop
                return None, error

        result, error = asyncio.run_coroutine_threadsafe(outcome(), self._loop).result()
        if error is not None:
            raise error
        return result

    def _end_a_fork(self, code: object) -> None:
        """A child of `os.fork` that comes back from its handler would go on to run the parent's jobs."""
        if os.getpid() != self._pid:
            os._exit(code if isinstance(code, int) else int(code is not None))


async def _cancellable(held: LeasedJob, awaitable: Awaitable[Any]) -> Any:
    held.task = task = asyncio.current_task()
    if task and held.interrupted_at is not None:
        task.cancel()
    try:
        return await awaitable
    finally:
        held.task = None


def encoded(handler: Handler, result: object) -> RawJson | None:
    try:
        return None if result is None else handler.encode(result)
    except Exception as error:
        raise unfit_result(f"{type(error).__name__}: {error}") from error


def _explained(held: LeasedJob, error: BaseException) -> BaseException:
    """A handler that stopped because it was told to has failed for the reason that it was told."""
    if not (held.cancelled and isinstance(error, asyncio.CancelledError | Cancelled)):
        return error
    reason = reason_to_stop(held)
    reason.__cause__ = error  # its traceback shows where the handler was
    return reason


def reason_to_stop(held: LeasedJob) -> Exception:
    if monotonic() >= held.deadline - (_LIMIT_SKEW_SECONDS if held.lost else 0):
        return TimedOut(f"The job took more than its limit of {held.fields['timeout_seconds']:g} s.")
    return Snooze(0) if held.out_of_grace else Cancelled("The job was cancelled, or its lease was lost.")


@contextlib.contextmanager
def _logged_if_it_fails() -> Iterator[None]:
    try:
        yield
    except SecondSignal:
        raise
    except BaseException as error:
        log.error("An error hook failed with %r", type(error).__name__)
