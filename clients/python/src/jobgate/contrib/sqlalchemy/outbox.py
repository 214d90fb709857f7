"""Enqueueing as part of a SQLAlchemy transaction."""

from typing import TYPE_CHECKING, Unpack

import sqlalchemy as sa
from sqlalchemy.orm import Session

from jobgate.client import JobOptions, outbox_row
from jobgate.relay.table import outbox_table

if TYPE_CHECKING:  # importing these needs greenlet, which an application with no async code may lack
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

__all__ = ["enqueue", "enqueue_async", "outbox_table"]
_TABLE = outbox_table(sa.MetaData())


def enqueue(
    session: Session | sa.Connection,
    job: object,
    payload: object = None,
    *,
    table: sa.Table = _TABLE,
    **options: Unpack[JobOptions],
) -> None:
    """Takes what `Client.enqueue` takes. The job is made if the session's transaction commits."""
    session.execute(table.insert().values(outbox_row(job, payload, **options)))


async def enqueue_async(
    session: "AsyncSession | AsyncConnection",
    job: object,
    payload: object = None,
    *,
    table: sa.Table = _TABLE,
    **options: Unpack[JobOptions],
) -> None:
    await session.execute(table.insert().values(outbox_row(job, payload, **options)))
