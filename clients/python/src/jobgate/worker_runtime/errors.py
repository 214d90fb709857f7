"""What a handler may raise to decide what becomes of its job, and what a worker raises."""

from jobgate.transport.errors import JobgateError


class PermanentFailure(Exception):
    """Raise it in a handler to fail the job for good, whatever attempts remain."""

    def __init__(self, message: str = "", *, code: str = "permanent_failure") -> None:
        super().__init__(message)
        self.code = code


class Snooze(Exception):
    """Raise it in a handler to run the job again after `seconds`, without using an attempt.

    With `delay_group`, no other job of its group is handed out before then either.
    """

    def __init__(self, seconds: float, *, delay_group: bool = False) -> None:
        if not 0 <= seconds <= 3650 * 86400:
            raise ValueError(f"A job can be snoozed for 0 seconds to 10 years; got {seconds}.")
        super().__init__(seconds)
        self.seconds, self.delay_group = float(seconds), delay_group


class Cancelled(Exception):
    """Raised by `Context.raise_if_cancelled`."""


class Suspended(BaseException):
    """Ends a handler's run at `sleep` or `wait_for`. The job is given back even if the handler catches it."""


class StopProcess(BaseException):
    """Raise it in a handler whose process can't be trusted: it exits at once with code 70, and settles nothing."""


class TimedOut(TimeoutError):
    """What an error hook is given for a job that reached its time limit."""


class HandlersHung(JobgateError):
    """So many handlers hang that the run has ended. Only a new process gets rid of them."""

    def __init__(self, hung: int, successes: int) -> None:
        super().__init__(hung, successes)
        self.hung, self.successes = hung, successes

    def __str__(self) -> str:
        return f"The worker has stopped, because its hung handlers have reached max_hung ({self.hung})."
