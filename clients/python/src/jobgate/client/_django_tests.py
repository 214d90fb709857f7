"""Django's TestCase never commits, so only the test's own thread sees its rows. A worker runs its code there."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.workload import Handler, Workload

T = TypeVar("T")


def in_test_case() -> bool:
    """Whether this thread is inside the transaction of a TestCase, which pytest-django uses too."""
    if "django.test" not in sys.modules:
        return False
    from django.conf import settings
    from django.db import connections

    opened = connections.all(initialized_only=True) if settings.configured else []
    return any(getattr(block, "_from_testcase", False) for each in opened for block in each.atomic_blocks)


async def in_async_test_case() -> bool:
    return "django.test" in sys.modules and bool(await in_test_thread(in_test_case))


async def in_test_thread(function: Callable[..., Any], *arguments: object) -> Any:
    """That is the thread which waits in `async_to_sync`, where the async ORM sends its queries too."""
    from asgiref.sync import sync_to_async

    return await sync_to_async(lambda: function(*arguments))()


def wait_for(awaitable: Awaitable[T]) -> T:
    """Meanwhile, this thread runs what `in_test_thread` is given."""
    from asgiref.sync import async_to_sync

    async def awaited() -> T:
        return await awaitable

    return async_to_sync(awaited)()


def for_test_case(workload: Workload) -> Workload:
    """To the runner every handler is async, and a sync one goes to the test's thread with its middleware."""

    def finished(function: Callable[..., Any], *arguments: object) -> Any:
        result = function(*arguments)
        return wait_for(result) if inspect.isawaitable(result) else result

    def with_middleware(handler: Handler, held: LeasedJob) -> Any:
        with contextlib.ExitStack() as stack:
            for middleware in workload.middleware:
                stack.enter_context(middleware(held))
            return finished(handler.call, held)
        return None  # a middleware has swallowed its exception

    def find(type_name: str, version: int) -> Handler:
        if (handler := workload.find(type_name, version)).is_async:
            return handler
        return handler._replace(call=partial(in_test_thread, with_middleware, handler), is_async=True)

    def if_async(middleware: Callable[[LeasedJob], Any], held: LeasedJob) -> Any:
        is_async = workload.find(held.fields["type"], held.fields["version"]).is_async
        return middleware(held) if is_async else contextlib.nullcontext()

    return dataclasses.replace(
        workload,
        find=find,
        has_sync=False,
        has_async=True,
        middleware=[partial(if_async, each) for each in workload.middleware],
        error_hooks=[partial(in_test_thread, finished, hook) for hook in workload.error_hooks],
    )
