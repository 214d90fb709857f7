"""What waiting for a job raises."""

from jobgate.transport.errors import JobgateError
from jobgate.wire.jobs import Job


class JobFailed(JobgateError):
    """The job that was waited for has failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        if self.job.state == "cancelled" or not self.job.errors:
            return f"Job {self.job.id} is {self.job.state}."
        last = self.job.errors[-1]
        return f"Job {self.job.id} failed with {last.code}" + (f": {last.message}" if last.message else ".")


class WaitTimeout(JobgateError, TimeoutError):
    """The job was not finished in time, and goes on. Or, in a handler, the signal did not come in time."""
