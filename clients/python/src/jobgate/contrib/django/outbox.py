"""Enqueueing as part of a Django transaction."""

from typing import Unpack

from jobgate.client import JobOptions, outbox_row
from jobgate.contrib.django.models import OutboxRow

__all__ = ["enqueue"]


def enqueue(job: object, payload: object = None, *, using: str | None = None, **options: Unpack[JobOptions]) -> None:
    """Takes what `Client.enqueue` takes. The job is made if the transaction on the database `using` commits."""
    OutboxRow(**outbox_row(job, payload, **options)).save(using=using)
