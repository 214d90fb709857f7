"""One health port for several processes: each child writes its health to a pipe, and the supervisor serves the sum."""

import contextlib
import os
import struct
import threading
from collections.abc import Collection, Iterator
from time import monotonic

from jobgate.worker_runtime import health
from jobgate.worker_runtime.health import STARTING, Health, HealthCheck

_REPORT = struct.Struct("iH??")  # process id, port, alive, ready: short enough for a pipe to keep it whole
_REPORT_SECONDS = 0.25


@contextlib.contextmanager
def report_health(pipe: int, port: int, check: HealthCheck) -> Iterator[None]:
    """In a child. It names the port, since the supervisor does not import the `Worker` that may have set it."""
    ended = threading.Event()

    def send(state: Health) -> None:
        with contextlib.suppress(OSError):  # the supervisor is gone, or is not reading
            os.write(pipe, _REPORT.pack(os.getpid(), port, *state))

    def keep_sending() -> None:
        while not ended.wait(_REPORT_SECONDS):
            send(check())
        send(STARTING)

    thread = threading.Thread(target=keep_sending, name="jobgate-health", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class ChildrenHealth(contextlib.ExitStack):
    """In the supervisor. It opens the port as soon as it knows of one."""

    def __init__(self, port: int | None) -> None:
        super().__init__()
        self._port, self._serving = port, False
        self._reports: dict[int, tuple[float, Health]] = {}  # the last of each process id, and when it came
        self._sum = monotonic(), STARTING
        self._reading, self.pipe = os.pipe()
        for end in (self._reading, self.pipe):
            os.set_blocking(end, False)
            self.callback(os.close, end)
        os.set_inheritable(self.pipe, True)

    def update(self, children: Collection[int], in_service: bool) -> None:
        """Call it at each turn of the loop. `in_service` is false while a child is missing, or all are stopping."""
        now = monotonic()
        with contextlib.suppress(BlockingIOError):
            for pid, port, alive, ready in _REPORT.iter_unpack(os.read(self._reading, 4096 * _REPORT.size)):
                self._port, self._reports[pid] = self._port or port, (now, Health(alive, ready))
        self._reports = {pid: report for pid, report in self._reports.items() if pid in children}
        each = [_unless_stale(*self._reports.get(pid, (now, STARTING))) for pid in children]
        ready = in_service and bool(each) and all(one.ready for one in each)
        self._sum = now, Health(all(one.alive for one in each), ready)
        if self._port and not self._serving:
            from jobgate.worker_runtime.probes import serve_probes

            self._serving = True
            self.enter_context(serve_probes(self._port, lambda: _unless_stale(*self._sum)))


def _unless_stale(since: float, state: Health) -> Health:
    return state if monotonic() - since < health.STALL_SECONDS else Health(alive=False, ready=False)
