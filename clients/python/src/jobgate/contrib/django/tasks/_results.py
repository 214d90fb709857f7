"""Jobs as Django's results."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, ValidationError

from jobgate.client import Job, JobgateError
from jobgate.contrib.django.tasks._declared import Task
from jobgate.contrib.django.tasks._framework import base

if TYPE_CHECKING:
    Result = base.TaskResult[Any]
else:
    Result = base.TaskResult

Status = base.TaskResultStatus
RESULT_ID = "django_task_id"  # in the metadata of a task that went through the outbox, and so had no job id to give
_STATUSES = {
    "reserved": Status.RUNNING,
    "succeeded": Status.SUCCESSFUL,
    "failed": Status.FAILED,
    "cancelled": Status.FAILED,
}


class Arguments(BaseModel):
    """The payload of a task's job."""

    model_config = ConfigDict(extra="forbid")

    args: list[Any] = []
    kwargs: dict[str, Any] = {}


class ReportedError(base.TaskError):
    @property
    def exception_class(self) -> type[BaseException]:
        """Django's own would import whatever module the job's error names."""
        parts = self.exception_class_path.split(".")
        for dot in range(len(parts) - 1, 0, -1):
            found: object = sys.modules.get(".".join(parts[:dot]))
            for name in parts[dot:]:
                found = getattr(found, "__dict__", {}).get(name)
            if isinstance(found, type) and issubclass(found, BaseException):
                return found
        return JobgateError


def class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def error_of(code: str, text: str | None = None) -> base.TaskError:
    """A task's exception has its class's path as its code. Other codes, such as `lease_expired`, are Jobgate's."""
    if "." in code:
        return ReportedError(exception_class_path=code, traceback=text or code)
    return ReportedError(exception_class_path=class_path(JobgateError), traceback=f"{code}: {text}" if text else code)


def as_configured(time: datetime | None) -> datetime | None:
    return timezone.make_naive(time, timezone.get_default_timezone()) if time and not settings.USE_TZ else time


def new_result(task: Task, result_id: str, payload: object, enqueued_at: datetime | None) -> Result:
    """The arguments are empty if the key may not read the payload, or if it is not a task's."""
    try:
        arguments = Arguments.model_validate(payload)
    except ValidationError:
        arguments = Arguments()
    return Result(
        task=task,
        id=result_id,
        status=Status.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=arguments.args,
        kwargs=arguments.kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def change(result: Result, **fields: object) -> None:
    """A result is frozen, and this is how Django's own backends fill it in."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def worker_ids(attempts: int, last: str | None) -> list[str]:
    """Django counts attempts by this list. Only the last worker is known."""
    return [""] * (attempts - 1) + [last or ""] if attempts else []


def result_of(task: Task, result_id: str, job: Job) -> Result:
    result = new_result(task, result_id, job.payload, as_configured(job.created_at))
    status = _STATUSES.get(job.state, Status.FAILED if job.dead_letter_source else Status.READY)
    errors = [error_of(error.code, error.trace or error.message) for error in job.errors]
    if job.state == "cancelled" and not (job.errors and job.errors[-1].code == "cancelled"):
        errors.append(error_of("cancelled"))
    failed_at = job.errors[-1].at if job.errors and status == Status.FAILED else None
    attempts = max(job.attempt, job.errors[-1].attempt) if job.dead_letter_source and job.errors else job.attempt
    change(
        result,
        status=status,
        started_at=as_configured(job.started_at),
        last_attempted_at=as_configured(job.started_at),
        finished_at=as_configured(job.finished_at or failed_at),
        errors=errors,
        worker_ids=worker_ids(attempts, job.worker_id),
        _return_value=job.result,
    )
    return result
