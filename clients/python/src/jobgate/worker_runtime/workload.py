"""What a runner is given to run: a `Worker`'s handlers and hooks, a program, or a URL."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jobgate.transport.raw_json import RawJson
from jobgate.worker_runtime.leased_job import LeasedJob


class Handler(NamedTuple):
    call: Callable[[LeasedJob], Any]
    is_async: bool
    encode: Callable[[Any], RawJson]


@dataclass(frozen=True)
class Workload:
    find: Callable[[str, int], Handler]
    accepts: list[dict[str, Any]] | None
    has_sync: bool
    has_async: bool
    lifespan: Callable[[], contextlib.AbstractAsyncContextManager[object]] = contextlib.nullcontext
    middleware: Sequence[Callable[[LeasedJob], Any]] = ()  # each makes a context manager, the outermost first
    # Async middleware for what a sync handler returns to be awaited, as an async one under a plain decorator does.
    loop_middleware: Sequence[Callable[[LeasedJob], Any]] = ()
    error_hooks: Sequence[Callable[[BaseException, LeasedJob], Any]] = ()
    patience_seconds: float = 2  # how long a handler may take to stop before it counts as hung

    @classmethod
    def of(cls, handler: Handler, accepts: list[dict[str, Any]] | None, **more: Any) -> "Workload":
        """One handler for every job."""
        return cls(lambda *_: handler, accepts, not handler.is_async, handler.is_async, **more)
