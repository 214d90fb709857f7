"""SIGTERM and SIGINT stop the worker, and keep their usual meaning in the processes that its handlers fork."""

import contextlib
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_replaced: dict[signal.Signals, Any] = {}
# For this long after the first signal, another is the same one: a launcher passes on what its whole process group got.
_same_signal_seconds: dict[int, float] = dict.fromkeys(STOP_SIGNALS, 1)
_forking = threading.local()


class SecondSignal(KeyboardInterrupt):
    """Ends the run at once. A KeyboardInterrupt that a handler raises only fails its job."""


@contextlib.contextmanager
def stopped_by_signals(stop: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    first_at = math.inf

    def on_signal(number: int, frame: object) -> None:
        nonlocal first_at
        if monotonic() - first_at >= _same_signal_seconds[number]:
            raise SecondSignal
        first_at = min(first_at, monotonic())
        stop()

    _replaced.update({number: signal.signal(number, on_signal) for number in STOP_SIGNALS})
    try:
        yield
    finally:
        _restore()


def ignore_repeats_of_sigterm() -> None:
    """For a child, which gets one from its supervisor and may get another from systemd.

    The supervisor counts the signals, and passes on a true second one as SIGINT.
    """
    _same_signal_seconds.update({signal.SIGTERM: math.inf, signal.SIGINT: 0})


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


def _before_fork() -> None:
    """A child may be terminated before it has run a line, so the signals wait until it has its own handlers."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    _restore()
    _after_fork()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
