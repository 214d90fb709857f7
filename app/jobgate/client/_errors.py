"""What calls raise, and what handlers may raise."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobgate.wire.jobs import Job


class JobgateError(Exception):
    """The base of every error that a call raises."""


class ApiError(JobgateError):
    """The gateway refused the call. `code` is stable; `errors` holds a `pointer` and a `detail` for each bad field."""

    def __init__(self, status: int, problem: Mapping[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.code: str = problem["code"]
        self.detail: str = problem["detail"]
        self.request_id: str | None = problem.get("request_id")
        self.errors: Sequence[Mapping[str, str]] = problem.get("errors", ())

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class Unreachable(JobgateError):
    """No connection could be made, so nothing was sent."""


class OutcomeUnknown(JobgateError):
    """A request was sent and no clear answer came. Sending it again with `idempotency_key` is safe."""

    idempotency_key: str | None = None


class JobFailed(JobgateError):
    """The job that was waited for has failed or was cancelled."""

    def __init__(self, job: "Job") -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        if self.job.state == "cancelled" or not self.job.errors:
            return f"Job {self.job.id} is {self.job.state}."
        last = self.job.errors[-1]
        return f"Job {self.job.id} failed with {last.code}" + (f": {last.message}" if last.message else ".")


class WaitTimeout(JobgateError, TimeoutError):
    """The job was not finished in time. It goes on."""


class PermanentFailure(Exception):
    """Raise it in a handler to fail the job for good, whatever attempts remain."""

    def __init__(self, message: str = "", *, code: str = "permanent_failure") -> None:
        super().__init__(message)
        self.code = code


class Snooze(Exception):
    """Raise it in a handler to run the job again after `seconds`, without using an attempt."""

    def __init__(self, seconds: float) -> None:
        if not 0 <= seconds <= 3650 * 86400:
            raise ValueError(f"A job can be snoozed for 0 seconds to 10 years; got {seconds}.")
        super().__init__(seconds)
        self.seconds = float(seconds)


class Cancelled(Exception):
    """Raised by `Context.raise_if_cancelled`."""


class StopProcess(BaseException):
    """Raise it in a handler whose process can't be trusted: it exits at once with code 70, and settles nothing."""
