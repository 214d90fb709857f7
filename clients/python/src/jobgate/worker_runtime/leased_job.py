"""A job from its reserve to its settlement."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jobgate.transport.calls import Transport
from jobgate.transport.raw_json import RawJson
from jobgate.worker_runtime import log_lines

if TYPE_CHECKING:
    import asyncio

    from jobgate.worker_runtime.durable import Durable


@dataclass(slots=True, eq=False)
class LeasedJob:
    """A job that this process has reserved."""

    fields: dict[str, Any]  # the reserve's, with the payload and the metadata as text
    received_at: float = 0
    renewed_at: float = 0
    started_at: float = 0
    cancelled: bool = False  # its handler should stop, for whatever reason
    lost: bool = False  # the gateway no longer honours its lease
    out_of_grace: bool = False  # the worker is stopping, and will not wait for it any longer
    interrupted_at: float | None = None  # when the watchdog acted on `cancelled`
    task: "asyncio.Task[Any] | None" = None  # while its handler is being awaited
    progress: RawJson | None = None
    reported: RawJson | None = None
    lines: log_lines.LogLines | None = None  # once its handler has logged
    spare_results: Iterator[RawJson | None] | None = None  # to try in turn if the gateway refuses its result
    transport: Transport | None = None  # for its handler's calls to the gateway
    # The jobs that are to ride on its ack, by the step that they join. Those under None join no workflow.
    follow_ups: dict[str | None, list[dict[str, Any]]] | None = None
    durable: "Durable | None" = None
    # Gives the fields of the release that a sleep or a wait asked for, which stands however its handler ends.
    suspension: Callable[[], dict[str, Any]] | None = None

    @property
    def deadline(self) -> float:
        """When its time limit is reached. The gateway counts from the hand-out, which is a moment earlier."""
        return self.received_at + float(self.fields.get("timeout_seconds") or math.inf)

    def log(self, message: object, level: object = "info") -> None:
        line = log_lines.level_name(level), log_lines.message_text(message)
        with log_lines.lock:
            if self.lines is None:
                self.lines = log_lines.LogLines()
            self.lines.add(*line)
