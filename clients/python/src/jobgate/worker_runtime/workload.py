"""What a runner is given to run: a `Worker`'s handlers and hooks, a program, or a URL."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jobgate.transport.raw_json import RawJson
from jobgate.worker_runtime.config import MAX_BATCH
from jobgate.worker_runtime.leased_job import LeasedJob


@dataclass(frozen=True, eq=False)
class Batching:
    """How the jobs of one batch handler are gathered."""

    max_jobs: int
    wait_seconds: float

    def __post_init__(self) -> None:
        if not (isinstance(self.max_jobs, int) and 1 <= self.max_jobs <= MAX_BATCH):
            raise ValueError(f"A batch's max_jobs must be a whole number from 1 to {MAX_BATCH}; got {self.max_jobs!r}.")
        if not (isinstance(self.wait_seconds, int | float) and 0 <= self.wait_seconds <= 3600):
            raise ValueError(f"A batch's wait_seconds must be a number from 0 to 3600; got {self.wait_seconds!r}.")


class Handler(NamedTuple):
    call: Callable[[LeasedJob], Any]
    is_async: bool
    encode: Callable[[Any], RawJson]
    batching: Batching | None = None  # if it is set, `call` is given a LeasedBatch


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
    has_batches: bool = False

    @classmethod
    def of(cls, handler: Handler, accepts: list[dict[str, Any]] | None, **more: Any) -> "Workload":
        """One handler for every job."""
        return cls(lambda *_: handler, accepts, not handler.is_async, handler.is_async, **more)
