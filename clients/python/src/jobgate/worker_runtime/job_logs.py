"""Gives every log record the id of the job during which it was made."""

import logging
from contextvars import ContextVar
from functools import cache
from typing import Any

current_job_id: ContextVar[str | None] = ContextVar("jobgate_job_id", default=None)


@cache
def add_job_id_to_records() -> None:
    make = logging.getLogRecordFactory()

    def with_job_id(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        # Not `job_id`: logging raises if a call's `extra` names an attribute that the record already has.
        record.jobgate_job_id = current_job_id.get()
        return record

    logging.setLogRecordFactory(with_job_id)
