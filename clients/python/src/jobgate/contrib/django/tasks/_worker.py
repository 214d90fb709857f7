"""A worker whose handlers are the project's tasks."""

import inspect
import json
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from jobgate.client import Cancelled, Context, PermanentFailure, Snooze, Worker
from jobgate.contrib.django.tasks._backend import JobgateBackend
from jobgate.contrib.django.tasks._declared import Task, declared, discover
from jobgate.contrib.django.tasks._framework import base, normalize_json, signals, task_backends
from jobgate.contrib.django.tasks._results import (
    RESULT_ID,
    Arguments,
    Status,
    as_configured,
    change,
    class_path,
    error_of,
    new_result,
    worker_ids,
)
from jobgate.worker_runtime.config import own_slot
from jobgate.worker_runtime.settlements import AttemptFailed, sole_cause


@dataclass(frozen=True, kw_only=True)
class JobContext(base.TaskContext):
    """What a task with `takes_context` gets."""

    job: Context


def task_worker(alias: str = "default") -> Worker:
    """A worker for one backend of TASKS, with a handler for each task that the project declares."""
    if not isinstance(backend := task_backends[alias], JobgateBackend):
        raise ImproperlyConfigured(f"The BACKEND of TASKS[{alias!r}] is not {__package__}.JobgateBackend.")
    config = backend.config
    discover(config.modules)
    tasks = {name: task for name, task in declared.items() if "<" not in name}  # a lambda has no name to be sent by
    if not tasks:
        raise ImproperlyConfigured(
            "No task was found. Put them in an app's tasks.py, or list their MODULES in OPTIONS."
        )
    queues = sorted(backend.queues or {"default", *(task.queue_name for task in tasks.values())})
    worker = Worker(url=config.url, key=config.key, tenant=config.tenant, queues=dict.fromkeys(queues, 1))
    for name, task in tasks.items():
        worker.handler(name, versions=[1])(_handler(backend, task))
    return worker


def _handler(backend: JobgateBackend, task: Task) -> Callable[..., Any]:
    def handle(arguments: Arguments | None, context: Context) -> Any:
        attempt = _Attempt(backend, task, arguments, context)
        attempt.start()
        try:
            value = attempt.call()
        except BaseException as error:
            attempt.fail(error)
            raise
        return attempt.succeed(value)

    async def handle_async(arguments: Arguments | None, context: Context) -> Any:
        """The receivers of signals may use the ORM, so they run beside the loop."""
        attempt = _Attempt(backend, task, arguments, context)
        await sync_to_async(attempt.start)()
        try:
            value = await attempt.call()
        except BaseException as error:
            await sync_to_async(attempt.fail)(error)
            raise
        return await sync_to_async(attempt.succeed)(value)

    return handle_async if inspect.iscoroutinefunction(task.func) else handle


class _Attempt:
    """Keeps a task's result up to date and sends Django's signals. A receiver that raises costs the job nothing."""

    def __init__(self, backend: JobgateBackend, task: Task, arguments: Arguments | None, context: Context) -> None:
        self._sender, self._context = type(backend), context
        result_id = str(context.metadata.get(RESULT_ID, context.id))
        sent = backend.as_sent(task, context.queue)
        self._result = new_result(sent, result_id, arguments, as_configured(context.created_at))

    def start(self) -> None:
        now, workers = timezone.now(), worker_ids(self._context.attempt, own_slot())
        change(self._result, status=Status.RUNNING, started_at=now, last_attempted_at=now, worker_ids=workers)
        signals.task_started.send_robust(self._sender, task_result=self._result)

    def call(self) -> Any:
        result = self._result
        context = [JobContext(task_result=result, job=self._context)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def succeed(self, value: object) -> Any:
        if self._context._held.suspension:  # the task has caught the end of its run
            self._finish(Status.READY)
            return None
        try:
            value = normalize_json(value)
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # Django lets NaN and surrogates pass
        except Exception as error:
            self.fail(error, permanent=True)  # the work is done, and another attempt would do it again
            raise
        change(self._result, _return_value=value)
        self._finish(Status.SUCCESSFUL)
        return value

    def fail(self, raised: BaseException, permanent: bool = False) -> None:
        """Raises an ordinary exception anew, with its class's path as the code. The rest are the worker's to read."""
        error, context = sole_cause(raised), self._context
        if isinstance(error, Snooze) or context._held.suspension:
            self._finish(Status.READY)
            return
        code, trace = class_path(type(error)), "".join(traceback.format_exception(error))[-30_000:]
        self._result.errors.append(error_of(code, trace))
        is_last = permanent or isinstance(error, PermanentFailure) or 0 < context.max_attempts <= context.attempt
        self._finish(Status.FAILED if is_last else Status.READY)
        if isinstance(error, Exception) and not isinstance(error, PermanentFailure | Cancelled):
            message = "".join(traceback.format_exception_only(error)).partition(": ")[2].strip()
            raise AttemptFailed(code, message, trace, permanent) from error

    def _finish(self, status: Status) -> None:
        change(self._result, status=status, finished_at=None if status == Status.READY else timezone.now())
        signals.task_finished.send_robust(self._sender, task_result=self._result)
