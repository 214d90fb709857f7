"""Ties the records of `logging` to the job during which they were made."""

import logging
from contextvars import ContextVar
from functools import cache
from typing import Any

from jobgate.worker_runtime.leased_job import LeasedJob

current_job: ContextVar[LeasedJob | None] = ContextVar("jobgate_job", default=None)


class JobLogHandler(logging.Handler):
    """Add it to a logger, and each record that is made during a job goes to that job's history.

    A batch handler's records go to no job, since one job's readers should not see what is said of the others.
    """

    def emit(self, record: logging.LogRecord) -> None:
        held = current_job.get()
        # The worker's own records may quote an error, whose text fewer keys may read than a log's.
        if held is None or "batch" in held.fields or record.name == "jobgate.worker":
            return
        try:
            held.log(self.format(record), record.levelno)
        except Exception:
            self.handleError(record)


@cache
def add_job_id_to_records() -> None:
    make = logging.getLogRecordFactory()

    def with_job_id(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        # Not `job_id`: logging raises if a call's `extra` names an attribute that the record already has.
        record.jobgate_job_id = held.fields["id"] if (held := current_job.get()) else None
        return record

    logging.setLogRecordFactory(with_job_id)
