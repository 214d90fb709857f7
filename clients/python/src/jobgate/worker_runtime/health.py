"""What a worker says of itself to a probe."""

from collections.abc import Callable
from typing import NamedTuple

STALL_SECONDS = 30  # a loop that has not turned for this long is stuck


class Health(NamedTuple):
    alive: bool  # its loops turn, whatever the gateway does
    ready: bool  # a gateway has answered its last call, and it is not stopping


HealthCheck = Callable[[], Health]
STARTING = Health(alive=True, ready=False)
