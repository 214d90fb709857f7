"""What one run of a worker was asked to do."""

import math
import os
import random
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from jobgate.worker_runtime.health import HealthCheck

MAX_BATCH = 1000


def own_slot() -> str:
    """Unlike that of any other running process. In containers, every replica may have the same process id."""
    return f"{socket.gethostname().replace('.', '-')[:63]}-{os.getpid()}"


@dataclass(frozen=True)
class RunConfig:
    queues: Sequence[str] | Mapping[str, float]  # in order, or with weights
    slot: str = field(default_factory=own_slot)
    id: str | None = None
    concurrency: int = 1
    prefetch: int = 500
    lease_seconds: float | None = None
    wait_seconds: float | None = None
    once: bool = False
    max_jobs: int | None = None
    stop_when_empty: bool = False
    sleep: float = 0
    grace_seconds: float | None = None
    max_hung: int = 4
    log_exceptions: bool = False
    health_port: int | None = None
    # Takes the place of the probes' server in a process whose supervisor has the port.
    report_health: Callable[[int, HealthCheck], AbstractContextManager[None]] | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_BATCH:
            raise ValueError(f"concurrency must be between 1 and {MAX_BATCH}; got {self.concurrency}.")
        if self.prefetch < 0 or (self.max_jobs is not None and self.max_jobs < 1):
            raise ValueError("prefetch must be 0 or more, and max_jobs 1 or more.")
        if self.max_hung < 1 or not (self.grace_seconds or 0) >= 0:
            raise ValueError("max_hung must be 1 or more, and grace_seconds 0 or more.")
        if self.health_port is not None and self.health_port not in range(1, 65536):
            raise ValueError(f"health_port must be a number from 1 to 65535; got {self.health_port!r}.")
        for queue, weight in self.queues.items() if isinstance(self.queues, Mapping) else ():
            if not 0 < weight < math.inf:
                raise ValueError(f"The weight of the queue {queue} must be a number above 0; got {weight}.")

    def queue_order(self) -> list[str]:
        """The order for one reserve. With weights, a queue's chance to come first is its share of them."""
        if not isinstance(weights := self.queues, Mapping):
            return list(self.queues)
        return sorted(weights, key=lambda queue: random.expovariate(weights[queue]))
