"""Producers and workers in Python. The names below are public; the modules that hold them are internal."""

from jobgate.client._batches import BatchJob
from jobgate.client._clients import AsyncClient, Client, RanInPlace
from jobgate.client._context import Context
from jobgate.client._errors import JobFailed, WaitTimeout
from jobgate.client._jobs import JobOptions, NewJob, job
from jobgate.client._outbox import outbox_row
from jobgate.client._worker import Worker
from jobgate.client._workflows import NewWorkflow
from jobgate.transport.errors import ApiError, JobgateError, OutcomeUnknown, Unreachable
from jobgate.transport.raw_json import RawJson
from jobgate.wire.access import TenantQuotas
from jobgate.wire.groups import Group
from jobgate.wire.history import HistoryEntry
from jobgate.wire.jobs import Enqueued, Job
from jobgate.wire.operations import JobCount
from jobgate.wire.workflows import Workflow, WorkflowResult
from jobgate.worker_runtime.errors import (
    Cancelled,
    HandlersHung,
    PermanentFailure,
    Snooze,
    StopProcess,
    Suspended,
    TimedOut,
)
from jobgate.worker_runtime.job_logs import JobLogHandler

__all__ = [
    "ApiError", "AsyncClient", "BatchJob", "Cancelled", "Client", "Context", "Enqueued", "Group", "HandlersHung",
    "HistoryEntry", "Job", "JobCount", "JobFailed", "JobLogHandler", "JobOptions", "JobgateError", "NewJob",
    "NewWorkflow", "OutcomeUnknown", "PermanentFailure", "RanInPlace", "RawJson", "Snooze", "StopProcess", "Suspended",
    "TenantQuotas", "TimedOut", "Unreachable", "WaitTimeout", "Worker", "Workflow", "WorkflowResult", "job",
    "outbox_row",
]  # fmt: skip
