"""One run of a worker: the threads and tasks that call handlers, from start-up to shutdown."""

import asyncio
import contextlib
import contextvars
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from time import monotonic
from typing import TypeVar

from jobgate.transport.calls import Gateways
from jobgate.worker_runtime import health
from jobgate.worker_runtime.attempts import Attempts, reason_to_stop
from jobgate.worker_runtime.batches.attempts import BatchAttempts
from jobgate.worker_runtime.batches.buffer import BatchBuffer
from jobgate.worker_runtime.buffer import JobBuffer
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.errors import HandlersHung
from jobgate.worker_runtime.job_logs import add_job_id_to_records, current_job
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.poller import Poller
from jobgate.worker_runtime.settlements import end_process, log
from jobgate.worker_runtime.signals import SecondSignal, stopped_by_signals
from jobgate.worker_runtime.watchdog import Watchdog
from jobgate.worker_runtime.workload import Handler, Workload

T = TypeVar("T")
_BLOCKED_LOOP_SECONDS = 10
_SIGNAL_SECONDS = 0.2  # a signal that another thread receives is handled only when the main thread wakes
_LEFTOVER_SECONDS = 2  # for the tasks that handlers left behind to end


def _in_thread(name: str, function: Callable[..., T], *arguments: object) -> Future[T]:
    """An executor's threads would keep the process alive for as long as a handler hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=f"jobgate-{name}", daemon=True).start()
    return future


class Runner:
    def __init__(self, gateways: Gateways, config: RunConfig, workload: Workload) -> None:
        self._config, self._workload = config, workload
        self._buffer = BatchBuffer(config, workload) if workload.has_batches else JobBuffer(config)
        self._poller = Poller(gateways, config, self._buffer, workload.accepts)
        self._for_threads: SimpleQueue[LeasedJob | None] = SimpleQueue()
        self._tasks: dict[LeasedJob, asyncio.Task[None]] = {}  # the loop itself holds them only weakly
        self._threads: dict[LeasedJob, int] = {}  # the thread of each sync handler that is running
        self._hung: set[LeasedJob] = set()
        self._owns_loop = self._asked_to_stop = self._too_many_hung = False
        self._turned_at: float | None = None  # when the loop and the watchdog were last seen at work
        add_job_id_to_records()

    def stop(self) -> None:
        self._asked_to_stop = True
        self._buffer.stop()

    def run(self) -> int:
        with stopped_by_signals(self.stop):
            try:
                if self._workload.has_async:  # in the caller's thread, to which the application's objects may be bound
                    return self._run_loop()
                run = _in_thread("loop", self._run_loop)  # the caller may be inside a loop of its own
                while not run.done():
                    wait([run], _SIGNAL_SECONDS)
                return run.result()
            finally:
                self.stop()

    def _run_loop(self) -> int:
        loop, self._owns_loop = asyncio.new_event_loop(), True
        run = loop.create_task(self.run_async())
        while not run.done():
            try:
                loop.run_until_complete(run)
            except SecondSignal:
                raise
            except BaseException:
                # asyncio ends the loop when any task raises SystemExit, such as one that a handler has started.
                if not (run.done() or isinstance(sys.exception(), SystemExit | KeyboardInterrupt)):
                    raise
        with contextlib.closing(loop):
            if leftovers := [task for task in asyncio.all_tasks(loop) if task.cancel()]:
                loop.run_until_complete(asyncio.wait(leftovers, timeout=_LEFTOVER_SECONDS))
            loop.run_until_complete(loop.shutdown_asyncgens())
        return run.result()

    async def run_async(self, on_started: Callable[[], object] = lambda: None) -> int:
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._probes())
            await stack.enter_async_context(self._workload.lifespan())
            self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
            attempts = BatchAttempts if self._workload.has_batches else Attempts
            self._attempts = attempts(self._workload, self._loop, self._config.log_exceptions)
            on_started()
            await self._work()
        if self._too_many_hung and not self._asked_to_stop:
            raise HandlersHung(self._config.max_hung, self._buffer.successes)
        return self._buffer.successes

    def _probes(self) -> contextlib.AbstractContextManager[None]:
        if self._config.health_port is None:
            return contextlib.nullcontext()
        from jobgate.worker_runtime.probes import serve_probes  # other workers need not load an HTTP server

        return (self._config.report_health or serve_probes)(self._config.health_port, self._health)

    def _health(self) -> health.Health:
        """Start-up and shutdown hooks may take as long as they need. If the poller's threads end, so does the run."""
        turned_at = self._turned_at
        alive = turned_at is None or monotonic() - turned_at < health.STALL_SECONDS
        return health.Health(alive, self._poller.in_touch and not self._buffer.stopping)

    async def _work(self) -> None:
        config, workload = self._config, self._workload
        if workload.has_async:
            self._buffer.on_work = self._dispatch_soon
        threads = config.concurrency if workload.has_sync else 0
        for _ in range(threads):
            _in_thread("handler", self._handle_in_thread)
        watchdog = Watchdog(self._buffer, self._loop, config.grace_seconds, workload.patience_seconds, self._give_up)
        watching = _in_thread("watchdog", watchdog.run)
        polling = asyncio.wrap_future(_in_thread("settle", self._poller.run))
        try:
            while not polling.done():
                if not watching.done():
                    self._turned_at = monotonic()
                await asyncio.wait([polling], timeout=_SIGNAL_SECONDS)
        except asyncio.CancelledError:
            self.stop()
            await asyncio.wait([polling])
            raise
        finally:
            self._turned_at = None
            watchdog.ended.set()
            for _ in range(threads):
                self._for_threads.put(None)
        polling.result()

    def _dispatch_soon(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._dispatch)

    def _dispatch(self) -> None:
        """Starts what there is room for. Each job has its own task, so that a cancel cannot outlast it."""
        while held := self._buffer.take(block=False):
            if (handler := self._workload.find(held.fields["type"], held.fields["version"])).is_async:
                self._tasks[held] = self._loop.create_task(
                    self._handle_in_task(held, handler), context=self._context.copy()
                )
            else:
                self._for_threads.put(held)

    async def _handle_in_task(self, held: LeasedJob, handler: Handler) -> None:
        self._buffer.finish(await self._attempts.in_task(held, handler))
        del self._tasks[held]
        self._hung.discard(held)
        self._dispatch()

    def _handle_in_thread(self) -> None:
        """Without async handlers the threads take jobs themselves, which saves two hand-overs for each."""
        dispatched = self._workload.has_async
        while held := self._for_threads.get() if dispatched else self._buffer.take(block=True):
            self._threads[held] = threading.get_ident()
            in_time = self._buffer.finish(self._context.copy().run(self._attempts.in_thread, held))
            del self._threads[held]
            self._hung.discard(held)
            if not in_time:  # another thread has taken this one's place
                return
            if dispatched:
                self._dispatch_soon()

    def _give_up(self, held: LeasedJob) -> None:
        if held not in self._hung:
            self._hung.add(held)
            _in_thread("hung", self._settle_hung, held)

    def _settle_hung(self, held: LeasedJob) -> None:
        """Frees the job's place. Its handler runs on, since Python cannot end a thread."""
        current_job.set(held)
        thread = self._threads.get(held)
        frame = sys._current_frames().get(thread or 0)
        place = f" It is at:\n{''.join(traceback.format_stack(frame, 10)).rstrip()}" if frame else ""
        log.error(
            "The handler of job %s was told to stop and has not, so it is left behind.%s", held.fields["id"], place
        )
        if self._owns_loop:
            self._end_if_the_loop_is_blocked(held)
        if len(self._hung) >= self._config.max_hung and not self._buffer.over:
            self._too_many_hung = True
            self._buffer.stop()
        if not self._buffer.finish(self._attempts.failed_in_thread(held, reason_to_stop(held))):
            self._hung.discard(held)
        elif thread:
            _in_thread("handler", self._handle_in_thread)
        self._buffer.wake_all()

    def _end_if_the_loop_is_blocked(self, held: LeasedJob) -> None:
        """No other async handler can run then, and neither can a shutdown."""
        turned = threading.Event()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(turned.set)
            if not turned.wait(_BLOCKED_LOOP_SECONDS) and not self._loop.is_closed():
                end_process(held, "an async handler blocks the event loop")
