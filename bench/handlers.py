"""The workers that the worker section runs with `jobgate work`. Their handlers get a typed job and do nothing."""

from pydantic import BaseModel

from bench.work import TYPE
from jobgate.client import Worker, job

with_async, with_sync = Worker(), Worker()


@job(TYPE)
class SendEmail(BaseModel):
    n: int
    to: str
    text: str


@with_async.handler
async def send_async(email: SendEmail) -> None:
    pass


@with_sync.handler
def send_sync(email: SendEmail) -> None:
    pass
