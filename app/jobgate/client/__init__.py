"""Producers and workers in Python. The names below are public; the modules that hold them are internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from jobgate.client._errors import (
    ApiError,
    Cancelled,
    JobFailed,
    JobgateError,
    OutcomeUnknown,
    PermanentFailure,
    Snooze,
    StopProcess,
    Unreachable,
    WaitTimeout,
)
from jobgate.client._json import RawJson

if TYPE_CHECKING:
    from jobgate.client._clients import AsyncClient, Client, RanInPlace
    from jobgate.client._context import Context
    from jobgate.client._jobs import JobOptions, NewJob, job
    from jobgate.client._worker import Worker
    from jobgate.wire.jobs import Enqueued, Job

__all__ = [
    "ApiError", "AsyncClient", "Cancelled", "Client", "Context", "Enqueued", "Job", "JobFailed", "JobOptions",
    "JobgateError", "NewJob", "OutcomeUnknown", "PermanentFailure", "RanInPlace", "RawJson", "Snooze", "StopProcess",
    "Unreachable", "WaitTimeout", "Worker", "job",
]  # fmt: skip

# Loaded on first use: the command line shares this package's transport, and needs no models or event loop.
_HOMES = {
    **dict.fromkeys(("AsyncClient", "Client", "RanInPlace"), "client._clients"),
    **dict.fromkeys(("JobOptions", "NewJob", "job"), "client._jobs"),
    **dict.fromkeys(("Enqueued", "Job"), "wire.jobs"),
    "Context": "client._context",
    "Worker": "client._worker",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"jobgate.{_HOMES[name]}"), name)
